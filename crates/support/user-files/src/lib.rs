//! Helpers for the user's files. [`OutputFile`] writes one completely or not at all, and [`FileStamp`] tells whether
//! one has changed.
//!
//! Internal to warpstep: no interface here is stable.

mod output;

pub use output::*;
pub use warpstep_system::files::FileStamp;
