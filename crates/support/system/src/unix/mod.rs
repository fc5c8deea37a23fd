//! Linux and macOS.

pub mod files;
pub mod processes;
pub mod signals;
pub mod sockets;
pub mod streams;

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod kernel;
