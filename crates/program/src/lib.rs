//! The user's program as a process: started with the agent preloaded, and never left behind.
//!
//! Internal to warpstep: no interface here is stable.
//!
//! Invariant: between `fork` and `exec`, only async-signal-safe system calls are made.
#![allow(unsafe_code)]

mod terminal;

pub use terminal::raw_terminal;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Signal, set_parent_process_death_signal};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use warpstep_commands::SOCKET_VARIABLE;
use warpstep_gpu::Exit;

/// As the value of a command's variable, it stands for the path of the first library.
pub const FIRST_LIBRARY: &str = "<agent>";

pub struct Program {
    child: Child,
    pub listener: UnixListener,
    /// The program and its children load our libraries from these descriptors.
    _libraries: Vec<File>,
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

impl Program {
    /// Under a debugger the program ignores Ctrl-C, which is meant for us.
    pub fn start(mut command: Command, libraries: &[&[u8]], is_debugged: bool) -> io::Result<Program> {
        let (listener, name) = listen()?;
        listener.set_nonblocking(true)?;

        // Ours goes last, because a sanitizer's runtime insists on being first.
        let mut preload = std::env::var_os("LD_PRELOAD").unwrap_or_default();
        let mut files = Vec::new();
        for library in libraries {
            let file = files.push_mut(File::from(memfd_create("warpstep-library", MemfdFlags::CLOEXEC)?));
            file.write_all(library)?;
            let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
            preload.push(format!(" {path}"));
            let placeholders = command.get_envs().filter(|(_, value)| *value == Some(FIRST_LIBRARY.as_ref()));
            let filled: Vec<_> = placeholders.map(|(name, _)| (name.to_owned(), &path)).collect();
            command.envs(filled);
        }
        command.env("LD_PRELOAD", preload).env(SOCKET_VARIABLE, name);
        let ignore_interrupts = move || {
            if is_debugged {
                // SAFETY: ignoring a signal installs no handler.
                unsafe { libc::signal(libc::SIGINT, libc::SIG_IGN) };
            }
            Ok(())
        };
        // SAFETY: the module's invariant.
        let child = spawn_bound(unsafe { command.pre_exec(ignore_interrupts) })?;
        Ok(Program { child, listener, _libraries: files })
    }

    pub fn accept(&self) -> Option<(UnixStream, i32)> {
        accept(&self.listener)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn exit(&mut self) -> Option<Exit> {
        let status = self.child.try_wait().ok()??;
        status.code().map(Exit::Code).or(status.signal().map(Exit::Signal))
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
