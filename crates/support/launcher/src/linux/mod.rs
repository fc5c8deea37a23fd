//! The launcher on Linux.

mod joined;
mod process;
mod program;
pub mod signals;
mod socket;

pub use process::{is_alive, spawn_bound};
pub use program::UserProgram;
pub use socket::{accept, connect, listen, listen_as};
