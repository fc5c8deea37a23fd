//! Creating streams, waiting for them, and calling the host from them.

use crate::process::{CudaResult, Out};
use crate::virtual_device::state::stream::{NON_BLOCKING, StreamState};
use crate::virtual_device::state::thread::{CURRENT_DEVICE, LAST_ERROR};
use crate::virtual_device::state::with_device;
use crate::virtual_device::state::work::{HostFunction, Work, submit_any};
use warpstep_agent_protocol::CudaError;

entry_points! {
    cudaStreamCreate(out: Out<u64>) => create(out, 0, 0),
    cudaStreamCreateWithFlags | cuStreamCreate(out: Out<u64>, flags: u32) => create(out, flags, 0),
    cudaStreamCreateWithPriority | cuStreamCreateWithPriority(out: Out<u64>, flags: u32, priority: i32) =>
        create(out, flags, priority),
    cudaStreamDestroy | cuStreamDestroy(stream: u64) =>
        with_device(|state| state.streams.remove(&stream).map(drop).ok_or(CudaError::InvalidResourceHandle)),
    cudaStreamGetFlags | cuStreamGetFlags(stream: u64, out: Out<u32>) =>
        with_device(|state| out.write(state.stream(stream)?.flags)),
    cudaStreamGetPriority | cuStreamGetPriority(stream: u64, out: Out<i32>) =>
        with_device(|state| out.write(state.stream(stream)?.priority)),
    cudaDeviceGetStreamPriorityRange | cuCtxGetStreamPriorityRange(lowest: Out<i32>, highest: Out<i32>) => {
        lowest.write_optional(0);
        highest.write_optional(HIGHEST_PRIORITY);
        Ok(())
    },
    // This only tunes performance.
    cudaStreamSetAttribute() => with_device(|_| Ok(())),

    // A query waits too, so a stream is never reported as busy.
    cudaStreamSynchronize | cudaStreamQuery | cuStreamSynchronize | cuStreamQuery(stream: u64) => synchronize(stream),
    cudaStreamAddCallback | cuStreamAddCallback(stream: u64, callback: Option<StreamCallback>, data: u64) =>
        add_callback(stream, callback.ok_or(CudaError::InvalidValue)?, data),
    cudaLaunchHostFunc | cuLaunchHostFunc(stream: u64, callee: Option<HostFunction>, data: u64) =>
        submit_any(stream, Work::CallHost(callee.ok_or(CudaError::InvalidValue)?, data)),
}

const HIGHEST_PRIORITY: i32 = -5;

/// `cudaStreamCallback_t`.
type StreamCallback = extern "C" fn(stream: u64, error: i32, data: u64);

fn create(out: Out<u64>, flags: u32, priority: i32) -> CudaResult {
    with_device(|state| {
        let stream = state.new_handle();
        if flags > NON_BLOCKING {
            return Err(CudaError::InvalidValue);
        }
        out.write(stream)?;
        let priority = priority.clamp(HIGHEST_PRIORITY, 0);
        state.streams.insert(stream, StreamState { device: CURRENT_DEVICE.get(), flags, priority });
        Ok(())
    })
}

fn synchronize(stream: u64) -> CudaResult {
    with_device(|state| {
        state.check_stream(stream).and(state.captures.forbid(stream))?;
        state.wait_for_stream(stream)
    })
}

/// A kernel's failure is passed to the callback, and does not fail this call.
fn add_callback(stream: u64, callback: StreamCallback, data: u64) -> CudaResult {
    let code = match synchronize(stream) {
        Ok(()) => 0,
        Err(error @ (CudaError::InvalidResourceHandle | CudaError::StreamCaptureUnsupported)) => return Err(error),
        Err(error) => {
            LAST_ERROR.set(Some(error));
            error as i32
        }
    };
    callback(stream, code, data);
    Ok(())
}
