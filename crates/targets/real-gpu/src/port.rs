//! Everything that a live session does to the world outside, as data, so that it can be recorded and replayed.

use crate::Result;
use crate::api::Slot;
use crate::callers::Stack;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use warpstep_gpu_interface::Exit;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Argument {
    Value(u64),
    /// A pointer to these bytes.
    In(ByteBuf),
    /// A pointer to this many bytes, which the reply brings back.
    Out(u64),
}

/// A call of the Debugger API.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    pub slot: Slot,
    pub arguments: Vec<Argument>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Reply {
    /// A `CUDBGResult`.
    pub status: u32,
    /// Without the zeros at their ends.
    pub outputs: Vec<ByteBuf>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Request {
    Call(Call),
    /// A call that runs warps of one SM, and blocks until they stop. Ctrl-C cuts it short.
    Step(Call),
    /// Blocks until the API has events, or something else happens.
    Wait,
    /// The program's own memory: an address and a size.
    ReadHost(u64, u64),
    WriteHost(u64, ByteBuf),
    /// Lets the thread go on that the last [`Response::CallFailed`] or [`Response::LookForFault`] held.
    Release,
    CompleteAttach,
    /// From now on, the program is killed if the debugger goes away.
    Condemn,
    Kill,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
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
    /// A wait has seen nothing for a while.
    Idle,
    /// Work has ended since the GPU was last halted, perhaps with a fault that only a halt shows.
    LookForFault,
    /// The program has ended before a look that was due. [`Response::Exited`] follows.
    MissedLook,
}

pub trait Port {
    /// One response to each request.
    fn exchange(&mut self, requests: Vec<Request>) -> Result<Vec<Response>>;

    fn process_id(&self) -> Option<u32> {
        None
    }

    /// The stack of a host thread that waits for its launch to be acknowledged.
    fn callers(&mut self, _thread: u32) -> Option<Stack> {
        None
    }

    /// What the program has written since the last time, if that is being caught.
    fn take_output(&mut self) -> Vec<u8> {
        Vec::new()
    }
}
