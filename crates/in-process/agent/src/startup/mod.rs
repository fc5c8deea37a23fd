//! Runs as each file of the program is loaded, to redirect its CUDA functions before they are first called.
#![allow(unsafe_code)]

pub mod joining;
mod redirect;
mod signals;

pub use signals::is_traced;

use crate::hardware;
use crate::interpose::patch::AppliedPatch;
use crate::process::{LoadedFile, connection, loaded_files};
use crate::python;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use warpstep_agent_protocol::{CHECK_VARIABLE, HARDWARE_VARIABLE, SOCKET_VARIABLE};

/// A file that has been examined, with one of its patches if it got any.
struct SeenFile {
    path: PathBuf,
    bias: u64,
    patch: Option<AppliedPatch>,
}

impl SeenFile {
    fn is(&self, file: &LoadedFile) -> bool {
        self.path == file.path && self.bias == file.bias
    }
}

fn initialize_process() {
    // warpstep reports a bad filter once. Every process of the program would only repeat that.
    let _ = warpstep_log::init();
    connection::read_environment();
    joining::read_environment();
    python::find_interpreter();
    let is_set = |variable| std::env::var_os(variable).is_some();
    if is_set(if is_set(HARDWARE_VARIABLE) { CHECK_VARIABLE } else { SOCKET_VARIABLE }) {
        python::load_package_when_ready();
    }
    signals::install_handlers();
}

/// Every file's `_init` calls this just before its constructors, which is where fat binaries are registered.
/// A constructor of the agent's own would run too late for linked libraries, and never for those that are `dlopen`ed.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    static SEEN: Mutex<Vec<SeenFile>> = Mutex::new(Vec::new());
    static IS_INITIALIZED: AtomicBool = AtomicBool::new(false);
    // Initialising may load a library, which calls this again.
    if !IS_INITIALIZED.swap(true, Ordering::Relaxed) {
        initialize_process();
    }
    joining::examine_new_libraries();
    hardware::debugger::exit_handlers::confine_to_this_process();
    let is_on_hardware = std::env::var_os(HARDWARE_VARIABLE).is_some();
    if is_on_hardware && !hardware::capture::is_enabled() {
        return;
    }
    let Ok(mut seen) = SEEN.lock() else { return };
    let files = loaded_files();
    // A library that was closed and opened again may have its old address, but none of its patches.
    seen.retain(|old| {
        // SAFETY: the file is still loaded at that address.
        files.iter().any(|file| old.is(file)) && old.patch.as_ref().is_none_or(|patch| unsafe { patch.is_intact() })
    });
    for file in files {
        if !seen.iter().any(|old| old.is(&file)) {
            // SAFETY: the file is loaded, and as it is new, none of its functions has been called.
            let patch = unsafe { redirect::redirect_file(&file, is_on_hardware) };
            seen.push(SeenFile { path: file.path, bias: file.bias, patch });
        }
    }
}
