//! Streams, and waiting for them. All work runs in the order of submission, which satisfies every dependency that
//! streams and events can express.

use super::CudaState;
use super::thread::{CURRENT_DEVICE, default_stream_handle};
use crate::cuda::{LEGACY_STREAM, PER_THREAD_STREAM};
use crate::interpose::current_call;
use crate::process::{CudaResult, c_library};
use warpstep_agent_protocol::{AgentQuery, CudaError, HostEvent, StreamId, SyncReply, WaitTarget};

/// `cudaStreamNonBlocking`.
pub const NON_BLOCKING: u32 = 1;

#[derive(Clone, Copy, Default)]
pub struct StreamState {
    pub device: u32,
    pub flags: u32,
    pub priority: i32,
}

impl CudaState {
    pub fn stream(&self, stream: u64) -> CudaResult<StreamState> {
        let default = (stream <= PER_THREAD_STREAM).then(StreamState::default);
        default.or_else(|| self.streams.get(&stream).copied()).ok_or(CudaError::InvalidResourceHandle)
    }

    pub fn check_stream(&self, stream: u64) -> CudaResult {
        self.stream(stream).map(drop)
    }

    /// Resolves the handles of default streams, whose meaning depends on the thread and on the function called.
    pub fn stream_id(&self, stream: u64) -> StreamId {
        let handle = match stream {
            0 if current_call::name().has_per_thread_stream() => default_stream_handle(),
            0 | LEGACY_STREAM => 0,
            PER_THREAD_STREAM => default_stream_handle(),
            created => created,
        };
        let created = self.streams.get(&stream);
        StreamId {
            device: created.map_or(CURRENT_DEVICE.get(), |created| created.device),
            handle,
            is_blocking: created.is_none_or(|created| created.flags & NON_BLOCKING == 0),
        }
    }

    /// Waits for all work, but tells the checker only of the wait that the program asked for.
    pub fn wait_for(&mut self, target: impl FnOnce(&CudaState) -> WaitTarget) -> CudaResult {
        self.report(|state| HostEvent::Awaited(target(state)));
        self.synchronize()
    }

    pub fn wait_for_stream(&mut self, stream: u64) -> CudaResult {
        self.wait_for(|state| WaitTarget::Stream(state.stream_id(stream)))
    }

    pub fn wait_for_device(&mut self) -> CudaResult {
        self.wait_for(|_| WaitTarget::Device(CURRENT_DEVICE.get()))
    }

    /// Waits for all work, prints what kernels have printed, and returns the current device's sticky error.
    pub(super) fn synchronize(&mut self) -> CudaResult {
        let reply: SyncReply = self.transport.query(AgentQuery::Synchronize);
        c_library::print(&reply.stdout, &reply.stderr);
        for (device, error) in reply.failures {
            self.devices[device as usize].failure.get_or_insert(error);
        }
        self.device().failure.map_or(Ok(()), Err)
    }
}
