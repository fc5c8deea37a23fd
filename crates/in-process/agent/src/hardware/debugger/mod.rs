//! Prepares a real GPU's driver for a debugger before the program's first CUDA call, and reports failed calls.
//!
//! Invariant: each of the driver's symbols is used with the type that `cudadebugger.h` gives it.
#![allow(unsafe_code)]

pub mod exit_handlers;
mod intercept;
mod pause;
mod waits;

use super::capture;
use crate::interpose::patch::{self, Patch};
use crate::process::{DynamicLibrary, UserString, give_up, loaded_files};
use std::ffi::CStr;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use warpstep_agent_protocol::{DebuggerSetup, FatbinReplacement, HARDWARE_VARIABLE, PauseReason};

/// This flag stops the driver from reporting `cudaErrorNotReady`, which is an answer and no failure.
const SUPPRESS_NOT_READY: u32 = 1;
/// The size of a fat binary wrapper, and the offset of its pointer to the fat binary.
const WRAPPER_SIZE: usize = 24;
const FATBIN_POINTER_OFFSET: u64 = 8;

/// This runs before the executable's constructors, which register its fat binaries.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start;

extern "C" fn start() {
    std::env::var(HARDWARE_VARIABLE).iter().for_each(|path| prepare(path, false));
}

/// `path` has the setup. Unless this process has joined, that is meant only for the child of warpstep.
pub fn prepare(path: &str, has_joined: bool) {
    if let Ok(setup) = postcard::from_bytes::<DebuggerSetup>(&std::fs::read(path).unwrap_or_default())
        && (has_joined || setup.parent == std::os::unix::process::parent_id())
        && let Err(error) = prepare_driver(setup)
    {
        give_up(&format!("cannot prepare the program's driver for debugging: {error}"));
    }
}

fn driver_symbol(name: &CStr) -> io::Result<u64> {
    let address = DynamicLibrary::cuda_driver().and_then(|driver| driver.symbol(name));
    address.ok_or_else(|| io::Error::other(format!("it has no {name:?}")))
}

fn prepare_driver(setup: DebuggerSetup) -> io::Result<()> {
    tracing::debug!("preparing the driver for the debugger in process {}", setup.client);
    let variables = [
        (c"cudbgApiClientPid", setup.client),
        (c"cudbgApiClientRevision", setup.revision),
        (c"cudbgSessionId", 0),
        (c"cudbgDebuggerCapabilities", setup.capabilities),
        (c"cudbgReportDriverApiErrorFlags", SUPPRESS_NOT_READY),
        (c"cudbgIpcFlag", 1),
    ];
    for (name, value) in variables {
        // SAFETY: each is a 32-bit variable that is there for a debugger to set.
        unsafe { (driver_symbol(name)? as *mut u32).write_unaligned(value) };
    }
    pause::enable();
    // A forked child has its parent's patches.
    static IS_PATCHED: AtomicBool = AtomicBool::new(false);
    if IS_PATCHED.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    // The driver calls this empty function after each failure, for a debugger to put its breakpoint in.
    let patch = Patch {
        original: driver_symbol(c"cudbgReportDriverApiError")?,
        name: "cudbgReportDriverApiError",
        replacement: report_failed_call as *const () as u64,
    };
    // SAFETY: neither function has arguments, and the program has not called the driver yet.
    unsafe { patch::apply(&[patch])? };
    intercept::wrap_driver()?;
    setup.replacements.into_iter().try_for_each(replace_fatbin)
}

/// Makes the executable register another fat binary in the place of one of its own.
fn replace_fatbin(FatbinReplacement { address, wrappers, fatbin }: FatbinReplacement) -> io::Result<()> {
    let executable = loaded_files().swap_remove(0);
    let start = executable.bias + wrappers.start;
    let end = executable.bias + wrappers.end;
    // The process may have executed another program since warpstep read the file.
    if !executable.segments.iter().any(|segment| segment.start <= start && end <= segment.end) {
        return Ok(());
    }
    let mut pointers = (start + FATBIN_POINTER_OFFSET..end).step_by(WRAPPER_SIZE);
    // SAFETY: the table of wrappers is in a mapped segment, and a wrapper may point to any fat binary that lasts.
    unsafe {
        match pointers.find(|&pointer| (pointer as *const u64).read_unaligned() == executable.bias + address) {
            Some(pointer) => patch::overwrite_word(pointer, fatbin.into_vec().leak().as_ptr() as u64),
            None => Ok(()),
        }
    }
}

extern "C" fn report_failed_call() {
    if capture::is_calling_driver() {
        return;
    }
    // SAFETY: each is a 64-bit variable, and those that are read as text hold 0 or the address of a string.
    let value = |name| driver_symbol(name).ok().map(|address| unsafe { (address as *const u64).read_unaligned() });
    let text = |name| unsafe { UserString::from_address(value(name)?) }.read().ok();
    let call = text(c"cudbgReportedDriverApiErrorFuncNameAddr").unwrap_or_else(|| "A CUDA call".into());
    let code = value(c"cudbgReportedDriverApiErrorCode").unwrap_or(0);
    let error = text(c"cudbgReportedDriverApiErrorNameAddr")
        .map_or_else(|| format!("error {code}"), |name| format!("{name} ({code})"));
    pause::pause(&PauseReason::FailedCall { call, error });
}
