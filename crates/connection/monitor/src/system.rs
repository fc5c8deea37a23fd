//! The system calls for which there is no safe wrapper.
//!
//! Invariant: the structures that a call gets are zeroed, which is valid for them, and live until the call returns.

#![allow(unsafe_code)]

use rustix::process::Pid;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::ptr::{null, null_mut};

/// Whether this process ignores the signal, as it does `SIGHUP` under `nohup`.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: the module's invariant.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Puts a process group in the terminal's foreground. `SIGTTOU` is blocked meanwhile, since it would stop a caller that
/// is in the background.
pub fn set_foreground_group(terminal: &File, group: Pid) {
    // SAFETY: the module's invariant.
    unsafe {
        let mut blocked: libc::sigset_t = std::mem::zeroed();
        let mut before: libc::sigset_t = std::mem::zeroed();
        libc::sigaddset(&mut blocked, libc::SIGTTOU);
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        let _ = rustix::termios::tcsetpgrp(terminal, group);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut());
    }
}

/// Reads from a pipe, and leaves the bytes in it.
pub fn peek(pipe: &File, block: &mut [u8]) -> io::Result<usize> {
    let (mut copy, writer) = io::pipe()?;
    // SAFETY: it takes only descriptors, which are open.
    let count = unsafe { libc::tee(pipe.as_raw_fd(), writer.as_raw_fd(), block.len(), libc::SPLICE_F_NONBLOCK) };
    let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
    copy.read_exact(&mut block[..count]).map(|()| count)
}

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
