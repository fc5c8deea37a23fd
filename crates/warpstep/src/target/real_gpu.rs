//! Makes a session on a real GPU: for a program that warpstep starts, one that it attaches to, or a core dump.

use super::AGENT;
use super::command::{cannot_start, command_builder};
use super::rewind::LaunchCapture;
use super::session::new_session;
use crate::arguments::ProgramArgs;
use anyhow::Result;
use std::env::var_os;
use std::path::PathBuf;
use std::process::Command;
use warpstep_engine::{Session, StartOptions};
use warpstep_protocol::{Error, GpuKind, InterruptFlags};
use warpstep_real_gpu::{
    self as real, DriverTransport, HelperProcess, ProcessTransport, TranscriptRecorder, TranscriptReplay,
};

/// This variable names a file to which a transcript of the Debugger API's traffic is written.
const RECORD_VARIABLE: &str = "WARPSTEP_RECORD_API";
/// This variable names a transcript that stands in for the GPU.
const REPLAY_VARIABLE: &str = "WARPSTEP_REPLAY_API";

pub fn is_replayed() -> bool {
    var_os(REPLAY_VARIABLE).is_some()
}

/// A command that runs warpstep itself.
fn own_command(subcommand: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg(subcommand);
    command
}

/// Starts the helper process, which calls the Debugger API.
pub fn open_helper() -> real::Result<HelperProcess> {
    HelperProcess::open(own_command("driver-guardian"))
}

/// Runs the helper process as a child. The driver's library dies with the parent of its process, yet must outlive
/// warpstep to detach from the program, so this process stands between the two.
pub fn guard_helper() -> Result<u8> {
    Ok((!own_command("driver-helper").status()?.success()).into())
}

/// The connection to the Debugger API, or to its transcript. `open` is told whether the traffic is recorded.
fn port(open: impl FnOnce(bool) -> real::Result<ProcessTransport>) -> real::Result<Box<dyn DriverTransport>> {
    Ok(match (var_os(REPLAY_VARIABLE), var_os(RECORD_VARIABLE)) {
        (Some(path), _) => Box::new(TranscriptReplay::open(path.as_ref())?),
        (_, Some(path)) => Box::new(TranscriptRecorder::new(Box::new(open(true)?), path.into())),
        _ => Box::new(open(false)?),
    })
}

/// A transcript stands for a driver that takes any PTX.
pub fn driver_version(helper: Option<&HelperProcess>) -> (u32, u32) {
    helper.map_or((u32::MAX, 0), |helper| (helper.driver.version[0], helper.driver.version[1]))
}

/// The first run uses `helper`, and each later run starts a helper of its own.
pub fn on_real_gpu(
    executable: PathBuf,
    options: &ProgramArgs,
    mut helper: Option<HelperProcess>,
    flags: InterruptFlags,
) -> Session {
    let version = driver_version(helper.as_ref());
    let path = executable.clone();
    let mut make_command = command_builder(&executable, options);
    let interrupt = flags.interrupt.clone();
    let capture = LaunchCapture::default();
    let rewinder = capture.clone().rewinder(options.clone(), flags.clone());
    let connect = move |mut start: StartOptions| {
        let mut command = make_command(&mut start)?;
        capture.prepare(&mut command, start.captures).map_err(|error| cannot_start(&path, error))?;
        let open = |is_recorded| {
            let helper = helper.take().map_or_else(open_helper, Ok)?;
            ProcessTransport::launch(helper, command, AGENT, start.replacements, is_recorded, interrupt.clone())
        };
        port(open).map(|port| real::debug_live_gpu(port, false)).map_err(|error| cannot_start(&path, error))
    };
    let mut session = new_session(GpuKind::Launched, executable, Some(version), true, flags, Box::new(connect));
    session.allow_rewind(rewinder);
    session
}

pub fn attached(pid: u32, flags: InterruptFlags) -> Session {
    let interrupt = flags.interrupt.clone();
    let connect = move |_| {
        let open = |_| ProcessTransport::attach(pid, open_helper, interrupt.clone());
        port(open).map(|port| real::debug_live_gpu(port, true)).map_err(|error| Error(error.0))
    };
    let executable = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    new_session(GpuKind::Attached, executable, None, true, flags, Box::new(connect))
}

pub fn core_dump(path: PathBuf, flags: InterruptFlags) -> Session {
    let connect = move |_| real::open_core_dump(&path).map_err(|error| Error(error.0));
    new_session(GpuKind::CoreDump, PathBuf::new(), None, true, flags, Box::new(connect))
}
