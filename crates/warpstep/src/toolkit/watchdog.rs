//! Runs nvcc so that neither it, nor the compilers that it starts, nor their files outlive warpstep.

use std::io;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use warpstep_system::processes::in_own_group;

/// Kills nvcc's process group and removes its files when standard input closes, which happens if warpstep dies.
const WATCHDOG_SCRIPT: &str = r#"read line || { kill -s KILL -- "-$1"; shift; rm -rf -- "$@"; }"#;

/// Everything that the command prints goes to standard error. `staging` is removed if warpstep dies meanwhile.
pub fn run(mut command: Command, staging: &Path) -> io::Result<ExitStatus> {
    let scratch = tempfile::tempdir()?;
    command.env("TMPDIR", scratch.path()).stdin(Stdio::null()).stdout(io::stderr());
    let mut child = warpstep_launcher::spawn_bound(in_own_group(&mut command))?;
    let mut watchdog = in_own_group(&mut Command::new("/bin/sh"))
        .args(["-c", WATCHDOG_SCRIPT, "watchdog", &child.id().to_string()])
        .args([scratch.path(), staging])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    let status = child.wait()?;
    watchdog.kill().and(watchdog.wait())?;
    Ok(status)
}
