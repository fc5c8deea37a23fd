//! The faults that can end a kernel early, such as a bad address, a failed assertion or a deadlock.

use crate::{Extent, Lane, Mask, Pc, Space};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// The lowest faulting lane, unless it is gone. Except after a [`FaultCause::Exception`], it stands at the faulting
    /// instruction. The access that faulted has had no effect, but an instruction that makes several, such as
    /// `wmma.store`, may have completed earlier ones.
    pub lane: Option<Lane>,
    pub cause: FaultCause,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultCause {
    IllegalAddress(BadAccess),
    Misaligned(BadAccess),
    /// A write to constant memory or a kernel's parameters, or an address of one space used as another's.
    WrongSpace(BadAccess),
    /// Device code freed something that `malloc` did not return.
    BadFree(u64),
    /// An indirect call or branch to something that is not a valid target.
    BadTarget(u64),
    Assert {
        condition: Option<String>,
    },
    Trap,
    /// A fault as hardware reports it. Hardware notices late, and blames a whole warp.
    Exception {
        name: String,
        instruction: Option<Pc>,
        /// The lanes that may be to blame.
        lanes: Mask,
    },
    StackOverflow {
        calls: usize,
        limit: u64,
    },
    /// No thread can ever make progress. The list says where they wait.
    Deadlock(Vec<StuckThreads>),
    /// The virtual GPU cannot execute the named instruction or function. This is not the program's fault.
    Unsupported(String),
    /// A handle that is no texture or surface object.
    BadTexture(u64),
    /// An instruction has an operand that it may not have, as described.
    BadOperand(String),
    /// An access to the shared memory of the cluster's block of this rank, which has exited.
    ExitedBlock {
        rank: u32,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum AccessDirection {
    Read,
    Write,
    Atomic,
}

/// A memory access that faulted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BadAccess {
    pub direction: AccessDirection,
    pub space: Space,
    /// The address within `space`.
    pub address: u64,
    pub size: u32,
    /// The allocation or variable that the access was most likely meant for.
    pub nearest: Option<Extent>,
}

/// Threads that wait at one instruction.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StuckThreads {
    /// One of the threads.
    pub example: Lane,
    pub pc: Pc,
    pub threads: u64,
    /// This is `None` for threads that spin.
    pub waits_for: Option<crate::WaitReason>,
}
