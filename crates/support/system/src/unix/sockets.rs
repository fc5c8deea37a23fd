//! Unix sockets.

use rustix::net::{RecvFlags, recv, send};
pub use std::fs::File as Channel;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::OwnedFd;
pub use std::os::unix::net::{UnixListener as LocalListener, UnixStream as LocalSocket};

pub fn pair() -> io::Result<(LocalSocket, LocalSocket)> {
    LocalSocket::pair()
}

pub fn channel(socket: LocalSocket) -> Channel {
    OwnedFd::from(socket).into()
}

/// Returns a channel for each pipe.
pub fn channels(input: PipeReader, output: PipeWriter) -> io::Result<(Channel, Channel)> {
    Ok((OwnedFd::from(input).into(), OwnedFd::from(output).into()))
}

/// Unlike `write_all`, this raises no signal if the other end has gone.
pub fn send_all(socket: &LocalSocket, mut rest: &[u8]) -> io::Result<()> {
    while !rest.is_empty() {
        rest = &rest[rustix::io::retry_on_intr(|| send(socket, rest, super::kernel::SEND_FLAGS))?..];
    }
    Ok(())
}

/// Appends what has arrived, up to the vector's capacity, without waiting. Returns the count, which is 0 at the end.
pub fn receive_now(socket: &LocalSocket, bytes: &mut Vec<u8>) -> io::Result<usize> {
    Ok(recv(socket, rustix::buffer::spare_capacity(bytes), RecvFlags::DONTWAIT)?.0)
}
