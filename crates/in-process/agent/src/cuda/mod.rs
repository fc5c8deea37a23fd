//! Reads what a program passes to CUDA, in the same way for the virtual GPU and for capturing on a real one.

pub mod image_sources;
pub mod images;
pub mod launch;
pub mod nvjitlink;
pub mod nvrtc;

/// `cudaStreamLegacy`.
pub const LEGACY_STREAM: u64 = 1;
/// `cudaStreamPerThread`. This handle and the lower ones mean default streams.
pub const PER_THREAD_STREAM: u64 = 2;
