//! The client's side of a remote command: turns a command line into a job, sends its files, and waits or debugs.

use super::files::{self, CommandFiles};
use super::request::JobRequest;
use super::sent_source::{self, SentSource};
use super::sources;
use crate::arguments::{self, CliCommand, ProgramArgs, RemoteArgs, TargetChoice};
use crate::{render, target};
use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use std::cell::RefCell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use warpstep_check::CheckReport;
use warpstep_engine::Session;
use warpstep_monitor::client::{self, DownloadDestination, JobPlan, RemoteJob, Route, StandardStreams};
use warpstep_monitor::paths::FileToSend;
use warpstep_monitor::{GpuRequest, InputMode, JobSpec, SentText, WantedFiles};
use warpstep_protocol::{Client, Debugger, Error, GpuKind, InterruptFlags, ProgramExit, SessionEvent, Stop, WaitState};
use warpstep_remote_session::{Connector, ReconnectingSession, connection};
use warpstep_system::files::with_slashes;
use warpstep_system::signals::{self, SIGHUP, SIGINT, SIGTERM};
use warpstep_system::sockets::LocalSocket;
use warpstep_user_files::FileStamp;

const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

type Stamps = Vec<(PathBuf, Option<FileStamp>)>;

/// A command line that is ready to run on the target. A debugger starts it again for each new session.
struct RemoteCommand {
    route: Route,
    spec: JobSpec,
    directory: PathBuf,
    program: Option<PathBuf>,
    source: Option<SentSource>,
    /// The program and the files that options name, each with its name on the target.
    named_files: Vec<(PathBuf, String)>,
    sync: Vec<PathBuf>,
    destination: DownloadDestination,
    terminal: Option<PathBuf>,
    signals: InterruptFlags,
    /// The stamps of the files when they were last sent.
    sent_stamps: Stamps,
    /// An editor turns checking on and off through this report.
    report: Option<Rc<RefCell<CheckReport>>>,
}

impl RemoteCommand {
    /// `given` supplies the remote options, and what no command line can say: the program's variables and terminal.
    fn new(arguments: Vec<OsString>, given: &ProgramArgs, signals: InterruptFlags) -> Result<RemoteCommand> {
        let remote = &given.remote;
        let route = remote.route()?;
        let directory = std::env::current_dir().context("the current directory is gone")?;
        let mut action = arguments::parse(arguments.clone());
        let (is_debugged, is_checked, shares_input, attaches_to) = match &action {
            CliCommand::Debug(options) => (true, options.check, !options.batch, options.attach),
            other => (false, matches!(other, CliCommand::Check(_)), false, None),
        };
        let is_exclusive = remote.exclusive || matches!(action, CliCommand::Profile(_));
        let writes_recording = matches!(action, CliCommand::Record(_));
        let CommandFiles { program: launch, build, inputs, outputs } =
            files::named_by(&mut action).context("this command stays here")?;
        let mut wanted = WantedFiles {
            fetches: files::names_to_fetch(&directory, &remote.fetch)?,
            outputs: Vec::new(),
            limit: remote.fetch_limit()?,
        };
        files::files_to_sync(&directory, &remote.sync)?;

        let mut environment = remote.environment()?;
        let mut program_environment = given.environment.clone();
        // The monitor must see the choice of GPUs, since it queues jobs by GPU and lets a scheduler's choice override
        // it.
        for (name, value) in program_environment.extract_if(.., |(name, _)| name == VISIBLE_DEVICES) {
            environment.retain(|(earlier, _)| earlier != VISIBLE_DEVICES);
            environment.extend(value.map(|value| (name.into(), value.into())));
        }

        let backups = crate::toolkit::cache().ok().map(|cache| cache.join("replaced"));
        let mut destination = DownloadDestination { root: directory.clone(), outputs: Vec::new(), backups };
        for (pattern, number) in outputs.into_iter().zip(1..) {
            let output = crate::output::open(pattern, launch)?;
            output.refuse_inputs(inputs.iter().map(|path| &**path).chain(&remote.sync))?;
            output.refuse_inputs(remote.ticket_file())?;
            if !writes_recording {
                crate::output::refuse_recording(&output)?;
            }
            let name = files::name_on_target(&directory, output.path(), &format!("out{number}"));
            wanted.outputs.push(name.clone());
            destination.outputs.push((name, output));
        }

        let mut named_files = Vec::new();
        let mut send = |path: &Path, folder: &str| {
            let name = files::name_on_target(&directory, path, folder);
            named_files.push((path.to_owned(), name.clone()));
            PathBuf::from(if Path::new(&name) == path { with_slashes(path) } else { format!("./{name}") })
        };
        let is_built_there = sent_source::builds_on_target(&ProgramArgs { remote: remote.clone(), ..launch.clone() });
        let source = is_built_there.then(|| SentSource::new(launch.command[0].as_ref())).transpose()?;
        let program = if is_built_there { None } else { files::program_to_send(launch, build)? };
        let on_target =
            |path: &Path| SentText(if path.to_str().is_some() { with_slashes(path).into() } else { path.into() });
        let mut request = JobRequest {
            arguments: arguments.iter().cloned().map(SentText).collect(),
            directory: on_target(&directory),
            repository: on_target(&crate::check::repository_root(&directory)),
            program: program.as_ref().map(|path| send(path, "bin")).or(source.as_ref().map(SentSource::name_on_target)),
            include_directories: source.as_ref().map(SentSource::include_directories_on_target),
            // The job expands these names once more.
            outputs: wanted.outputs.iter().map(|name| name.replace('%', "%%").into()).collect(),
            environment: program_environment,
            has_terminal: given.terminal.is_some(),
            ..JobRequest::default()
        };
        for (path, number) in inputs.into_iter().zip(1..) {
            request.inputs.push(path.is_file().then(|| send(path, &format!("in{number}"))));
        }
        let name = launch.command.first().and_then(|name| Path::new(name).file_name()).unwrap_or_default();
        let is_virtual = is_checked
            || launch.target == TargetChoice::Virtual
            || (launch.target == TargetChoice::Auto && launch.needs_virtual_gpu());
        let spec = JobSpec {
            request: postcard::to_stdvec(&request)?.into(),
            title: format!("{} {}", arguments[1].display(), name.display()).trim_end().into(),
            environment: environment.into_iter().map(|(name, value)| (SentText(name), SentText(value))).collect(),
            gpu: if is_virtual { GpuRequest::Virtual } else { GpuRequest::RealIfAny },
            is_exclusive,
            is_debugged,
            input: if shares_input { InputMode::OnDemand } else { InputMode::Eager },
            wanted,
            recovers: remote.recovered_folder(),
            attaches_to,
        };
        client::pass_on_signals(is_debugged)?;
        let sync = remote.sync.clone();
        let terminal = given.terminal.clone();
        Ok(RemoteCommand {
            route,
            spec,
            directory,
            program,
            source,
            named_files,
            sync,
            destination,
            terminal,
            signals,
            sent_stamps: Stamps::new(),
            report: None,
        })
    }

