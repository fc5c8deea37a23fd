//! On a real GPU: tells the driver of its debugger before the program's first CUDA call, and reports failed calls and
//! waits for the GPU.
//!
//! Invariant: each symbol is used with the type that `cudadebugger.h` gives it, and the driver is never unloaded.
#![allow(unsafe_code)]

mod intercept;
mod waits;

use crate::{capture, foreign, give_up, loader, patch, runtime};
use std::ffi::CStr;
use std::io::{self, Read};
use std::sync::atomic::{AtomicU32, Ordering};
use warpstep_agent_protocol::{Announcement, HARDWARE_VARIABLE, Hold, Replacement, wire};

/// `cudaErrorNotReady` is an answer, not a failure.
const SUPPRESS_NOT_READY: u32 = 1;
const WRAPPER_SIZE: usize = 24;

/// The process that is debugged. A child that it forks has our wrappers too, but no debugger.
static DEBUGGED: AtomicU32 = AtomicU32::new(0);

/// It runs before the executable's constructors, which register its fat binaries.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start;

extern "C" fn start() {
    let bytes = std::env::var_os(HARDWARE_VARIABLE).and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
    if let Ok(announcement) = postcard::from_bytes::<Announcement>(&bytes)
        && announcement.parent == std::os::unix::process::parent_id()
        && let Err(error) = announce(announcement)
    {
        give_up(&format!("cannot prepare the program's driver for debugging: {error}"));
    }
}

fn symbol(name: &CStr) -> io::Result<u64> {
    // SAFETY: both names are C strings.
    let address = unsafe { libc::dlsym(libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW), name.as_ptr()) };
    if address.is_null() { Err(io::Error::other(format!("it has no {name:?}"))) } else { Ok(address as u64) }
}

fn announce(announcement: Announcement) -> io::Result<()> {
    let variables = [
        (c"cudbgApiClientPid", announcement.client),
        (c"cudbgApiClientRevision", announcement.revision),
        (c"cudbgSessionId", 0),
        (c"cudbgDebuggerCapabilities", announcement.capabilities),
        (c"cudbgReportDriverApiErrorFlags", SUPPRESS_NOT_READY),
        (c"cudbgIpcFlag", 1),
    ];
    for (name, value) in variables {
        foreign::write(symbol(name)?, value);
    }
    // The driver calls this empty function after each failure, for a debugger to put its breakpoint in.
    let name = "cudbgReportDriverApiError";
    let to = report_failed_call as *const () as usize;
    patch::apply(&[patch::Jump { from: symbol(c"cudbgReportDriverApiError")?, name, to }])?;
    DEBUGGED.store(std::process::id(), Ordering::Relaxed);
    intercept::wrap_driver()?;
    announcement.replacements.into_iter().try_for_each(replace)
}

fn replace(Replacement { address, wrappers, fatbin }: Replacement) -> io::Result<()> {
    let executable = loader::loaded_files().swap_remove(0);
    let start = executable.bias + wrappers.start;
    let end = executable.bias + wrappers.end;
    // The program may have gone on to run another.
    if !executable.segments.iter().any(|segment| segment.start <= start && end <= segment.end) {
        return Ok(());
    }
    let mut pointers = (start + 8..end).step_by(WRAPPER_SIZE);
    if let Some(pointer) = pointers.find(|&pointer| foreign::read::<u64>(pointer) == executable.bias + address) {
        patch::make_writable(start..end)?;
        foreign::write(pointer, fatbin.into_vec().leak().as_ptr());
    }
    Ok(())
}

extern "C" fn report_failed_call() {
    if capture::is_busy() {
        return;
    }
    let value = |name: &CStr| symbol(name).map(foreign::read::<u64>).ok();
    let text = |name| value(name).filter(|&address| address != 0).map(foreign::text);
    let call = text(c"cudbgReportedDriverApiErrorFuncNameAddr").unwrap_or_else(|| "A CUDA call".into());
    let code = value(c"cudbgReportedDriverApiErrorCode").unwrap_or(0);
    let error = text(c"cudbgReportedDriverApiErrorNameAddr")
        .map_or_else(|| format!("error {code}"), |name| format!("{name} ({code})"));
    hold(&Hold::FailedCall { call, error });
}

/// Returns when warpstep lets this thread go on.
fn hold(why: &Hold) {
    if DEBUGGED.load(Ordering::Relaxed) == std::process::id()
        && let Ok(mut socket) = runtime::dial()
        && wire::write(&socket, why).is_ok()
    {
        // This reads on after a signal, such as the one that asks for our stack.
        let _ = socket.read_to_end(&mut Vec::new());
    }
}
