//! Runs nvcc so that neither it, nor the compilers that it starts, nor their files outlive warpstep.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

/// Its input ends without a line only if warpstep has died, by whatever signal.
const WATCHDOG: &str = r#"read line || { kill -s KILL -- "-$1"; shift; rm -rf -- "$@"; }"#;

/// All that the command prints goes to standard error. `staging` is removed if warpstep dies meanwhile.
pub fn run(mut command: Command, staging: &Path) -> io::Result<ExitStatus> {
    let scratch = tempfile::tempdir()?;
    command.env("TMPDIR", scratch.path()).stdin(Stdio::null()).stdout(io::stderr());
    let mut child = warpstep_launcher::spawn_bound(command.process_group(0))?;
    let mut watchdog = Command::new("/bin/sh")
        .args(["-c", WATCHDOG, "watchdog", &child.id().to_string()])
        .args([scratch.path(), staging])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()?;
    let status = child.wait()?;
    watchdog.kill().and(watchdog.wait())?;
    Ok(status)
}
