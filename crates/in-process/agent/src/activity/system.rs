//! The C library's part.
#![allow(unsafe_code)]

/// The kernel's number for this thread, which tools such as `top` show.
pub fn thread_id() -> u32 {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the agent is never unloaded.
    unsafe { libc::atexit(handler) };
}

/// Leaves the program's signals to its own threads.
pub fn block_signals() {
    // SAFETY: the set is filled before it is used.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
    }
}
