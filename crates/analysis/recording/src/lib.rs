//! Recordings: their file, making one on either GPU, and replaying one on the virtual GPU.
//!
//! A recording is one of two things. A *log* has all that a program asked of the virtual GPU. *Snapshots* have chosen
//! launches, each with the memory that it can reach as it was before and after. `docs/recording.md` gives the format.
//!
//! Internal to warpstep: no interface here is stable.

mod file;
mod record;
mod replay;

pub use file::{Error, Header, Launch, Recording, VERSION, is_recording};
pub use record::{Keep, Plan, Recorder, Server, Summary};
pub use replay::Replay;

pub fn launches(count: u64) -> String {
    format!("{count} {}", if count == 1 { "launch" } else { "launches" })
}
