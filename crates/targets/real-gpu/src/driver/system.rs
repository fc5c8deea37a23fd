//! What the operating system lets us do to another process: kill it, or attach to it.

use rustix::process::{Pid, Signal, kill_process};

pub fn kill(pid: u32) {
    let _ = Pid::from_raw(pid as i32).map(|pid| kill_process(pid, Signal::KILL));
}

/// Returns why this system's settings forbid attaching, if they do.
pub fn attach_restriction() -> Option<String> {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok()?;
    restriction(scope.trim().parse().ok()?, rustix::process::geteuid().is_root())
}

fn restriction(scope: u32, is_root: bool) -> Option<String> {
    let remedy = match scope {
        3.. => "which forbids attaching until the next boot",
        1.. if !is_root => "so only root may attach; use sudo, or `sudo sysctl kernel.yama.ptrace_scope=0`",
        _ => return None,
    };
    Some(format!("kernel.yama.ptrace_scope is {scope}, {remedy}"))
}

#[cfg(test)]
#[test]
fn yama_restricts_as_its_documentation_says() {
    let is_restricted = |is_root| [0, 1, 2, 3].map(|scope| restriction(scope, is_root).is_some());
    assert_eq!(is_restricted(false), [false, true, true, true]);
    assert_eq!(is_restricted(true), [false, false, false, true]);
}
