//! A real GPU as a debugger's target: live, through NVIDIA's Debugger API, or from a core dump.
//!
//! ```text
//! live ─▶ api ─▶ Port ─┬▶ process ─socket─▶ helper ─▶ libcuda
//!   │                  └▶ transcript
//!   └▶ Hardware ◀─ dump
//! ```
//!
//! Internal to warpstep: no interface here is stable.

mod api;
mod callers;
mod dump;
mod hardware;
mod helper;
mod layout;
mod live;
mod looks;
mod port;
mod process;
mod system;
mod transcript;
mod unwind;

pub use api::Slot;
pub use dump::open_core_dump;
pub use helper::{Driver, serve_as_helper};
pub use layout::assertions;
pub use live::debug;
pub use port::{Argument, Call, Port, Reply, Request, Response};
pub use process::{Helper, Process};
pub use system::attach_restriction;
pub use transcript::{Recorder, Replay};

/// The text is for the user.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[error("{0}")]
pub struct Error(pub String);

pub type Result<T = ()> = std::result::Result<T, Error>;

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Error {
        Error(error.to_string())
    }
}
