//! Tests warpstep on other systems and processors, under Wine and qemu, and its set-up on a new machine.

mod arm;
mod emacs;
#[path = "../support/mod.rs"]
mod support;
mod target_builds;
#[path = "../remote/test_monitor.rs"]
mod test_monitor;
mod toolkit;
#[path = "../remote/user.rs"]
#[allow(dead_code, reason = "the tests of monitors use the rest")]
mod user;
mod windows;

use std::path::PathBuf;
use std::process::Command;

/// Returns what a variable names. Without it, the test is skipped.
fn given(variable: &str) -> Option<PathBuf> {
    let path = std::env::var_os(variable).map(PathBuf::from);
    if path.is_none() {
        support::skip(format!("{variable} is not set; .ci/run shows how to make what it names"));
    }
    path
}

/// Starts a monitor, once there is an nvcc for it to find.
fn monitor_with_nvcc() -> test_monitor::TestMonitor {
    std::sync::LazyLock::force(&support::TOOLKIT);
    test_monitor::TestMonitor::new(&[])
}

#[track_caller]
fn succeed(command: &mut Command) -> String {
    user::run_expecting(command, 0, "")
}

fn batch<'a>(commands: &[&'a str]) -> Vec<&'a str> {
    ["--batch"].into_iter().chain(commands.iter().flat_map(|&command| ["-ex", command])).collect()
}
