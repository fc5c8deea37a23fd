//! Tests many users at one monitor, and merging the reports of many ranks.

use crate::support::{WARPSTEP, program, warpstep};
use crate::test_monitor::{TestMonitor, wait_until};
use crate::user::{Interactive, TestUser, flow_program, run_expecting};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::process::Command;

#[test]
fn eight_clients_debug_at_once() {
    let monitor = TestMonitor::new(&[]);
    let users: Vec<_> =
        (0..8).map(|number| TestUser::with_ticket(&monitor.admin(&["invite", &format!("user{number}")]))).collect();
    let mut sessions: Vec<_> = users.iter().map(|user| user.debug(&flow_program())).collect();
    for (number, session) in sessions.iter_mut().enumerate() {
        session.type_line(&format!("tbreak flow.cu:23 if t == {number}\nrun"));
    }
    sessions.iter_mut().for_each(|session| drop(session.wait_for("Temporary breakpoint 1, walk")));
    let status = monitor.admin(&["status"]);
    assert_eq!(
        status.lines().filter(|line| line.contains("virtual holds it") && line.ends_with("debug flow")).count(),
        8,
        "{status}"
    );
    for (number, session) in sessions.iter_mut().enumerate() {
        assert_eq!(session.ask("print total", "$1 = "), ((number + 2) * (number + 2)).to_string());
        session.type_line("continue");
    }
    for session in &mut sessions {
        assert_eq!(session.wait_for("191776 "), "96080");
        assert!(session.finish().success());
    }
    monitor.wait_for_no_sessions();
}

#[test]
fn a_run_that_needs_the_gpu_alone_waits_in_a_queue() {
    let monitor = TestMonitor::new(&[]);
    let [ann, bob, eve] = ["ann", "bob", "eve"].map(|name| TestUser::with_ticket(&monitor.admin(&["invite", name])));
    let start = |user: &TestUser, options: &[&str]| {
        Interactive::spawn(&mut user.shell(options, "touch mine; echo began; cat; rm mine"))
    };
    let mut first = start(&ann, &[]);
    first.wait_for("began");
    let mut second = start(&bob, &["--exclusive"]);
    assert_eq!(second.wait_for("waiting for the GPU, "), "number 1 in the queue, behind ann (run sh)");
    let mut third = Interactive::spawn(eve.command("profile", &[]).arg(flow_program()));
    third.wait_for("number 2 in the queue");
    let status = monitor.admin(&["status"]);
    assert!(status.lines().any(|line| line.starts_with("eve") && line.contains("waiting, number 2")), "{status}");
    third.signal(Signal::INT);
    wait_until("the third has left the queue", || !monitor.admin(&["status"]).contains("profile"));

    // A run that can share the GPU overtakes the queue, in a folder of its own.
    run_expecting(&mut ann.shell(&[], "test ! -e mine"), 0, "");
    assert!(!second.text().contains("began") && first.finish().success());
    second.wait_for("began");
    let mut fourth = start(&ann, &[]);
    fourth.wait_for("behind bob");
    assert!(monitor.admin(&["status"]).contains("holds it alone") && second.finish().success());
    fourth.wait_for("began");
}

#[test]
fn equal_findings_of_many_ranks_are_merged() {
    let user = TestUser::with_ticket("");
    let tail = program("tests/programs/bugs/ramp_tail.cu", "-G");
    let race = program("tests/programs/bugs/step_counter.cu", "-G");
    let read = |name: &str| serde_json::from_slice::<Value>(&std::fs::read(user.path(name)).unwrap()).unwrap();
    for (name, program) in [("0.json", &tail), ("1.json", &race), ("2.json", &tail)] {
        run_expecting(warpstep("check").arg("--output").arg(user.path(name)).arg(program), 1, "error");
    }
    user.write("2.json", format!("\u{feff}{:#}\n\n", read("2.json")).replace('\n', "\r\n"));
    let report = |words: &str, code, part| {
        run_expecting(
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

    run_expecting(warpstep("check").arg("--output").arg(user.path("idle.json")).arg("true"), 2, "");
    report("idle.json", 2, "not complete: idle.json: the program never used CUDA or a Vulkan shader");
    user.write("cut.json", "{\"version\": 1,");
    report("0.json cut.json", 2, "cannot read cut.json: it is no report");
}
