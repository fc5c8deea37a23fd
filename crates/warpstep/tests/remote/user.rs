//! A user of a remote machine, with their own folder and cache, and the means to type at the warpstep that they run.

use crate::support::{TOOLKIT, WARPSTEP, program, text};
use crate::test_monitor::{KillOnDrop, wait_until};
use rustix::process::{Pid, Signal};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use tempfile::{NamedTempFile, TempDir};

pub fn flow_program() -> PathBuf {
    program("tests/programs/flow.cu", "-G")
}

pub fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|status| !status.contains(") Z "))
}

/// Bytes that do not compress.
pub fn random_bytes(mut seed: u64, size: usize) -> Vec<u8> {
    (0..size.div_ceil(8)).flat_map(|_| random(&mut seed).to_le_bytes()).take(size).collect()
}

/// The next number of the SplitMix64 generator.
pub fn random(seed: &mut u64) -> u64 {
    *seed = seed.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let mixed = (*seed ^ (*seed >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    mixed ^ (mixed >> 31)
}

pub struct TestUser {
    /// `--via` or `--remote`, and its value.
    pub remote_option: [String; 2],
    pub folder: TempDir,
    cache: TempDir,
}

impl TestUser {
    pub fn new(option: &str, value: &str) -> TestUser {
        TestUser {
            remote_option: [option.into(), value.into()],
            folder: tempfile::Builder::new().prefix("my prōject").tempdir().unwrap(),
            cache: tempfile::tempdir().unwrap(),
        }
    }

    pub fn with_ticket(ticket: &str) -> TestUser {
        TestUser::new("--remote", ticket)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn command(&self, action: &str, options: &[&str]) -> Command {
        let mut command = Command::new(&*WARPSTEP);
        command.args([action, "--target", "virtual"]).args(&self.remote_option).args(options);
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        command.env("XDG_CACHE_HOME", self.cache.path()).env("CUDACXX", &TOOLKIT.nvcc);
        command
    }

    /// Runs a line of the target's shell.
    pub fn shell(&self, options: &[&str], line: &str) -> Command {
        let mut command = self.command("run", options);
        command.args(["sh", "-c", line]);
        command
    }

    pub fn debug(&self, program: &Path) -> Interactive {
        Interactive::spawn(self.command("debug", &[]).arg(program))
    }
}

/// Runs a command, checks its exit code and that its output contains `part`, and returns the output.
#[track_caller]
pub fn run_expecting(command: &mut Command, code: i32, part: &str) -> String {
    let output = command.output().unwrap();
    assert!(output.status.code() == Some(code) && text(&output).contains(part), "{}: {}", output.status, text(&output));
    text(&output)
}

/// The folder on the target that a message names.
#[track_caller]
pub fn kept_folder(printed: &str) -> String {
    let (_, rest) =
        printed.split_once("stays on the target, in ").unwrap_or_else(|| panic!("no folder is kept: {printed}"));
    rest.split(';').next().unwrap().into()
}

/// A running process whose input the test types, and whose output it waits for.
pub struct Interactive {
    process: KillOnDrop,
    output: NamedTempFile,
    /// How much of the output has been looked at.
    seen: usize,
}

impl Interactive {
    pub fn spawn(command: &mut Command) -> Interactive {
        let output = NamedTempFile::new().unwrap();
        let end = || File::options().append(true).open(&output).unwrap();
        let process =
            KillOnDrop(command.stdin(Stdio::piped()).stdout(end()).stderr(end()).process_group(0).spawn().unwrap());
        Interactive { process, output, seen: 0 }
    }

    pub fn id(&self) -> u32 {
        self.process.0.id()
    }

    pub fn text(&self) -> String {
        fs::read_to_string(&self.output).unwrap()
    }

    /// Waits until new output contains `part`, and returns the rest of that line.
    #[track_caller]
    pub fn wait_for(&mut self, part: &str) -> String {
        let mut found = None;
        wait_until(&format!("warpstep says {part:?}"), || {
            let has_ended = self.process.0.try_wait().unwrap().is_some();
            let text = self.text();
            let start = text[self.seen..].find(part).map(|at| self.seen + at + part.len());
            found = start.and_then(|start| Some((start, text[start..].split_once('\n')?.0.to_string())));
            assert!(found.is_some() || !has_ended, "warpstep ended without saying {part:?}");
            found.is_some()
        });
        let (start, rest) = found.unwrap();
        self.seen = start;
        rest
    }

    pub fn type_line(&mut self, line: &str) {
        writeln!(self.process.0.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// Types a line, and then does [`Interactive::wait_for`].
    #[track_caller]
    pub fn ask(&mut self, line: &str, part: &str) -> String {
        self.type_line(line);
        self.wait_for(part)
    }

    /// Sends a signal to the whole process group, as a terminal does.
    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process_group(Pid::from_child(&self.process.0), signal).unwrap();
    }

    /// Closes the process's input, and waits for it to exit.
    pub fn finish(&mut self) -> ExitStatus {
        self.process.0.stdin = None;
        wait_until("warpstep ends", || self.process.0.try_wait().unwrap().is_some());
        self.process.0.wait().unwrap()
    }
}

impl Drop for Interactive {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("warpstep said:\n{}", self.text());
        }
    }
}