    fn files_to_send(&self) -> Result<(Vec<FileToSend>, Stamps)> {
        let mut to_send = files::files_to_sync(&self.directory, &self.sync)?;
        to_send.extend(self.program.as_deref().map(files::libraries).transpose()?.unwrap_or_default());
        for (path, name) in &self.named_files {
            to_send.push(FileToSend::new(path, name.clone())?);
        }
        let stamp = |path: &Path| FileStamp::of(path).filter(|_| path.is_file());
        let mut stamps: Stamps = to_send.iter().map(|file| (file.from.clone(), stamp(&file.from))).collect();
        for (original, copy) in self.source.iter().map(SentSource::copies).collect::<Result<Vec<_>>>()?.concat() {
            stamps.push(original);
            to_send.push(copy);
        }
        Ok((to_send, stamps))
    }

    fn start(&mut self) -> Result<(RemoteJob, LocalSocket)> {
        let to_send;
        (to_send, self.sent_stamps) = self.files_to_send()?;
        let (job, sockets) = RemoteJob::start(JobPlan {
            route: self.route.clone(),
            spec: self.spec.clone(),
            files: to_send,
            destination: self.destination.clone(),
            streams: StandardStreams::open(self.terminal.as_deref())?,
            interrupt: self.signals.interrupt.clone(),
            warn: render::notice,
        })?;
        // A later session of the same prompt begins in a new folder.
        self.spec.recovers = None;
        let program = self.program.clone();
        let sent: Vec<_> = self.sent_stamps.iter().map(|(path, _)| path.clone()).collect();
        std::thread::spawn(move || sources::serve(&sockets.sources, program, &sent));
        Ok((job, sockets.session))
    }

    fn into_debugger(self) -> Result<(Box<dyn Debugger>, Option<Stop>)> {
        let (session, stop) = ReconnectingSession::open(Box::new(self))?;
        Ok((Box::new(session), stop))
    }
}

/// A session that is never started. It answers what can be known from the program's file alone.
pub fn idle_session(kind: GpuKind, program: Option<PathBuf>) -> Session {
    let connect = Box::new(|_| Err(Error("The target is not connected.".into())));
    let mut session =
        target::new_session(kind, program.unwrap_or_default(), None, true, InterruptFlags::default(), connect);
    // The target has printed these messages already.
    drop(session.attach_front_end(Box::new(drop)));
    session
}

