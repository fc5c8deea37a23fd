//! Creating, recording, timing and waiting for events.

use crate::process::{CudaResult, Out};
use crate::virtual_device::state::event::{DISABLE_TIMING, INTERPROCESS};
use crate::virtual_device::state::{CudaState, with_device};
use warpstep_agent_protocol::{AgentQuery, AgentRequest, CudaError, WaitTarget};

entry_points! {
    cudaEventCreate(out: Out<u64>) => create(out, 0),
    cudaEventCreateWithFlags | cuEventCreate(out: Out<u64>, flags: u32) => create(out, flags),
    cudaEventDestroy | cuEventDestroy(event: u64) => with_device(|state| {
        state.events.remove(&event).ok_or(CudaError::InvalidResourceHandle)?;
        state.transport.send(AgentRequest::DestroyEvent(event));
        state.unshare_event(event)
    }),
    cudaEventRecord | cuEventRecord(event: u64, stream: u64) => with_device(|state| state.record_event(event, stream, 0)),
    cudaEventRecordWithFlags | cuEventRecordWithFlags(event: u64, stream: u64, flags: u32) =>
        with_device(|state| state.record_event(event, stream, flags)),
    cudaStreamWaitEvent | cuStreamWaitEvent(stream: u64, event: u64, flags: u32) =>
        with_device(|state| state.wait_for_event(stream, event, flags)),
    cudaEventSynchronize | cuEventSynchronize(event: u64) =>
        with_device(|state| target(state, event).and_then(|target| state.wait_for(target))),
    cudaEventQuery | cuEventQuery(event: u64) =>
        with_device(|state| target(state, event).and_then(|target| state.query(target))),
    cudaEventElapsedTime | cudaEventElapsedTime_v2 | cuEventElapsedTime(out: Out<f32>, start: u64, end: u64) =>
        with_device(|state| {
            out.non_null()?;
            let [first, second] = [state.check_awaitable(start)?, state.check_awaitable(end)?];
            if (first.flags | second.flags) & DISABLE_TIMING != 0 || first.device != second.device {
                return Err(CudaError::InvalidResourceHandle);
            }
            out.write(state.transport.query::<CudaResult<f32>>(AgentQuery::Elapsed(start, end))?)
        }),
}

const ALL_FLAGS: u32 = 7;

fn target(state: &mut CudaState, event: u64) -> CudaResult<WaitTarget> {
    state.check_awaitable(event)?;
    state.captures.forbid_unsafe_call()?;
    state.event_target(event)
}

fn create(out: Out<u64>, flags: u32) -> CudaResult {
    with_device(|state| {
        if flags > ALL_FLAGS || flags & (INTERPROCESS | DISABLE_TIMING) == INTERPROCESS {
            return Err(CudaError::InvalidValue);
        }
        out.non_null()?.write(state.add_event(flags))
    })
}
