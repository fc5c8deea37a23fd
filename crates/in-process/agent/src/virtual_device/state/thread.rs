//! The CUDA state that each host thread has to itself. None of it has a destructor, so it works while a thread exits.

use std::cell::Cell;
use warpstep_agent_protocol::CudaError;

thread_local! {
    pub static CURRENT_DEVICE: Cell<u32> = const { Cell::new(0) };
    /// The handle of the current context, which is on the current device, or 0.
    pub static CURRENT_CONTEXT: Cell<u64> = const { Cell::new(0) };
    /// Which calls are refused during a capture: a `cudaStreamCaptureMode`.
    pub static CAPTURE_MODE: Cell<i32> = const { Cell::new(0) };
    pub static IS_IN_HOST_FUNCTION: Cell<bool> = const { Cell::new(false) };
    /// Whether the thread is computing a served operation, while the virtual GPU waits for it.
    pub static HAS_TURN: Cell<bool> = const { Cell::new(false) };
    /// What `cudaGetLastError` returns.
    pub static LAST_ERROR: Cell<Option<CudaError>> = const { Cell::new(None) };
}

/// Returns a handle for this thread's per-thread default stream, which differs from that of any other running thread.
pub fn default_stream_handle() -> u64 {
    CURRENT_DEVICE.with(|device| std::ptr::from_ref(device) as u64)
}
