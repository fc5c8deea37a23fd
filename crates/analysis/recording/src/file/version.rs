//! The versions of the format that warpstep reads, and the decoder for each.
//!
//! All versions share the container of checksummed frames. They differ in how the header and the records are encoded.

use super::{Record, RecordingError, RecordingHeader, Result, corrupt, v1};

/// The version that warpstep writes.
pub const VERSION: u32 = 2;

#[derive(Clone, Copy)]
pub enum FormatVersion {
    V1 = 1,
    /// This has more variants than version 1, for shaders among others, and is otherwise encoded alike.
    V2 = 2,
}

impl FormatVersion {
    pub fn from_number(number: u32) -> Result<FormatVersion> {
        match number {
            0 => Err(corrupt("its format version is 0")),
            1 => Ok(FormatVersion::V1),
            2 => Ok(FormatVersion::V2),
            _ => Err(RecordingError::Newer(number)),
        }
    }

    pub fn decode_header(self, bytes: &[u8]) -> Option<RecordingHeader> {
        match self {
            FormatVersion::V1 | FormatVersion::V2 => v1::decode_header(bytes).ok(),
        }
    }

    /// Decodes the first record in `bytes`, and also returns the bytes after it.
    pub fn decode_record(self, bytes: &[u8]) -> Option<(Record, &[u8])> {
        match self {
            FormatVersion::V1 | FormatVersion::V2 => v1::decode_record(bytes).ok(),
        }
    }
}
