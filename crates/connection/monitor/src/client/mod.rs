//! The client: starts a job on another machine, forwards its streams and signals, and receives its files.

mod backups;
mod binaries;
pub(crate) mod download;
mod route;
mod signals;
mod streams;
mod upload;
mod via;

pub use binaries::target_processors;
pub use download::DownloadDestination;
use download::Downloader;
pub use route::Route;
pub use signals::pass_on_signals;
pub use streams::StandardStreams;

use crate::POLL_INTERVAL;
use crate::paths::FileToSend;
use crate::protocol::{ClientMessage, JobSpec, JobStream, ServerMessage};
use anyhow::{Result, anyhow, bail};
use route::{LinkDriver, UserActivity};
use signals::{CurrentJob, JobPhase};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use warpstep_gpu_interface::ProgramExit;
use warpstep_system::sockets::LocalSocket;

type ClientLink = crate::link::ReliableLink<ClientMessage, ServerMessage>;

const INTERRUPTED: &str = "interrupted";

/// Everything that [`RemoteJob::start`] needs.
pub struct JobPlan {
    pub route: Route,
    pub spec: JobSpec,
    pub files: Vec<FileToSend>,
    pub destination: DownloadDestination,
    pub streams: StandardStreams,
    /// Setting this ends the wait for a server or a GPU.
    pub interrupt: Arc<AtomicBool>,
    /// Shows a message to the user.
    pub warn: fn(String),
}

/// A job that is running on the server.
pub struct RemoteJob {
    link: ClientLink,
    activity: Arc<UserActivity>,
    receiver: Option<JoinHandle<Result<ProgramExit>>>,
}

/// The client's ends of the job's two sockets: one for a debugging session, and one for source files.
pub struct JobSockets {
    pub session: LocalSocket,
    pub sources: LocalSocket,
}

/// Says where files stay on the server, and how to get them.
fn kept_files_notice(what: &str, folder: &str) -> String {
    let folder = folder.replace(char::is_control, "?");
    let name = folder.rsplit('/').next().unwrap_or_default();
    format!("{what} stays on the target, in {folder}; a run with `--recover {name} --fetch .` brings it here")
}

impl RemoteJob {
    /// Returns once the job has its files and its GPU.
    pub fn start(plan: JobPlan) -> Result<(RemoteJob, JobSockets)> {
        let JobPlan { route, spec, files, destination, streams, interrupt, warn } = plan;
        let JobSpec { is_debugged, input, .. } = spec;
        let mut downloader = Downloader::begin(destination, &spec, &files, warn);
        let link = ClientLink::new();
        let current = CurrentJob::new(link.clone());
        let activity = Arc::new(UserActivity::default());
        activity.is_waiting.store(true, SeqCst);
        let (driver, folder) = std::thread::scope(|scope| {
            let (_running, ended) = mpsc::channel::<()>();
            let link = &link;
            let interrupt = &interrupt;
            scope.spawn(move || {
                while ended.recv_timeout(POLL_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                    if interrupt.load(SeqCst) {
                        link.close(INTERRUPTED);
                    }
                }
            });
            let driver = LinkDriver::open(&route, link, &activity, warn)?;
            let sent = upload::send(link, &files, spec, streams.output_layout(), warn);
            sent.map(|folder| (driver, folder)).map_err(|error| error.context(format!("cannot start on {route}")))
        })?;
        current.enter(JobPhase::Running);
        activity.is_waiting.store(!is_debugged, SeqCst);

        let (session, session_relay) = warpstep_system::sockets::pair()?;
        let (sources, sources_relay) = warpstep_system::sockets::pair()?;
        streams::forward(session_relay.try_clone()?, JobStream::Session, &link);
        streams::forward(sources_relay.try_clone()?, JobStream::Sources, &link);
        let input_credit = streams.forward_input(input, &link, &activity)?;
        let user_activity = activity.clone();
        let receiver = std::thread::spawn(move || {
            let link = current.link();
            let mut receive = || loop {
                match link.receive()? {
                    ServerMessage::Bytes(JobStream::Session, bytes) => _ = (&session_relay).write_all(&bytes),
                    ServerMessage::Bytes(JobStream::Sources, bytes) => _ = (&sources_relay).write_all(&bytes),
                    ServerMessage::Bytes(stream, bytes) => streams.write(stream, &bytes, link),
                    ServerMessage::WantsInput(wants) => _ = input_credit.try_send(wants),
                    ServerMessage::Notice(text) => warn(text),
                    ServerMessage::Returning => current.enter(JobPhase::Returning),
                    ServerMessage::Change(path, change) => downloader.receive(path.0.as_ref(), change, link)?,
                    ServerMessage::Withheld(path, why) => downloader.report_missing(path.0.as_ref(), &why),
                    ServerMessage::Returned => link.send(ClientMessage::Declined(downloader.take_declined()))?,
                    ServerMessage::KeptTemporary(folder) => {
                        warn(kept_files_notice("what the program left in /tmp", &folder))
                    }
                    ServerMessage::Ended { exit, keeps_folder } => return Ok((exit, keeps_folder)),
                    _ => bail!("the target is out of step"),
                }
            };
            let ending = receive().map_err(|error: anyhow::Error| anyhow!("the session on {route} is lost: {error:#}"));
            match &ending {
                _ if !is_debugged || signals::is_terminating() => {}
                Ok((ProgramExit::Signal(signal), _)) => {
                    warn(format!("the debugger on {route} was killed by signal {signal}"))
                }
                Ok(_) => {}
                Err(error) if user_activity.is_leaving.load(SeqCst) => warn(error.to_string()),
                Err(error) => warn(format!("{error}. Breakpoints and displays are kept, and `run` starts again")),
            }
            downloader.print_summary();
            match ending {
                Ok((_, false)) => {}
                Ok((_, true)) => warn(kept_files_notice("what did not come back", &folder)),
                Err(_) => warn(kept_files_notice("anything that the program wrote", &folder)),
            }
            link.close("the session has ended");
            drop(driver);
            let _ = [&session_relay, &sources_relay].map(|socket| socket.shutdown(std::net::Shutdown::Both));
            drop(current);
            ending.map(
                |(exit, _)| {
                    if exit == ProgramExit::Code(0) && downloader.has_failed { ProgramExit::Code(2) } else { exit }
                },
            )
        });
        Ok((RemoteJob { link, activity, receiver: Some(receiver) }, JobSockets { session, sources }))
    }

    /// Says whether the user is waiting for the job. Only then does the program get input, or is a dead server given
    /// up.
    pub fn set_waiting(&self, is_waiting: bool) {
        self.activity.is_waiting.store(is_waiting, SeqCst);
    }

    /// Handles Ctrl-C: gives up on the server if it is not answering.
    pub fn interrupt(&self) {
        if self.link.is_silent() {
            self.link.close(INTERRUPTED);
        }
    }

    /// Returns when the job has ended and its results are here.
    pub fn wait(&mut self) -> Result<ProgramExit> {
        let exit = self.receiver.take().and_then(|receiver| receiver.join().ok());
        signals::yield_to_fatal_signal();
        exit.unwrap_or(Ok(ProgramExit::Unknown))
    }
}

/// Waits for the job. A debugging job ends once its session's socket is closed.
impl Drop for RemoteJob {
    fn drop(&mut self) {
        self.activity.is_leaving.store(true, SeqCst);
        let _ = self.wait();
    }
}
