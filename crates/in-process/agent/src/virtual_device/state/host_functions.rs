//! Calls the program's host functions and stream callbacks. As in CUDA, one thread of its own calls them all, each when
//! its turn in its stream has come.

use super::CudaState;
use super::locking::{lock_state, refresh_after_turn};
use super::thread::{CURRENT_DEVICE, IS_IN_HOST_FUNCTION};
use crate::process::CudaResult;
use crate::virtual_device::transport::Transport;
use std::collections::BTreeMap;
use warpstep_agent_protocol::{AgentQuery, AgentRequest, CudaError, StreamId, StreamWork, SyncReply};

#[derive(Clone, Copy)]
pub enum HostCall {
    /// A `cudaHostFn_t` with its argument. It is skipped once a kernel has failed.
    Function(extern "C" fn(u64), u64),
    /// A `cudaStreamCallback_t`, which is told of such a failure.
    Callback { callback: extern "C" fn(u64, i32, u64), stream: u64, data: u64 },
}

#[derive(Default)]
pub struct HostFunctions {
    /// The calls that have yet to be made, each with its device.
    queued: BTreeMap<u64, (HostCall, u32)>,
    has_thread: bool,
}

impl CudaState {
    pub(super) fn enqueue_host_call(&mut self, stream: StreamId, call: HostCall) -> CudaResult {
        if !self.host_functions.has_thread {
            let transport = self.transport.clone();
            // The first ticket is taken here, so that the GPU never sees a call without a thread to make it.
            let ticket = transport.ask(AgentQuery::NextHostFunction);
            let thread = std::thread::Builder::new().name("cuda-host-funcs".into()).stack_size(8 << 20);
            thread.spawn(move || make_calls(&transport, ticket)).map_err(|_| CudaError::MemoryAllocation)?;
            self.host_functions.has_thread = true;
        }
        let number = self.new_handle();
        self.host_functions.queued.insert(number, (call, stream.device));
        self.enqueue(stream, StreamWork::HostFunction(number));
        Ok(())
    }

    fn take_host_call(&mut self, number: u64, reply: SyncReply) -> Option<(HostCall, CudaResult)> {
        let (call, device) = self.host_functions.queued.remove(&number)?;
        CURRENT_DEVICE.set(device);
        let status = self.accept(reply);
        self.refresh_protection();
        Some((call, status))
    }
}

fn make_calls(transport: &Transport, mut ticket: u64) {
    IS_IN_HOST_FUNCTION.set(true);
    loop {
        let (number, reply) = transport.reply(ticket);
        match lock_state().ok().and_then(|mut state| state.take_host_call(number, reply)) {
            Some((HostCall::Function(function, data), Ok(()))) => function(data),
            Some((HostCall::Callback { callback, stream, data }, status)) => {
                callback(stream, status.map_or_else(|error| error as i32, |()| 0), data)
            }
            _ => {}
        }
        transport.send(AgentRequest::HostFunctionReturned);
        refresh_after_turn();
        ticket = transport.ask(AgentQuery::NextHostFunction);
    }
}
