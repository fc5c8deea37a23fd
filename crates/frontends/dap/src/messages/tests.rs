//! Checks whole messages against the JSON that the protocol's specification and the VS Code extension expect.

use super::client::ClientCapabilities;
use super::events::{StoppedEvent, StoppedReason};
use super::requests::{ResumeArguments, ResumeKind};
use super::responses::{AdapterCapabilities, ResponseBody, StandardError, ValueDetails};
use super::*;
use serde_json::json;
use warpstep_protocol::{ArrayPage, Derivation, SourceLine};

fn on_the_wire(message: Outgoing) -> Value {
    serde_json::from_str(&message.to_json(7)).unwrap()
}

fn response(result: Result<ResponseBody>) -> Value {
    on_the_wire(Outgoing::Response(DapResponse::new(RequestHeader { seq: 3, command: "next".into() }, result)))
}

fn request(command: &str, arguments: Value) -> Result<DapRequest> {
    let message = json!({ "seq": 3, "type": "request", "command": command, "arguments": arguments });
    match Incoming::parse(message.to_string().as_bytes()) {
        Ok(Incoming::Request(received)) if received.header.seq == 3 && received.header.command == command => {
            received.content
        }
        _ => panic!("the header of {message} was not read"),
    }
}

#[test]
fn an_empty_response_has_no_body() {
    let expected = json!({ "seq": 7, "type": "response", "request_seq": 3, "command": "next", "success": true });
    assert_eq!(response(Ok(ResponseBody::Empty)), expected);
}

#[test]
fn an_error_has_the_protocols_code_word_if_there_is_one() {
    let cases = [
        (anyhow!("cause").context("It failed"), "It failed: cause", "It failed: cause"),
        (StandardError::Cancelled.into(), "cancelled", "The request was cancelled."),
        (StandardError::NotStopped.into(), "notStopped", "The program is running."),
    ];
    for (error, message, format) in cases {
        let sent = response(Err(error));
        assert_eq!(sent["success"], false);
        assert_eq!(sent["message"], message);
        assert_eq!(sent["body"]["error"]["format"], format);
    }
}

#[test]
fn fields_without_a_value_are_left_out_except_for_a_data_id() {
    let evaluated = ResponseBody::Evaluate { result: "1".into(), details: ValueDetails::default() };
    assert_eq!(response(Ok(evaluated))["body"], json!({ "result": "1", "variablesReference": 0 }));
    let refused =
        ResponseBody::DataBreakpointInfo { data_id: None, description: "no".into(), access_types: Vec::new() };
    assert_eq!(response(Ok(refused))["body"], json!({ "dataId": null, "description": "no" }));
}

#[test]
fn the_capabilities_offer_filters_that_can_be_set() {
    let body = &response(Ok(ResponseBody::Initialize(AdapterCapabilities::of_warpstep())))["body"];
    assert_eq!(body["supportsStepBack"], true);
    let filters = &body["exceptionBreakpointFilters"];
    assert_eq!(filters[0], json!({ "filter": "faults", "label": "GPU faults", "default": true }));
    assert_eq!([&filters[1]["filter"], &filters[2]["filter"]], ["api", "findings"]);
}

#[test]
fn an_event_has_its_name_and_a_body() {
    let stopped = DapEvent::Stopped(StoppedEvent::new(StoppedReason::DataBreakpoint, 1));
    let cases = [
        (DapEvent::Initialized {}, "initialized", json!({})),
        (DapEvent::Exited { exit_code: 3 }, "exited", json!({ "exitCode": 3 })),
        (DapEvent::ProgressEnd { progress_id: "1".into() }, "progressEnd", json!({ "progressId": "1" })),
        (stopped, "stopped", json!({ "reason": "data breakpoint", "threadId": 1, "allThreadsStopped": true })),
    ];
    for (event, name, body) in cases {
        assert_eq!(event.name(), name);
        assert_eq!(
            on_the_wire(Outgoing::Event(event)),
            json!({ "seq": 7, "type": "event", "event": name, "body": body })
        );
    }
}

#[test]
fn a_reverse_request_has_a_command_and_arguments() {
    let kind = TerminalKind::Integrated;
    let request = ReverseRequest::RunInTerminal { kind, title: "t", cwd: "/".into(), args: vec!["sh".into()] };
    let arguments = json!({ "kind": "integrated", "title": "t", "cwd": "/", "args": ["sh"] });
    let expected = json!({ "seq": 7, "type": "request", "command": "runInTerminal", "arguments": arguments });
    assert_eq!(on_the_wire(Outgoing::Request(request)), expected);
}

/// These two responses pass on the session's own types, whose keys `adapter.ts` declares.
#[test]
fn the_extension_gets_the_keys_that_it_declares() {
    let line = Some(SourceLine { file: "a.cu".into(), number: 2 });
    let values = vec![Derivation { depth: 0, name: "x".into(), value: "1".into(), origin: "here".into(), line }];
    let expected =
        json!({ "depth": 0, "name": "x", "value": "1", "origin": "here", "line": { "file": "a.cu", "number": 2 } });
    assert_eq!(response(Ok(ResponseBody::Why { values }))["body"], json!({ "values": [expected] }));

    let page = json!({
        "length": 1, "fillsAllocation": false, "columns": null, "members": [""], "first": 0, "pageLength": 16,
        "values": ["0.5"], "summary": { "length": 1, "nans": 0, "firstNan": null, "unknown": 0, "range": [0.5, 0.5] },
    });
    assert_eq!(response(Ok(ResponseBody::Elements(ArrayPage::deserialize(&page).unwrap())))["body"], page);
}

#[test]
fn a_request_may_lack_arguments_and_have_hints_that_are_not_understood() {
    for arguments in [json!(null), json!({ "granularity": "warp", "singleThread": true })] {
        let parsed = request("stepBack", arguments);
        assert!(matches!(
            parsed,
            Ok(DapRequest::Resume(ResumeKind::StepBack, ResumeArguments { granularity: None, .. }))
        ));
    }
    assert!(matches!(request("goto", json!(null)), Ok(DapRequest::Unsupported(_))));
    assert!(request("stackTrace", json!({})).is_err());
}

#[test]
fn a_restart_keeps_its_configurations_error_for_later() {
    assert!(matches!(request("restart", json!({})), Ok(DapRequest::Restart(None))));
    assert!(matches!(
        request("restart", json!({ "arguments": { "processId": 1 } })),
        Ok(DapRequest::Restart(Some(Err(_))))
    ));
}

#[test]
fn a_cursors_column_counts_utf16_code_units() {
    let arguments = json!({ "text": "first\n𝑥+vec more", "line": 2, "column": 7 });
    let Ok(DapRequest::Completions(arguments)) = request("completions", arguments) else { panic!("it did not parse") };
    assert_eq!(arguments.text_before_cursor(&ClientCapabilities::default()), "𝑥+vec");
}
