//! The recording file: reading it, writing it, and what it holds.
//!
//! The rest of warpstep sees only the types of [`contents`]. They are converted to and from the stored types of a
//! format version, such as [`v1`], so they may change without making old files unreadable.

mod contents;
mod error;
mod frame;
pub mod fuzzing;
mod read;
#[cfg(test)]
mod tests;
mod v1;
mod version;
mod write;

pub use contents::{
    CHUNK_BYTES, Chunk, MAX_CODE_BYTES, MAX_SOURCE_BYTES, MemoryRole, Record, RecordedLaunch, RecordingHeader,
};
pub use error::{RecordingError, Result, corrupt};
pub use frame::is_recording;
pub use read::{RecordCursor, Recording};
pub use version::VERSION;
pub use write::RecordingWriter;
