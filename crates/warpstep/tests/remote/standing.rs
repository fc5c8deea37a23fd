//! A standing monitor on loopback, for one test.
#![allow(dead_code, reason = "each test binary uses a part")]

use crate::support::{SCRATCH, WARPSTEP, root, text};
use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// Kills its process when dropped.
pub struct Owned(pub Child);

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(90), "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub struct Standing {
    process: Option<Owned>,
    pub state: PathBuf,
    pub address: String,
    /// Ann's, with the right to attach.
    pub ticket: String,
    pub folder: tempfile::TempDir,
}

impl Standing {
    /// Its sessions can read the tests' files and programs, even if the repository is in a home.
    pub fn new(options: &[&str]) -> Standing {
        let shared = [root(), SCRATCH.clone()].map(|folder| format!("--allow-read={}", folder.display()));
        fs::create_dir_all(&*SCRATCH).unwrap();
        Standing::under(Command::new(&*WARPSTEP), &[options, &[&shared[0], &shared[1]]].concat())
    }

    /// The command ends in warpstep.
    pub fn under(command: Command, options: &[&str]) -> Standing {
        let mut monitor = Standing::stopped();
        monitor.start_under(command, options);
        monitor.ticket = monitor.ask(&["invite", "ann", "--attach"]);
        monitor
    }

    /// It has no state yet, and no ticket.
    pub fn stopped() -> Standing {
        let folder = tempfile::tempdir().unwrap();
        // Connections from other tests come from 127.0.0.1, so none takes the port while the monitor is down.
        let state = folder.path().join("state");
        let address = "127.0.0.7:0".into();
        Standing { process: None, state, address, ticket: String::new(), folder }
    }

    pub fn start_under(&mut self, mut command: Command, options: &[&str]) {
        command.args(["monitor", "--listen", &self.address, "--state"]).arg(&self.state).args(options);
        let log = fs::File::create(self.folder.path().join("log")).unwrap();
        self.process = Some(Owned(command.stdin(Stdio::null()).stderr(log).spawn().unwrap()));
        until("the monitor listens", || {
            self.log().matches('\n').count() > 1 || self.process.as_mut().unwrap().0.try_wait().unwrap().is_some()
        });
        self.address = self.log().lines().next().unwrap().split_once("listening on ").expect("an address").1.into();
    }

    pub fn id(&self) -> u32 {
        self.process.as_ref().unwrap().0.id()
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        self.kill();
        self.start_under(Command::new(&*WARPSTEP), &[]);
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// What a subcommand of `monitor` prints.
    pub fn ask(&self, words: &[&str]) -> String {
        let output =
            Command::new(&*WARPSTEP).arg("monitor").args(words).arg("--state").arg(&self.state).output().unwrap();
        assert!(output.status.success(), "{}", text(&output));
        text(&output).trim().into()
    }

    /// Also that their records are gone.
    pub fn await_no_sessions(&self) {
        until("no session is left", || self.ask(&["status"]).starts_with("No sessions."));
        until("no folder is left", || fs::read_dir(self.state.join("sessions")).unwrap().next().is_none());
    }
}
