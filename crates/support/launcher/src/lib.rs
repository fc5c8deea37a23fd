//! Starts the user's program with the agent preloaded, forwards signals to it, and makes sure that it does not outlive
//! warpstep.
//!
//! Internal to warpstep: no interface here is stable.

mod joined;
mod process;
mod program;
pub mod signals;
mod socket;
mod terminal;

pub use process::{is_alive, spawn_bound};
pub use program::{AGENT_PATH_PLACEHOLDER, UserProgram, variable};
pub use socket::{accept, listen};
pub use terminal::raw_terminal;
