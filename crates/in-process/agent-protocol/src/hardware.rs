//! The messages between the agent and warpstep when the program is debugged on a real GPU.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// This variable names the file that holds the [`DebuggerSetup`].
pub const HARDWARE_VARIABLE: &str = "WARPSTEP_HARDWARE";

/// What the agent writes into the program's driver so that it accepts a debugger.
#[derive(Serialize, Deserialize)]
pub struct DebuggerSetup {
    /// warpstep's process id. Any process but its child must join first, and gets a setup of its own.
    pub parent: u32,
    /// The id of the process that uses the Debugger API.
    pub client: u32,
    pub revision: u32,
    pub capabilities: u32,
    pub replacements: Vec<FatbinReplacement>,
}

/// A fat binary of the executable, and the one to load instead.
#[derive(Serialize, Deserialize)]
pub struct FatbinReplacement {
    /// The link-time address of the original fat binary.
    pub address: u64,
    /// The link-time addresses of the table of wrappers, one of which points to the original.
    pub wrappers: std::ops::Range<u64>,
    pub fatbin: ByteBuf,
}

/// Why a thread of the program has connected. The thread pauses until warpstep closes the connection.
#[derive(Debug, Serialize, Deserialize)]
pub enum PauseReason {
    FailedCall {
        call: String,
        error: String,
    },
    /// A call is about to tell the program that the GPU's work has succeeded.
    Waited,
    /// A context or the process is about to end.
    Ending,
}
