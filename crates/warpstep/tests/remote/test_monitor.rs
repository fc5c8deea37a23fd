//! A monitor that listens on loopback for the length of one test.

#![allow(dead_code, reason = "each test binary uses a part")]

use crate::support::{SCRATCH, WARPSTEP, root, text};
use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub struct KillOnDrop(pub Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(90), "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub struct TestMonitor {
    process: Option<KillOnDrop>,
    pub state: PathBuf,
    pub address: String,
    /// A ticket for the user `ann`, with the right to attach.
    pub ticket: String,
    pub folder: tempfile::TempDir,
}

impl TestMonitor {
    /// Starts a monitor whose sessions can read the tests' files and programs, even if the repository is in a home.
    pub fn new(options: &[&str]) -> TestMonitor {
        let shared = [root(), SCRATCH.clone()].map(|folder| format!("--allow-read={}", folder.display()));
        fs::create_dir_all(&*SCRATCH).unwrap();
        TestMonitor::started_with(Command::new(&*WARPSTEP), &[options, &[&shared[0], &shared[1]]].concat())
    }

    /// Starts a monitor with `command`, whose last word must be warpstep, and invites `ann`.
    pub fn started_with(command: Command, options: &[&str]) -> TestMonitor {
        let mut monitor = TestMonitor::stopped();
        monitor.start_with(command, options);
        monitor.ticket = monitor.admin(&["invite", "ann", "--attach"]);
        monitor
    }

    /// A monitor that has not been started. It has no state and no ticket yet.
    pub fn stopped() -> TestMonitor {
        let folder = tempfile::tempdir().unwrap();
        let state = folder.path().join("state");
        // Connections from other tests come from 127.0.0.1, so none takes the port while the monitor is down.
        let address = "127.0.0.7:0".into();
        TestMonitor { process: None, state, address, ticket: String::new(), folder }
    }

    pub fn start_with(&mut self, mut command: Command, options: &[&str]) {
        command.args(["monitor", "--listen", &self.address, "--state"]).arg(&self.state).args(options);
        let log = fs::File::create(self.folder.path().join("log")).unwrap();
        self.process = Some(KillOnDrop(command.stdin(Stdio::null()).stderr(log).spawn().unwrap()));
        wait_until("the monitor listens", || {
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
        self.start_with(Command::new(&*WARPSTEP), &[]);
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// Runs a subcommand of `warpstep monitor`, and returns what it prints.
    pub fn admin(&self, words: &[&str]) -> String {
        let output =
            Command::new(&*WARPSTEP).arg("monitor").args(words).arg("--state").arg(&self.state).output().unwrap();
        assert!(output.status.success(), "{}", text(&output));
        text(&output).trim().into()
    }

    /// Waits until no session is left, and their records are gone too.
    pub fn wait_for_no_sessions(&self) {
        wait_until("no session is left", || self.admin(&["status"]).starts_with("No sessions."));
        wait_until("no folder is left", || fs::read_dir(self.state.join("sessions")).unwrap().next().is_none());
    }
}
