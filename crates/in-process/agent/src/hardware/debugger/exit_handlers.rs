//! Keeps the exit handlers of the driver's debugger library from running in a forked child.
//!
//! They wait for a thread of that library, which a child does not have, so its `exit` would never return.

use super::pause;
use crate::interpose::symbol_tables::redirect_imports;
use crate::process::loaded_files;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

type Handler = unsafe extern "C" fn(*mut c_void);

unsafe extern "C" {
    fn __cxa_atexit(handler: Handler, argument: *mut c_void, library: *mut c_void) -> c_int;
}

struct Registration {
    handler: Handler,
    argument: *mut c_void,
    process: u32,
}

unsafe extern "C" fn run_unless_forked(registration: *mut c_void) {
    // SAFETY: `register` has made the box, and the C library calls each handler once.
    let Registration { handler, argument, process } = *unsafe { Box::from_raw(registration.cast()) };
    if process == std::process::id() {
        // SAFETY: the library has registered the handler with this argument.
        unsafe { handler(argument) };
    }
}

unsafe extern "C" fn register(handler: Handler, argument: *mut c_void, library: *mut c_void) -> c_int {
    let registration = Box::new(Registration { handler, argument, process: std::process::id() });
    // SAFETY: the agent is never unloaded.
    unsafe { __cxa_atexit(run_unless_forked, Box::into_raw(registration).cast(), library) }
}

/// Call this when a library has been loaded, before its constructors run.
pub fn confine_to_this_process() {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if pause::is_debugged()
        && !IS_DONE.load(Relaxed)
        && let Some(loaded) = loaded_files().into_iter().find(|file| file.name_starts_with("libcudadebugger.so"))
        && let Ok(contents) = std::fs::File::open(&loaded.path).map(object::ReadCache::new)
        && let Ok(file) = object::File::parse(&contents)
    {
        let replace = |name: &str, _| (name == "__cxa_atexit").then_some(Ok(register as *const () as u64));
        // SAFETY: the file is loaded at this bias, and the replacement has the original's signature.
        IS_DONE.store(unsafe { redirect_imports(&file, loaded.bias, &replace) }.is_ok(), Relaxed);
    }
}
