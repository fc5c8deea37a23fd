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
use warpstep_check::{Checker, Report};
use warpstep_engine::data::{Kind, Message, Stop};
use warpstep_engine::{Connect, Error, Session, Signals, Start, Target};
use warpstep_real_gpu::{self as real, Helper, Port, Process, Recorder, Replay};
use warpstep_remote::{Debugger, Remote};
use warpstep_virtual_gpu::{Manner, Observer, Options, VirtualGpu};

pub const AGENT: &[u8] = include_bytes!(concat!(env!("WARPSTEP_LIBRARIES"), "/libwarpstep_agent.so"));
pub const DRIVER: &[u8] = include_bytes!(concat!(env!("WARPSTEP_LIBRARIES"), "/libwarpstep_driver.so"));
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

pub fn choose(launch: &Launch) -> Result<Gpu> {
    let has_device = ["/dev/nvidiactl", "/dev/dxg"].iter().any(|path| Path::new(path).exists())
        && var_os("CUDA_VISIBLE_DEVICES").is_none_or(|list| !list.is_empty() && list != "-1");
    Ok(match launch.target {
        Choice::Virtual => Gpu::Virtual,
        Choice::Gpu if launch.devices > 1 => {
            bail!("--devices is for the virtual GPU; CUDA_VISIBLE_DEVICES chooses real ones")
        }
        Choice::Gpu if launch.seed.is_some() => bail!("--seed is for the virtual GPU; leave out --target gpu"),
        Choice::Gpu if var_os(REPLAY).is_some() => Gpu::Real(None),
        Choice::Gpu => {
            Gpu::Real(Some(open_helper().map_err(|error| anyhow::anyhow!("{error}; --target virtual needs no GPU"))?))
        }
        Choice::Auto => {
            let (gpu, name) = match (has_device && launch.devices == 1 && launch.seed.is_none()).then(open_helper) {
                Some(Ok(helper)) => (Gpu::Real(Some(helper)), "real GPU".into()),
                Some(Err(error)) => (Gpu::Virtual, format!("virtual GPU, since {error}")),
                None => (Gpu::Virtual, "virtual GPU".into()),
            };
            render::complain(format_args!("using the {name}"));
            gpu
        }
    })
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
    let (nvdisasm, gdb) = (toolkit::nvdisasm(), which::which("gdb").ok());
    Session::new(
        Target { kind, executable, connect, compiles_up_to, nvdisasm, gdb, signals },
        is_debugged,
        Box::new(tell),
    )
}

/// Makes the command for each run. Arguments stay until new ones are given.
pub fn commands(executable: &Path, launch: &Launch) -> impl FnMut(&mut Start) -> Result<Command, Error> + use<> {
    let (path, mut launch) = (executable.to_owned(), launch.clone());
    move |start| {
        if let Some(arguments) = start.arguments.take() {
            launch.command.splice(1.., arguments.into_iter().map(OsString::from));
        }
        let mut command = Command::new(&path);
        command.args(&launch.command[1..]).envs(start.environment.drain(..));
        for (name, value) in &launch.environment {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(terminal) = &launch.terminal {
            let open = || {
                rustix::fs::open(terminal, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())
                    .map_err(|error| cannot_start(terminal, error))
            };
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
    /// The program's output goes to standard error instead.
    pub needs_stdout: bool,
}

pub fn on_virtual_gpu(executable: PathBuf, launch: &Launch, purpose: Purpose, signals: Signals) -> Session {
    let Purpose { is_debugged, report, needs_stdout } = purpose;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = if is_debugged { 1 } else { launch.threads.map_or(cores, usize::from) };
    let (seed, interrupt) = (launch.seed, signals.interrupt.clone());
    let (path, devices, mut command) = (executable.clone(), launch.devices, commands(&executable, launch));
    let connect = move |mut start| {
        let mut command = command(&mut start)?;
        if needs_stdout {
            command.stdout(std::io::stderr());
        }
        let observe = report.clone().filter(|report| report.borrow().is_on).map(|report| {
            report.borrow_mut().start_afresh();
            command.env("NVTX_INJECTION64_PATH", warpstep_program::FIRST_LIBRARY);
            Box::new(move || Box::new(Checker::new(report.clone())) as Box<dyn Observer>) as _
        });
        let manner = Manner { threads, is_debugged, is_checked: observe.is_some(), seed };
        let options = Options { devices, manner, observe, interrupt: interrupt.clone() };
        Ok(Box::new(VirtualGpu::start(command, &[AGENT, DRIVER], options).map_err(|error| cannot_start(&path, error))?)
            as _)
    };
    session(Kind::Virtual, executable, None, is_debugged, signals, Box::new(connect))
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
    let (path, mut command) = (executable.clone(), commands(&executable, launch));
    let interrupt = signals.interrupt.clone();
    let connect = move |mut start| {
        let command = command(&mut start)?;
        let open = |is_recorded| {
            let helper = helper.take().map_or_else(open_helper, Ok)?;
            Process::launch(helper, command, AGENT, start.replacements, is_recorded, interrupt.clone())
        };
        port(open).map(|port| real::debug(port, false)).map_err(|error| cannot_start(&path, error))
    };
    session(Kind::Launched, executable, Some(version), true, signals, Box::new(connect))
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
    Ok(match choose(launch)? {
        Gpu::Virtual => {
            on_virtual_gpu(executable, launch, Purpose { is_debugged: true, report, ..Purpose::default() }, signals)
        }
        Gpu::Real(helper) => on_real_gpu(executable, launch, helper, signals),
    })
}
