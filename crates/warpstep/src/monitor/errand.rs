//! The host's side: turns a command line into a job for the target.

use super::files::{self, Files};
use super::job::Request;
use super::{Place, sources};
use crate::arguments::{self, Action, Launch, Target};
use crate::{render, target};
use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::cell::RefCell;
use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;
use warpstep_check::Report;
use warpstep_engine::data::{Exit, Kind, Message, Stop};
use warpstep_engine::{Error, Session, Signals};
use warpstep_monitor::host::{self, Destination, Job, Plan, Route, Streams};
use warpstep_monitor::tree::Parcel;
use warpstep_monitor::{Gpu, Input, Order, Wanted};
use warpstep_remote_session::{Debugger, Lasting, Reach, Remote, Wait};

const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

type Stamps = Vec<(PathBuf, Option<(u64, SystemTime)>)>;

struct Errand {
    route: Route,
    order: Order,
    here: PathBuf,
    program: Option<PathBuf>,
    /// The program, and the files that options name.
    named: Vec<(PathBuf, String)>,
    sync: Vec<PathBuf>,
    destination: Destination,
    terminal: Option<PathBuf>,
    signals: Signals,
    /// Of the files as they were last sent.
    sent: Stamps,
    /// An editor turns checking on and off in this.
    report: Option<Rc<RefCell<Report>>>,
}

impl Errand {
    /// `given` has the place, and what no command line can say.
    fn new(arguments: Vec<OsString>, given: &Launch, signals: Signals) -> Result<Errand> {
        let place = &given.place;
        let route = place.route()?;
        let here = std::env::current_dir().context("the current directory is gone")?;
        let mut action = arguments::parse(arguments.clone());
        let (is_debugged, is_checked, shares_input, attaches_to) = match &action {
            Action::Debug(options) => (true, options.check, !options.batch, options.attach),
            other => (false, matches!(other, Action::Check(_)), false, None),
        };
        let is_exclusive = place.exclusive || matches!(action, Action::Profile(_));
        let writes_recording = matches!(action, Action::Record(_));
        let Files { launch, build, inputs, outputs } = files::of(&mut action).context("this command stays here")?;
        let mut wanted =
            Wanted { fetches: files::fetched(&here, &place.fetch)?, outputs: Vec::new(), limit: place.fetch_limit()? };
        files::synced(&here, &place.sync)?;

        let mut environment = place.environment()?;
        let mut program_environment = given.environment.clone();
        // The monitor must see the choice of GPUs: it queues by that, and a scheduler's choice holds over it.
        for (name, value) in program_environment.extract_if(.., |(name, _)| name == VISIBLE_DEVICES) {
            environment.retain(|(earlier, _)| earlier != VISIBLE_DEVICES);
            environment.extend(value.map(|value| (name.into(), value.into())));
        }

        let backups = crate::toolkit::cache().ok().map(|cache| cache.join("replaced"));
        let mut destination = Destination { root: here.clone(), outputs: Vec::new(), backups };
        for (pattern, number) in outputs.into_iter().zip(1..) {
            let output = crate::output::open(pattern, launch)?;
            output.refuse_inputs(inputs.iter().map(|path| &**path).chain(&place.sync))?;
            output.refuse_inputs(place.ticket_file())?;
            if !writes_recording {
                crate::output::refuse_recording(&output)?;
            }
            let name = files::name_there(&here, output.path(), &format!("out{number}"));
            wanted.outputs.push(name.clone());
            destination.outputs.push((name, output));
        }

        let mut named = Vec::new();
        let mut send = |path: &Path, folder: &str| {
            let name = files::name_there(&here, path, folder);
            named.push((path.to_owned(), name.clone()));
            if Path::new(&name) == path { path.into() } else { Path::new(".").join(name) }
        };
        let program = files::program(launch, build)?;
        let mut request = Request {
            arguments: arguments.clone(),
            directory: here.clone().into(),
            repository: crate::check::repository_root(&here).into(),
            program: program.as_ref().map(|path| send(path, "bin")),
            // The job expands these names once more.
            outputs: wanted.outputs.iter().map(|name| name.replace('%', "%%").into()).collect(),
            environment: program_environment,
            has_terminal: given.terminal.is_some(),
            ..Request::default()
        };
        for (path, number) in inputs.into_iter().zip(1..) {
            request.inputs.push(path.is_file().then(|| send(path, &format!("in{number}"))));
        }
        let name = launch.command.first().and_then(|name| Path::new(name).file_name()).unwrap_or_default();
        let is_virtual = is_checked
            || launch.target == Target::Virtual
            || (launch.target == Target::Auto && launch.needs_virtual_gpu());
        let order = Order {
            request: postcard::to_stdvec(&request)?.into(),
            title: format!("{} {}", arguments[1].display(), name.display()).trim_end().into(),
            environment,
            gpu: if is_virtual { Gpu::Virtual } else { Gpu::RealIfAny },
            is_exclusive,
            is_debugged,
            input: if shares_input { Input::OnDemand } else { Input::Eager },
            wanted,
            recovers: place.recovered(),
            attaches_to,
        };
        host::pass_on_signals(is_debugged)?;
        let sync = place.sync.clone();
        let terminal = given.terminal.clone();
        Ok(Errand {
            route,
            order,
            here,
            program,
            named,
            sync,
            destination,
            terminal,
            signals,
            sent: Stamps::new(),
            report: None,
        })
    }

