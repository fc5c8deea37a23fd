//! The handlers for a fault in a protected page, and for the trap after the faulting instruction has been stepped.
//!
//! Invariants: only pages that hold nothing but pinned, managed or registered memory are protected. They are otherwise
//! always open, so a fault there is ours. It comes from a load or store of the program's, never from inside `malloc` or
//! under a lock that the handler takes, so the handler may allocate.
#![allow(unsafe_code)]

use super::access::{allow, protect_again, report_unstepped};
use super::{Rights, registered, step};
use crate::process::lock;
use libc::{SIGSEGV, SIGTRAP, c_int, c_void, sigaction, siginfo_t, ucontext_t};
use std::cell::Cell;
use std::ops::Range;
use std::sync::Mutex;

/// The program's own handlers for the two signals.
static PREVIOUS: Mutex<[Option<sigaction>; 2]> = Mutex::new([None; 2]);

thread_local! {
    /// The start and end of the pages that are open for the instruction being stepped.
    static OPENED: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
}

/// These are the host's addresses. Returns whether it has worked.
pub(super) fn protect(pages: Range<u64>, rights: Rights) -> bool {
    let flags = match rights {
        Rights::None => libc::PROT_NONE,
        Rights::Read => libc::PROT_READ,
        Rights::All => libc::PROT_READ | libc::PROT_WRITE,
    };
    // SAFETY: the module's invariant. No Rust reference to such memory exists.
    !pages.is_empty() && unsafe { libc::mprotect(pages.start as _, (pages.end - pages.start) as usize, flags) } == 0
}

/// The program may have set handlers of its own since the last call.
pub fn install_handlers() {
    for (signal, previous) in [SIGSEGV, SIGTRAP].into_iter().zip(lock(&PREVIOUS).iter_mut()) {
        // SAFETY: a zeroed `sigaction` is valid, and the handler has the signature that SA_SIGINFO asks for.
        unsafe {
            let mut old: sigaction = std::mem::zeroed();
            sigaction(signal, std::ptr::null(), &mut old);
            if old.sa_sigaction != handle as *const () as usize {
                // A handler for stack overflows needs its own stack.
                let sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | old.sa_flags & libc::SA_ONSTACK;
                let own = sigaction { sa_sigaction: handle as *const () as usize, sa_flags, ..std::mem::zeroed() };
                sigaction(signal, &own, std::ptr::null_mut());
                *previous = Some(old);
            }
        }
    }
}

extern "C" fn handle(signal: c_int, info: &mut siginfo_t, context: &mut ucontext_t) {
    // SAFETY: both signals have an address, and each thread has its own errno.
    let (address, errno) = unsafe { (info.si_addr() as u64, *libc::__errno_location()) };
    if signal == SIGSEGV
        && let Some(bytes) = registered::to_arena(address..address.saturating_add(1))
    {
        let (instruction, is_write) = step::fault(context);
        if !step::run_string_instruction(context)
            && let Some(Range { start, end }) = allow(bytes, is_write, Some(instruction))
        {
            if step::begin(context) {
                OPENED.set(Some(OPENED.get().map_or((start, end), |(first, last)| (first.min(start), last.max(end)))));
            } else {
                report_unstepped();
            }
        }
    } else if signal == SIGTRAP
        && let Some((start, end)) = OPENED.take()
    {
        step::end(context);
        protect_again(start..end);
    } else {
        pass_on(signal, info, context);
    }
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
}

fn pass_on(signal: c_int, info: &mut siginfo_t, context: &mut ucontext_t) {
    let Some(previous) = lock(&PREVIOUS)[usize::from(signal == SIGTRAP)] else { return };
    let is_function = ![libc::SIG_DFL, libc::SIG_IGN].contains(&previous.sa_sigaction);
    // SAFETY: the program installed this action. A handler of one parameter ignores the other two.
    unsafe {
        if !is_function || previous.sa_flags & libc::SA_RESETHAND != 0 {
            // The signal is blocked until this handler returns, and then meets the program's own action.
            sigaction(signal, &previous, std::ptr::null_mut());
            libc::raise(signal);
        } else {
            let handler: extern "C" fn(c_int, *mut siginfo_t, *mut c_void) = std::mem::transmute(previous.sa_sigaction);
            handler(signal, info, std::ptr::from_mut(context).cast());
        }
    }
}
