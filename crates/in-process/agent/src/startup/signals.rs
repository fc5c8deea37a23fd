//! Installs the signal handlers that a debugger needs. gdb is slow to start, so warpstep attaches it only on demand,
//! and the program waits for it at a crash or before it runs. On a real GPU, a signal also asks a thread for its stack.
//!
//! Invariant: the signal handlers make only async-signal-safe calls. `backtrace` is one after its first use.

use crate::python;
use std::ffi::c_int;
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use warpstep_agent_protocol::{CHECK_VARIABLE, DEBUGGER_VARIABLE, HARDWARE_VARIABLE, WAIT_VARIABLE, python_stack};

const CRASHES: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGABRT];
/// With 5 ms between polls, the program waits for gdb for half a minute.
const MAX_POLLS: u32 = 6000;

/// Under a check gdb passes over `SIGSEGV`, which protected pages raise, so this signal tells it of a true one.
const CRASH_STAND_IN: c_int = 61;

static IS_CHECKED: AtomicBool = AtomicBool::new(false);
static DEBUGGER_PID: AtomicI32 = AtomicI32::new(0);
/// The descriptor of the file to which threads write their stacks.
static STACK_FILE: AtomicI32 = AtomicI32::new(-1);

/// Whether the process's debugger has attached gdb.
pub fn is_traced() -> bool {
    if DEBUGGER_PID.load(Relaxed) == 0 {
        return false;
    }
    let mut status = [0u8; 1024];
    // SAFETY: the length is the buffer's.
    unsafe {
        let file = libc::open(c"/proc/self/status".as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
        libc::read(file, status.as_mut_ptr().cast(), status.len());
        libc::close(file);
    }
    !status.windows(12).any(|text| text == b"TracerPid:\t0")
}

fn wait_for_gdb() {
    for _ in (0..MAX_POLLS).take_while(|_| !is_traced()) {
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
}

/// Asks warpstep to attach gdb. The signal is delivered again when this returns, with the stack as it was, and then has
/// its usual effect.
extern "C" fn on_crash(signal: c_int) {
    // SAFETY: these only send signals, to this thread and to the parent that asked for them.
    unsafe {
        let ask_for_gdb = || match libc::getppid() == DEBUGGER_PID.load(Relaxed) {
            true => libc::kill(libc::getppid(), libc::SIGUSR1) == 0,
            false => super::joining::report_crash(),
        };
        if !is_traced() && ask_for_gdb() {
            wait_for_gdb();
        }
        if signal != libc::SIGSEGV || !IS_CHECKED.load(Relaxed) || !is_traced() {
            libc::raise(signal);
            return;
        }
        // The signal stays blocked until this handler returns to the place of the crash.
        let mut blocked = std::mem::zeroed();
        libc::sigaddset(&mut blocked, CRASH_STAND_IN);
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, std::ptr::null_mut());
        install_if_unhandled(CRASH_STAND_IN, crash_after_all, 0);
        libc::raise(CRASH_STAND_IN);
    }
}

extern "C" fn crash_after_all(_: c_int) {
    // SAFETY: this only sends a signal to this thread.
    unsafe { libc::raise(libc::SIGSEGV) };
}

extern "C" fn write_stack(_: c_int) {
    let mut addresses = [std::ptr::null_mut(); python_stack::NATIVE_FRAMES];
    // SAFETY: the lengths are within the array, and `errno` is this thread's.
    unsafe {
        let errno = *libc::__errno_location();
        libc::backtrace(addresses.as_mut_ptr(), addresses.len() as c_int);
        python::with_stack(|frames| {
            let native = libc::iovec { iov_base: addresses.as_mut_ptr().cast(), iov_len: size_of_val(&addresses) };
            let parts = [native, libc::iovec { iov_base: frames.as_ptr().cast_mut().cast(), iov_len: frames.len() }];
            libc::writev(STACK_FILE.load(Relaxed), parts.as_ptr(), parts.len() as c_int);
        });
        *libc::__errno_location() = errno;
    }
}

/// Installs a handler, unless the program already handles or ignores the signal.
fn install_if_unhandled(signal: c_int, handler: extern "C" fn(c_int), flags: c_int) {
    // SAFETY: a zeroed action is valid, and the handlers keep the module's invariant.
    unsafe {
        let mut old: libc::sigaction = std::mem::zeroed();
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler as usize;
        action.sa_flags = flags;
        if libc::sigaction(signal, std::ptr::null(), &mut old) == 0 && old.sa_sigaction == libc::SIG_DFL {
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

/// `path` is the file to which threads write their stacks.
pub fn answer_stack_requests(path: &str) {
    let Ok(file) = std::fs::File::options().append(true).open(path) else { return };
    STACK_FILE.store(file.into_raw_fd(), Relaxed);
    // The first backtrace loads the unwinder, which a signal handler must not do.
    crate::process::c_library::backtrace();
    install_if_unhandled(libc::SIGURG, write_stack, libc::SA_RESTART);
}

/// Lets the warpstep of this id attach gdb, and with `waits` returns only once it has.
pub fn expect_gdb(debugger: u32, waits: bool) {
    DEBUGGER_PID.store(debugger as i32, Relaxed);
    IS_CHECKED.store(std::env::var_os(CHECK_VARIABLE).is_some(), Relaxed);
    // SAFETY: this takes only a number. Yama otherwise lets only ancestors attach.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::c_ulong::from(debugger)) };
    CRASHES.into_iter().for_each(|signal| install_if_unhandled(signal, on_crash, libc::SA_RESETHAND));
    if waits {
        wait_for_gdb();
    }
}

/// Call this once, before the program's own code runs. It concerns only the process that warpstep has started.
pub fn install_handlers() {
    let parent = std::os::unix::process::parent_id();
    let setup_path = std::env::var(HARDWARE_VARIABLE).ok().filter(|path| path.starts_with(&format!("/proc/{parent}/")));
    setup_path.iter().for_each(|path| answer_stack_requests(path));
    if std::env::var(DEBUGGER_VARIABLE).ok() == Some(parent.to_string()) {
        expect_gdb(parent, std::env::var_os(WAIT_VARIABLE).is_some());
    }
}
