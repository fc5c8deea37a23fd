//! Many people at one monitor, and many ranks.

use crate::standing::{Standing, until};
use crate::support::{WARPSTEP, program, warpstep};
use crate::user::{Dialogue, User, expect, flow};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::process::Command;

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
    let start = |user: &User, options: &[&str]| {
        Dialogue::with(&mut user.shell(options, "touch mine; echo began; cat; rm mine"))
    };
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

#[test]
fn equal_findings_of_many_ranks_are_merged() {
    let user = User::at("");
    let tail = program("tests/programs/bugs/ramp_tail.cu", "-G");
    let race = program("tests/programs/bugs/step_counter.cu", "-G");
    let read = |name: &str| serde_json::from_slice::<Value>(&std::fs::read(user.path(name)).unwrap()).unwrap();
    for (name, program) in [("0.json", &tail), ("1.json", &race), ("2.json", &tail)] {
        expect(warpstep("check").arg("--output").arg(user.path(name)).arg(program), 1, "error");
    }
    user.write("2.json", format!("\u{feff}{:#}\n\n", read("2.json")).replace('\n', "\r\n"));
    let report = |words: &str, code, part| {
        expect(
            Command::new(&*WARPSTEP).arg("report").args(words.split(' ')).current_dir(user.folder.path()),
            code,
            part,
        )
    };
    report("--output all.json 0.json 1.json 2.json", 1, "errors");
    let all = read("all.json");
    let others = read("1.json")["findings"].as_array().unwrap().len();
    let [first, second] = [0, 1].map(|index| &all["findings"][index]);
    assert_eq!(all["findings"].as_array().unwrap().len(), 1 + others);
    assert_eq!(json!([first["count"], first["reports"]]), json!([10, ["0.json", "2.json"]]));
    assert_eq!(json!([second["number"], second["reports"]]), json!([2, ["1.json"]]));

    expect(warpstep("check").arg("--output").arg(user.path("idle.json")).arg("true"), 2, "");
    report("idle.json", 2, "not complete: idle.json: the program never used CUDA");
    user.write("cut.json", "{\"version\": 1,");
    report("0.json cut.json", 2, "cannot read cut.json: it is no report");
}
