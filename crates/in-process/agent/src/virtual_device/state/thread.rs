//! The CUDA state that each host thread has to itself. None of it has a destructor, so it works while a thread exits.

use std::cell::Cell;
use warpstep_agent_protocol::CudaError;

thread_local! {
    pub static CURRENT_DEVICE: Cell<u32> = const { Cell::new(0) };
    /// Whether the driver API reports the current device's context as current, or no context.
    pub static HAS_CONTEXT: Cell<bool> = const { Cell::new(false) };
    /// What `cudaGetLastError` returns.
    pub static LAST_ERROR: Cell<Option<CudaError>> = const { Cell::new(None) };
}

/// Returns a handle for this thread's per-thread default stream, which differs from that of any other running thread.
pub fn default_stream_handle() -> u64 {
    CURRENT_DEVICE.with(|device| std::ptr::from_ref(device) as u64)
}
