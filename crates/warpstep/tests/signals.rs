//! Tests that a signal reaches the program once, that its handler finishes, and that a check's findings are kept.

mod support;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use support::{eventually, program, warpstep};

/// Returns once the program is waiting.
fn start(mut command: Command, mode: &str) -> (Child, BufReader<ChildStdout>) {
    command.arg(program("tests/programs/unruly.cu", "-G")).arg(mode);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0).spawn().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap());
    let mut line = String::new();
    output.read_line(&mut line).unwrap();
    assert!(line.starts_with("pid "), "{line}");
    (child, output)
}

fn check_into(report: &Path) -> Command {
    std::fs::write(report, "{}").unwrap();
    let mut command = warpstep("check");
    command.arg("-o").arg(report);
    command
}

fn read(report: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(report).unwrap()).unwrap()
}

#[test]
fn a_handler_runs_once_and_finishes() {
    for action in ["run", "check"] {
        for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::USR1] {
            for send in [kill_process, kill_process_group] {
                let (mut child, output) = start(warpstep(action), "handle");
                send(Pid::from_child(&child), signal).unwrap();
                assert_eq!(std::io::read_to_string(output).unwrap(), "saved 7 after 1 signal\n", "{action} {signal:?}");
                assert!(child.wait().unwrap().success(), "{action} {signal:?}");
            }
        }
    }
}

#[test]
fn a_handler_finishes_after_the_script_that_started_its_program_has_died() {
    for action in ["run", "check"] {
        let mut command = warpstep(action);
        command.args(["sh", "-c", r#""$0" "$1"; true"#]);
        let (mut child, output) = start(command, "handle");
        kill_process_group(Pid::from_child(&child), Signal::TERM).unwrap();
        assert_eq!(std::io::read_to_string(output).unwrap(), "saved 7 after 1 signal\n", "{action}");
        assert!(!child.wait().unwrap().success());
    }
}

#[test]
fn a_run_dies_of_the_signal_that_its_program_died_of() {
    let (mut child, _output) = start(warpstep("run"), "bug-sleep");
    kill_process_group(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));
}

#[test]
fn findings_outlast_a_signal() {
    let directory = tempfile::tempdir().unwrap();
    let report = directory.path().join("report.json");
    for (signal, name) in [(Signal::TERM, "SIGTERM"), (Signal::HUP, "SIGHUP")] {
        let (mut child, _output) = start(check_into(&report), "bug-sleep");
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(1));
        assert_eq!(read(&report)["findings"][0]["kind"], "out-of-bounds");
        assert_eq!(read(&report)["unchecked"][0], format!("the program was killed by {name}"));
    }
}

#[test]
fn a_program_that_ignores_the_signal_cannot_hold_back_the_report() {
    let directory = tempfile::tempdir().unwrap();
    let report = directory.path().join("report.json");
    let (mut child, _output) = start(check_into(&report), "bug-deaf");
    let pid = Pid::from_child(&child);
    kill_process(pid, Signal::TERM).unwrap();
    eventually(|| read(&report)["findings"][0]["kind"] == "out-of-bounds");
    assert_eq!(read(&report)["unchecked"][0], "the check was interrupted");
    eventually(|| child.try_wait().unwrap().is_some() || kill_process(pid, Signal::TERM).is_err());
    assert_eq!(read(&report)["unchecked"][0], "the program was killed by SIGKILL");
}

#[test]
fn a_program_under_nohup_still_ignores_a_hangup() {
    let mut command = Command::new("nohup");
    command.arg(&*support::WARPSTEP).args(["run", "--target", "virtual", "sh", "-c", "kill -HUP 0; echo alive"]);
    assert_eq!(support::text(&command.process_group(0).output().unwrap()), "alive\n");
}
