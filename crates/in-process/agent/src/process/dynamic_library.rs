//! Loads NVIDIA's libraries and calls their functions.
//!
//! Invariant: no library that is opened here is ever closed, so its handle and its symbols stay valid.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};

/// A handle from `dlopen`.
#[derive(Clone, Copy)]
pub struct DynamicLibrary(usize);

impl DynamicLibrary {
    pub fn open(name: &CStr) -> Option<DynamicLibrary> {
        DynamicLibrary::open_with(name, libc::RTLD_NOW)
    }

    pub fn open_if_loaded(name: &CStr) -> Option<DynamicLibrary> {
        DynamicLibrary::open_with(name, libc::RTLD_NOW | libc::RTLD_NOLOAD)
    }

    /// Stands for the executable and the libraries whose symbols are global.
    pub const GLOBAL: DynamicLibrary = DynamicLibrary(0);

    pub fn cuda_driver() -> Option<DynamicLibrary> {
        DynamicLibrary::open(c"libcuda.so.1")
    }

    fn open_with(name: &CStr, flags: i32) -> Option<DynamicLibrary> {
        // SAFETY: the name is a C string.
        let handle = unsafe { libc::dlopen(name.as_ptr(), flags) };
        (!handle.is_null()).then_some(DynamicLibrary(handle as usize))
    }

    pub fn symbol(self, name: &CStr) -> Option<u64> {
        // SAFETY: the handle came from `dlopen`, and the name is a C string.
        Some(unsafe { libc::dlsym(self.0 as *mut c_void, name.as_ptr()) } as u64).filter(|&address| address != 0)
    }

    pub fn function(self, name: &CStr) -> Option<CFunction> {
        self.symbol(name).map(CFunction)
    }
}

/// The address of a C function that takes up to eleven integers and pointers, and returns a 32-bit code.
#[derive(Clone, Copy)]
pub struct CFunction(pub u64);

impl CFunction {
    /// # Safety
    /// The address must be that of such a function, and the arguments must meet its contract.
    pub unsafe fn call<const N: usize>(self, arguments: [u64; N]) -> u32 {
        type Widest = extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u32;
        let [a, b, c, d, e, f, g, h, i, j, k] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        // SAFETY: in the System V ABI, a function ignores extra arguments, and the caller cleans up the stack.
        unsafe { std::mem::transmute::<u64, Widest>(self.0)(a, b, c, d, e, f, g, h, i, j, k) }
    }
}
