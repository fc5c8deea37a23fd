//! Watches a process that the program has started, which is no child of warpstep's.
#![allow(unsafe_code)]

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

pub struct JoinedProcess {
    pub pid: u32,
    /// Unlike the id, this never comes to mean another process.
    handle: OwnedFd,
}

impl JoinedProcess {
    pub fn open(pid: i32) -> io::Result<JoinedProcess> {
        let id = Pid::from_raw(pid).ok_or(io::ErrorKind::InvalidInput)?;
        Ok(JoinedProcess { pid: pid as u32, handle: pidfd_open(id, PidfdFlags::empty())? })
    }

    pub fn kill(&self) {
        let _ = pidfd_send_signal(&self.handle, Signal::KILL);
    }

    pub fn has_ended(&self) -> bool {
        poll(&mut [PollFd::new(&self.handle, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    /// Linux shows the status until the parent has waited for it, and since version 6.15 afterwards too.
    pub fn status(&self) -> Option<ExitStatus> {
        self.status_of_zombie().or_else(|| self.kept_status()).map(ExitStatus::from_raw)
    }

    fn status_of_zombie(&self) -> Option<i32> {
        let stat = std::fs::read(format!("/proc/{}/stat", self.pid)).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let mut fields = stat.rsplit_once(") ")?.1.split_whitespace();
        fields.next().filter(|&state| state == "Z").and(fields.nth(48))?.parse().ok()
    }

    fn kept_status(&self) -> Option<i32> {
        const PIDFD_GET_INFO: u32 = 0xC040_FF0B;
        const PIDFD_INFO_EXIT: u64 = 8;
        // `struct pidfd_info` begins with its mask, and has the status in its bytes 60 to 63.
        let mut info = [PIDFD_INFO_EXIT, 0, 0, 0, 0, 0, 0, 0];
        // SAFETY: the request's number holds the size of the array.
        let result = unsafe { libc::ioctl(self.handle.as_raw_fd(), PIDFD_GET_INFO as _, info.as_mut_ptr()) };
        (result == 0 && info[0] & PIDFD_INFO_EXIT != 0).then_some((info[7] >> 32) as i32)
    }
}
