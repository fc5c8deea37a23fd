//! What differs between Linux, macOS and Windows, under the same names on each.
//!
//! The modules at the top say what an item means. `unix`, `windows` and `memory` hold each system's way to do it.
//!
//! Internal to warpstep: no interface here is stable.

pub mod files;
pub mod signals;
pub mod sockets;

#[cfg_attr(target_os = "linux", path = "memory/linux.rs")]
#[cfg_attr(target_os = "macos", path = "memory/macos.rs")]
#[cfg_attr(windows, path = "memory/windows.rs")]
pub mod memory;
#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod own;

pub use own::{processes, streams};

/// Whether CUDA programs run on this machine. Any other is a host for a Linux target, and opens files.
pub const RUNS_PROGRAMS: bool = cfg!(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")));

/// The error for work that only a machine with [`RUNS_PROGRAMS`] does.
pub fn needs_target() -> std::io::Error {
    let text = "CUDA programs run only on Linux, on x86-64 or aarch64; reach such a machine with --remote, or with \
                --via and `ssh HOST`, `wsl` or `docker exec -i NAME`";
    std::io::Error::new(std::io::ErrorKind::Unsupported, text)
}
