//! The work that a GPU's streams hold.

use serde::{Deserialize, Serialize};

/// One item of a stream that has not ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct QueuedOperation {
    pub device: u32,
    /// The program's handle for the stream, which is 0 for the legacy default stream.
    pub stream: u64,
    pub operation: StreamOperation,
    pub has_started: bool,
    /// The other streams whose work must end first.
    pub waits_for: Vec<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum StreamOperation {
    /// A launch of the kernel with this name.
    Kernel(String),
    Copy,
    Fill,
    Allocate,
    Free,
    RecordEvent,
    WaitForEvent,
    HostFunction,
    WaitForValue,
    /// An operator or a library call, which the CPU computes.
    Served,
}
