//! The error that a request to a session can return.

use serde::{Deserialize, Serialize};
use std::fmt;

/// Why a request cannot be met. The text is for the user, and no code may decide anything by it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error(pub String);

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

impl Error {
    /// The refusal to restart a program that the debugger attached to, or a core dump.
    pub fn not_started_here() -> Error {
        Error("This debugger did not start the program, so it cannot start it again.".into())
    }

    pub(crate) fn disconnected() -> Error {
        Error("The program is no longer attached.".into())
    }

    /// The error for a message that cannot be decoded, or a reply that does not fit its request.
    pub fn other_build() -> Error {
        Error("The other end is another build of warpstep.".into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

impl From<warpstep_gpu_interface::ReplayError> for Error {
    fn from(error: warpstep_gpu_interface::ReplayError) -> Error {
        Error(error.to_string())
    }
}
