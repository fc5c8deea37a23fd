//! Creating, recording, timing and waiting for events.

use crate::process::{CudaResult, Out};
use crate::virtual_device::state::work::Work;
use crate::virtual_device::state::{CudaState, with_device};
use warpstep_agent_protocol::{AgentQuery, AgentRequest, CudaError, HostEvent, WaitTarget};

entry_points! {
    cudaEventCreate(out: Out<u64>) => create(out, 0),
    cudaEventCreateWithFlags | cuEventCreate(out: Out<u64>, flags: u32) => create(out, flags),
    cudaEventDestroy | cuEventDestroy(event: u64) => with_device(|state| {
        state.events.remove(&event).ok_or(CudaError::InvalidResourceHandle)?;
        state.transport.send(AgentRequest::DestroyEvent(event));
        Ok(())
    }),
    cudaEventRecord | cudaEventRecordWithFlags | cuEventRecord | cuEventRecordWithFlags(event: u64, stream: u64) =>
        with_device(|state| {
            flags_of(state, event).and(state.check_stream(stream))?;
            let is_captured = state.captures.record_event(event, stream);
            if is_captured { Ok(()) } else { state.submit(stream, Work::RecordEvent(event)) }
        }),
    cudaStreamWaitEvent | cuStreamWaitEvent(stream: u64, event: u64) => with_device(|state| {
        flags_of(state, event).and(state.check_stream(stream))?;
        state.report(|state| HostEvent::Wait { stream: state.stream_id(stream), event });
        state.captures.wait_for_event(stream, event)
    }),
    // A query waits too, so an event is never reported as pending.
    cudaEventSynchronize | cudaEventQuery | cuEventSynchronize | cuEventQuery(event: u64) => with_device(|state| {
        flags_of(state, event)?;
        state.wait_for(|_| WaitTarget::Event(event))
    }),
    cudaEventElapsedTime | cudaEventElapsedTime_v2 | cuEventElapsedTime(out: Out<f32>, start: u64, end: u64) =>
        with_device(|state| {
            if (flags_of(state, start)? | flags_of(state, end)?) & DISABLE_TIMING != 0 {
                return Err(CudaError::InvalidResourceHandle);
            }
            let elapsed: Option<f32> = state.transport.query(AgentQuery::Elapsed(start, end));
            out.write(elapsed.ok_or(CudaError::InvalidResourceHandle)?)
        }),
}

/// `cudaEventDisableTiming`.
const DISABLE_TIMING: u32 = 2;
const ALL_FLAGS: u32 = 7;

fn flags_of(state: &CudaState, event: u64) -> CudaResult<u32> {
    state.events.get(&event).copied().ok_or(CudaError::InvalidResourceHandle)
}

fn create(out: Out<u64>, flags: u32) -> CudaResult {
    with_device(|state| {
        let event = state.new_handle();
        if flags > ALL_FLAGS {
            return Err(CudaError::InvalidValue);
        }
        out.write(event)?;
        state.events.insert(event, flags);
        Ok(())
    })
}
