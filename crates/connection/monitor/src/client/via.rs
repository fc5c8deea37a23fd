//! Starts a monitor through the user's `--via` command, after copying warpstep to a machine that lacks this version.
//!
//! The command has a process group of its own, so that Ctrl-C reaches the program and not the command. It is given the
//! terminal when it asks for a password.

use super::ClientLink;
use super::binaries;
use crate::link::LinkTransport;
use crate::protocol::{GREETING, NO_HELLO_MARKER, VERSION};
use crate::{POLL_INTERVAL, is_readable};
use anyhow::{Context, Result, bail, ensure};
use std::io::{BufRead, BufReader, Read, Write};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use warpstep_system::processes::{self, BackgroundJob};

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

pub struct ViaCommand {
    job: BackgroundJob,
    /// This channel disconnects when all of the command's standard error has been shown.
    errors: mpsc::Receiver<()>,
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
        let binaries = binaries::available();
        let (mut via, mut connection) = ViaCommand::spawn(command, &["sh"])?;
        let _ = connection.output.write_all(binaries::install_script(&binaries).as_bytes());
        let mut greeting = via.read_greeting(&connection, link, warn)?;
        ensure!(greeting.as_deref() != Some("none"), "there is no warpstep for it");
        let wanted = greeting.as_deref().and_then(|greeting| greeting.strip_prefix("absent "));
        if let Some(executable) = binaries.into_iter().find(|it| Some(it.processor) == wanted).map(|it| it.bytes) {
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
        self.job.take_terminal();
        Ok((self, connection))
    }

    fn spawn(command: &str, arguments: &[&str]) -> Result<(ViaCommand, LinkTransport)> {
        let (input, child_output) = std::io::pipe()?;
        let (child_input, output) = std::io::pipe()?;
        let (errors, child_errors) = std::io::pipe()?;
        let mut shell = processes::shell("--via", command, arguments);
        let job = BackgroundJob::start(shell.stdin(child_input).stdout(child_output).stderr(child_errors));
        let job = job.with_context(|| format!("cannot run {}", shell.get_program().display()))?;
        let lines = BufReader::new(errors);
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
        let (input, output) = warpstep_system::sockets::channels(input, output)?;
        Ok((ViaCommand { job, errors, is_connected: false }, LinkTransport { input, output }))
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
                let has_terminal = self.job.lend_terminal();
                waited += POLL_INTERVAL;
                if waited == SLOW_START && !has_terminal {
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

    /// Waits briefly, and then stops the command. Returns its status, as a shell would give it, if it ended by itself.
    fn wait_or_stop(&mut self) -> Option<i32> {
        let since = Instant::now();
        while !self.job.has_ended() && since.elapsed() < EXIT_TIMEOUT {
            std::thread::sleep(POLL_INTERVAL / 10);
        }
        let must_be_stopped = !self.job.has_ended();
        if must_be_stopped {
            self.job.stop();
        }
        let status = self.job.wait();
        let _ = self.errors.recv_timeout(POLL_INTERVAL);
        self.job.take_terminal();
        status.filter(|_| !must_be_stopped)
    }
}

impl Drop for ViaCommand {
    fn drop(&mut self) {
        if !self.is_connected && !self.job.has_ended() {
            self.job.stop();
        }
        self.wait_or_stop();
    }
}
