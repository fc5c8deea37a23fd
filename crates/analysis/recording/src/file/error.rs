//! Why a recording cannot be opened or replayed. Each message follows words such as "cannot open x.wrec: ".

use super::VERSION;

#[derive(Debug, thiserror::Error)]
pub enum RecordingError {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("it is not a recording")]
    NotARecording,
    #[error("it has format version {0}, and this warpstep reads up to {VERSION}; use a newer warpstep")]
    Newer(u32),
    #[error("it is corrupt: {0}; copy it again, or record again")]
    Corrupt(String),
    #[error("it claims {0}, which is more than warpstep takes")]
    TooLarge(String),
    #[error("it was cut short before the end of its first launch")]
    Empty,
}

pub type Result<T = ()> = std::result::Result<T, RecordingError>;

pub fn corrupt(what: impl Into<String>) -> RecordingError {
    RecordingError::Corrupt(what.into())
}
