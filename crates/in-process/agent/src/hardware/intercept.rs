//! Wraps the driver's functions under a debugger, where CUPTI tells of no calls.

use super::waits;
use crate::wrap::{self, Arguments};
use crate::{capture, foreign, give_up, loader};
use std::io;

/// The first CUDA version whose addresses have 64 bits. Its functions end in `_v2`.
const WIDE_ADDRESSES: u32 = 3020;
/// `CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM`.
const PER_THREAD_STREAM: u64 = 2;

/// The runtime gets the driver's functions from `cuGetProcAddress`, by names without endings.
fn around_lookup(&[name, out, version, flags, ..]: &Arguments, original: &dyn Fn() -> u32) -> u32 {
    let code = original();
    if code == 0 && foreign::read::<u64>(out) != 0 {
        let version = if version as u32 >= WIDE_ADDRESSES { "_v2" } else { "" };
        let stream = if flags & PER_THREAD_STREAM != 0 { "_ptsz" } else { "" };
        match wrapped(&(foreign::text(name) + version + stream), foreign::read(out)) {
            Some(Ok(ours)) => foreign::write(out, ours),
            Some(Err(error)) => give_up(&format!("cannot follow the program's calls to the driver: {error}")),
            None => {}
        }
    }
    code
}

/// What to call instead of the driver's function of this name, if we need to see its calls.
fn wrapped(name: &str, original: u64) -> Option<io::Result<u64>> {
    let plain_name = name.split('_').next()?;
    if plain_name == "cuGetProcAddress" {
        return Some(wrap::wrap_in(original, around_lookup));
    }
    let captured = capture::Function::named(name).filter(|_| capture::is_wanted());
    let role = waits::role_of(plain_name);
    let around = move |arguments: &Arguments, original: &dyn Fn() -> u32| {
        let call = || captured.map_or_else(original, |function| capture::around(function, arguments, original));
        role.map_or_else(call, |role| waits::around(role, &call))
    };
    (captured.is_some() || role.is_some()).then(|| wrap::wrap_in(original, around))
}

/// Call once the driver is loaded, and before the program calls it.
pub fn wrap_driver() -> io::Result<()> {
    for loaded in loader::loaded_files() {
        // The kernel's own library is in no file.
        let Ok(file) = std::fs::File::open(loaded.full_path()) else { continue };
        let contents = object::ReadCache::new(file);
        let Ok(file) = object::File::parse(&contents) else { continue };
        if loaded.name().is_some_and(|name| name.starts_with("libcuda.so")) {
            wrap::redirect_exports(&file, loaded.bias, wrapped)?;
        } else {
            wrap::redirect_imports(&file, loaded.bias, wrapped)?;
        }
    }
    Ok(())
}
