//! Safe wrappers for the functions of the program's C library that the agent needs.
#![allow(unsafe_code)]

use std::ffi::c_int;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    static stderr: *mut libc::FILE;
}

/// Prints through C's buffers, so that a kernel's output keeps its place among the program's.
pub fn print(output: &[u8], errors: &[u8]) {
    // SAFETY: the streams are the C library's own.
    unsafe {
        libc::fwrite(output.as_ptr().cast(), 1, output.len(), stdout);
        libc::fwrite(errors.as_ptr().cast(), 1, errors.len(), stderr);
    }
}

/// Exits without running exit handlers, which would call back into the agent.
pub fn exit_now(code: c_int) -> ! {
    // SAFETY: the stream is the C library's own.
    unsafe {
        libc::fflush(stdout);
        libc::_exit(code)
    }
}

pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the agent is never unloaded.
    unsafe { libc::atexit(handler) };
}

/// Returns the kernel's id for this thread, which tools such as `top` show.
pub fn thread_id() -> u32 {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// Blocks all signals on this thread, so that they go to the program's own threads.
pub fn block_signals() {
    // SAFETY: the set is filled before it is used.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
    }
}

/// Returns the return addresses on this thread's stack, innermost first.
pub fn backtrace() -> Vec<u64> {
    let mut addresses = [std::ptr::null_mut(); 32];
    // SAFETY: the length is the array's.
    let count = unsafe { libc::backtrace(addresses.as_mut_ptr(), addresses.len() as c_int) };
    addresses.iter().take(count as usize).map(|&address| address as u64).collect()
}
