//! Loads and calls CUPTI, NVIDIA's profiling library.
#![allow(unsafe_code)]

use crate::process::{CFunction, DynamicLibrary, UserString, give_up};
use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStringExt;

/// `CUpti_CallbackDomain`.
pub const DRIVER_DOMAIN: u64 = 1;
pub const RUNTIME_DOMAIN: u64 = 2;

#[derive(Clone, Copy)]
pub struct Cupti(DynamicLibrary);

impl Cupti {
    /// A process can have only one CUPTI at work, so one that it has already loaded comes before the candidates.
    pub fn load(candidates: &OsStr) -> Option<Cupti> {
        let loaded = [c"libcupti.so.13", c"libcupti.so.12"].into_iter().find_map(DynamicLibrary::open_if_loaded);
        let mut files =
            std::env::split_paths(candidates).flat_map(|path| CString::new(path.into_os_string().into_vec()));
        loaded.or_else(|| files.find_map(|file| DynamicLibrary::open(&file))).map(Cupti)
    }

    pub fn function(self, name: &CStr) -> Option<CFunction> {
        self.0.function(name)
    }

    /// Calls a function, and ends the program if it fails.
    ///
    /// # Safety
    /// The arguments must be valid for CUPTI's function of this name.
    pub unsafe fn require<const N: usize>(self, name: &CStr, arguments: [u64; N]) {
        let function = |name| self.function(name).unwrap_or_else(|| give_up(&format!("libcupti has no {name:?}")));
        // SAFETY: the function's contract.
        let code = unsafe { function(name).call(arguments) };
        if code != 0 {
            let mut text = UserString::NULL;
            // SAFETY: it takes a code, and a place for a pointer to a static string.
            unsafe { function(c"cuptiGetResultString").call([code.into(), &raw mut text as u64]) };
            let error = text.read().unwrap_or_else(|_| format!("error {code}"));
            give_up(&format!(
                "{} failed with {error}; no other profiler or debugger may be at work, and libcupti must suit the \
                 driver (WARPSTEP_CUPTI chooses it)",
                name.to_string_lossy()
            ));
        }
    }

    /// Returns a closure that gives the name of an API function from its domain and id, if CUPTI can name them.
    pub fn function_names(self) -> Option<impl Fn(u64, u32) -> Option<String>> {
        let get_name = self.function(c"cuptiGetCallbackName")?;
        Some(move |domain, id: u32| {
            let mut name = UserString::NULL;
            // SAFETY: it takes a domain, an id, and a place for a pointer to a static string.
            let code = unsafe { get_name.call([domain, id.into(), &raw mut name as u64]) };
            if code == 0 { name.read().ok() } else { None }
        })
    }
}
