//! What the program's host code does, beyond its commands. The agent tells it only to a debugger or a checker.

use crate::{Rows, Status};
use serde::{Deserialize, Serialize};

/// Recordings hold these, as they do [`crate::Command`]s.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum HostEvent {
    /// A call from a new place. Places are numbered from 0 as they come.
    NewCall(Call),
    /// What follows comes from the place with this number.
    Called(u32),
    /// The commands and transfers that follow are in this stream.
    Enqueue(Stream),
    Record {
        event: u64,
        stream: Stream,
    },
    Wait {
        stream: Stream,
        event: u64,
    },
    /// The host has waited.
    Awaited(Awaited),
    /// The agent is about to copy from or to the arena itself. [`crate::Request::Transferred`] follows.
    Download(Rows),
    Upload(Rows),
    Failed {
        status: Status,
        attempt: Option<Attempt>,
    },
    /// The program has asked for the last error.
    LookedAtError,
    Pool(PoolEvent),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub name: String,
    /// Innermost first.
    pub stack: Vec<ReturnAddress>,
    /// For a recorded call, which has no stack: the program was seen to ignore what it returns.
    pub drops_result: bool,
}

impl Call {
    pub fn returns(&self) -> impl Iterator<Item = (&str, u64)> {
        self.stack.iter().map(|frame| (&*frame.file, frame.address))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReturnAddress {
    pub file: String,
    /// As that file was linked.
    pub address: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stream {
    pub device: u32,
    /// 0 for the legacy default stream.
    pub handle: u64,
    /// Whether it and the legacy default stream wait for each other.
    pub is_blocking: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Awaited {
    Stream(Stream),
    Event(u64),
    Device(u32),
}

/// What a call that failed was trying to do.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Attempt {
    Free(u64),
    /// One end of a copy, or a fill.
    Reach(Rows),
    Launch {
        kernel: String,
        grid: [u32; 3],
        block: [u32; 3],
        shared: u64,
    },
}

/// What a program's own allocator says of itself through NVTX. Pools and regions are known by their addresses.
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
