//! Lets gdb in, before the program runs or when it crashes. gdb is slow to start, so it comes only when it is needed.
//!
//! Invariant: the signal handler makes only async-signal-safe calls.
#![allow(unsafe_code)]

use std::ffi::c_int;
use warpstep_commands::{DEBUGGER_VARIABLE, WAIT_VARIABLE};

const CRASHES: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGABRT];
/// In steps of 5 ms: half a minute.
const PATIENCE: u32 = 6000;

fn is_traced() -> bool {
    let mut status = [0u8; 1024];
    // SAFETY: the length is the buffer's.
    unsafe {
        let file = libc::open(c"/proc/self/status".as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
        libc::read(file, status.as_mut_ptr().cast(), status.len());
        libc::close(file);
    }
    !status.windows(12).any(|text| text == b"TracerPid:\t0")
}

fn await_tracer() {
    for _ in (0..PATIENCE).take_while(|_| !is_traced()) {
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
}

/// The signal comes again when this returns, with the stack as it was, and then has its usual effect.
extern "C" fn on_crash(signal: c_int) {
    // SAFETY: these only send signals, to this thread and to the parent that asked for them.
    unsafe {
        if libc::getppid() == DEBUGGER.load(std::sync::atomic::Ordering::Relaxed) && !is_traced() {
            libc::kill(libc::getppid(), libc::SIGUSR1);
            await_tracer();
        }
        libc::raise(signal);
    }
}

static DEBUGGER: std::sync::atomic::AtomicI32 = std::sync::atomic::AtomicI32::new(0);

/// Call once, before the program's own code.
pub fn prepare() {
    let parent = std::os::unix::process::parent_id();
    if std::env::var(DEBUGGER_VARIABLE).ok() != Some(parent.to_string()) {
        return;
    }
    DEBUGGER.store(parent as i32, std::sync::atomic::Ordering::Relaxed);
    // SAFETY: a zeroed action is valid, and the handler keeps the module's invariant.
    unsafe {
        // Yama otherwise lets only ancestors attach.
        libc::prctl(libc::PR_SET_PTRACER, libc::c_ulong::from(parent));
        let (mut old, mut action): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_crash as *const () as usize, libc::SA_RESETHAND);
        for signal in CRASHES {
            if libc::sigaction(signal, std::ptr::null(), &mut old) == 0 && old.sa_sigaction == libc::SIG_DFL {
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
    }
    if std::env::var_os(WAIT_VARIABLE).is_some() {
        await_tracer();
    }
}
