//! The events that the adapter sends to the editor.

use super::responses::DapBreakpoint;
use serde::Serialize;
use warpstep_protocol::Finding;

#[derive(Serialize)]
#[serde(tag = "event", content = "body", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum DapEvent {
    Initialized {},
    Stopped(StoppedEvent),
    Continued {
        thread_id: u32,
        all_threads_continued: bool,
    },
    Exited {
        exit_code: i32,
    },
    Terminated {},
    Thread {
        reason: ThreadEventReason,
        thread_id: u32,
    },
    Output {
        category: OutputCategory,
        output: String,
    },
    Breakpoint {
        reason: BreakpointEventReason,
        breakpoint: DapBreakpoint,
    },
    ProgressStart {
        progress_id: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        request_id: Option<u64>,
        title: &'static str,
        cancellable: bool,
    },
    ProgressEnd {
        progress_id: String,
    },
    Invalidated {
        areas: [InvalidatedArea; 1],
    },
    /// warpstep's own event, with which the extension adds a check's finding to the Problems panel.
    #[serde(rename = "warpstep/finding")]
    Finding(Finding),
}

impl DapEvent {
    /// The event's name on the wire. Logs show only this, since a body may have the program's data.
    pub fn name(&self) -> &'static str {
        match self {
            DapEvent::Initialized {} => "initialized",
            DapEvent::Stopped(_) => "stopped",
            DapEvent::Continued { .. } => "continued",
            DapEvent::Exited { .. } => "exited",
            DapEvent::Terminated {} => "terminated",
            DapEvent::Thread { .. } => "thread",
            DapEvent::Output { .. } => "output",
            DapEvent::Breakpoint { .. } => "breakpoint",
            DapEvent::ProgressStart { .. } => "progressStart",
            DapEvent::ProgressEnd { .. } => "progressEnd",
            DapEvent::Invalidated { .. } => "invalidated",
            DapEvent::Finding(_) => "warpstep/finding",
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StoppedEvent {
    pub reason: StoppedReason,
    pub thread_id: u32,
    pub all_threads_stopped: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hit_breakpoint_ids: Option<Vec<u32>>,
    /// The name of the exception, if the program stopped at one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preserve_focus_hint: Option<bool>,
}

impl StoppedEvent {
    pub fn new(reason: StoppedReason, thread_id: u32) -> StoppedEvent {
        StoppedEvent {
            reason,
            thread_id,
            all_threads_stopped: true,
            hit_breakpoint_ids: None,
            text: None,
            description: None,
            preserve_focus_hint: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum StoppedReason {
    Step,
    Breakpoint,
    #[serde(rename = "data breakpoint")]
    DataBreakpoint,
    Exception,
    Pause,
    Entry,
    /// The program has not run, but the editor must fetch its state again.
    Goto,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ThreadEventReason {
    Started,
    Exited,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OutputCategory {
    Console,
    /// Editors show this text prominently, for example as a notification.
    Important,
    Stdout,
    Stderr,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum BreakpointEventReason {
    Changed,
    Removed,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum InvalidatedArea {
    Variables,
}
