//! What macOS does otherwise than Linux.

use rustix::net::SendFlags;
pub use std::env::current_exe as own_executable;
use std::fs::File;
use std::io;

/// Only warpstep itself sends here, and it ignores SIGPIPE.
pub const SEND_FLAGS: SendFlags = SendFlags::empty();

/// macOS cannot read from a pipe and leave the bytes in it.
pub fn peek_pipe(_: &File, _: &mut [u8]) -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}
