//! Everything that a live session asks of the driver and of the program, as data that can be recorded and replayed.
//!
//! Transcripts store these types by position, so add variants and fields only at the end.

use crate::Result;
use crate::api::ApiFunction;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::rc::Rc;
use warpstep_gpu_interface::ProgramExit;

/// Each return address as a file and an address in that file, innermost first.
pub type HostStack = Rc<[(String, u64)]>;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ApiArgument {
    Value(u64),
    /// A pointer to these bytes.
    In(ByteBuf),
    /// A pointer to this many bytes, which the call fills in and the reply brings back.
    Out(u64),
}

/// A call of the Debugger API.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ApiCall {
    pub slot: ApiFunction,
    pub arguments: Vec<ApiArgument>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ApiReply {
    /// A `CUDBGResult`.
    pub status: u32,
    /// The contents of each `Out` argument, without trailing zeros.
    pub outputs: Vec<ByteBuf>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DriverRequest {
    Call(ApiCall),
    /// A call that runs warps of one SM, and blocks until they stop. Ctrl-C interrupts it.
    Step(ApiCall),
    /// Blocks until the API has events, or something else happens.
    Wait,
    /// Reads the program's own memory, at an address and with a size.
    ReadHost(u64, u64),
    WriteHost(u64, ByteBuf),
    /// Resumes the host thread that the last [`DriverResponse::CallFailed`] or [`DriverResponse::FaultCheckDue`] held.
    ReleaseThread,
    CompleteAttach,
    /// Has the program killed when the debugger detaches or dies, because it has faulted.
    KillOnDetach,
    Kill,
}

impl DriverRequest {
    /// Describes the request for the log. It leaves out arguments, which may hold the values of variables.
    pub(crate) fn summary(&self) -> String {
        match self {
            DriverRequest::Call(call) | DriverRequest::Step(call) => format!("{:?}", call.slot),
            DriverRequest::WriteHost(..) => "WriteHost".into(),
            other => format!("{other:?}"),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum DriverResponse {
    Reply(ApiReply),
    Done,
    Interrupted,
    CallFailed {
        call: String,
        error: String,
    },
    Exited(ProgramExit),
    Attached,
    /// Nothing has happened for a while.
    Idle,
    /// Some work has ended since the GPU was last halted, perhaps with a fault that only a halt shows.
    FaultCheckDue,
    /// The program ended before a fault check that was due. [`DriverResponse::Exited`] follows.
    MissedFaultCheck,
}

impl DriverResponse {
    /// Describes the response for the log. It leaves out outputs, which may hold the values of variables.
    pub(crate) fn summary(&self) -> String {
        match self {
            DriverResponse::Reply(reply) => format!("status {:#x}", reply.status),
            other => format!("{other:?}"),
        }
    }
}

/// Carries requests to the driver and the program, or to a stand-in for them.
pub trait DriverTransport {
    /// Returns one response for each request.
    fn exchange(&mut self, requests: Vec<DriverRequest>) -> Result<Vec<DriverResponse>>;

    fn process_id(&self) -> Option<u32> {
        None
    }

    /// Returns the stack of a host thread that waits for its launch to be acknowledged.
    fn host_stack(&mut self, _thread: u32) -> Option<HostStack> {
        None
    }

    /// Returns what the program has written since the last call, if its output is being captured.
    fn take_output(&mut self) -> Vec<u8> {
        Vec::new()
    }
}
