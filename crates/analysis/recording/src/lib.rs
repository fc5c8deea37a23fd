//! Recordings: the file format, making a recording on either GPU, and replaying one on the virtual GPU.
//!
//! There are two kinds. A *log* holds everything that a program asked of the virtual GPU. A recording of *snapshots*
//! holds selected launches, each with the memory that it can reach, as it was before and after the launch.
//! `docs/recording.md` describes the format.
//!
//! Internal to warpstep: no interface here is stable.

mod file;
mod record;
mod replay;

pub use file::{RecordedLaunch, Recording, RecordingError, RecordingHeader, VERSION, fuzzing, is_recording};
pub use record::{Capture, CaptureServer, Handoff, KeepPolicy, Recorder, RecorderOptions, RecordingSummary, Snapshot};
pub use replay::RecordingReplay;

/// Such as "1 launch" or "3 launches".
pub fn launch_count_text(count: u64) -> String {
    format!("{count} {}", if count == 1 { "launch" } else { "launches" })
}
