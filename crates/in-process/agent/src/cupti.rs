//! NVIDIA's profiling library, which the driver has us load when it starts.
//!
//! Invariant: each function is called with the signature that `cupti_callbacks.h` or `cuda.h` gives its name, and no
//! library is ever unloaded.
#![allow(unsafe_code)]

use crate::{activity, capture, foreign, give_up};
use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStringExt;
use warpstep_agent_protocol::capture::CUPTI_VARIABLE;

/// Calls a C function of whole numbers and pointers. It does not notice the arguments that it lacks.
pub fn call<const N: usize>(function: u64, arguments: [u64; N]) -> u32 {
    type Widest = extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u32;
    let [a, b, c, d, e, f, g, h, i, j, k] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: the module's invariant; the caller cleans up the stack.
    unsafe { std::mem::transmute::<u64, Widest>(function)(a, b, c, d, e, f, g, h, i, j, k) }
}

fn open(name: &CStr, flags: i32) -> Option<*mut c_void> {
    // SAFETY: the name is a C string.
    Some(unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | flags) }).filter(|library| !library.is_null())
}

pub fn symbol(library: *mut c_void, name: &CStr) -> Option<u64> {
    // SAFETY: the handle came from `dlopen`, and the name is a C string.
    Some(unsafe { libc::dlsym(library, name.as_ptr()) } as u64).filter(|&address| address != 0)
}

pub fn driver_symbol(name: &CStr) -> Option<u64> {
    symbol(open(c"libcuda.so.1", 0)?, name)
}

/// The path of the file that the loader has mapped at this address.
pub fn file_at(address: u64) -> Option<String> {
    // SAFETY: a zeroed record is valid. `dladdr` only fills it in, and does not follow the address.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address as _, &mut found) != 0).then(|| foreign::text(found.dli_fname as u64))
    }
}

/// A process can have only one CUPTI at work, so one that it has loaded comes first.
fn load(candidates: &std::ffi::OsStr) -> Option<*mut c_void> {
    let loaded = [c"libcupti.so.13", c"libcupti.so.12"].into_iter().find_map(|name| open(name, libc::RTLD_NOLOAD));
    let mut files = std::env::split_paths(candidates).flat_map(|path| CString::new(path.into_os_string().into_vec()));
    loaded.or_else(|| files.find_map(|file| open(&file, 0)))
}

/// `CUDA_INJECTION64_PATH` makes the driver call this from `cuInit`.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> i32 {
    let Some(candidates) = std::env::var_os(CUPTI_VARIABLE) else { return 1 };
    let Some(cupti) = load(&candidates) else {
        give_up(
            "cannot load NVIDIA's libcupti, which comes with the CUDA toolkit and in the Python package \
             nvidia-cuda-cupti; set WARPSTEP_CUPTI to its path",
        )
    };
    activity::start(cupti);
    if capture::is_wanted() {
        capture::subscribe(cupti);
    }
    1
}

/// Calls a function of CUPTI that must succeed.
pub fn require<const N: usize>(cupti: *mut c_void, name: &CStr, arguments: [u64; N]) {
    let function = |name| symbol(cupti, name).unwrap_or_else(|| give_up(&format!("libcupti has no {name:?}")));
    let code = call(function(name), arguments);
    let mut text = 0u64;
    if code != 0 {
        call(function(c"cuptiGetResultString"), [code.into(), &raw mut text as u64]);
        let error = if text == 0 { format!("error {code}") } else { foreign::text(text) };
        give_up(&format!(
            "{} failed with {error}; no other profiler or debugger may be at work, and libcupti must suit the \
             driver (WARPSTEP_CUPTI chooses it)",
            name.to_string_lossy()
        ));
    }
}
