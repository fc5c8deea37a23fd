//! Starts a monitor through the user's `--via` command, after copying warpstep to a machine that lacks this version.
//!
//! The command has a process group of its own, so that Ctrl-C reaches the program and not the command. It is given the
//! terminal when it asks for a password.

use super::ClientLink;
use crate::link::LinkTransport;
use crate::protocol::{GREETING, NO_HELLO_MARKER, VERSION};
use crate::system::set_foreground_group;
use crate::{POLL_INTERVAL, is_readable};
use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, getpgrp, kill_process_group, waitid};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

pub const VIA_HINT: &str = "the command must pass bytes both ways, at once and unchanged, to one task: \
    srun needs -u and -n 1, and kubectl or docker need -i without -t";
/// How much may precede the monitor's greeting, such as a login banner.
const MAX_BANNER_BYTES: usize = 1 << 20;
/// After this long without a greeting, the user gets a hint.
const SLOW_START: Duration = Duration::from_secs(8);
/// How long a command may take to end.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);
/// The exit status of ssh when it could not log in.
const SSH_FAILED: i32 = 255;

/// A script for `sh` that receives warpstep if it is not cached, and runs it. It is one line, so that `sh` has read all
/// of it before the executable is sent.
fn install_script(hash: &str, size: usize) -> String {
    let arch = std::env::consts::ARCH;
    format!(
        r#"d=${{XDG_CACHE_HOME:-$HOME/.cache}}/warpstep/bin/{hash}; t=$d/partial.$$.$(uname -n); if [ ! -x "$d/warpstep" ]; then \
[ "$(uname -sm)" = "Linux {arch}" ] || {{ echo "warpstep: ours is for {arch}; install it on this $(uname -sm)" >&2; exit 1; }}; \
mkdir -p "$d" || exit; trap 'rm -f "$t"' EXIT; trap exit HUP INT TERM PIPE; echo '{GREETING}absent>'; \
head -c {size} >"$t" && [ "$(wc -c <"$t")" -eq {size} ] && chmod +x "$t" && mv "$t" "$d/warpstep" || exit 1; fi; \
exec "$d/warpstep" monitor --stdio
"#
    )
}

pub struct ViaCommand {
    child: Child,
    /// This channel disconnects when all of the command's standard error has been shown.
    errors: mpsc::Receiver<()>,
    lent_terminal: Option<File>,
    is_connected: bool,
}

impl ViaCommand {
    pub fn open(command: &str, link: &ClientLink, warn: fn(String)) -> Result<(ViaCommand, LinkTransport)> {
        let (mut via, connection) = ViaCommand::spawn(command, &["warpstep", "monitor", "--stdio"])?;
        if via.read_greeting(&connection, link, warn)?.as_deref() == Some(VERSION) {
            return via.into_connected(connection);
        }
        drop(connection);
        if let Some(code @ (SSH_FAILED | 129..=143)) = via.wait_or_stop() {
            bail!("it exited with status {code}");
        }
        let executable = std::fs::read("/proc/self/exe").context("cannot read warpstep itself")?;
        let (mut via, mut connection) = ViaCommand::spawn(command, &["sh"])?;
        let _ = connection
            .output
            .write_all(install_script(&blake3::hash(&executable).to_hex()[..32], executable.len()).as_bytes());
        let mut greeting = via.read_greeting(&connection, link, warn)?;
        if greeting.as_deref() == Some("absent") {
            warn(format!("copying warpstep {} to the target's cache", env!("CARGO_PKG_VERSION")));
            let bar = super::upload::progress_bar("warpstep", executable.len() as u64);
            let mut output = connection.output.try_clone()?;
            std::thread::spawn(move || std::io::copy(&mut bar.wrap_read(&executable[..]), &mut output));
            greeting = via.read_greeting(&connection, link, warn)?;
        }
        if greeting.as_deref() != Some(VERSION) {
            drop(connection);
            bail!(
                "it ended{} before a monitor spoke; {VIA_HINT}",
                via.wait_or_stop().map(|code| format!(" with status {code}")).unwrap_or_default()
            );
        }
        via.into_connected(connection)
    }

    fn into_connected(mut self, connection: LinkTransport) -> Result<(ViaCommand, LinkTransport)> {
        self.is_connected = true;
        self.take_terminal();
        Ok((self, connection))
    }

