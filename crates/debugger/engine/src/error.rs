//! How the engine refuses a request.

pub use warpstep_protocol::{Error, Result};

pub fn refuse<T>(message: impl Into<String>) -> Result<T> {
    Err(Error(message.into()))
}

/// Passes a lower layer's error on to the user as it is.
pub fn to_error(cause: impl std::fmt::Display) -> Error {
    Error(cause.to_string())
}

pub fn not_running() -> Error {
    Error("The program is not being run.".into())
}
