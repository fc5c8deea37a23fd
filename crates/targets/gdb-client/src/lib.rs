//! Debugs the program's host code. The user's gdb stops and reads it, driven over its machine interface (gdb/MI).
//!
//! Internal to warpstep: no interface here is stable.

mod gdb;
mod maps;
mod mi;
mod symbolizer;

pub use gdb::{Gdb, GdbStop};
pub use maps::mapped_file;
pub use mi::{MiRecord, parse_line, quote};
pub use symbolizer::{HostSymbolizer, is_runtime_header};