    fn parcels(&self) -> Result<(Vec<Parcel>, Stamps)> {
        let mut parcels = files::synced(&self.here, &self.sync)?;
        parcels.extend(self.program.as_deref().map(files::libraries).transpose()?.unwrap_or_default());
        for (path, name) in &self.named {
            parcels.push(Parcel::new(path, name.clone())?);
        }
        let stamp = |path: &Path| {
            path.metadata()
                .ok()
                .filter(|found| found.is_file())
                .and_then(|found| Some((found.len(), found.modified().ok()?)))
        };
        let stamps = parcels.iter().map(|parcel| (parcel.from.clone(), stamp(&parcel.from))).collect();
        Ok((parcels, stamps))
    }

    fn start(&mut self) -> Result<(Job, UnixStream)> {
        let parcels;
        (parcels, self.sent) = self.parcels()?;
        let (job, sockets) = Job::start(Plan {
            route: self.route.clone(),
            order: self.order.clone(),
            parcels,
            destination: self.destination.clone(),
            streams: Streams::open(self.terminal.as_deref())?,
            interrupt: self.signals.interrupt.clone(),
            complain: render::complain,
        })?;
        // A later session of the same prompt begins in a new folder.
        self.order.recovers = None;
        let program = self.program.clone();
        std::thread::spawn(move || sources::lend(&sockets.sources, program));
        Ok((job, sockets.session))
    }

    fn into_debugger(self) -> Result<(Box<dyn Debugger>, Option<Stop>)> {
        let (session, stop) = Lasting::open(Box::new(self))?;
        Ok((Box::new(session), stop))
    }
}

/// A session that is never started, for what can be known from the program's file.
pub fn idle_session(kind: Kind, program: Option<PathBuf>) -> Session {
    let connect = Box::new(|_| Err(Error("The target is not connected.".into())));
    let mut session = target::session(kind, program.unwrap_or_default(), None, true, Signals::default(), connect);
    // The target has said all of that before.
    drop(session.admit_debugger(Box::new(drop)));
    session
}

impl Reach for Errand {
    fn connect(&mut self) -> warpstep_engine::Result<Remote> {
        let (job, socket) = self.start().map_err(|error| Error(format!("{error:#}")))?;
        let carrier = move |wait| match wait {
            Wait::Begun => job.set_waiting(true),
            Wait::Interrupted => job.interrupt(),
            Wait::Over => job.set_waiting(false),
        };
        Ok(Remote::new(socket, self.signals.clone(), target::tell, Some(Box::new(carrier))))
    }

