//! The program's CPU code. Stopping and reading it is left to the user's gdb, over its machine interface.
//!
//! Internal to warpstep: no interface here is stable.

mod calls;
mod gdb;
mod mi;

pub use calls::HostCode;
pub use gdb::{Gdb, Halt};
pub use mi::quote;
