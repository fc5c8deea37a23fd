//! Streams, and waiting for them.

use super::thread::{CURRENT_DEVICE, default_stream_handle};
use super::{CudaState, LockedState};
use crate::cuda::{LEGACY_STREAM, PER_THREAD_STREAM};
use crate::interpose::current_call;
use crate::process::{CudaResult, c_library};
use serde::de::DeserializeOwned;
use warpstep_agent_protocol::{AgentQuery, AgentRequest, CudaError, StreamId, StreamWork, SyncReply, WaitTarget};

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
        let default =
            (stream <= PER_THREAD_STREAM).then(|| StreamState { device: CURRENT_DEVICE.get(), ..Default::default() });
        default.or_else(|| self.streams.get(&stream).copied()).ok_or(CudaError::InvalidResourceHandle)
    }

    /// Checks a handle, and resolves those of default streams, whose meaning depends on the thread and on the call.
    pub fn stream_id(&self, stream: u64) -> CudaResult<StreamId> {
        let handle = match stream {
            0 if current_call::name().has_per_thread_stream() => default_stream_handle(),
            0 | LEGACY_STREAM => 0,
            PER_THREAD_STREAM => default_stream_handle(),
            created => created,
        };
        let StreamState { device, flags, .. } = self.stream(stream)?;
        Ok(StreamId { device, handle, is_blocking: flags & NON_BLOCKING == 0 })
    }

    /// A stream of the agent's own, which waits for no other.
    pub fn new_stream(&mut self, device: u32) -> StreamId {
        StreamId { device, handle: self.new_handle(), is_blocking: false }
    }

    pub fn enqueue(&mut self, stream: StreamId, work: StreamWork) {
        self.report_call_site();
        self.is_protection_stale = true;
        if stream.is_blocking || self.streams.contains_key(&stream.handle) {
            self.busy_streams.insert(stream);
        }
        self.transport.send(AgentRequest::Submit(stream, work));
    }

    /// Makes the later work of one stream wait for the work so far of another.
    pub fn chain(&mut self, earlier: StreamId, later: StreamId) {
        if earlier != later {
            let event = self.new_handle();
            self.enqueue(earlier, StreamWork::RecordEvent(event));
            self.enqueue(later, StreamWork::WaitEvent(event));
            self.transport.send(AgentRequest::DestroyEvent(event));
        }
    }

    /// Prints what kernels have printed, and returns the current device's sticky error.
    pub(super) fn accept(&mut self, reply: SyncReply) -> CudaResult {
        self.is_protection_stale = true;
        c_library::print(&reply.stdout, &reply.stderr);
        for (device, error) in reply.failures {
            self.devices[device as usize].failure.get_or_insert(error);
        }
        self.device().failure.map_or(Ok(()), Err)
    }
}

impl LockedState<'_> {
    /// Asks something whose answer may take long. `then` also runs with the state unlocked.
    pub fn ask<T: DeserializeOwned, R>(&mut self, query: AgentQuery, then: impl FnOnce(T) -> R) -> R {
        // Nothing would run, and so nothing would end, while this thread has its turn.
        self.end_operation();
        self.report_call_site();
        let transport = self.transport.clone();
        let ticket = transport.ask(query);
        self.unlocked(|| then(transport.reply(ticket)))
    }

    pub fn wait_for(&mut self, target: WaitTarget) -> CudaResult {
        let reply = self.ask(AgentQuery::Wait(target), |reply| reply);
        self.accept(reply)
    }

    /// Fails with `NotReady` unless the work has ended.
    pub fn query(&mut self, target: WaitTarget) -> CudaResult {
        let reply: Option<SyncReply> = self.ask(AgentQuery::Query(target), |reply| reply);
        self.accept(reply.ok_or(CudaError::NotReady)?)
    }

    pub fn wait_for_device(&mut self) -> CudaResult {
        self.wait_for(WaitTarget::Device(CURRENT_DEVICE.get()))
    }
}
