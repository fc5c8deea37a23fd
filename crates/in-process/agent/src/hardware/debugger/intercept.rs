//! Wraps the driver's functions, because CUPTI reports no calls while a debugger is attached.

use super::waits;
use crate::hardware::capture::{self, DriverCall, DriverFunction};
use crate::interpose::symbol_tables::{redirect_exports, redirect_imports};
use crate::interpose::wrap::{CallOriginal, RawArguments, wrap};
use crate::process::{InOut, UserString, file_at, give_up, loaded_files};
use std::io;

/// The first CUDA version with 64-bit addresses. The names of its functions end in `_v2`.
const WIDE_ADDRESSES: u32 = 3020;
/// `CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM`.
const PER_THREAD_STREAM_FLAG: u64 = 2;

/// Wraps the function that a lookup returns. The runtime finds all driver functions so, by names without suffixes.
///
/// # Safety
/// The arguments must be those of a call to `cuGetProcAddress`.
unsafe fn get_proc_address(&[name, out, version, flags, ..]: &RawArguments, original: CallOriginal<'_>) -> u32 {
    let code = original();
    // SAFETY: the function's contract.
    let out = unsafe { InOut::<u64>::from_address(out) };
    if code == 0
        && let Ok(function @ 1..) = out.read()
        && let Ok(name) = unsafe { UserString::from_address(name) }.read()
    {
        let version = if version as u32 >= WIDE_ADDRESSES { "_v2" } else { "" };
        let stream = if flags & PER_THREAD_STREAM_FLAG != 0 { "_ptsz" } else { "" };
        match wrapper_for(&(name + version + stream), function) {
            Some(Ok(wrapper)) => out.write_optional(wrapper),
            Some(Err(error)) => give_up(&format!("cannot follow the program's calls to the driver: {error}")),
            None => {}
        }
    }
    code
}

/// Returns the address to call instead of the driver's function of this name, if the agent needs to see its calls.
fn wrapper_for(name: &str, original: u64) -> Option<io::Result<u64>> {
    let plain_name = name.split('_').next()?;
    if plain_name == "cuGetProcAddress" {
        // SAFETY: a wrapper gets the arguments of the function that it wraps.
        return Some(wrap(original, |arguments, original| unsafe { get_proc_address(arguments, original) }));
    }
    let captured = DriverFunction::named(name).filter(|function| capture::is_enabled() && function.can_be_wrapped());
    let role = waits::role_of(plain_name);
    let wrapper = move |arguments: &RawArguments, original: CallOriginal<'_>| {
        let call = || match captured {
            // SAFETY: a wrapper gets the arguments of the function that it wraps.
            Some(function) => capture::around(&unsafe { DriverCall::new(function, *arguments) }, original),
            None => original(),
        };
        role.map_or_else(call, |role| waits::around(role, &call))
    };
    (captured.is_some() || role.is_some()).then(|| wrap(original, wrapper))
}

/// A lazily bound import points into its own file until its first call, which will find the changed export.
fn wrapper_for_import(name: &str, original: u64) -> Option<io::Result<u64>> {
    let is_in_driver = name.starts_with("cu") && file_at(original).is_some_and(|path| path.contains("libcuda.so"));
    is_in_driver.then(|| wrapper_for(name, original))?
}

/// Call this once the driver is loaded, and before the program calls it.
pub fn wrap_driver() -> io::Result<()> {
    for loaded in loaded_files() {
        // The kernel's vDSO has no file.
        let Ok(file) = std::fs::File::open(loaded.full_path()) else { continue };
        let contents = object::ReadCache::new(file);
        let Ok(file) = object::File::parse(&contents) else { continue };
        // SAFETY: the file is loaded at this bias, and each wrapper passes its arguments on to the original.
        unsafe {
            if loaded.name_starts_with("libcuda.so") {
                redirect_exports(&file, loaded.bias, &wrapper_for)?;
            } else {
                redirect_imports(&file, loaded.bias, &wrapper_for_import)?;
            }
        }
    }
    Ok(())
}
