//! Helpers for the user's files. [`OutputFile`] writes one completely or not at all, and [`FileStamp`] tells whether
//! one has changed.
//!
//! Internal to warpstep: no interface here is stable.

mod output;
mod stamp;

pub use output::*;
pub use stamp::FileStamp;
