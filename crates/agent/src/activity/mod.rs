//! Times the work of a real GPU.

pub fn start(_cupti: *mut std::ffi::c_void) {}

pub fn capturing(_correlation: u32) -> impl Sized {}
