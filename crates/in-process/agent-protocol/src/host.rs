//! What the program's host code does besides sending commands. The agent reports it only to a debugger or a checker.

use crate::{CudaError, Rows, ServedOperation, python_stack};
use serde::{Deserialize, Serialize};

/// Add new variants at the end, since postcard writes a variant's position.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum HostEvent {
    /// This defines a call site. Call sites are numbered from 0 in the order of their definitions.
    NewCall(ApiCallSite),
    /// The messages that follow come from the call site with this number.
    Called(u32),
    /// The commands and transfers that follow are in this stream.
    Enqueue(StreamId),
    Record {
        event: u64,
        stream: StreamId,
    },
    Wait {
        stream: StreamId,
        event: u64,
    },
    /// The host has waited for GPU work.
    Awaited(WaitTarget),
    /// The agent is about to copy these rows out of the arena itself.
    Download(Rows),
    /// The agent is about to copy into these rows, in the same way.
    Upload(Rows),
    Failed {
        status: CudaError,
        attempt: Option<FailedOperation>,
    },
    /// The program has asked for the last error.
    LookedAtError,
    Pool(PoolEvent),
    /// The messages that follow come from an earlier call, which was the `ordinal`th, at the site with this number.
    Continues {
        site: u32,
        ordinal: u64,
    },
    /// The next launch may start before the last kernel of its stream has ended.
    MayStartEarly,
    /// Another process may read and write these rows from now on.
    Shared(Rows),
    /// The current stream has waited until these rows held some value.
    SawValue(Rows),
    /// The current call is about to compute this in the current stream.
    Operation(ServedOperation),
    /// The work that follows belongs to the test of this name, or to none.
    Test(Option<String>),
    Frame(crate::vulkan::FrameEvent),
}

/// A place in the host code that calls the CUDA API.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ApiCallSite {
    pub name: String,
    /// The callers, innermost first, with those in Python as [`python_stack`] describes.
    pub stack: Vec<ReturnAddress>,
    /// Whether the program ignores the call's result. It is set only for a recorded call, which has no native frames.
    pub drops_result: bool,
}

impl ApiCallSite {
    /// Names the call, with the line that made it if that is in Python.
    pub fn label(&self) -> String {
        let in_python = |frame: &ReturnAddress| {
            let (path, _) = python_stack::split_frame(&frame.file)?;
            Some(format!("{} at {}:{}", self.name, path.rsplit('/').next()?, frame.address))
        };
        self.stack.iter().find_map(in_python).unwrap_or_else(|| self.name.clone())
    }

    /// Drops the native frames, whose addresses mean nothing without their files.
    pub fn keep_python_frames(&mut self) {
        self.stack.retain(|frame| python_stack::split_frame(&frame.file).is_some());
    }

    pub fn return_addresses(&self) -> impl Iterator<Item = (&str, u64)> {
        self.stack.iter().map(|frame| (&*frame.file, frame.address))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReturnAddress {
    pub file: String,
    /// The link-time address within that file.
    pub address: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StreamId {
    pub device: u32,
    /// The handle is 0 for the legacy default stream.
    pub handle: u64,
    /// Whether it and the legacy default stream wait for each other.
    pub is_blocking: bool,
}

impl StreamId {
    pub fn legacy(device: u32) -> StreamId {
        StreamId { device, handle: 0, is_blocking: true }
    }
}

/// What the host waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum WaitTarget {
    Stream(StreamId),
    Event(u64),
    Device(u32),
}

/// What a call that failed was trying to do.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum FailedOperation {
    Free(u64),
    /// The call tried to copy from, copy to or fill these rows.
    Access(Rows),
    Launch {
        kernel: String,
        grid: [u32; 3],
        block: [u32; 3],
        shared: u64,
        /// The rule that it breaks, if that is known.
        reason: Option<String>,
    },
    /// The call is one of a library, and this says what is wrong with an argument.
    Argument(String),
}

/// What a program's own allocator reports through NVTX. Pools and regions are identified by their addresses.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum PoolEvent {
    Begin {
        pool: u64,
        size: u64,
    },
    End(u64),
    Reset(u64),
    /// A new region, or a new size for one.
    Region {
        address: u64,
        size: u64,
    },
    Release(u64),
}
