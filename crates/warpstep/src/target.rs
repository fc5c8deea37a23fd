//! Chooses a GPU, and makes the session for it.

use crate::arguments::{Launch, Target as Choice};
use crate::{render, toolkit};
use anyhow::{Result, bail};
use rustix::fs::{Mode, OFlags};
use std::cell::RefCell;
use std::env::var_os;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::sync::Arc;
use warpstep_check::{Checker, Report};
use warpstep_engine::data::{Kind, Message, Stop};
use warpstep_engine::{Connect, Error, Session, Signals, Start, Target};
use warpstep_real_gpu::{self as real, Helper, Port, Process, Recorder, Replay};
use warpstep_remote_session::{Debugger, Remote};
use warpstep_virtual_gpu::{Manner, Observer, Options, VirtualGpu};

pub const AGENT: &[u8] = include_bytes!(concat!(env!("WARPSTEP_LIBRARIES"), "/libwarpstep_agent.so"));
pub const DRIVER: &[u8] = include_bytes!(concat!(env!("WARPSTEP_LIBRARIES"), "/libwarpstep_libcuda.so"));
/// Each names a file, to which the traffic with the driver goes or from which it comes.
const RECORD: &str = "WARPSTEP_RECORD_API";
const REPLAY: &str = "WARPSTEP_REPLAY_API";

pub enum Gpu {
    Virtual,
    /// Without a helper, it is replayed.
    Real(Option<Helper>),
}

fn own_command(action: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg(action);
    command
}

pub fn open_helper() -> real::Result<Helper> {
    Helper::open(own_command("driver-guardian"))
}

/// The driver's library dies with its process's parent, and must outlive warpstep to detach. This is that parent.
pub fn guard_helper() -> Result<u8> {
    Ok((!own_command("driver-helper").status()?.success()).into())
}

pub fn has_device() -> bool {
    ["/dev/nvidiactl", "/dev/dxg"].iter().any(|path| Path::new(path).exists())
        && var_os("CUDA_VISIBLE_DEVICES").is_none_or(|list| !list.is_empty() && list != "-1")
}

/// `open` is tried if a real GPU may be meant; `None` stands for the virtual one.
fn choose_with<T>(launch: &Launch, open: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    Ok(match launch.target {
        _ if warpstep_recording::is_recording(launch.command[0].as_ref()) => None,
        Choice::Virtual => None,
        Choice::Gpu if launch.devices > 1 => {
            bail!("--devices is for the virtual GPU; CUDA_VISIBLE_DEVICES chooses real ones")
        }
        Choice::Gpu if launch.seed.is_some() => bail!("--seed is for the virtual GPU; leave out --target gpu"),
        Choice::Gpu if launch.arch.is_some() && !crate::program::is_source(launch.command[0].as_ref()) => {
            bail!("--arch is for the virtual GPU and for .cu files; leave out --target gpu")
        }
        Choice::Gpu => Some(open().map_err(|error| anyhow::anyhow!("{error}; --target virtual needs no GPU"))?),
        Choice::Auto => {
            let (gpu, name) = match (has_device() && !launch.needs_virtual_gpu()).then(open) {
                Some(Ok(gpu)) => (Some(gpu), "real GPU".into()),
                Some(Err(error)) => (None, format!("virtual GPU, since {error}")),
                None => (None, "virtual GPU".into()),
            };
            render::complain(format_args!("using the {name}"));
            gpu
        }
    })
}

pub fn choose(launch: &Launch) -> Result<Gpu> {
    let is_replayed = launch.target == Choice::Gpu && var_os(REPLAY).is_some();
    Ok(choose_with(launch, || Ok((!is_replayed).then(open_helper).transpose()?))?.map_or(Gpu::Virtual, Gpu::Real))
}

/// Like [`choose`], for work that needs no Debugger API.
pub fn wants_gpu(launch: &Launch) -> Result<bool> {
    let open = || match has_device() || var_os(REPLAY).is_some() {
        true => Ok(()),
        false => bail!("this machine has no NVIDIA GPU that the program may use"),
    };
    Ok(choose_with(launch, open)?.is_some())
}

pub fn tell(message: Message) {
    match message {
        Message::Notice(text) => render::complain(text),
        Message::Output(text) => render::write(text),
    }
}

