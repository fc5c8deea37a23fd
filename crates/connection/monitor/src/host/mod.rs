//! The user's end: a job on another machine, from its files to its results.

mod backups;
mod files;
pub(crate) mod results;
mod route;
mod signals;
mod streams;
mod via;

pub use results::Destination;
use results::Results;
pub use route::Route;
pub use signals::pass_on_signals;
pub use streams::Streams;

use crate::TICK;
use crate::protocol::{Order, Stream, ToHost, ToTarget};
use crate::tree::Parcel;
use anyhow::{Result, anyhow, bail};
use route::{Carrier, Presence};
use signals::{Current, Phase};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use warpstep_gpu_interface::Exit;

type Link = crate::link::Link<ToTarget, ToHost>;

const INTERRUPTED: &str = "interrupted";

pub struct Plan {
    pub route: Route,
    pub order: Order,
    pub parcels: Vec<Parcel>,
    pub destination: Destination,
    pub streams: Streams,
    /// Ends the wait for a target or a GPU.
    pub interrupt: Arc<AtomicBool>,
    pub complain: fn(String),
}

pub struct Job {
    link: Link,
    presence: Arc<Presence>,
    receiver: Option<JoinHandle<Result<Exit>>>,
}

/// The other ends of the job's own two sockets.
pub struct Sockets {
    pub session: UnixStream,
    pub sources: UnixStream,
}

/// Says where files stay on the target, and how to get them.
fn kept(what: &str, folder: &str) -> String {
    let folder = folder.replace(char::is_control, "?");
    let name = folder.rsplit('/').next().unwrap_or_default();
    format!("{what} stays on the target, in {folder}; a run with `--recover {name} --fetch .` brings it here")
}

impl Job {
    /// Returns once the job has its files and its GPU.
    pub fn start(plan: Plan) -> Result<(Job, Sockets)> {
        let Plan { route, order, parcels, destination, streams, interrupt, complain } = plan;
        let Order { is_debugged, input, .. } = order;
        let mut results = Results::begin(destination, &order, &parcels, complain);
        let link = Link::new();
        let current = Current::new(link.clone());
        let presence = Arc::new(Presence::default());
        presence.is_waiting.store(true, SeqCst);
        let (carrier, folder) = std::thread::scope(|scope| {
            let (_running, ended) = mpsc::channel::<()>();
            let link = &link;
            let interrupt = &interrupt;
            scope.spawn(move || {
                while ended.recv_timeout(TICK) == Err(mpsc::RecvTimeoutError::Timeout) {
                    if interrupt.load(SeqCst) {
                        link.close(INTERRUPTED);
                    }
                }
            });
            let carrier = Carrier::open(&route, link, &presence, complain)?;
            let sent = files::send(link, &parcels, order, streams.outlets()?, complain);
            sent.map(|folder| (carrier, folder)).map_err(|error| error.context(format!("cannot start on {route}")))
        })?;
        current.enter(Phase::Running);
        presence.is_waiting.store(!is_debugged, SeqCst);

        let (session, ours) = UnixStream::pair()?;
        let (sources, lender) = UnixStream::pair()?;
        streams::forward(ours.try_clone()?, Stream::Session, &link);
        streams::forward(lender.try_clone()?, Stream::Sources, &link);
        let credit = streams.forward_input(input, &link, &presence)?;
        let user = presence.clone();
        let receiver = std::thread::spawn(move || {
            let link = current.link();
            let mut receive = || loop {
                match link.receive()? {
                    ToHost::Bytes(Stream::Session, bytes) => _ = (&ours).write_all(&bytes),
                    ToHost::Bytes(Stream::Sources, bytes) => _ = (&lender).write_all(&bytes),
                    ToHost::Bytes(stream, bytes) => streams.write(stream, &bytes, link),
                    ToHost::WantsInput(wants) => _ = credit.try_send(wants),
                    ToHost::Notice(text) => complain(text),
                    ToHost::Returning => current.enter(Phase::Returning),
                    ToHost::Change(path, change) => results.receive(path.as_ref(), change, link)?,
                    ToHost::Withheld(path, why) => results.miss(path.as_ref(), &why),
                    ToHost::Returned => link.send(ToTarget::Declined(results.take_declined()))?,
                    ToHost::KeptTemporary(folder) => complain(kept("what the program left in /tmp", &folder)),
                    ToHost::Ended { exit, keeps_folder } => return Ok((exit, keeps_folder)),
                    _ => bail!("the target is out of step"),
                }
            };
            let ending = receive().map_err(|error: anyhow::Error| anyhow!("the session on {route} is lost: {error:#}"));
            match &ending {
                _ if !is_debugged || signals::is_dying() => {}
                Ok((Exit::Signal(signal), _)) => {
                    complain(format!("the debugger on {route} was killed by signal {signal}"))
                }
                Ok(_) => {}
                Err(error) if user.is_leaving.load(SeqCst) => complain(error.to_string()),
                Err(error) => complain(format!("{error}. Breakpoints and displays are kept, and `run` starts again")),
            }
            results.sum_up();
            match ending {
                Ok((_, false)) => {}
                Ok((_, true)) => complain(kept("what did not come back", &folder)),
                Err(_) => complain(kept("anything that the program wrote", &folder)),
            }
            link.close("the session has ended");
            drop(carrier);
            let _ = [&ours, &lender].map(|socket| socket.shutdown(std::net::Shutdown::Both));
            drop(current);
            ending.map(|(exit, _)| if exit == Exit::Code(0) && results.has_failed { Exit::Code(2) } else { exit })
        });
        Ok((Job { link, presence, receiver: Some(receiver) }, Sockets { session, sources }))
    }

    /// Whether the user waits for the target. Only then does the program get input, or is a dead target given up.
    pub fn set_waiting(&self, is_waiting: bool) {
        self.presence.is_waiting.store(is_waiting, SeqCst);
    }

    /// Ctrl-C gives up a target that does not answer.
    pub fn interrupt(&self) {
        if self.link.is_silent() {
            self.link.close(INTERRUPTED);
        }
    }

    /// Returns when the job has ended and its results are here.
    pub fn wait(&mut self) -> Result<Exit> {
        let exit = self.receiver.take().and_then(|receiver| receiver.join().ok());
        signals::yield_to_fatal_signal();
        exit.unwrap_or(Ok(Exit::Unknown))
    }
}

/// A session's job ends once its socket is closed.
impl Drop for Job {
    fn drop(&mut self) {
        self.presence.is_leaving.store(true, SeqCst);
        let _ = self.wait();
    }
}
