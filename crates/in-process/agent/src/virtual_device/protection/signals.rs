//! The handlers for a fault in a protected page, and for the trap after the faulting instruction has been stepped.
//!
//! Invariants: pinned and managed memory is otherwise always open, so a fault there is ours. It comes from a load or
//! store of the program's, never from inside `malloc` or under a lock that the handler takes, so the handler may allocate.
#![allow(unsafe_code)]

use super::Rights;
use crate::process::lock;
use libc::{SIGSEGV, SIGTRAP, c_int, c_void, sigaction, siginfo_t, ucontext_t};
use std::cell::Cell;
use std::ops::Range;
use std::sync::Mutex;
use warpstep_agent_protocol::arena;

/// The bit of x86's flags that traps after one instruction, and the bit of a page fault's code that means a write.
const TRAP_FLAG: i64 = 0x100;
const WRITE_FAULT: i64 = 2;

/// The program's own handlers for the two signals.
static PREVIOUS: Mutex<[Option<sigaction>; 2]> = Mutex::new([None; 2]);

thread_local! {
    /// The start and end of the pages that are open for the instruction being stepped.
    static OPENED: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
}

pub(super) fn protect(pages: Range<u64>, rights: Rights) {
    let flags = match rights {
        Rights::None => libc::PROT_NONE,
        Rights::Read => libc::PROT_READ,
        Rights::All => libc::PROT_READ | libc::PROT_WRITE,
    };
    let end = pages.end.min(arena::HOST_VISIBLE.end);
    if arena::HOST_VISIBLE.contains(&pages.start) && pages.start < end {
        // SAFETY: the pages are the agent's own mapping, to which no Rust reference exists.
        unsafe { libc::mprotect(pages.start as _, (end - pages.start) as usize, flags) };
    }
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
    let registers = &mut context.uc_mcontext.gregs;
    if signal == SIGSEGV && arena::HOST_VISIBLE.contains(&address) {
        let is_write = registers[libc::REG_ERR as usize] & WRITE_FAULT != 0;
        if let Some(Range { start, end }) =
            super::allow(address..address + 1, is_write, Some(registers[libc::REG_RIP as usize] as u64))
        {
            OPENED.set(Some(OPENED.get().map_or((start, end), |(first, last)| (first.min(start), last.max(end)))));
            registers[libc::REG_EFL as usize] |= TRAP_FLAG;
        }
    } else if signal == SIGTRAP
        && let Some((start, end)) = OPENED.take()
    {
        registers[libc::REG_EFL as usize] &= !TRAP_FLAG;
        super::protect_again(start..end);
    } else {
        pass_on(signal, info, context);
    }
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
}

fn pass_on(signal: c_int, info: &mut siginfo_t, context: &mut ucontext_t) {
    let Some(previous) = lock(&PREVIOUS)[usize::from(signal == SIGTRAP)] else { return };
    let is_function = ![libc::SIG_DFL, libc::SIG_IGN].contains(&previous.sa_sigaction);
    // SAFETY: the program installed this action. On x86-64, a handler of one parameter ignores the other two.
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
