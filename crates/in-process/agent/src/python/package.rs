//! Loads warpstep's Python package, `_warpstep`, whose source the agent carries.
//!
//! An audit hook does that at the interpreter's first import. So it needs no file and no environment variable, works
//! under `python -I`, and leaves the user's `sitecustomize` alone.
//!
//! Invariant: Python calls an audit hook with its global lock held, which all of these functions need.
#![allow(unsafe_code)]

use super::function;
use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

macro_rules! modules {
    ($($name:literal)*) => {
        &[$(($name, concat!(include_str!(concat!("../../python/_warpstep/", $name, ".py")), "\0"))),*]
    };
}

/// The name and the source of each module, which ends in a NUL.
const MODULES: &[(&str, &str)] = modules!("__init__" "agent" "cupy_support" "pytest_plugin" "small_frameworks" "torch_attention" "torch_composed" "torch_memory" "torch_operators" "torch_sparse" "torch_support" "triton_variables");

pub fn module_source(name: &str) -> Option<*const c_char> {
    MODULES.iter().find(|(own, _)| *own == name).map(|(_, source)| source.as_ptr().cast())
}

/// # Safety
/// The interpreter must be running, and this thread must hold its lock.
unsafe fn load_package() -> Option<()> {
    /// `Py_file_input`.
    const STATEMENTS: c_int = 257;
    // SAFETY: each function has the type that Python's headers give it.
    unsafe {
        let compile: unsafe extern "C" fn(*const c_char, *const c_char, c_int) -> u64 = function(c"Py_CompileString")?;
        let execute: unsafe extern "C" fn(*const c_char, u64) -> u64 = function(c"PyImport_ExecCodeModule")?;
        let code = compile(module_source("__init__")?, c"<warpstep>/__init__.py".as_ptr(), STATEMENTS);
        // The package is written for the versions that its frameworks need. An older Python runs without it.
        if code == 0 || execute(c"_warpstep".as_ptr(), code) == 0 {
            function::<unsafe extern "C" fn()>(c"PyErr_Clear")?();
        }
    }
    Some(())
}

unsafe extern "C" fn on_audit_event(event: *const c_char, _arguments: u64, _data: u64) -> c_int {
    static IS_LOADED: AtomicBool = AtomicBool::new(false);
    // SAFETY: the module's invariant. The event is a C string.
    unsafe {
        if !IS_LOADED.load(Relaxed)
            && CStr::from_ptr(event) == c"import"
            && function::<unsafe extern "C" fn() -> c_int>(c"Py_IsInitialized").is_some_and(|is_ready| is_ready() != 0)
        {
            IS_LOADED.store(true, Relaxed);
            load_package();
        }
    }
    0
}

/// Call this once, as the process starts. It does nothing unless the process has a Python interpreter.
pub fn load_package_when_ready() {
    type Hook = unsafe extern "C" fn(*const c_char, u64, u64) -> c_int;
    // SAFETY: Python allows this call before it is initialised.
    unsafe {
        if let Some(add_hook) = function::<unsafe extern "C" fn(Hook, u64) -> c_int>(c"PySys_AddAuditHook") {
            add_hook(on_audit_event, 0);
        }
    }
}
