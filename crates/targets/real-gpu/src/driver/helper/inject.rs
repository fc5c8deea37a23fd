//! Uses ptrace to make another process's main thread call a function, and then restores the thread.
//!
//! Invariant: each `ptrace` request gets the kind of address and data that ptrace(2) specifies for it.
#![allow(unsafe_code)]

use crate::{Error, Result};
use std::io;
use std::time::{Duration, Instant};

const GENERAL_REGISTERS: usize = 1;
/// The other sets of registers that the call may change. On aarch64, the second is the system call that was interrupted.
const OTHER_REGISTERS: &[usize] = if cfg!(target_arch = "aarch64") { &[2, SYSTEM_CALL] } else { &[0x202] };
const SYSTEM_CALL: usize = 0x404;
const TIMEOUT: Duration = Duration::from_secs(10);

/// Explains why attaching to a process failed.
pub fn denied(pid: u32, error: io::Error) -> Error {
    Error(match (error.kind(), crate::driver::system::attach_restriction()) {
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

    /// Reads or writes a set of registers. Reading truncates `bytes` to the size of the set.
    fn transfer(&self, request: libc::c_uint, set: usize, bytes: &mut Vec<u8>) -> io::Result<()> {
        let mut span = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        self.request(request, set, &raw mut span as usize)?;
        bytes.truncate(span.iov_len);
        Ok(())
    }

    fn read(&self, set: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; 32 << 10];
        self.transfer(libc::PTRACE_GETREGSET, set, &mut bytes).map(|()| bytes)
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

    /// Makes the thread enter a function that returns to address 0, and that fault is how we learn of it. Unless its
    /// interrupted system call is cancelled, the kernel would restart that at the new address.
    fn enter(&self, function: u64, mut entry: Vec<u64>) -> io::Result<()> {
        match std::env::consts::ARCH {
            "x86_64" => {
                // These are places in `user_regs_struct`. A function may keep 128 bytes below the stack pointer.
                let (orig_rax, rip, rsp) = (15, 16, 19);
                let stack = (entry[rsp] - 128) / 16 * 16 - 8;
                (entry[rsp], entry[rip], entry[orig_rax]) = (stack, function, u64::MAX);
                self.request(libc::PTRACE_POKEDATA, stack as usize, 0)?;
            }
            "aarch64" => {
                let (link, sp, pc, state, branch_type) = (30, 31, 32, 33, 0xC00);
                (entry[link], entry[sp], entry[pc]) = (0, entry[sp] / 16 * 16, function);
                entry[state] &= !branch_type;
                self.transfer(libc::PTRACE_SETREGSET, SYSTEM_CALL, &mut vec![0xFF; 4])?;
            }
            _ => return Err(warpstep_system::needs_target()),
        }
        self.transfer(libc::PTRACE_SETREGSET, GENERAL_REGISTERS, &mut bytemuck::cast_slice(&entry).to_vec())
    }

    fn call(&self, function: u64) -> io::Result<()> {
        self.run_to(libc::SIGSTOP)?;
        let sets = [GENERAL_REGISTERS].iter().chain(OTHER_REGISTERS);
        let saved = sets.map(|&set| Ok((set, self.read(set)?))).collect::<io::Result<Vec<_>>>()?;
        self.enter(function, bytemuck::pod_collect_to_vec(&saved[0].1))?;
        let result = self.request(libc::PTRACE_CONT, 0, 0).and_then(|()| self.run_to(libc::SIGSEGV));
        if result.is_err() {
            self.halt()?;
        }
        saved
            .into_iter()
            .try_for_each(|(set, mut bytes)| self.transfer(libc::PTRACE_SETREGSET, set, &mut bytes))
            .and(result)
    }
}

/// Makes the process call a function that takes no arguments.
pub fn call(pid: u32, function: u64) -> Result {
    let tracee = Tracee(pid as libc::pid_t);
    tracee.request(libc::PTRACE_ATTACH, 0, 0).map_err(|error| denied(pid, error))?;
    let result = tracee.call(function).and(tracee.request(libc::PTRACE_DETACH, 0, 0));
    result.map_err(|error| Error(format!("cannot make process {pid} call the driver: {error}")))
}
