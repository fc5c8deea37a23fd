//! Tests that signals reach the remote program, and that its findings and files still come back.

use crate::support::program;
use crate::test_monitor::TestMonitor;
use crate::user::{Interactive, TestUser};
use rustix::process::Signal;
use std::os::unix::process::ExitStatusExt;

fn start_waiting(user: &TestUser, action: &str, options: &[&str], arguments: &[&str]) -> Interactive {
    let mut command = user.command(action, options);
    let mut run = Interactive::spawn(command.arg(program("tests/programs/checkpoint.cu", "-G")).args(arguments));
    run.wait_for("waiting");
    run
}

#[test]
fn a_handler_gets_its_signal_once_and_finishes() {
    let monitor = TestMonitor::new(&[]);
    for signal in [Signal::TERM, Signal::HUP, Signal::INT, Signal::USR1, Signal::USR2] {
        for (action, options, code) in [("run", &[][..], 0), ("check", &["-o", "report"], 1)] {
            let user = TestUser::with_ticket(&monitor.ticket);
            let mut run = start_waiting(&user, action, options, &["handle"]);
            run.signal(signal);
            assert_eq!(
                (run.finish().code(), user.read("checkpoint")),
                (Some(code), "1".into()),
                "{action}, {signal:?}"
            );
            assert!(action == "run" || user.read("report").contains("data[index] = 1"));
        }
    }
}

#[test]
fn a_signal_that_kills_the_program_loses_nothing() {
    let monitor = TestMonitor::new(&[]);
    for signal in [Signal::TERM, Signal::HUP, Signal::INT] {
        let user = TestUser::with_ticket(&monitor.ticket);
        user.write("report", "old");
        let mut run = start_waiting(&user, "check", &["-o", "report"], &[]);
        run.signal(signal);
        assert!(!run.finish().success());
        assert!(user.read("report").contains("data[index] = 1") && user.read("early") == "0", "{signal:?}");
    }
    let user = TestUser::with_ticket(&monitor.ticket);
    let mut session = start_waiting(&user, "debug", &["-ex", "run", "-ex", "continue"], &[]);
    session.signal(Signal::HUP);
    assert_eq!((session.finish().signal(), user.read("early")), (Some(Signal::HUP.as_raw()), "0".into()));
}