    fn is_stale(&self) -> bool {
        self.parcels().map_or(true, |(_, stamps)| stamps != self.sent)
    }

    fn is_checked(&self) -> bool {
        self.report.as_ref().is_none_or(|report| report.borrow().is_on)
    }

    fn standby(&self, kind: Kind) -> Session {
        idle_session(kind, self.program.clone())
    }

    fn tell(&self, message: Message) {
        target::tell(message);
    }
}

/// Does this process's command line on the target, if it names one and needs no prompt.
pub fn run(action: &mut Action) -> Option<Result<u8>> {
    let is_debug = matches!(action, Action::Debug(_));
    let launch = files::of(action).filter(|files| files.launch.place.is_elsewhere() && !is_debug)?.launch;
    let attempt = || {
        let (mut job, _session) = Errand::new(std::env::args_os().collect(), launch, Signals::default())?.start()?;
        match job.wait()? {
            Exit::Code(code) => Ok(code as u8),
            // A shell stops a script when a command dies of Ctrl-C.
            Exit::Signal(signal @ (SIGINT | SIGTERM | SIGHUP)) => {
                Ok(signal_hook::low_level::emulate_default_handler(signal).map(|()| crate::FAILURE)?)
            }
            Exit::Signal(signal) => {
                render::complain(format_args!("the program was killed by {}", render::signal(signal)));
                Ok(128 + signal as u8)
            }
            Exit::Unknown => bail!("the target does not know how the program ended"),
        }
    };
    Some(attempt())
}

/// For this process's command line. A program that is there already comes with its first stop.
pub fn debug(launch: &Launch, signals: Signals) -> Result<(Box<dyn Debugger>, Option<Stop>)> {
    let errand = Errand::new(std::env::args_os().collect(), launch, signals.clone())?;
    signal_hook::flag::register(SIGINT, signals.interrupt)?;
    errand.into_debugger()
}

/// For an editor: [`target::for_debugging`], at the launch's place.
pub fn for_debugging(
    launch: &Launch,
    report: Option<Rc<RefCell<Report>>>,
    signals: Signals,
) -> Result<Box<dyn Debugger>> {
    let target = launch.target.to_possible_value().context("the target has no name")?;
    let mut words = vec![format!("--target={}", target.get_name()), format!("--devices={}", launch.devices)];
    words.extend(launch.seed.map(|seed| format!("--seed={seed}")));
    words.extend(launch.arch.map(|arch| format!("--arch={arch}")));
    words.extend(launch.install_toolkit.then(|| "--install-toolkit".into()));
    words.extend(report.as_ref().map(|_| "--may-check".into()));
    words.extend(report.iter().filter(|report| report.borrow().options.finds_nans).map(|_| "--nan".into()));
    let arguments = editor_command(words).chain(["--".into()]).chain(launch.command.clone()).collect();
    Ok(Errand { report, ..Errand::new(arguments, launch, signals)? }.into_debugger()?.0)
}

/// For an editor: [`target::attach`], to a process of the target.
pub fn attach(place: &Place, pid: u32, signals: Signals) -> Result<(Box<dyn Debugger>, Stop)> {
    let arguments = editor_command(vec![format!("--attach={pid}")]);
    let launch = Launch { place: place.clone(), ..Launch::default() };
    let (session, stop) = Errand::new(arguments.collect(), &launch, signals)?.into_debugger()?;
    Ok((session, stop.context("the program did not stop")?))
}

/// An editor has no prompt that would read the program's input.
fn editor_command(options: Vec<String>) -> impl Iterator<Item = OsString> {
    ["warpstep", "debug", "--batch"].map(String::from).into_iter().chain(options).map(OsString::from)
}
