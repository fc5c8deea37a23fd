//! Creating streams, waiting for them, and calling the host from them.

use crate::process::{CudaResult, Out};
use crate::virtual_device::state::host_functions::HostCall;
use crate::virtual_device::state::stream::{NON_BLOCKING, StreamState};
use crate::virtual_device::state::thread::CURRENT_DEVICE;
use crate::virtual_device::state::work::Work;
use crate::virtual_device::state::{CudaState, with_device};
use warpstep_agent_protocol::{CudaError, WaitTarget};

entry_points! {
    cudaStreamCreate(out: Out<u64>) => create(out, 0, 0),
    cudaStreamCreateWithFlags | cuStreamCreate(out: Out<u64>, flags: u32) => create(out, flags, 0),
    cudaStreamCreateWithPriority | cuStreamCreateWithPriority(out: Out<u64>, flags: u32, priority: i32) =>
        create(out, flags, priority),
    cudaStreamDestroy | cuStreamDestroy(stream: u64) => with_device(|state| {
        let id = state.stream_id(stream)?;
        state.graphs.spare_streams.remove(&id);
        if !id.is_blocking {
            state.busy_streams.remove(&id);
        }
        state.streams.remove(&stream).map(drop).ok_or(CudaError::InvalidResourceHandle)
    }),
    cudaStreamGetFlags | cuStreamGetFlags(stream: u64, out: Out<u32>) =>
        with_device(|state| out.write(state.stream(stream)?.flags)),
    cudaStreamGetPriority | cuStreamGetPriority(stream: u64, out: Out<i32>) =>
        with_device(|state| out.write(state.stream(stream)?.priority)),
    cudaStreamGetDevice | cuStreamGetDevice(stream: u64, out: Out<u32>) =>
        with_device(|state| out.write(state.stream(stream)?.device)),
    cudaStreamGetId | cuStreamGetId(stream: u64, out: Out<u64>) =>
        with_device(|state| state.stream_id(stream).and_then(|id| out.write(id.handle + u64::from(id.device) + 1))),
    cudaDeviceGetStreamPriorityRange | cuCtxGetStreamPriorityRange(lowest: Out<i32>, highest: Out<i32>) => with_device(|_| {
        lowest.write_optional(0);
        highest.write_optional(HIGHEST_PRIORITY);
        Ok(())
    }),
    // These only tune performance.
    // The attributes are the window of cached addresses, the policy of waits, the priority and the domains of memory.
    cudaStreamSetAttribute | cuStreamSetAttribute(stream: u64, attribute: u32) =>
        with_device(|state| state.stream(stream).and(super::memory::require([1, 3, 8, 9, 10].contains(&attribute)))),
    cudaStreamCopyAttributes | cuStreamCopyAttributes(stream: u64) =>
        with_device(|state| state.stream(stream).map(drop)),

    cudaStreamSynchronize | cuStreamSynchronize(stream: u64) =>
        with_device(|state| target(state, stream).and_then(|target| state.wait_for(target))),
    cudaStreamQuery | cuStreamQuery(stream: u64) =>
        with_device(|state| target(state, stream).and_then(|target| state.query(target))),
    cudaStreamAddCallback | cuStreamAddCallback(
        stream: u64, callback: Option<extern "C" fn(u64, i32, u64)>, data: u64, flags: u32,
    ) => with_device(|state| {
        let callback = callback.filter(|_| flags == 0).ok_or(CudaError::InvalidValue)?;
        let handle = state.stream_id(stream)?.handle;
        state.captures.forbid(handle)?;
        state.submit(stream, Work::CallHost(HostCall::Callback { callback, stream, data }))
    }),
    cudaLaunchHostFunc | cuLaunchHostFunc(stream: u64, function: Option<extern "C" fn(u64)>, data: u64) =>
        with_device(|state| {
            state.submit(stream, Work::CallHost(HostCall::Function(function.ok_or(CudaError::InvalidValue)?, data)))
        }),
}

const HIGHEST_PRIORITY: i32 = -5;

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

/// Checks that the host may wait for a stream, or ask about it.
fn target(state: &mut CudaState, stream: u64) -> CudaResult<WaitTarget> {
    let stream = state.stream_id(stream)?;
    state.captures.forbid(stream.handle)?;
    state.captures.forbid_legacy(stream)?;
    state.captures.forbid_unsafe_call().map(|()| WaitTarget::Stream(stream))
}
