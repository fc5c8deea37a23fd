//! The user's program as a process: started with the agent preloaded, and never left behind.
//!
//! Internal to warpstep: no interface here is stable.
//!
//! Invariant: between `fork` and `exec`, only async-signal-safe system calls are made.
#![allow(unsafe_code)]

pub mod signals;
mod terminal;

pub use terminal::raw_terminal;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Signal, set_parent_process_death_signal};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use warpstep_agent_protocol::{PROBLEMS_VARIABLE, SOCKET_VARIABLE};
use warpstep_gpu_interface::Exit;

/// As the value of a command's variable, it stands for the path of the first library.
pub const FIRST_LIBRARY: &str = "<agent>";

pub struct Program {
    child: Child,
    pub listener: UnixListener,
    /// The program and its children load our libraries from these descriptors.
    _libraries: Vec<File>,
    /// See [`PROBLEMS_VARIABLE`].
    problems: File,
    /// The socket's variable, as it stands in the environment of every process of the program.
    marker: String,
}

/// Starts a process that is killed when the calling thread ends.
pub fn spawn_bound(command: &mut Command) -> io::Result<Child> {
    // SAFETY: the module's invariant.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) }.spawn()
}

/// A new abstract socket, and its name.
pub fn listen() -> io::Result<(UnixListener, String)> {
    let name = format!("warpstep-{}-{:?}", std::process::id(), std::time::UNIX_EPOCH.elapsed().unwrap_or_default());
    Ok((UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?, name))
}

/// A newly connected process and its id. Anyone can reach an abstract socket, so other users are turned away.
pub fn accept(listener: &UnixListener) -> Option<(UnixStream, i32)> {
    let (socket, _) = listener.accept().ok()?;
    let peer = rustix::net::sockopt::socket_peercred(&socket).ok()?;
    (peer.uid == rustix::process::geteuid()).then_some((socket, peer.pid.as_raw_nonzero().get()))
}

pub fn is_alive(pid: i32) -> bool {
    // A process that has ended has no executable, even before its parent has waited for it.
    std::fs::read_link(format!("/proc/{pid}/exe"))
        .map_or_else(|error| error.kind() != io::ErrorKind::NotFound, |_| true)
}

/// A file in memory, and the path by which our other processes can open it.
fn memory_file(name: &str) -> io::Result<(File, String)> {
    let file = File::from(memfd_create(name, MemfdFlags::CLOEXEC)?);
    let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
    Ok((file, path))
}

/// The value that a variable will have for the command.
fn variable(command: &Command, name: &str) -> OsString {
    let own = command.get_envs().find(|(own, _)| *own == name).map(|(_, value)| value.map(OsString::from));
    own.unwrap_or_else(|| std::env::var_os(name)).unwrap_or_default()
}

impl Program {
    /// Under a debugger the program ignores Ctrl-C, which is meant for us.
    pub fn start(mut command: Command, libraries: &[&[u8]], is_debugged: bool) -> io::Result<Program> {
        let (listener, name) = listen()?;
        listener.set_nonblocking(true)?;

        // AddressSanitizer refuses to come after any library, lest that replace `malloc`. Ours do not.
        let mut sanitizer = OsString::from("verify_asan_link_order=0:");
        sanitizer.push(variable(&command, "ASAN_OPTIONS"));
        command.env("ASAN_OPTIONS", sanitizer);

        let mut preload = variable(&command, "LD_PRELOAD");
        let mut files = Vec::new();
        for library in libraries {
            let (file, path) = memory_file("warpstep-library")?;
            files.push_mut(file).write_all(library).map_err(|error| match error.kind() {
                io::ErrorKind::FileTooLarge => io::Error::other("`ulimit -f` is too low; use `ulimit -f unlimited`"),
                _ => error,
            })?;
            preload.push(format!(" {path}"));
            let placeholders = command.get_envs().filter(|(_, value)| *value == Some(FIRST_LIBRARY.as_ref()));
            let filled: Vec<_> = placeholders.map(|(name, _)| (name.to_owned(), &path)).collect();
            command.envs(filled);
        }
        let (problems, problems_path) = memory_file("warpstep-problems")?;
        command.env("LD_PRELOAD", preload).env(SOCKET_VARIABLE, &name).env(PROBLEMS_VARIABLE, problems_path);
        signals::prepare(&mut command, is_debugged);
        let child = spawn_bound(&mut command)?;
        signals::started(&child);
        Ok(Program { child, listener, _libraries: files, problems, marker: format!("{SOCKET_VARIABLE}={name}") })
    }

    pub fn accept(&self) -> Option<(UnixStream, i32)> {
        accept(&self.listener)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Why processes of the program had to end, since the last call.
    pub fn take_problems(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        let _ = self.problems.read_to_end(&mut lines);
        String::from_utf8_lossy(&lines).lines().map(String::from).collect()
    }

    /// Whether any process that the program started is still there. Orphans are known only by their environment.
    pub fn has_left_processes(&self) -> bool {
        let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let mut environments = processes.filter_map(|process| std::fs::read(process.path().join("environ")).ok());
        environments.any(|variables| variables.split(|&byte| byte == 0).any(|entry| entry == self.marker.as_bytes()))
    }

    pub fn exit(&mut self) -> Option<Exit> {
        let status = signals::reap(&mut self.child, |child| child.try_wait().ok()?)?;
        status.code().map(Exit::Code).or(status.signal().map(Exit::Signal))
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        signals::reap(&mut self.child, |child| child.wait().ok());
    }
}
