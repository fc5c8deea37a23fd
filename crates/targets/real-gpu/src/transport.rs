//! Everything that a live session asks of the driver and of the program, as data that can be recorded and replayed.
//!
//! Transcripts store these types by position, so add variants and fields only at the end.

use crate::Result;
use crate::api::Slot;
use crate::host_stack::HostStack;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use warpstep_gpu_interface::Exit;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
// rename: ApiArgument
pub enum Argument {
    Value(u64),
    /// A pointer to these bytes.
    In(ByteBuf),
    /// A pointer to this many bytes, which the call fills in and the reply brings back.
    Out(u64),
}

/// A call of the Debugger API.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ApiCall {
    pub slot: Slot,
    pub arguments: Vec<Argument>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
// rename: ApiReply
pub struct Reply {
    /// A `CUDBGResult`.
    pub status: u32,
    /// The contents of each `Out` argument, without trailing zeros.
    pub outputs: Vec<ByteBuf>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
// rename: DriverRequest
pub enum Request {
    Call(ApiCall),
    /// A call that runs warps of one SM, and blocks until they stop. Ctrl-C interrupts it.
    Step(ApiCall),
    /// Blocks until the API has events, or something else happens.
    Wait,
    /// Reads the program's own memory, at an address and with a size.
    ReadHost(u64, u64),
    WriteHost(u64, ByteBuf),
    /// Resumes the host thread that the last [`Response::CallFailed`] or [`Response::FaultCheckDue`] held.
    ReleaseThread,
    CompleteAttach,
    /// Has the program killed when the debugger detaches or dies, because it has faulted.
    KillOnDetach,
    Kill,
}

impl Request {
    /// Describes the request for the log. It leaves out arguments, which may hold the values of variables.
    pub(crate) fn summary(&self) -> String {
        match self {
            Request::Call(call) | Request::Step(call) => format!("{:?}", call.slot),
            Request::WriteHost(..) => "WriteHost".into(),
            other => format!("{other:?}"),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
// rename: DriverResponse
pub enum Response {
    Reply(Reply),
    Done,
    Interrupted,
    CallFailed {
        call: String,
        error: String,
    },
    Exited(Exit),
    Attached,
    /// Nothing has happened for a while.
    Idle,
    /// Some work has ended since the GPU was last halted, perhaps with a fault that only a halt shows.
    FaultCheckDue,
    /// The program ended before a fault check that was due. [`Response::Exited`] follows.
    MissedFaultCheck,
}

impl Response {
    /// Describes the response for the log. It leaves out outputs, which may hold the values of variables.
    pub(crate) fn summary(&self) -> String {
        match self {
            Response::Reply(reply) => format!("status {:#x}", reply.status),
            other => format!("{other:?}"),
        }
    }
}

/// Carries requests to the driver and the program, or to a stand-in for them.
// rename: DriverTransport
pub trait Port {
    /// Returns one response for each request.
    fn exchange(&mut self, requests: Vec<Request>) -> Result<Vec<Response>>;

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
