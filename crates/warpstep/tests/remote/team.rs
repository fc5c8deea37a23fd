//! Many people at one monitor.

use crate::standing::{Standing, until};
use crate::user::{Dialogue, User, expect, flow};
use rustix::process::Signal;

#[test]
fn eight_clients_debug_at_once() {
    let monitor = Standing::new(&[]);
    let users: Vec<_> = (0..8).map(|number| User::at(&monitor.ask(&["invite", &format!("user{number}")]))).collect();
    let mut sessions: Vec<_> = users.iter().map(|user| user.debug(&flow())).collect();
    for (number, session) in sessions.iter_mut().enumerate() {
        session.tell(&format!("tbreak flow.cu:23 if t == {number}\nrun"));
    }
    sessions.iter_mut().for_each(|session| drop(session.hear("Temporary breakpoint 1, walk")));
    let status = monitor.ask(&["status"]);
    assert_eq!(
        status.lines().filter(|line| line.contains("virtual holds it") && line.ends_with("debug flow")).count(),
        8,
        "{status}"
    );
    for (number, session) in sessions.iter_mut().enumerate() {
        assert_eq!(session.ask("print total", "$1 = "), ((number + 2) * (number + 2)).to_string());
        session.tell("continue");
    }
    for session in &mut sessions {
        assert_eq!(session.hear("191776 "), "96080");
        assert!(session.end().success());
    }
    monitor.await_no_sessions();
}

#[test]
fn a_run_that_needs_the_gpu_alone_waits_in_a_queue() {
    let monitor = Standing::new(&[]);
    let [ann, bob, eve] = ["ann", "bob", "eve"].map(|name| User::at(&monitor.ask(&["invite", name])));
    let start = |user: &User, options: &[&str]| Dialogue::with(&mut user.shell(options, "touch mine; echo began; cat"));
    let mut first = start(&ann, &[]);
    first.hear("began");
    let mut second = start(&bob, &["--exclusive"]);
    assert_eq!(second.hear("waiting for the GPU, "), "number 1 in the queue, behind ann (run sh)");
    let mut third = Dialogue::with(eve.command("profile", &[]).arg(flow()));
    third.hear("number 2 in the queue");
    let status = monitor.ask(&["status"]);
    assert!(status.lines().any(|line| line.starts_with("eve") && line.contains("waiting, number 2")), "{status}");
    third.signal(Signal::INT);
    until("the third has left the queue", || !monitor.ask(&["status"]).contains("profile"));

    // One that can share goes past, in a folder of its own.
    expect(&mut ann.shell(&[], "test ! -e mine"), 0, "");
    assert!(!second.text().contains("began") && first.end().success());
    second.hear("began");
    let mut fourth = start(&ann, &[]);
    fourth.hear("behind bob");
    assert!(monitor.ask(&["status"]).contains("holds it alone") && second.end().success());
    fourth.hear("began");
}
