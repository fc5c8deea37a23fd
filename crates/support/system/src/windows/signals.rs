//! Ctrl-C is the only signal on Windows.
#![allow(unsafe_code)]

use crate::signals::SIGINT;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError};
use windows_sys::Win32::System::Console::{CTRL_C_EVENT, SetConsoleCtrlHandler};
use windows_sys::core::BOOL;

type Handler = Box<dyn FnMut(i32) + Send>;

static HANDLERS: Mutex<Vec<Handler>> = Mutex::new(Vec::new());

/// Windows calls this on a new thread.
extern "system" fn on_console_event(event: u32) -> BOOL {
    if event == CTRL_C_EVENT {
        HANDLERS.lock().unwrap_or_else(PoisonError::into_inner).iter_mut().for_each(|handle| handle(SIGINT));
    }
    (event == CTRL_C_EVENT).into()
}

pub fn set_flag_on(signal: i32, flag: Arc<AtomicBool>) -> io::Result<()> {
    watch(vec![signal], move |_| flag.store(true, SeqCst))
}

pub fn watch(signals: Vec<i32>, handle: impl FnMut(i32) + Send + 'static) -> io::Result<()> {
    if !signals.contains(&SIGINT) {
        return Ok(());
    }
    HANDLERS.lock().unwrap_or_else(PoisonError::into_inner).push(Box::new(handle));
    // SAFETY: the handler has the right signature. Of several entries for it, Windows calls only the last.
    super::check(unsafe { SetConsoleCtrlHandler(Some(on_console_event), true.into()) })
}

pub fn is_ignored(_: i32) -> bool {
    false
}

pub fn die_of(signal: i32) -> io::Result<()> {
    let interrupted = windows_sys::Win32::Foundation::STATUS_CONTROL_C_EXIT;
    std::process::exit(if signal == SIGINT { interrupted } else { 128 + signal })
}
