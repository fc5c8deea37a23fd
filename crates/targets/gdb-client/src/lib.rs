//! The program's CPU code. Stopping and reading it is left to the user's gdb, over its machine interface.
//!
//! Internal to warpstep: no interface here is stable.

mod calls;
mod gdb;
mod maps;
mod mi;

pub use calls::{HostCode, is_runtime_header};
pub use gdb::{Gdb, Halt};
pub use maps::mapped_file;
pub use mi::{MiRecord, parse_line, quote};
