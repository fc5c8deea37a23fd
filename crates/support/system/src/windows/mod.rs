//! Windows. Each item does what its namesake in `unix` describes.

pub mod files;
pub mod processes;
pub mod signals;
pub mod sockets;
pub mod streams;

fn check(succeeded: windows_sys::core::BOOL) -> std::io::Result<()> {
    if succeeded != 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
}
