//! What the agent does in a process that runs CPython.

mod package;
mod stack;

pub use package::{load_package_when_ready, module_source};
pub use stack::{find_interpreter, with_stack};

use crate::process::DynamicLibrary;
use std::ffi::CStr;

/// Finds a function of Python's C API.
///
/// # Safety
/// `F` must be the function's type.
#[allow(unsafe_code)]
unsafe fn function<F: Copy>(name: &CStr) -> Option<F> {
    // SAFETY: the function's contract.
    DynamicLibrary::GLOBAL.symbol(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
}