    fn spawn(command: &str, arguments: &[&str]) -> Result<(ViaCommand, LinkTransport)> {
        let (input, child_output) = std::io::pipe()?;
        let (child_input, output) = std::io::pipe()?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("{command} \"$@\""), "--via"]).args(arguments).process_group(0);
        let mut child = shell
            .stdin(child_input)
            .stdout(child_output)
            .stderr(Stdio::piped())
            .spawn()
            .context("cannot run /bin/sh")?;
        let lines = BufReader::new(child.stderr.take().context("no pipe")?);
        let (running, errors) = mpsc::channel();
        let is_probe = arguments[0] == "warpstep";
        std::thread::spawn(move || {
            let _running: mpsc::Sender<()> = running;
            for line in lines.split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line);
                let is_absent =
                    line.contains("warpstep") && (line.contains("not found") || line.contains("No such file"));
                if !(is_probe && is_absent) {
                    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
                }
            }
        });
        let connection = LinkTransport { input: OwnedFd::from(input).into(), output: OwnedFd::from(output).into() };
        Ok((ViaCommand { child, errors, lent_terminal: None, is_connected: false }, connection))
    }

    /// Skips to the next greeting, and returns its text. Returns `None` if the command ends first.
    fn read_greeting(
        &mut self,
        connection: &LinkTransport,
        link: &ClientLink,
        warn: fn(String),
    ) -> Result<Option<String>> {
        let mut received = Vec::new();
        let mut waited = Duration::ZERO;
        let mut input = &connection.input;
        loop {
            if let Some(why) = link.close_reason() {
                bail!("{why}");
            } else if !is_readable(input, POLL_INTERVAL) {
                self.lend_terminal();
                waited += POLL_INTERVAL;
                if waited == SLOW_START && self.lent_terminal.is_none() {
                    warn(format!("still waiting for the target. If it is not slow or in a queue, {VIA_HINT}"));
                }
                continue;
            }
            let mut block = [0; 4096];
            let count = input.read(&mut block)?;
            received.extend(&block[..count]);
            let text = String::from_utf8_lossy(&received[received.len().saturating_sub(2 * block.len())..]);
            ensure!(!text.contains(NO_HELLO_MARKER), "the monitor did not hear from us; {VIA_HINT}");
            ensure!(received.len() < MAX_BANNER_BYTES, "it wrote {} KiB that are no monitor's", MAX_BANNER_BYTES >> 10);
            match text.rsplit_once(GREETING).and_then(|(_, rest)| rest.split_once('>')) {
                None if count > 0 => {}
                greeting => return Ok(greeting.map(|(greeting, _)| greeting.into())),
            }
        }
    }

    fn group(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Gives the command the terminal if it has been stopped, as a background process is when it uses the terminal.
    fn lend_terminal(&mut self) {
        if let Ok(Some(_)) = waitid(WaitId::Pid(self.group()), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG)
            && let Ok(terminal) = File::open("/dev/tty")
            // If warpstep is in the background itself, this stops it until the user types `fg`.
            && rustix::termios::tcsetpgrp(&terminal, self.group()).is_ok()
        {
            self.lent_terminal = Some(terminal);
            let _ = kill_process_group(self.group(), Signal::CONT);
        }
    }

    fn take_terminal(&mut self) {
        self.lent_terminal.take().inspect(|terminal| set_foreground_group(terminal, getpgrp()));
    }

    /// Waits briefly, and then stops the command. Returns its status, as a shell would give it, if it ended by itself.
    fn wait_or_stop(&mut self) -> Option<i32> {
        let since = Instant::now();
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let has_ended = || !matches!(waitid(WaitId::Pid(self.group()), options), Ok(None));
        while !has_ended() && since.elapsed() < EXIT_TIMEOUT {
            std::thread::sleep(POLL_INTERVAL / 10);
        }
        let must_be_stopped = !has_ended();
        if must_be_stopped {
            self.stop();
        }
        let status = self.child.wait().ok();
        let _ = self.errors.recv_timeout(POLL_INTERVAL);
        self.take_terminal();
        let signal = std::os::unix::process::ExitStatusExt::signal;
        status
            .filter(|_| !must_be_stopped)
            .and_then(|status| status.code().or(signal(&status).map(|signal| 128 + signal)))
    }

    /// Uses `SIGTERM`, so that srun can give up its allocation.
    fn stop(&self) {
        let _ = [Signal::TERM, Signal::CONT].map(|signal| kill_process_group(self.group(), signal));
    }
}

impl Drop for ViaCommand {
    fn drop(&mut self) {
        if !self.is_connected && matches!(self.child.try_wait(), Ok(None)) {
            self.stop();
        }
        self.wait_or_stop();
    }
}
