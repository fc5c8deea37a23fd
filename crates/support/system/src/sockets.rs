//! Sockets between warpstep's threads and processes. A `Channel` is a stream of bytes that can be polled, whether it
//! comes from a socket or a pipe.

pub use crate::own::sockets::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fd::AsFd;
use std::time::Duration;

/// Waits for at most `timeout`, and returns whether a read would not block.
pub fn is_readable(source: impl AsFd, timeout: Duration) -> bool {
    let timeout = Timespec::try_from(timeout).unwrap_or_default();
    poll(&mut [PollFd::new(&source, PollFlags::IN)], Some(&timeout)) == Ok(1)
}
