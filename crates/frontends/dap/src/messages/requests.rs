//! The requests that an editor can send, with their arguments.

use super::breakpoints::{ExceptionBreakpointsArguments, SetBreakpointsArguments};
use super::client::ClientCapabilities;
use super::gpu_views::{
    ElementsArguments, FocusArguments, LanesArguments, PixelArguments, WarpsArguments, WhyArguments,
};
use super::memory::{DisassembleArguments, ReadMemoryArguments, WriteMemoryArguments};
use crate::configuration::{AttachConfiguration, LaunchConfiguration};
use crate::json::{ignore_if_wrong, read_object};
use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;
use warpstep_protocol::{FragmentChoice, ImageChoice};

pub enum DapRequest {
    Initialize(ClientCapabilities),
    Launch(Box<LaunchConfiguration>),
    Attach(Box<AttachConfiguration>),
    ConfigurationDone,
    /// It has the latest configuration, unless the editor left that out. An error in it counts only if the session was
    /// launched, since an attached session gets an attach configuration here.
    Restart(Option<Result<Box<LaunchConfiguration>>>),
    Terminate,
    Disconnect(DisconnectArguments),
    Cancel(CancelArguments),

    /// Any of the four requests that replace a group of breakpoints.
    SetBreakpoints(SetBreakpointsArguments),
    SetExceptionBreakpoints(ExceptionBreakpointsArguments),
    DataBreakpointInfo(VariableName),

    Resume(ResumeKind, ResumeArguments),
    Pause,
    Threads,
    ExceptionInfo,

    StackTrace(StackTraceArguments),
    /// It has the file's path, as the editor writes paths.
    Source(String),
    Disassemble(DisassembleArguments),
    Scopes(ScopesArguments),
    Variables(VariablesArguments),
    SetVariable(VariableName, SetVariableArguments),
    Evaluate(EvaluateArguments),
    Completions(CompletionsArguments),
    ReadMemory(ReadMemoryArguments),
    WriteMemory(WriteMemoryArguments),

    // These are warpstep's own requests, for the views of its VS Code extension.
    Gpu,
    Warps(WarpsArguments),
    Lanes(LanesArguments),
    Elements(ElementsArguments),
    Why(WhyArguments),
    Frame,
    Image(ImageChoice),
    Pixel(PixelArguments),
    Fragment(FragmentChoice),
    Focus(FocusArguments),

    /// It has the name of a command that warpstep does not implement.
    Unsupported(String),
}

impl DapRequest {
    pub fn parse(command: &str, arguments: &Value) -> Result<DapRequest> {
        let resume = |kind| read_object(arguments).map(|arguments| Self::Resume(kind, arguments));
        Ok(match command {
            "initialize" => Self::Initialize(ClientCapabilities::parse(arguments)?),
            "launch" => Self::Launch(LaunchConfiguration::parse(arguments)?.into()),
            "attach" => Self::Attach(AttachConfiguration::parse(arguments)?.into()),
            "configurationDone" => Self::ConfigurationDone,
            "restart" => {
                let given = arguments.get("arguments").filter(|given| !given.is_null());
                Self::Restart(given.map(|given| LaunchConfiguration::parse(given).map(Box::new)))
            }
            "terminate" => Self::Terminate,
            "disconnect" => Self::Disconnect(read_object(arguments)?),
            "cancel" => Self::Cancel(read_object(arguments)?),

            "setBreakpoints" => Self::SetBreakpoints(SetBreakpointsArguments::parse_lines(arguments)?),
            "setFunctionBreakpoints" => Self::SetBreakpoints(SetBreakpointsArguments::parse_functions(arguments)?),
            "setInstructionBreakpoints" => {
                Self::SetBreakpoints(SetBreakpointsArguments::parse_instructions(arguments)?)
            }
            "setDataBreakpoints" => Self::SetBreakpoints(SetBreakpointsArguments::parse_data(arguments)?),
            "setExceptionBreakpoints" => Self::SetExceptionBreakpoints(read_object(arguments)?),
            "dataBreakpointInfo" => Self::DataBreakpointInfo(read_object(arguments)?),

            "continue" => resume(ResumeKind::Continue)?,
            "next" => resume(ResumeKind::Next)?,
            "stepIn" => resume(ResumeKind::StepIn)?,
            "stepOut" => resume(ResumeKind::StepOut)?,
            "stepBack" => resume(ResumeKind::StepBack)?,
            "reverseContinue" => resume(ResumeKind::ReverseContinue)?,
            "pause" => Self::Pause,
            "threads" => Self::Threads,
            "exceptionInfo" => Self::ExceptionInfo,

            "stackTrace" => Self::StackTrace(read_object(arguments)?),
            "source" => Self::Source(source_path(arguments)?),
            "disassemble" => Self::Disassemble(DisassembleArguments::parse(arguments)?),
            "scopes" => Self::Scopes(read_object(arguments)?),
            "variables" => Self::Variables(read_object(arguments)?),
            "setVariable" => Self::SetVariable(read_object(arguments)?, read_object(arguments)?),
            "evaluate" => Self::Evaluate(read_object(arguments)?),
            "completions" => Self::Completions(read_object(arguments)?),
            "readMemory" => Self::ReadMemory(ReadMemoryArguments::parse(arguments)?),
            "writeMemory" => Self::WriteMemory(WriteMemoryArguments::parse(arguments)?),

            "warpstep/gpu" => Self::Gpu,
            "warpstep/warps" => Self::Warps(read_object(arguments)?),
            "warpstep/lanes" => Self::Lanes(read_object(arguments)?),
            "warpstep/elements" => Self::Elements(read_object(arguments)?),
            "warpstep/frame" => Self::Frame,
            "warpstep/image" => Self::Image(read_object(arguments)?),
            "warpstep/pixel" => Self::Pixel(read_object(arguments)?),
            "warpstep/fragment" => Self::Fragment(read_object(arguments)?),
            "warpstep/why" => Self::Why(read_object(arguments)?),
            "warpstep/focus" => Self::Focus(read_object(arguments)?),

            other => Self::Unsupported(other.into()),
        })
    }
}

