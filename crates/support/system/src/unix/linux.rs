//! What Linux does otherwise than macOS.
#![allow(unsafe_code)]

use rustix::net::SendFlags;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::PathBuf;

/// A closed socket must not raise SIGPIPE in the user's program.
pub const SEND_FLAGS: SendFlags = SendFlags::NOSIGNAL;

/// This path holds even after an upgrade has replaced the file.
pub fn own_executable() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

/// Reads from a pipe, and leaves the bytes in it.
pub fn peek_pipe(pipe: &File, block: &mut [u8]) -> io::Result<usize> {
    let (mut copy, writer) = io::pipe()?;
    // SAFETY: it takes only descriptors, which are open.
    let count = unsafe { libc::tee(pipe.as_raw_fd(), writer.as_raw_fd(), block.len(), libc::SPLICE_F_NONBLOCK) };
    let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
    copy.read_exact(&mut block[..count]).map(|()| count)
}
