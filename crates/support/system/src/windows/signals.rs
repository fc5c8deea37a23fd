//! Ctrl-C is the only signal on Windows.

use crate::signals::SIGINT;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

pub fn set_flag_on(signal: i32, flag: Arc<AtomicBool>) -> io::Result<()> {
    if signal == SIGINT { signal_hook::flag::register(signal_hook::consts::SIGINT, flag).map(drop) } else { Ok(()) }
}

pub fn watch(signals: Vec<i32>, mut handle: impl FnMut(i32) + Send + 'static) -> io::Result<()> {
    let has_arrived = Arc::<AtomicBool>::default();
    signals.into_iter().try_for_each(|signal| set_flag_on(signal, has_arrived.clone()))?;
    let poll = move || {
        loop {
            std::thread::sleep(Duration::from_millis(20));
            if has_arrived.swap(false, SeqCst) {
                handle(SIGINT);
            }
        }
    };
    std::thread::Builder::new().spawn(poll).map(drop)
}

pub fn is_ignored(_: i32) -> bool {
    false
}

pub fn die_of(signal: i32) -> io::Result<()> {
    let interrupted = windows_sys::Win32::Foundation::STATUS_CONTROL_C_EXIT;
    std::process::exit(if signal == SIGINT { interrupted } else { 128 + signal })
}
