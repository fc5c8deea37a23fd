//! What the agent and warpstep say to each other when the program runs on a real GPU.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// Names the file that holds the [`Announcement`].
pub const HARDWARE_VARIABLE: &str = "WARPSTEP_HARDWARE";

/// Tells the program's driver of its debugger.
#[derive(Serialize, Deserialize)]
pub struct Announcement {
    /// Only the child of this process is debugged.
    pub parent: u32,
    pub client: u32,
    pub revision: u32,
    pub capabilities: u32,
    pub replacements: Vec<Replacement>,
}

/// A fat binary of the executable, and the one to load instead.
#[derive(Serialize, Deserialize)]
pub struct Replacement {
    /// As the file gives them: of the fat binary, and of the table of wrappers that point to it.
    pub address: u64,
    pub wrappers: std::ops::Range<u64>,
    pub fatbin: ByteBuf,
}

/// Why a thread of the program has connected. It waits until its connection is closed.
#[derive(Serialize, Deserialize)]
pub enum Hold {
    FailedCall {
        call: String,
        error: String,
    },
    /// A call is about to tell the program that the GPU's work has succeeded.
    Waited,
    /// A context or the process is about to end.
    Ending,
}
