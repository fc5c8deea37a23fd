//! How a process that the debugged program has started gets a session of its own.

use serde::{Deserialize, Serialize};

/// This variable names the abstract socket on which such processes join. The name begins with warpstep's process id.
pub const JOIN_VARIABLE: &str = "WARPSTEP_JOIN";

/// The one byte that a process sends on that socket.
#[derive(Clone, Copy)]
pub enum JoinReason {
    /// The reply is an [`Admission`].
    Joins,
    /// It has joined before, and waits for gdb.
    HasCrashed,
}

/// What a process is told, in place of the variables that the first process is started with.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Admission {
    /// The value of [`crate::SOCKET_VARIABLE`].
    pub socket: String,
    /// The value of [`crate::HARDWARE_VARIABLE`], on a real GPU.
    pub hardware: Option<String>,
    /// The value of [`crate::DEBUGGER_VARIABLE`], if there is a gdb.
    pub debugger: Option<u32>,
    pub waits_for_gdb: bool,
}
