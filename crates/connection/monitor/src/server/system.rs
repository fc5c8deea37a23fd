//! Takes over the sockets that a process inherits.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;

/// Takes ownership of a socket that the parent left open, and marks it close-on-exec.
pub fn inherited_socket(number: RawFd) -> io::Result<UnixStream> {
    if !std::fs::metadata(format!("/proc/self/fd/{number}"))?.file_type().is_socket() {
        return Err(rustix::io::Errno::NOTSOCK.into());
    }
    // SAFETY: it is open, and the one caller takes each socket once, before this process has made any of its own.
    let socket = unsafe { OwnedFd::from_raw_fd(number) };
    rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
    Ok(socket.into())
}
