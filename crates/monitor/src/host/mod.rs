//! The user's end: a job on another machine, from its files to its results.

mod files;
mod route;
mod streams;
mod via;

pub use files::Results;
pub use route::Route;
pub use streams::Streams;

use crate::protocol::{Order, Stream, ToHost, ToTarget};
use crate::tree::Parcel;
use crate::{TICK, lock};
use anyhow::{Result, anyhow, bail};
use route::{Carrier, Presence};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;
use warpstep_gpu::Exit;

type Link = crate::link::Link<ToTarget, ToHost>;

const INTERRUPTED: &str = "interrupted";

pub struct Plan {
    pub route: Route,
    pub order: Order,
    pub parcels: Vec<Parcel>,
    pub results: Results,
    pub streams: Streams,
    /// Ends the wait for a target or a GPU.
    pub interrupt: Arc<AtomicBool>,
    pub complain: fn(String),
}

/// The job that signals are for, and whether it takes them itself.
static CURRENT: Mutex<Option<(Link, bool)>> = Mutex::new(None);
static FINISHED: Condvar = Condvar::new();

/// From now on, a signal goes to the job, or else ends it before it ends us. A debugger keeps Ctrl-C.
pub fn pass_on_signals(is_debugged: bool) -> Result<()> {
    let others = [SIGHUP, SIGQUIT, SIGTERM].into_iter().filter(|&signal| !crate::system::is_ignored(signal));
    let mut signals = signal_hook::iterator::Signals::new(others.chain((!is_debugged).then_some(SIGINT)))?;
    std::thread::spawn(move || {
        for signal in &mut signals {
            let current = lock(&CURRENT);
            match current.clone() {
                Some((link, true)) if !link.is_silent() && link.send(ToTarget::Signal(signal)).is_ok() => continue,
                Some((link, _)) => {
                    link.close(INTERRUPTED);
                    // With the lock held until the end, the thread that finishes the job cannot exit first.
                    std::mem::forget(FINISHED.wait_timeout_while(current, Duration::from_secs(3), |job| job.is_some()));
                }
                None => {}
            }
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
    Ok(())
}

/// Makes a link the current one for as long as it lives.
struct Current(Link);

impl Drop for Current {
    fn drop(&mut self) {
        *lock(&CURRENT) = None;
        FINISHED.notify_all();
    }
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

impl Job {
    /// Returns once the job has its files and its GPU.
    pub fn start(plan: Plan) -> Result<(Job, Sockets)> {
        let Plan { route, order, parcels, mut results, streams, interrupt, complain } = plan;
        let (current, presence) = (Current(Link::new()), Arc::new(Presence::default()));
        let (link, is_debugged, input) = (current.0.clone(), order.is_debugged, order.input);
        *lock(&CURRENT) = Some((link.clone(), false));
        presence.is_waiting.store(true, SeqCst);
        let carrier = std::thread::scope(|scope| {
            let (_running, ended) = mpsc::channel::<()>();
            let (link, interrupt) = (&link, &interrupt);
            scope.spawn(move || {
                while ended.recv_timeout(TICK) == Err(mpsc::RecvTimeoutError::Timeout) {
                    if interrupt.load(SeqCst) {
                        link.close(INTERRUPTED);
                    }
                }
            });
            let carrier = Carrier::open(&route, link, &presence, complain)?;
            let sent = files::send(link, &parcels, order, streams.outlets()?, complain);
            sent.map(|()| carrier).map_err(|error| error.context(format!("cannot start on {route}")))
        })?;
        *lock(&CURRENT) = Some((link.clone(), !is_debugged));
        presence.is_waiting.store(!is_debugged, SeqCst);

        let ((session, ours), (sources, lender)) = (UnixStream::pair()?, UnixStream::pair()?);
        streams::forward(ours.try_clone()?, Stream::Session, &link);
        streams::forward(lender.try_clone()?, Stream::Sources, &link);
        let credit = streams.forward_input(input, &link, &presence)?;
        let user = presence.clone();
        let receiver = std::thread::spawn(move || {
            let link = &current.0;
            let mut receive = || loop {
                match link.receive()? {
                    ToHost::Bytes(Stream::Session, bytes) => _ = (&ours).write_all(&bytes),
                    ToHost::Bytes(Stream::Sources, bytes) => _ = (&lender).write_all(&bytes),
                    ToHost::Bytes(stream, bytes) => streams.write(stream, &bytes, link),
                    ToHost::WantsInput(wants) => _ = credit.try_send(wants),
                    ToHost::Notice(text) => complain(text),
                    ToHost::Ended(exit) => return Ok(exit),
                    ToHost::NotFetched(why) => results.fail(why, complain),
                    ToHost::Entry(entry, size) => results.receive(&entry, size, link, complain)?,
                    _ => bail!("the target is out of step"),
                }
            };
            let ending = receive().map_err(|error: anyhow::Error| anyhow!("the session on {route} is lost: {error:#}"));
            match &ending {
                _ if !is_debugged => {}
                Ok(Exit::Signal(signal)) => complain(format!("the debugger on {route} was killed by signal {signal}")),
                Ok(_) => {}
                Err(error) if user.is_leaving.load(SeqCst) => complain(error.to_string()),
                Err(error) => complain(format!("{error}. Breakpoints and displays are kept, and `run` starts again")),
            }
            link.close("the session has ended");
            drop(carrier);
            let _ = [&ours, &lender].map(|socket| socket.shutdown(std::net::Shutdown::Both));
            drop(current);
            ending.map(|exit| if exit == Exit::Code(0) && results.has_failed { Exit::Code(2) } else { exit })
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
        // A signal that has ended the job is about to end us.
        drop(lock(&CURRENT));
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
