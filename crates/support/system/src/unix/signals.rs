//! Signals on Linux and macOS.
#![allow(unsafe_code)]

use crate::signals::{SIGUSR1, SIGUSR2};
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// Of the signals that have a constant, macOS numbers only these two otherwise.
fn own_number(signal: i32) -> i32 {
    match signal {
        SIGUSR1 => libc::SIGUSR1,
        SIGUSR2 => libc::SIGUSR2,
        _ => signal,
    }
}

/// From now on, the signal sets the flag and does not end the process.
pub fn set_flag_on(signal: i32, flag: Arc<AtomicBool>) -> io::Result<()> {
    signal_hook::flag::register(own_number(signal), flag).map(drop)
}

/// From now on, a thread calls `handle` for each of these signals.
pub fn watch(signals: Vec<i32>, handle: impl FnMut(i32) + Send + 'static) -> io::Result<()> {
    let mut arrivals = signal_hook::iterator::Signals::new(signals.iter().map(|&signal| own_number(signal)))?;
    let linuxs = move |own| signals.iter().copied().find(|&signal| own_number(signal) == own);
    std::thread::Builder::new().spawn(move || arrivals.forever().filter_map(linuxs).for_each(handle)).map(drop)
}

/// Whether this process ignores the signal, as it does `SIGHUP` under `nohup`.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: a zeroed `sigaction` is valid, and it lives until the call returns.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(own_number(signal), std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Ends this process as the signal would have without a handler.
pub fn die_of(signal: i32) -> io::Result<()> {
    signal_hook::low_level::emulate_default_handler(own_number(signal))
}