impl Connector for RemoteCommand {
    fn connect(&mut self) -> warpstep_protocol::Result<Client> {
        let (job, socket) = self.start().map_err(|error| Error(format!("{error:#}")))?;
        let connection = connection(socket).map_err(|error| Error(error.to_string()))?;
        let on_wait = move |state| match state {
            WaitState::Begun => job.set_waiting(true),
            WaitState::Interrupted => job.interrupt(),
            WaitState::Over => job.set_waiting(false),
        };
        Ok(Client::new(connection, self.signals.clone(), target::show_event).over_slow_link(Box::new(on_wait)))
    }

    fn is_stale(&self) -> bool {
        self.files_to_send().map_or(true, |(_, stamps)| stamps != self.sent_stamps)
    }

    fn is_checked(&self) -> bool {
        self.report.as_ref().is_none_or(|report| report.borrow().is_enabled)
    }

    fn standby(&self, kind: GpuKind) -> Box<dyn Debugger> {
        Box::new(idle_session(kind, self.program.clone()))
    }

    fn notify(&self, event: SessionEvent) {
        target::show_event(event);
    }
}

/// Runs this process's command line on another machine. Returns `None` if the command is for this machine, or is
/// `debug`, whose prompt stays here.
pub fn run_remotely(action: &mut CliCommand) -> Option<Result<u8>> {
    let is_debug = matches!(action, CliCommand::Debug(_));
    let launch = files::named_by(action).filter(|files| files.program.remote.is_requested() && !is_debug)?.program;
    let attempt = || {
        let (mut job, _session) =
            RemoteCommand::new(std::env::args_os().collect(), launch, InterruptFlags::default())?.start()?;
        match job.wait()? {
            ProgramExit::Code(code) => Ok(code as u8),
            // A shell stops a script when a command dies of Ctrl-C.
            ProgramExit::Signal(signal @ (SIGINT | SIGTERM | SIGHUP)) => {
                Ok(signals::die_of(signal).map(|()| crate::exit_status::FAILURE)?)
            }
            ProgramExit::Signal(signal) => {
                render::notice(format_args!("the program was killed by {}", render::signal(signal)));
                Ok(128 + signal as u8)
            }
            ProgramExit::Unknown => bail!("the target does not know how the program ended"),
        }
    };
    Some(attempt())
}

/// Debugs on another machine, as this process's command line says. An attached program or a core dump comes with its
/// first stop.
pub fn debug_remotely(launch: &ProgramArgs, signals: InterruptFlags) -> Result<(Box<dyn Debugger>, Option<Stop>)> {
    let command = RemoteCommand::new(std::env::args_os().collect(), launch, signals.clone())?;
    signals::set_flag_on(SIGINT, signals.interrupt)?;
    command.into_debugger()
}

/// Like [`target::for_debugging`], on another machine. An editor uses this.
pub fn launch_for_editor(
    launch: &ProgramArgs,
    report: Option<Rc<RefCell<CheckReport>>>,
    signals: InterruptFlags,
) -> Result<Box<dyn Debugger>> {
    let target = launch.target.to_possible_value().context("the target has no name")?;
    let mut words = vec![format!("--target={}", target.get_name()), format!("--devices={}", launch.devices)];
    words.extend(launch.seed.map(|seed| format!("--seed={seed}")));
    words.extend(launch.frame.map(|frame| format!("--frame={frame}")));
    words.extend(launch.arch.map(|arch| format!("--arch={arch}")));
    words.extend(launch.install_toolkit.then(|| "--install-toolkit".into()));
    words.extend(report.as_ref().map(|_| "--may-check".into()));
    words.extend(report.iter().filter(|report| report.borrow().options.finds_nans).map(|_| "--nan".into()));
    let arguments = editor_command(words).chain(["--".into()]).chain(launch.command.clone()).collect();
    Ok(RemoteCommand { report, ..RemoteCommand::new(arguments, launch, signals)? }.into_debugger()?.0)
}

/// Like [`target::attach`], to a process on another machine. An editor uses this.
pub fn attach_for_editor(remote: &RemoteArgs, pid: u32, signals: InterruptFlags) -> Result<(Box<dyn Debugger>, Stop)> {
    let arguments = editor_command(vec![format!("--attach={pid}")]);
    let launch = ProgramArgs { remote: remote.clone(), ..ProgramArgs::default() };
    let (session, stop) = RemoteCommand::new(arguments.collect(), &launch, signals)?.into_debugger()?;
    Ok((session, stop.context("the program did not stop")?))
}

/// The command line for an editor's session. It has `--batch`, since no prompt shares the program's input.
fn editor_command(options: Vec<String>) -> impl Iterator<Item = OsString> {
    ["warpstep", "debug", "--batch"].map(String::from).into_iter().chain(options).map(OsString::from)
}
