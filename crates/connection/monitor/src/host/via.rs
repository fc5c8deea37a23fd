//! Starts a monitor through the user's command, first copying warpstep to a target that lacks this version.
//!
//! The command has a process group of its own, so that Ctrl-C is for the program and not for it. It gets the terminal
//! when it asks for a password.

use super::Link;
use crate::link::Connection;
use crate::protocol::VERSION;
use crate::system::give_terminal;
use crate::target::{GREETING, UNHEARD};
use crate::{TICK, is_readable};
use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, getpgrp, kill_process_group, waitid};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

pub const HINT: &str = "the command must pass bytes both ways, at once and unchanged, to one task: \
    srun needs -u and -n 1, and kubectl or docker need -i without -t";
/// How much may come before the monitor speaks.
const MAX_BANNER: usize = 1 << 20;
const SLOW: Duration = Duration::from_secs(8);
/// How long a command may take to end.
const GRACE: Duration = Duration::from_secs(3);
/// ssh's, when it could not log in.
const SSH_FAILED: i32 = 255;

/// For `sh`, which has read all of this one line before any more is sent.
fn installer(hash: &str, size: usize) -> String {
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

pub struct Via {
    child: Child,
    /// Disconnected when all of its errors have been shown.
    errors: mpsc::Receiver<()>,
    has_terminal: Option<File>,
    is_at_work: bool,
}

impl Via {
    pub fn open(command: &str, link: &Link, complain: fn(String)) -> Result<(Via, Connection)> {
        let (mut via, connection) = Via::spawn(command, &["warpstep", "monitor", "--stdio"])?;
        if via.greeting(&connection, link, complain)?.as_deref() == Some(VERSION) {
            return via.at_work(connection);
        }
        drop(connection);
        if let Some(code @ (SSH_FAILED | 129..=143)) = via.end() {
            bail!("it exited with status {code}");
        }
        let own = std::fs::read("/proc/self/exe").context("cannot read warpstep itself")?;
        let (mut via, mut connection) = Via::spawn(command, &["sh"])?;
        let _ = connection.output.write_all(installer(&blake3::hash(&own).to_hex()[..32], own.len()).as_bytes());
        let mut said = via.greeting(&connection, link, complain)?;
        if said.as_deref() == Some("absent") {
            complain(format!("copying warpstep {} to the target's cache", env!("CARGO_PKG_VERSION")));
            let bar = super::files::progress("warpstep", own.len() as u64);
            let mut output = connection.output.try_clone()?;
            std::thread::spawn(move || std::io::copy(&mut bar.wrap_read(&own[..]), &mut output));
            said = via.greeting(&connection, link, complain)?;
        }
        if said.as_deref() != Some(VERSION) {
            drop(connection);
            bail!(
                "it ended{} before a monitor spoke; {HINT}",
                via.end().map(|code| format!(" with status {code}")).unwrap_or_default()
            );
        }
        via.at_work(connection)
    }

    fn at_work(mut self, connection: Connection) -> Result<(Via, Connection)> {
        self.is_at_work = true;
        self.take_terminal();
        Ok((self, connection))
    }

    fn spawn(command: &str, arguments: &[&str]) -> Result<(Via, Connection)> {
        let (input, theirs) = std::io::pipe()?;
        let (their_input, output) = std::io::pipe()?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("{command} \"$@\""), "--via"]).args(arguments).process_group(0);
        let mut child =
            shell.stdin(their_input).stdout(theirs).stderr(Stdio::piped()).spawn().context("cannot run /bin/sh")?;
        let lines = BufReader::new(child.stderr.take().context("no pipe")?);
        let (running, errors) = mpsc::channel();
        let is_a_guess = arguments[0] == "warpstep";
        std::thread::spawn(move || {
            let _running: mpsc::Sender<()> = running;
            for line in lines.split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line);
                let is_absent =
                    line.contains("warpstep") && (line.contains("not found") || line.contains("No such file"));
                if !(is_a_guess && is_absent) {
                    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
                }
            }
        });
        let connection = Connection { input: OwnedFd::from(input).into(), output: OwnedFd::from(output).into() };
        Ok((Via { child, errors, has_terminal: None, is_at_work: false }, connection))
    }

    /// What the next greeting says, whatever comes before it. `None` if the command ends first.
    fn greeting(&mut self, connection: &Connection, link: &Link, complain: fn(String)) -> Result<Option<String>> {
        let mut heard = Vec::new();
        let mut waited = Duration::ZERO;
        let mut input = &connection.input;
        loop {
            if let Some(why) = link.why_closed() {
                bail!("{why}");
            } else if !is_readable(input, TICK) {
                self.lend_terminal();
                waited += TICK;
                if waited == SLOW && self.has_terminal.is_none() {
                    complain(format!("still waiting for the target. If it is not slow or in a queue, {HINT}"));
                }
                continue;
            }
            let mut block = [0; 4096];
            let count = input.read(&mut block)?;
            heard.extend(&block[..count]);
            let text = String::from_utf8_lossy(&heard[heard.len().saturating_sub(2 * block.len())..]);
            ensure!(!text.contains(UNHEARD), "the monitor did not hear from us; {HINT}");
            ensure!(heard.len() < MAX_BANNER, "it wrote {} KiB that are no monitor's", MAX_BANNER >> 10);
            match text.rsplit_once(GREETING).and_then(|(_, rest)| rest.split_once('>')) {
                None if count > 0 => {}
                said => return Ok(said.map(|(said, _)| said.into())),
            }
        }
    }

    fn group(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// A background group that touches the terminal is stopped.
    fn lend_terminal(&mut self) {
        if let Ok(Some(_)) = waitid(WaitId::Pid(self.group()), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG)
            && let Ok(terminal) = File::open("/dev/tty")
            // In the background, this stops us in turn until the user says `fg`.
            && rustix::termios::tcsetpgrp(&terminal, self.group()).is_ok()
        {
            self.has_terminal = Some(terminal);
            let _ = kill_process_group(self.group(), Signal::CONT);
        }
    }

    fn take_terminal(&mut self) {
        self.has_terminal.take().inspect(|terminal| give_terminal(terminal, getpgrp()));
    }

    /// Returns its status, as a shell would give it, if it ends by itself.
    fn end(&mut self) -> Option<i32> {
        let since = Instant::now();
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let has_ended = || !matches!(waitid(WaitId::Pid(self.group()), options), Ok(None));
        while !has_ended() && since.elapsed() < GRACE {
            std::thread::sleep(TICK / 10);
        }
        let is_ours = !has_ended();
        if is_ours {
            self.stop();
        }
        let status = self.child.wait().ok();
        let _ = self.errors.recv_timeout(TICK);
        self.take_terminal();
        let signal = std::os::unix::process::ExitStatusExt::signal;
        status.filter(|_| !is_ours).and_then(|status| status.code().or(signal(&status).map(|signal| 128 + signal)))
    }

    /// Politely, so that srun gives up its allocation.
    fn stop(&self) {
        let _ = [Signal::TERM, Signal::CONT].map(|signal| kill_process_group(self.group(), signal));
    }
}

impl Drop for Via {
    fn drop(&mut self) {
        if !self.is_at_work && matches!(self.child.try_wait(), Ok(None)) {
            self.stop();
        }
        self.end();
    }
}
