//! Starts and ends other processes on Windows.
#![allow(unsafe_code)]

use super::check;
pub use std::env::current_exe as own_executable;
use std::io;
use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::process::{Child, Command};
use std::ptr::null;
use std::sync::LazyLock;
use std::time::Instant;
use windows_sys::Win32::System::JobObjects as jobs;
use windows_sys::Win32::System::Threading::CREATE_NEW_PROCESS_GROUP;

/// No other process needs this clock here.
pub fn now() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

pub fn shell(_: &str, line: &str, words: &[&str]) -> Command {
    let mut command = Command::new("cmd");
    // With /s, cmd drops the outer quotes and leaves the others alone.
    command.args(["/d", "/s", "/c"]).raw_arg(format!("\"{}\"", [&[line], words].concat().join(" ")));
    command
}

pub fn in_own_group(command: &mut Command) -> &mut Command {
    command.creation_flags(CREATE_NEW_PROCESS_GROUP)
}

pub fn replace_with(command: &mut Command) -> io::Error {
    match BackgroundJob::bind(command) {
        Ok(mut job) => std::process::exit(job.wait().unwrap_or(1)),
        Err(error) => error,
    }
}

pub fn terminate(_: u32) -> io::Result<()> {
    Err(crate::needs_target())
}

/// Its processes share the console at all times, and end with warpstep at the latest.
pub struct BackgroundJob {
    child: Child,
    job: OwnedHandle,
}

impl BackgroundJob {
    pub fn start(command: &mut Command) -> io::Result<BackgroundJob> {
        BackgroundJob::bind(in_own_group(command))
    }

    fn bind(command: &mut Command) -> io::Result<BackgroundJob> {
        let mut limits = jobs::JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags = jobs::JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
        let (kind, size) = (jobs::JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
        // SAFETY: the new handle has no other owner, and the structure is the one that `kind` names.
        unsafe {
            let job = OwnedHandle::try_from(HandleOrNull::from_raw_handle(jobs::CreateJobObjectW(null(), null())));
            let job = job.map_err(|_| io::Error::last_os_error())?;
            check(jobs::SetInformationJobObject(job.as_raw_handle(), kind, (&raw const limits).cast(), size))?;
            let child = command.spawn()?;
            // This fails only if the command has ended already.
            jobs::AssignProcessToJobObject(job.as_raw_handle(), child.as_raw_handle());
            Ok(BackgroundJob { child, job })
        }
    }

    pub fn lend_terminal(&mut self) -> bool {
        false
    }

    pub fn take_terminal(&mut self) {}

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    pub fn stop(&self) {
        // SAFETY: the handle is open.
        unsafe { jobs::TerminateJobObject(self.job.as_raw_handle(), 1) };
    }

    pub fn wait(&mut self) -> Option<i32> {
        self.child.wait().ok()?.code()
    }
}
