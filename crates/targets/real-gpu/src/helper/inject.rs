//! Uses ptrace to make another process's main thread call a function, and then restores the thread.
//!
//! Invariant: each `ptrace` request gets the kind of address and data that ptrace(2) specifies for it.
#![allow(unsafe_code)]

use crate::{Error, Result};
use std::io;
use std::time::{Duration, Instant};

const GENERAL_REGISTERS: usize = 1;
const EXTENDED_STATE: usize = 0x202;
/// A function may keep data in this many bytes below the stack pointer.
const RED_ZONE: u64 = 128;
const TIMEOUT: Duration = Duration::from_secs(10);

/// Explains why attaching to a process failed.
pub fn denied(pid: u32, error: io::Error) -> Error {
    Error(match (error.kind(), crate::system::attach_restriction()) {
        (io::ErrorKind::NotFound, _) => format!("there is no process {pid}"),
        (_, Some(restriction)) => format!("cannot attach to process {pid}: {restriction}"),
        _ => format!(
            "cannot attach to process {pid}: {error}; it must be yours, and under no other debugger. A container needs --cap-add SYS_PTRACE"
        ),
    })
}

struct Tracee(libc::pid_t);

impl Tracee {
    fn request(&self, request: libc::c_uint, address: usize, data: usize) -> io::Result<()> {
        // SAFETY: the module's invariant.
        if unsafe { libc::ptrace(request, self.0, address, data) } == -1 {
            Err(io::Error::last_os_error())
        } else {
            Ok(())
        }
    }

    /// Reads or writes a set of registers. Reading truncates `words` to the size of the set.
    fn transfer(&self, request: libc::c_uint, set: usize, words: &mut Vec<u64>) -> io::Result<()> {
        let mut span = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: words.len() * 8 };
        self.request(request, set, &raw mut span as usize)?;
        words.truncate(span.iov_len / 8);
        Ok(())
    }

    fn read(&self, set: usize) -> io::Result<Vec<u64>> {
        let mut words = vec![0; 4096];
        self.transfer(libc::PTRACE_GETREGSET, set, &mut words).map(|()| words)
    }

    /// Returns the signal that stopped the thread, or 0 for a ptrace event. Returns `None` if it is still running.
    fn wait(&self) -> io::Result<Option<i32>> {
        let began = Instant::now();
        let mut status = 0;
        while began.elapsed() < TIMEOUT {
            // SAFETY: `status` is an int.
            match unsafe { libc::waitpid(self.0, &mut status, libc::__WALL | libc::WNOHANG) } {
                0 => std::thread::sleep(Duration::from_millis(1)),
                1.. if libc::WIFSTOPPED(status) => {
                    return Ok(Some(if status >> 16 == 0 { libc::WSTOPSIG(status) } else { 0 }));
                }
                _ => return Err(io::Error::other("it has ended")),
            }
        }
        Ok(None)
    }

    /// Runs the thread until `signal` stops it. Other signals belong to the program, and are passed on.
    fn run_to(&self, signal: i32) -> io::Result<()> {
        loop {
            match self.wait()?.ok_or_else(|| io::Error::other("its main thread does not answer"))? {
                stopped_by if stopped_by == signal => return Ok(()),
                other => self.request(libc::PTRACE_CONT, 0, other as usize)?,
            }
        }
    }

    fn halt(&self) -> io::Result<()> {
        // SAFETY: a signal to one thread, which its tracer takes away again.
        unsafe { libc::syscall(libc::SYS_tgkill, self.0, self.0, libc::SIGSTOP) };
        self.run_to(libc::SIGSTOP)
    }

    fn call(&self, function: u64) -> io::Result<()> {
        self.run_to(libc::SIGSTOP)?;
        let mut general = self.read(GENERAL_REGISTERS)?;
        let mut extended = self.read(EXTENDED_STATE)?;
        let mut entry = general.clone();
        let stack = (general[libc::RSP as usize] - RED_ZONE) / 16 * 16 - 8;
        entry[libc::RSP as usize] = stack;
        entry[libc::RIP as usize] = function;
        // Otherwise the kernel would restart an interrupted system call, at the new address.
        entry[libc::ORIG_RAX as usize] = u64::MAX;
        // The function returns to address 0, and that fault is how we learn of it.
        self.request(libc::PTRACE_POKEDATA, stack as usize, 0)?;
        self.transfer(libc::PTRACE_SETREGSET, GENERAL_REGISTERS, &mut entry)?;
        let result = self.request(libc::PTRACE_CONT, 0, 0).and_then(|()| self.run_to(libc::SIGSEGV));
        if result.is_err() {
            self.halt()?;
        }
        self.transfer(libc::PTRACE_SETREGSET, GENERAL_REGISTERS, &mut general)?;
        self.transfer(libc::PTRACE_SETREGSET, EXTENDED_STATE, &mut extended).and(result)
    }
}

/// Makes the process call a function that takes no arguments.
pub fn call(pid: u32, function: u64) -> Result {
    let tracee = Tracee(pid as libc::pid_t);
    tracee.request(libc::PTRACE_ATTACH, 0, 0).map_err(|error| denied(pid, error))?;
    let result = tracee.call(function).and(tracee.request(libc::PTRACE_DETACH, 0, 0));
    result.map_err(|error| Error(format!("cannot make process {pid} call the driver: {error}")))
}
