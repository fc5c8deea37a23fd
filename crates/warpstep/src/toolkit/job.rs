//! Runs nvcc so that neither it, nor the compilers that it starts, nor their files outlive warpstep.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

/// Its input ends without a line only if warpstep has died, by whatever signal.
const WATCHDOG: &str = r#"read line || { kill -s KILL -- "-$1"; shift; rm -rf -- "$@"; }"#;

/// Returns all that the command printed. `staging` is removed if warpstep dies meanwhile.
pub fn run(mut command: Command, staging: &Path) -> io::Result<(ExitStatus, String)> {
    let scratch = tempfile::tempdir()?;
    let (mut printed, writer) = io::pipe()?;
    command.env("TMPDIR", scratch.path()).stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    let mut child = warpstep_program::spawn_bound(command.process_group(0))?;
    // The command holds the pipe's other end.
    drop(command);
    let mut watchdog = Command::new("/bin/sh")
        .args(["-c", WATCHDOG, "watchdog", &child.id().to_string()])
        .args([scratch.path(), staging])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()?;
    let mut messages = Vec::new();
    printed.read_to_end(&mut messages)?;
    let status = child.wait()?;
    watchdog.kill().and(watchdog.wait())?;
    Ok((status, String::from_utf8_lossy(&messages).into_owned()))
}
