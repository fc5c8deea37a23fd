//! What can end a kernel early.

use crate::{Extent, Lane, Mask, Pc, Space};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// The lowest faulting lane, unless it is gone. But for an [`Cause::Exception`], it stands at the faulting
    /// instruction, which has had no effect.
    pub lane: Option<Lane>,
    pub cause: Cause,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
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
    /// What hardware reports. It notices late, and blames a whole warp.
    Exception {
        name: String,
        instruction: Option<Pc>,
        /// Those that may be to blame.
        lanes: Mask,
    },
    StackOverflow {
        calls: usize,
        limit: u64,
    },
    /// No thread can ever make progress. Lists where they wait.
    Deadlock(Vec<Stuck>),
    /// Not the program's fault: we cannot execute this. Names the instruction or function.
    Unsupported(String),
    /// A handle that is no texture or surface object.
    BadTexture(u64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    Read,
    Write,
    Atomic,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BadAccess {
    pub direction: Direction,
    pub space: Space,
    /// Within `space`.
    pub address: u64,
    pub size: u32,
    pub nearest: Option<Extent>,
}

/// Threads that wait at one instruction.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stuck {
    pub example: Lane,
    pub pc: Pc,
    pub threads: u64,
    /// `None` for threads that spin.
    pub waits_for: Option<crate::Wait>,
}