pub fn session(
    kind: Kind,
    executable: PathBuf,
    compiles_up_to: Option<(u32, u32)>,
    is_debugged: bool,
    signals: Signals,
    connect: Connect,
) -> Session {
    let nvdisasm = toolkit::nvdisasm();
    let gdb = which::which("gdb").ok();
    Session::new(
        Target { kind, executable, connect, compiles_up_to, nvdisasm, gdb, signals },
        is_debugged,
        Box::new(tell),
    )
}

pub fn plain_command(executable: &Path, launch: &Launch) -> Command {
    let mut command = Command::new(executable);
    command.args(&launch.command[1..]);
    command
}

pub fn open_terminal(path: &Path) -> std::io::Result<std::os::fd::OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?)
}

/// Makes the command for each run. Arguments stay until new ones are given.
pub fn commands(executable: &Path, launch: &Launch) -> impl FnMut(&mut Start) -> Result<Command, Error> + use<> {
    let path = executable.to_owned();
    let mut launch = launch.clone();
    move |start| {
        if let Some(arguments) = start.arguments.take() {
            launch.command.splice(1.., arguments.into_iter().map(OsString::from));
        }
        let mut command = plain_command(start.executable.as_ref().unwrap_or(&path), &launch);
        command.envs(start.environment.drain(..));
        for (name, value) in &launch.environment {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(terminal) = &launch.terminal {
            let open = || open_terminal(terminal).map_err(|error| cannot_start(terminal, error));
            command.stdin(open()?).stdout(open()?).stderr(open()?);
        }
        Ok(command)
    }
}

pub fn cannot_start(executable: &Path, error: impl std::fmt::Display) -> Error {
    Error(format!("cannot start {}: {error}", executable.display()))
}

/// What a session on the virtual GPU is for.
#[derive(Default)]
pub struct Purpose {
    pub is_debugged: bool,
    /// Where a checker puts its findings.
    pub report: Option<Rc<RefCell<Report>>>,
    /// Makes an observer for each process, unless there is a checker.
    pub observe: Option<Rc<dyn Fn() -> Box<dyn Observer>>>,
    /// The program's output goes to standard error instead.
    pub needs_stdout: bool,
    pub recorder: Option<Arc<warpstep_recording::Recorder>>,
}

pub fn on_virtual_gpu(executable: PathBuf, launch: &Launch, purpose: Purpose, signals: Signals) -> Session {
    let Purpose { is_debugged, report, observe: other, needs_stdout, recorder } = purpose;
    let recording = crate::record::opened(&executable);
    let header = recording.as_ref().map(|recording| &recording.header);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = if is_debugged { 1 } else { launch.threads.map_or(cores, usize::from) };
    let seed = launch.seed.or(header.and_then(|header| header.seed));
    let interrupt = signals.interrupt.clone();
    let devices = header.map_or(launch.devices, |header| header.devices);
    let arch = launch.arch.map(|arch| arch.number);
    let replayed = recording.clone().map(|recording| (recording, launch.clone()));
    let path = executable.clone();
    let mut command = commands(&executable, launch);
    let connect = move |mut start| {
        let mut command = command(&mut start)?;
        if needs_stdout {
            command.stdout(std::io::stderr());
        }
        let observe = report.clone().filter(|report| report.borrow().is_on).map(|report| {
            report.borrow_mut().start_afresh();
            command.env("NVTX_INJECTION64_PATH", warpstep_launcher::FIRST_LIBRARY);
            Box::new(move || Box::new(Checker::new(report.clone())) as Box<dyn Observer>) as _
        });
        let manner = Manner { threads, is_debugged, is_checked: observe.is_some(), seed };
        let observe = observe.or_else(|| other.clone().map(|make| Box::new(move || make()) as _));
        let options = Options { devices, manner, observe, interrupt: interrupt.clone() };
        recorder.iter().for_each(|recorder| recorder.prepare(&mut command));
        let gpu = match &replayed {
            Some((recording, launch)) => {
                let replay = crate::record::replay(recording.clone(), launch, options.observe.is_none(), needs_stdout);
                replay.map(|replay| VirtualGpu::replay(Box::new(replay), options))
            }
            None => {
                crate::triton::prepare(&mut command);
                VirtualGpu::start(command, &[AGENT, DRIVER], options)
            }
        };
        let mut gpu = gpu.map_err(|error| cannot_start(&path, error))?;
        gpu.arch = arch;
        gpu.on_gap =
            report.clone().map(|report| Box::new(move |gap: &str| report.borrow_mut().gaps.push(gap.into())) as _);
        gpu.tap = recorder.clone().map(|recorder| Box::new(move || recorder.tap()) as _);
        Ok(Box::new(gpu) as _)
    };
    let mut session = session(Kind::Virtual, executable, None, is_debugged, signals, Box::new(connect));
    if let Some(recording) = recording {
        session.use_recorded(Box::new(move || recording.modules().flatten().collect()));
    }
    session
}

fn port(open: impl FnOnce(bool) -> real::Result<Process>) -> real::Result<Box<dyn Port>> {
    Ok(match (var_os(REPLAY), var_os(RECORD)) {
        (Some(path), _) => Box::new(Replay::open(path.as_ref())?),
        (_, Some(path)) => Box::new(Recorder::new(Box::new(open(true)?), path.into())),
        _ => Box::new(open(false)?),
    })
}

/// Each run after the first gets a helper of its own.
pub fn on_real_gpu(executable: PathBuf, launch: &Launch, mut helper: Option<Helper>, signals: Signals) -> Session {
    let version = helper.as_ref().map_or((u32::MAX, 0), |helper| (helper.driver.version[0], helper.driver.version[1]));
    let path = executable.clone();
    let mut command = commands(&executable, launch);
    let interrupt = signals.interrupt.clone();
    let capture = crate::record::Capture::default();
    let rewinder = capture.clone().rewinder(launch.clone(), signals.clone());
    let connect = move |mut start: Start| {
        let mut command = command(&mut start)?;
        capture.prepare(&mut command, start.captures).map_err(|error| cannot_start(&path, error))?;
        let open = |is_recorded| {
            let helper = helper.take().map_or_else(open_helper, Ok)?;
            Process::launch(helper, command, AGENT, start.replacements, is_recorded, interrupt.clone())
        };
        port(open).map(|port| real::debug(port, false)).map_err(|error| cannot_start(&path, error))
    };
    let mut session = session(Kind::Launched, executable, Some(version), true, signals, Box::new(connect));
    session.allow_rewind(rewinder);
    session
}

pub fn attached(pid: u32, signals: Signals) -> Session {
    let interrupt = signals.interrupt.clone();
    let connect = move |_| {
        let open = |_| Process::attach(pid, open_helper, interrupt.clone());
        port(open).map(|port| real::debug(port, true)).map_err(|error| Error(error.0))
    };
    let executable = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    session(Kind::Attached, executable, None, true, signals, Box::new(connect))
}

pub fn core_dump(path: PathBuf, signals: Signals) -> Session {
    let connect = move |_| real::open_core_dump(&path).map_err(|error| Error(error.0));
    session(Kind::CoreDump, PathBuf::new(), None, true, signals, Box::new(connect))
}

/// For a debugger: the agent tells of a crash with `SIGUSR1`.
pub fn debugger_signals() -> Result<Signals> {
    let signals = Signals::default();
    for flag in [&signals.crash, &signals.interrupt] {
        signal_hook::flag::register(signal_hook::consts::SIGUSR1, flag.clone())?;
    }
    Ok(signals)
}

/// A program that is there already comes with its first stop.
pub fn attach(pid: u32, signals: Signals) -> Result<(Box<dyn Debugger>, Stop)> {
    match Remote::attach(pid, signals.interrupt.clone(), tell).transpose()? {
        Some((remote, stop)) => Ok((Box::new(remote), stop)),
        None => started(attached(pid, signals)),
    }
}

pub fn started(mut session: Session) -> Result<(Box<dyn Debugger>, Stop)> {
    let stop = session.start(None)?;
    Ok((Box::new(session), stop))
}

/// `report` is used only on the virtual GPU.
pub fn for_debugging(launch: &Launch, report: Option<Rc<RefCell<Report>>>, signals: Signals) -> Result<Session> {
    let executable = crate::program::executable(launch, toolkit::Build::Debug)?;
    let mut session = match choose(launch)? {
        Gpu::Virtual => {
            on_virtual_gpu(executable, launch, Purpose { is_debugged: true, report, ..Purpose::default() }, signals)
        }
        Gpu::Real(helper) => on_real_gpu(executable, launch, helper, signals),
    };
    if crate::program::is_source(launch.command[0].as_ref()) {
        let launch = launch.clone();
        let build = move || crate::program::executable(&launch, toolkit::Build::Debug);
        session.build_with(Box::new(move || build().map_err(|error| Error(format!("{error:#}")))));
    }
    Ok(session)
}
