//! The responses that the adapter sends to the editor.
//!
//! The protocol has almost no `null`, so a field without a value is left out.

use super::RequestHeader;
use super::breakpoints::{DataAccess, ExceptionFilter};
use super::gpu_views::{GpuOverview, LaneTable, WarpRow};
use anyhow::Result;
use serde::Serialize;
use std::collections::BTreeMap;
use warpstep_protocol::{ArrayPage, Derivation};

#[derive(Serialize)]
pub struct DapResponse {
    request_seq: u64,
    command: String,
    success: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    #[serde(skip_serializing_if = "ResponseBody::is_empty")]
    body: ResponseBody,
}

/// The errors that the protocol has a code word for, which editors act on.
#[derive(Debug, thiserror::Error)]
pub enum StandardError {
    #[error("The request was cancelled.")]
    Cancelled,
    #[error("The program is running.")]
    NotStopped,
}

impl DapResponse {
    pub fn new(request: RequestHeader, result: Result<ResponseBody>) -> DapResponse {
        let success = result.is_ok();
        let (message, body) = match result {
            Ok(body) => (None, body),
            Err(error) => {
                // Editors decide by `message`, and show `format` to the user.
                let format = format!("{error:#}");
                let (id, message) = match error.downcast_ref() {
                    None => (1, format.clone()),
                    Some(StandardError::Cancelled) => (2, "cancelled".into()),
                    Some(StandardError::NotStopped) => (3, "notStopped".into()),
                };
                (Some(message), ResponseBody::Error { error: ErrorDetails { id, format } })
            }
        };
        DapResponse { request_seq: request.seq, command: request.command, success, message, body }
    }
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum ResponseBody {
    Empty,
    Error {
        error: ErrorDetails,
    },
    Initialize(AdapterCapabilities),
    Breakpoints {
        breakpoints: Vec<DapBreakpoint>,
    },
    DataBreakpointInfo {
        /// The protocol asks for `null` if no data breakpoint is possible.
        data_id: Option<String>,
        description: String,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        access_types: Vec<DataAccess>,
    },
    Continue {
        all_threads_continued: bool,
    },
    Threads {
        threads: Vec<DapThread>,
    },
    ExceptionInfo {
        exception_id: String,
        description: String,
        break_mode: ExceptionBreakMode,
    },
    StackTrace {
        stack_frames: Vec<DapStackFrame>,
        total_frames: usize,
    },
    Source {
        content: String,
    },
    Disassemble {
        instructions: Vec<DapInstruction>,
    },
    Scopes {
        scopes: Vec<DapScope>,
    },
    Variables {
        variables: Vec<DapVariable>,
    },
    SetVariable {
        value: String,
    },
    Evaluate {
        result: String,
        #[serde(flatten)]
        details: ValueDetails,
    },
    Completions {
        targets: Vec<CompletionItem>,
    },
    ReadMemory {
        address: String,
        /// The bytes, in base64.
        data: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        unreadable_bytes: Option<u64>,
    },
    WriteMemory {
        offset: i64,
        bytes_written: usize,
    },
    Gpu(GpuOverview),
    Warps {
        warps: Vec<WarpRow>,
    },
    Lanes(LaneTable),
    Elements(ArrayPage),
    Frame(warpstep_protocol::FrameListing),
    Image {
        row: usize,
        slot: String,
        size: [u32; 2],
        /// The file, in base64.
        png: String,
    },
    Pixel {
        events: Vec<super::gpu_views::PixelRow>,
    },
    Why {
        values: Vec<Derivation>,
    },
}

impl ResponseBody {
    fn is_empty(&self) -> bool {
        matches!(self, ResponseBody::Empty)
    }
}

#[derive(Serialize)]
pub struct ErrorDetails {
    id: u32,
    format: String,
}

/// The optional parts of the protocol that warpstep implements.
const SUPPORTED_FEATURES: [&str; 20] = [
    "supportsCancelRequest",
    "supportsCompletionsRequest",
    "supportsConditionalBreakpoints",
    "supportsConfigurationDoneRequest",
    "supportsDataBreakpoints",
    "supportsDelayedStackTraceLoading",
    "supportsDisassembleRequest",
    "supportsEvaluateForHovers",
    "supportsExceptionInfoRequest",
    "supportsFunctionBreakpoints",
    "supportsHitConditionalBreakpoints",
    "supportsInstructionBreakpoints",
    "supportsLogPoints",
    "supportsReadMemoryRequest",
    "supportsRestartRequest",
    "supportsSetVariable",
    "supportsStepBack",
    "supportsSteppingGranularity",
    "supportsTerminateRequest",
    "supportsWriteMemoryRequest",
];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AdapterCapabilities {
    #[serde(flatten)]
    features: BTreeMap<&'static str, bool>,
    exception_breakpoint_filters: Vec<ExceptionFilterChoice>,
}

/// One of the check boxes in the editor's list of breakpoints.
#[derive(Serialize)]
struct ExceptionFilterChoice {
    filter: ExceptionFilter,
    label: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    default: Option<bool>,
}

impl AdapterCapabilities {
    pub fn of_warpstep() -> AdapterCapabilities {
        let choice = |filter, label| ExceptionFilterChoice { filter, label, description: None, default: None };
        AdapterCapabilities {
            features: SUPPORTED_FEATURES.into_iter().map(|name| (name, true)).collect(),
            exception_breakpoint_filters: vec![
                ExceptionFilterChoice { default: Some(true), ..choice(ExceptionFilter::Faults, "GPU faults") },
                choice(ExceptionFilter::FailedCalls, "Failed CUDA calls"),
                ExceptionFilterChoice {
                    description: Some("On the virtual GPU, from the next start"),
                    ..choice(ExceptionFilter::Findings, "Check findings")
                },
                choice(ExceptionFilter::Frames, "End of a Vulkan frame"),
            ],
        }
    }
}

#[derive(Clone, Default, PartialEq, Serialize)]
pub struct DapBreakpoint {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u32>,
    pub verified: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<UnverifiedReason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<DapSource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum UnverifiedReason {
    /// Code that matches the breakpoint may still be loaded.
    Pending,
    Failed,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DapSource {
    pub name: String,
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub presentation_hint: Option<PresentationHint>,
}

/// How the editor should show a source file, a frame, a scope or an instruction.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PresentationHint {
    Normal,
    Deemphasize,
    Subtle,
    Locals,
    Registers,
    Invalid,
}

#[derive(Clone, Serialize)]
pub struct DapThread {
    pub id: u32,
    pub name: String,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ExceptionBreakMode {
    Always,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DapStackFrame {
    pub id: usize,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<DapSource>,
    /// The line and the column are 0 if there is no source.
    pub line: u32,
    pub column: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instruction_pointer_reference: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub presentation_hint: Option<PresentationHint>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DapInstruction {
    pub address: String,
    pub instruction: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub symbol: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<DapSource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub presentation_hint: Option<PresentationHint>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DapScope {
    pub name: &'static str,
    pub presentation_hint: PresentationHint,
    pub variables_reference: usize,
    /// Editors fetch an expensive scope only when the user expands it.
    pub expensive: bool,
}

#[derive(Serialize)]
pub struct DapVariable {
    pub value: String,
    #[serde(flatten)]
    pub details: ValueDetails,
}

/// The fields that a variable and the result of `evaluate` have in common.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ValueDetails {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub type_name: Option<String>,
    /// It is 0 if the value cannot be expanded.
    pub variables_reference: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evaluate_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub indexed_variables: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_reference: Option<String>,
}

#[derive(Serialize)]
pub struct CompletionItem {
    pub label: String,
    /// How many UTF-16 code units before the cursor the label replaces.
    pub length: usize,
}
