//! Tests an editor's session on another machine, given by a ticket in launch.json.

use crate::support::{WARPSTEP, program};
use crate::test_monitor::{TestMonitor, wait_until};
use crate::user::{Interactive, TestUser};
use serde_json::{Value, json};
use std::process::Command;

/// Sends a request, and waits until the adapter has written `expected` after it.
fn request(adapter: &mut Interactive, command: &str, arguments: Value, expected: &str) {
    let body = json!({ "seq": 1, "type": "request", "command": command, "arguments": arguments }).to_string();
    let before = adapter.text().len();
    adapter.type_line(&format!("Content-Length: {}\r\n\r\n{body}", body.len() + 1));
    wait_until(&format!("the adapter says {expected}"), || adapter.text()[before..].contains(expected));
}

#[test]
fn an_editor_stops_at_a_finding_pauses_and_fetches() {
    let monitor = TestMonitor::new(&[]);
    let user = TestUser::with_ticket("");
    let mut adapter = Interactive::spawn(Command::new(&*WARPSTEP).arg("dap"));
    user.write("in", "sent");
    std::fs::copy(program("tests/programs/bugs/ramp_tail.cu", "-G"), user.path("faulty")).unwrap();
    let line = "echo $(cat in) $MINE >out; ./faulty; echo idle; sleep 1000";
    let launch = json!({
        "program": "sh", "args": ["-c", line], "cwd": user.folder.path(), "env": { "MINE": "too" }, "target": "virtual",
        "remote": monitor.ticket, "sync": ["in", "faulty"], "fetch": ["out"],
    });
    request(&mut adapter, "initialize", json!({ "adapterID": "warpstep" }), "supportsStepBack");
    request(&mut adapter, "launch", launch, r#""event":"initialized""#);
    request(&mut adapter, "setExceptionBreakpoints", json!({ "filters": ["findings"] }), r#""success":true"#);
    request(&mut adapter, "configurationDone", json!({}), r#""event":"stopped""#);
    request(&mut adapter, "evaluate", json!({ "expression": "i" }), r#""result":"1019""#);
    request(&mut adapter, "continue", json!({ "threadId": 1 }), "idle");
    request(&mut adapter, "pause", json!({ "threadId": 1 }), r#""reason":"pause""#);
    request(&mut adapter, "disconnect", json!({}), r#""command":"disconnect""#);
    assert!(adapter.finish().success());
    assert_eq!(std::fs::read_to_string(user.path("out")).unwrap(), "sent too\n");
    monitor.wait_for_no_sessions();
}
