//! Signals reach the remote program, and its findings and files still come back.

use crate::standing::Standing;
use crate::support::program;
use crate::user::{Dialogue, User};
use rustix::process::Signal;
use std::os::unix::process::ExitStatusExt;

fn waiting(user: &User, action: &str, options: &[&str], arguments: &[&str]) -> Dialogue {
    let mut command = user.command(action, options);
    let mut run = Dialogue::with(command.arg(program("tests/programs/checkpoint.cu", "-G")).args(arguments));
    run.hear("waiting");
    run
}

#[test]
fn a_handler_gets_its_signal_once_and_finishes() {
    let monitor = Standing::new(&[]);
    for signal in [Signal::TERM, Signal::HUP, Signal::INT, Signal::USR1, Signal::USR2] {
        for (action, options, code) in [("run", &[][..], 0), ("check", &["-o", "report"], 1)] {
            let user = User::at(&monitor.ticket);
            let mut run = waiting(&user, action, options, &["handle"]);
            run.signal(signal);
            assert_eq!((run.end().code(), user.read("checkpoint")), (Some(code), "1".into()), "{action}, {signal:?}");
            assert!(action == "run" || user.read("report").contains("data[index] = 1"));
        }
    }
}

#[test]
fn a_signal_that_kills_the_program_loses_nothing() {
    let monitor = Standing::new(&[]);
    for signal in [Signal::TERM, Signal::HUP, Signal::INT] {
        let user = User::at(&monitor.ticket);
        user.write("report", "old");
        let mut run = waiting(&user, "check", &["-o", "report"], &[]);
        run.signal(signal);
        assert!(!run.end().success());
        assert!(user.read("report").contains("data[index] = 1") && user.read("early") == "0", "{signal:?}");
    }
    let user = User::at(&monitor.ticket);
    let mut session = waiting(&user, "debug", &["-ex", "run", "-ex", "continue"], &[]);
    session.signal(Signal::HUP);
    assert_eq!((session.end().signal(), user.read("early")), (Some(Signal::HUP.as_raw()), "0".into()));
}
