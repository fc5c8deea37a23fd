//! The user's program as a child process, with warpstep's libraries preloaded from files in memory.

use super::joined::JoinedProcess;
use super::process::spawn_bound;
use super::signals;
use super::socket::{accept, listen};
use crate::{AGENT_PATH_PLACEHOLDER, variable};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, getpgid, kill_process};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};
use warpstep_agent_protocol::{JOIN_VARIABLE, PROBLEMS_VARIABLE, SOCKET_VARIABLE};
use warpstep_gpu_interface::ProgramExit;

/// The running program. Dropping this kills it.
pub struct UserProgram {
    process: ProgramProcess,
    pub listener: UnixListener,
    pub socket_name: String,
    /// The program and its children load our libraries from these descriptors.
    _libraries: Vec<File>,
    /// The file that [`PROBLEMS_VARIABLE`] names.
    problems: File,
}

enum ProgramProcess {
    Started(Child),
    Joined(JoinedProcess),
}

/// Creates a file in memory, and returns it with the path by which other processes can open it.
fn memory_file(name: &str) -> io::Result<(File, String)> {
    let file = File::from(memfd_create(name, MemfdFlags::CLOEXEC)?);
    let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
    Ok((file, path))
}

impl UserProgram {
    /// Starts the command with the contents of `libraries` preloaded. With `is_debugged` the program ignores Ctrl-C,
    /// which is meant for the debugger.
    pub fn start(mut command: Command, libraries: &[&[u8]], is_debugged: bool) -> io::Result<UserProgram> {
        let (listener, name) = listen()?;
        listener.set_nonblocking(true)?;

        // AddressSanitizer refuses to load after another library, which might replace `malloc`. Ours do not.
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
            let placeholders = command.get_envs().filter(|(_, value)| *value == Some(AGENT_PATH_PLACEHOLDER.as_ref()));
            let filled: Vec<_> = placeholders.map(|(name, _)| (name.to_owned(), &path)).collect();
            command.envs(filled);
        }
        let (problems, problems_path) = memory_file("warpstep-problems")?;
        command.env("LD_PRELOAD", preload).env(SOCKET_VARIABLE, &name).env(PROBLEMS_VARIABLE, problems_path);
        // warpstep may itself run under a debugger's session, which is not this program's.
        if command.get_envs().all(|(name, _)| name != JOIN_VARIABLE) {
            command.env_remove(JOIN_VARIABLE);
        }
        signals::prepare(&mut command, is_debugged);
        let child = spawn_bound(&mut command)?;
        signals::started(&child);
        let process = ProgramProcess::Started(child);
        Ok(UserProgram { process, listener, socket_name: name, _libraries: files, problems })
    }

    /// Takes charge of a process that another program has started. It must then be told the socket's name.
    pub fn join(pid: i32) -> io::Result<UserProgram> {
        let process = ProgramProcess::Joined(JoinedProcess::open(pid)?);
        let (listener, socket_name) = listen()?;
        listener.set_nonblocking(true)?;
        let (problems, _) = memory_file("warpstep-problems")?;
        Ok(UserProgram { process, listener, socket_name, _libraries: Vec::new(), problems })
    }

    pub fn accept(&self) -> Option<(UnixStream, i32)> {
        accept(&self.listener)
    }

    pub fn id(&self) -> u32 {
        match &self.process {
            ProgramProcess::Started(child) => child.id(),
            ProgramProcess::Joined(process) => process.pid,
        }
    }

    /// Returns the reasons for which the agent has ended processes of the program since the last call.
    pub fn take_problems(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        let _ = self.problems.read_to_end(&mut lines);
        String::from_utf8_lossy(&lines).lines().map(String::from).collect()
    }

    /// Whether any process that the program started is still running. Orphans are recognised by their environment.
    pub fn has_running_descendants(&self) -> bool {
        let marker = format!("{SOCKET_VARIABLE}={}", self.socket_name);
        let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let mut environments = processes.filter_map(|process| std::fs::read(process.path().join("environ")).ok());
        environments.any(|variables| variables.split(|&byte| byte == 0).any(|entry| entry == marker.as_bytes()))
    }

    /// Returns how the program ended, if it has.
    pub fn exit(&mut self) -> Option<ProgramExit> {
        let status = match &mut self.process {
            ProgramProcess::Started(child) => Some(signals::reap(child, |child| child.try_wait().ok()?)?),
            ProgramProcess::Joined(process) => process.has_ended().then(|| process.status())?,
        };
        let known =
            |status: ExitStatus| status.code().map(ProgramExit::Code).or(status.signal().map(ProgramExit::Signal));
        Some(status.and_then(known).unwrap_or(ProgramExit::Unknown))
    }
}

/// A launcher of ranks has a process group of its own. It gets a moment to give its job's machines back.
fn ask_launcher_to_end(child: &mut Child) {
    const PATIENCE: Duration = Duration::from_secs(3);
    let pid = Pid::from_child(child);
    let mut has_ended = || signals::reap(child, |child| child.try_wait().ok()?).is_some();
    if !has_ended() && getpgid(Some(pid)) == Ok(pid) && kill_process(pid, Signal::TERM).is_ok() {
        let began = Instant::now();
        while !has_ended() && began.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for UserProgram {
    fn drop(&mut self) {
        match &mut self.process {
            ProgramProcess::Started(child) => {
                ask_launcher_to_end(child);
                let _ = child.kill();
                signals::reap(child, |child| child.wait().ok());
            }
            ProgramProcess::Joined(process) => process.kill(),
        }
    }
}
