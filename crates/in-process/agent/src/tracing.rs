//! Lets gdb in, before the program runs or when it crashes. gdb is slow to start, so it comes only when it is needed.
//! On a real GPU, also tells warpstep the stack of a thread that is launching.
//!
//! Invariant: the signal handlers make only async-signal-safe calls. `backtrace` is one after its first use.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use warpstep_agent_protocol::{DEBUGGER_VARIABLE, HARDWARE_VARIABLE, WAIT_VARIABLE};

const CRASHES: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGABRT];
/// In steps of 5 ms: half a minute.
const PATIENCE: u32 = 6000;

static DEBUGGER: AtomicI32 = AtomicI32::new(0);
/// The file to which stacks go.
static STACKS: AtomicI32 = AtomicI32::new(-1);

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
        if libc::getppid() == DEBUGGER.load(Relaxed) && !is_traced() {
            libc::kill(libc::getppid(), libc::SIGUSR1);
            await_tracer();
        }
        libc::raise(signal);
    }
}

extern "C" fn tell_stack(_: c_int) {
    let mut addresses = [std::ptr::null_mut(); 64];
    // SAFETY: the lengths are within the array, and `errno` is this thread's.
    unsafe {
        let errno = *libc::__errno_location();
        let count = libc::backtrace(addresses.as_mut_ptr(), addresses.len() as c_int);
        libc::write(STACKS.load(Relaxed), addresses.as_ptr().cast(), size_of_val(&addresses[..count as usize]));
        *libc::__errno_location() = errno;
    }
}

/// A handler of the program's own stays.
fn handle(signal: c_int, handler: extern "C" fn(c_int), flags: c_int) {
    // SAFETY: a zeroed action is valid, and the handlers keep the module's invariant.
    unsafe {
        let (mut old, mut action): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler as usize, flags);
        if libc::sigaction(signal, std::ptr::null(), &mut old) == 0 && old.sa_sigaction == libc::SIG_DFL {
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

/// Call once, before the program's own code.
pub fn prepare() {
    let parent = std::os::unix::process::parent_id();
    let announcement =
        std::env::var(HARDWARE_VARIABLE).ok().filter(|path| path.starts_with(&format!("/proc/{parent}/")));
    if let Some(file) = announcement.and_then(|path| std::fs::File::options().append(true).open(path).ok()) {
        STACKS.store(file.into_raw_fd(), Relaxed);
        crate::foreign::callers();
        handle(libc::SIGURG, tell_stack, libc::SA_RESTART);
    }
    if std::env::var(DEBUGGER_VARIABLE).ok() != Some(parent.to_string()) {
        return;
    }
    DEBUGGER.store(parent as i32, Relaxed);
    // SAFETY: this takes only a number. Yama otherwise lets only ancestors attach.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::c_ulong::from(parent)) };
    CRASHES.into_iter().for_each(|signal| handle(signal, on_crash, libc::SA_RESETHAND));
    if std::env::var_os(WAIT_VARIABLE).is_some() {
        await_tracer();
    }
}
