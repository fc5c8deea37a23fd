//! The errors of parsing an expression and of reading a value.

use warpstep_gpu_interface::Unavailable;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The GPU cannot supply a register or memory.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    /// The expression is valid, but the debug information does not give its value. The text says why.
    #[error("{0}")]
    Unknowable(String),
    /// The expression itself is wrong.
    #[error("{0}")]
    Invalid(String),
}

pub type Result<T> = std::result::Result<T, Error>;

pub fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::Invalid(message.into()))
}
