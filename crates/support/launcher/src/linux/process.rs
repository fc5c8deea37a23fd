//! Starts processes that die with warpstep, and tells whether a process is still running.
#![allow(unsafe_code)]

use rustix::process::{Signal, set_parent_process_death_signal};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

/// Starts a process that is killed when the calling thread ends.
pub fn spawn_bound(command: &mut Command) -> io::Result<Child> {
    // SAFETY: between `fork` and `exec`, the closure makes one async-signal-safe system call.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) }.spawn()
}

/// Whether the process exists and has not begun to exit.
pub fn is_alive(pid: i32) -> bool {
    // A process that has ended has no executable, even before its parent has waited for it.
    std::fs::read_link(format!("/proc/{pid}/exe"))
        .map_or_else(|error| error.kind() != io::ErrorKind::NotFound, |_| true)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

    #[test]
    fn a_process_is_dead_before_its_parent_has_waited_for_it() {
        let mut child = spawn_bound(Command::new("sleep").arg("60")).unwrap();
        let pid = child.id() as i32;
        assert!(is_alive(pid));
        child.kill().unwrap();
        waitid(WaitId::Pid(Pid::from_child(&child)), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
        assert!(!is_alive(pid));
        child.wait().unwrap();
        assert!(!is_alive(pid));
    }
}