/// Reads the path of a request's "source".
pub(super) fn source_path(arguments: &Value) -> Result<String> {
    #[derive(Deserialize)]
    struct Keys {
        path: String,
    }
    Ok(read_object::<Keys>(arguments.get("source").unwrap_or_default())?.path)
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DisconnectArguments {
    #[serde(deserialize_with = "ignore_if_wrong")]
    pub terminate_debuggee: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CancelArguments {
    #[serde(deserialize_with = "ignore_if_wrong")]
    pub request_id: Option<u64>,
    #[serde(deserialize_with = "ignore_if_wrong")]
    pub progress_id: Option<String>,
}

/// The six requests that resume the program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ResumeKind {
    Continue,
    Next,
    StepIn,
    StepOut,
    StepBack,
    ReverseContinue,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResumeArguments {
    pub thread_id: Option<u32>,
    #[serde(deserialize_with = "ignore_if_wrong")]
    pub granularity: Option<SteppingGranularity>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SteppingGranularity {
    Statement,
    Line,
    Instruction,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StackTraceArguments {
    pub thread_id: u32,
    pub start_frame: Option<usize>,
    /// Without a number, or with 0, the editor wants all frames.
    pub levels: Option<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScopesArguments {
    pub frame_id: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VariablesArguments {
    pub variables_reference: usize,
    pub start: Option<u64>,
    /// Without a number, or with 0, the editor wants all variables.
    pub count: Option<u64>,
    #[serde(deserialize_with = "ignore_if_wrong")]
    pub filter: Option<VariablesFilter>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum VariablesFilter {
    Indexed,
    Named,
}

/// How `setVariable` and `dataBreakpointInfo` name a variable.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VariableName {
    pub name: String,
    /// The container that has the variable. Without one, or with 0, `name` is an expression in the frame `frame_id`.
    pub variables_reference: Option<usize>,
    pub frame_id: Option<usize>,
}

#[derive(Deserialize)]
pub struct SetVariableArguments {
    pub value: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EvaluateArguments {
    pub expression: String,
    pub frame_id: Option<usize>,
    #[serde(deserialize_with = "ignore_if_wrong")]
    pub context: Option<EvaluateContext>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EvaluateContext {
    /// The user typed the text in the Debug Console, so it may be a command.
    Repl,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CompletionsArguments {
    pub text: String,
    pub line: Option<u32>,
    /// The cursor's position, in UTF-16 code units.
    pub column: usize,
    pub frame_id: Option<usize>,
}

impl CompletionsArguments {
    /// Returns the part of the cursor's line that is before the cursor.
    pub fn text_before_cursor(&self, client: &ClientCapabilities) -> String {
        let line_index = self.line.map_or(0, |line| client.line_from_editor(line).saturating_sub(1));
        let line = self.text.lines().nth(line_index as usize).unwrap_or_default();
        let length = self.column.saturating_sub(client.first_column());
        String::from_utf16_lossy(&line.encode_utf16().take(length).collect::<Vec<_>>())
    }
}
