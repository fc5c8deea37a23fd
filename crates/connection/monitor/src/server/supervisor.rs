//! The supervisor is the process between the monitor and a job. It ensures that no process outlives its session.
//!
//! It is a subreaper, so it adopts the job's orphans. When the job ends, or the socket to the monitor closes for any
//! reason, it kills them all. It stays outside the sandbox, so a confined job cannot stop it. Its command
//! line is `warpstep monitor-guardian`, and messages to the user call it the guardian.

use super::sandbox::{self, Sandbox};
use super::system;
use crate::{POLL_INTERVAL, is_readable};
use anyhow::{Context, Result};
use rustix::io::FdFlags;
use rustix::process::{self, Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use std::ffi::OsString;
use std::fs;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};
use warpstep_agent_protocol::wire;
use warpstep_gpu_interface::ProgramExit;

/// How long a debugger gets to detach from a program that it has attached to.
const DETACH_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the driver's helper process gets to detach, if the debugger could not.
const HELPER_DETACH_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn warpstep_command(action: &str, socket: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("warpstep").args([action, socket]);
    command
}

fn connect(name: &str) -> std::io::Result<UnixStream> {
    UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)
}

/// What the monitor tells the supervisor. The answer says whether the job has started.
#[derive(Serialize, Deserialize)]
pub(super) struct SupervisorTask {
    pub environment: Vec<(OsString, OsString)>,
    pub is_debugged: bool,
    pub sandbox: Option<Sandbox>,
}

/// A job calls this once, before it opens any file, for the client's request and its sockets for the session and for
/// sources. It inherits those from the supervisor, since a confined process cannot connect to the monitor.
pub fn take_job_channels(descriptors: &str) -> Result<(Vec<u8>, UnixStream, UnixStream)> {
    let numbers = descriptors.split_once(',').filter(|(session, sources)| session != sources);
    let (session, sources) = numbers.context("only a monitor can start a job")?;
    let session = system::inherited_socket(session.parse()?)?;
    let sources = system::inherited_socket(sources.parse()?)?;
    Ok((wire::read::<serde_bytes::ByteBuf>(&sources)?.into_vec(), session, sources))
}

fn start_job(task: &SupervisorTask, sockets: [UnixStream; 2]) -> Result<Pid> {
    for socket in &sockets {
        rustix::io::fcntl_setfd(socket, FdFlags::empty())?;
    }
    let mut command =
        warpstep_command("monitor-job", &format!("{},{}", sockets[0].as_raw_fd(), sockets[1].as_raw_fd()));
    if let Some(sandbox) = &task.sandbox {
        sandbox.confine(&mut command).context("cannot confine the session")?;
    }
    command.envs(task.environment.iter().cloned()).process_group(0);
    Ok(Pid::from_child(&warpstep_launcher::spawn_bound(&mut command).context("cannot start the job")?))
}

pub(super) fn descendants(ancestor: Pid) -> Vec<Pid> {
    let with_parent = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let status = fs::read(entry.path().join("stat")).ok()?;
        Some((
            pid,
            Pid::from_raw(String::from_utf8_lossy(&status).rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?)?,
        ))
    };
    let all: Vec<_> = fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(with_parent).collect();
    let mut processes = vec![ancestor];
    let mut next = 0;
    while let Some(&parent) = processes.get(next).filter(|_| next <= all.len()) {
        processes.extend(all.iter().filter(|(_, its_parent)| *its_parent == parent).map(|(pid, _)| pid));
        next += 1;
    }
    processes.split_off(1)
}

/// Reaps the children that have ended, and sets `exit` if the job is one of them. Returns whether any child is left.
fn reap(job: Pid, exit: &mut Option<ProgramExit>) -> bool {
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) if pid == job => {
                *exit = status
                    .exit_status()
                    .map(ProgramExit::Code)
                    .or(status.terminating_signal().map(ProgramExit::Signal));
            }
            Ok(Some(_)) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

fn is_driver_helper(pid: Pid) -> bool {
    let words = fs::read(format!("/proc/{}/cmdline", pid.as_raw_nonzero())).unwrap_or_default();
    [&b"\0driver-helper\0"[..], b"\0driver-guardian\0"].iter().any(|name| words.ends_with(name))
}

fn own_children() -> Vec<Pid> {
    let list = fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
    list.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}

/// Delivers a signal as it would arrive on the client. Those from a terminal's keys go to the whole process group.
/// Others go to the job, which is the program or passes them on to it.
fn deliver(signal: Signal, job: Pid) {
    let _ = match signal {
        Signal::INT | Signal::QUIT => process::kill_process_group(job, signal),
        _ => process::kill_process(job, signal),
    };
}

/// The supervisor's main function. `name` is the abstract socket on which the monitor waits for it.
pub fn supervise(name: &str) -> Result<()> {
    if name == sandbox::NAMESPACE_PROBE {
        return sandbox::try_namespaces();
    }
    process::setsid()?;
    process::set_child_subreaper(Some(process::getpid()))?;
    // A signal that has a handler is back to its default in the job, even if the monitor ignores it.
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    let monitor = connect(name)?;
    let (mut child_signals, signal_writer) = UnixStream::pair()?;
    signal_hook::low_level::pipe::register(SIGCHLD, signal_writer)?;
    let sockets = [connect(name)?, connect(name)?];
    let task: SupervisorTask = wire::read(&monitor)?;
    let started = start_job(&task, sockets).map_err(|error| format!("{error:#}"));
    // If the monitor is gone, the loop below finds out and ends the job.
    let _ = wire::write(&monitor, &started.clone().map(drop));
    let Ok(job) = started else { return Ok(()) };
    let mut exit = None;
    let mut deadline = None::<Instant>;
    while reap(job, &mut exit) && exit.is_none() && deadline.is_none_or(|deadline| Instant::now() < deadline) {
        if is_readable(&child_signals, POLL_INTERVAL) {
            let _ = child_signals.read(&mut [0; 256]);
        }
        if deadline.is_none() && is_readable(&monitor, Duration::ZERO) {
            match wire::read(&monitor).ok().and_then(Signal::from_named_raw) {
                Some(signal) => deliver(signal, job),
                None => {
                    deadline = Some(Instant::now() + if task.is_debugged { DETACH_TIMEOUT } else { Duration::ZERO })
                }
            }
        }
    }
    let since = Instant::now();
    while reap(job, &mut exit) {
        // Where /proc hides processes that cannot be traced, only the list of this process's children names them.
        let processes = descendants(process::getpid()).into_iter().chain(own_children());
        let to_kill = processes.filter(|&pid| since.elapsed() > HELPER_DETACH_TIMEOUT || !is_driver_helper(pid));
        to_kill.for_each(|pid| _ = process::kill_process(pid, Signal::KILL));
        std::thread::sleep(POLL_INTERVAL / 5);
    }
    // The monitor may be gone.
    let _ = wire::write(&monitor, &exit.unwrap_or(ProgramExit::Unknown));
    Ok(())
}
