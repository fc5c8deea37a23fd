//! Starts and ends other processes.
#![allow(unsafe_code)]

pub use super::kernel::own_executable;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, getpgrp, kill_process, kill_process_group, waitid};
use std::fs::File;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};

/// Reads the monotonic clock, which all processes share, in nanoseconds.
pub fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Has the system's shell run a line, with plain words appended. `name` begins the shell's own messages.
pub fn shell(name: &str, line: &str, words: &[&str]) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &if words.is_empty() { line.into() } else { format!("{line} \"$@\"") }, name]).args(words);
    command
}

/// Gives the command a process group of its own, so that Ctrl-C does not reach it.
pub fn in_own_group(command: &mut Command) -> &mut Command {
    command.process_group(0)
}

/// Runs the command in the place of this process. Returns only if it cannot start.
pub fn replace_with(command: &mut Command) -> io::Error {
    command.exec()
}

/// Sends SIGTERM. A process that has just ended needs none.
pub fn terminate(pid: u32) -> io::Result<()> {
    match Pid::from_raw(pid as i32).map(|pid| kill_process(pid, Signal::TERM)) {
        Some(Err(error)) if error != rustix::io::Errno::SRCH => Err(error.into()),
        _ => Ok(()),
    }
}

/// Puts a process group in the terminal's foreground. `SIGTTOU` is blocked meanwhile, since it would stop a caller that
/// is in the background.
fn set_foreground_group(terminal: &File, group: Pid) {
    // SAFETY: zeroed sets are valid, and they live until the calls return.
    unsafe {
        let mut blocked: libc::sigset_t = std::mem::zeroed();
        let mut before: libc::sigset_t = std::mem::zeroed();
        libc::sigaddset(&mut blocked, libc::SIGTTOU);
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        let _ = rustix::termios::tcsetpgrp(terminal, group);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
    }
}

/// A command and all that it starts. Ctrl-C does not reach them, but they can ask for a password.
pub struct BackgroundJob {
    child: Child,
    lent_terminal: Option<File>,
}

impl BackgroundJob {
    pub fn start(command: &mut Command) -> io::Result<BackgroundJob> {
        Ok(BackgroundJob { child: in_own_group(command).spawn()?, lent_terminal: None })
    }

    fn group(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Gives the job the terminal if it has been stopped, as a background process is when it uses the terminal. Returns
    /// whether it is known to have it.
    pub fn lend_terminal(&mut self) -> bool {
        if let Ok(Some(_)) = waitid(WaitId::Pid(self.group()), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG)
            && let Ok(terminal) = File::open("/dev/tty")
            // If warpstep is in the background itself, this stops it until the user types `fg`.
            && rustix::termios::tcsetpgrp(&terminal, self.group()).is_ok()
        {
            self.lent_terminal = Some(terminal);
            let _ = kill_process_group(self.group(), Signal::CONT);
        }
        self.lent_terminal.is_some()
    }

    pub fn take_terminal(&mut self) {
        self.lent_terminal.take().inspect(|terminal| set_foreground_group(terminal, getpgrp()));
    }

    pub fn has_ended(&mut self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(waitid(WaitId::Pid(self.group()), options), Ok(None))
    }

    /// Uses `SIGTERM`, so that srun can give up its allocation.
    pub fn stop(&self) {
        let _ = [Signal::TERM, Signal::CONT].map(|signal| kill_process_group(self.group(), signal));
    }

    /// Returns the status as a shell would give it.
    pub fn wait(&mut self) -> Option<i32> {
        let status = self.child.wait().ok()?;
        status.code().or(status.signal().map(|signal| 128 + signal))
    }
}
