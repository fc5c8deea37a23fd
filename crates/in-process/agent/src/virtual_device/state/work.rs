//! Work is anything that can be put in a stream or a graph. It is sent at once, unless its stream is being captured.

use super::conditional::Conditional;
use super::copy::{CopyDirection, RowCopy};
use super::event::LastRecord;
use super::graph::Graph;
use super::host_functions::HostCall;
use super::operation::Computation;
use super::{CudaState, LockedState};
use crate::process::CudaResult;
use warpstep_agent_protocol::{
    AgentRequest, Allocation, CudaError, DeviceCommand, LaunchCommand, Rows, StreamId, StreamWork, ValueWait,
    WaitTarget, arena,
};

#[derive(Clone)]
pub enum Work {
    Empty,
    Launch {
        /// The handle by which the program knows the kernel.
        kernel: u64,
        command: LaunchCommand,
        may_start_early: bool,
    },
    /// A copy, with one part for each slice.
    Copy(Vec<RowCopy>, CopyDirection),
    /// A fill of these slices with this pattern.
    Fill(Vec<Rows>, Vec<u8>),
    /// An allocation at an address that has been reserved.
    Allocate(u64, Allocation),
    Free(u64),
    RecordEvent(u64),
    WaitEvent(u64),
    /// Waits for words of memory and writes to them, in order.
    MemoryOperations(Vec<MemoryOperation>),
    CallHost(HostCall),
    Compute(Computation),
    Graph(Graph),
    Conditional(Conditional),
}

#[derive(Clone, Copy)]
pub enum MemoryOperation {
    Wait(ValueWait),
    Write(Rows, u64),
}

/// Whether the host can tell when a copy or fill of these rows has happened.
pub fn is_on_host(rows: Rows) -> bool {
    !(arena::ALL.start..arena::HOST_VISIBLE.start).contains(&rows.address)
}

impl CudaState {
    /// Sends a command that belongs to no stream.
    pub fn command(&mut self, command: DeviceCommand) {
        self.report_call_site();
        self.transport.send(AgentRequest::Do(command));
    }

    /// Checks the work of a graph's node. Memory that a graph allocates can be checked only when that runs.
    pub fn check_node(&mut self, work: &Work) -> CudaResult {
        let is_owned = |rows: Rows| self.memory.is_owned_by_graph(rows.address);
        match work {
            Work::Copy(parts, _) if parts.iter().any(|part| is_owned(part.to.rows()) || is_owned(part.from.rows())) => {
                Ok(())
            }
            Work::Fill(slices, _) if slices.iter().copied().any(is_owned) => Ok(()),
            _ => self.check_work(work),
        }
    }

    /// Checks what can be checked before any part of the work is done.
    fn check_work(&mut self, work: &Work) -> CudaResult {
        match work {
            Work::Copy(parts, direction) => parts.iter().try_for_each(|&part| self.check_copy(part, *direction)),
            Work::Fill(slices, _) => slices.iter().try_for_each(|&slice| self.check_fill(slice)),
            _ => Ok(()),
        }
    }
}

impl LockedState<'_> {
    pub fn submit(&mut self, stream: u64, work: Work) -> CudaResult {
        let stream = self.stream_id(stream)?;
        if self.captures.is_capturing(stream.handle) {
            return self.capture(stream.handle, work);
        }
        self.captures.forbid_legacy(stream)?;
        if matches!(&work, Work::Launch { command, .. } if command.device != stream.device) {
            return Err(CudaError::InvalidResourceHandle);
        }
        self.perform(stream, work)
    }

    /// Submits a copy or fill. Without a stream the call is synchronous, so it waits if the host could tell.
    pub fn transfer(&mut self, work: Work, stream: Option<u64>) -> CudaResult {
        if let Some(stream) = stream {
            return self.submit(stream, work);
        }
        let stream = self.stream_id(0)?;
        self.captures.forbid(stream.handle).and(self.captures.forbid_legacy(stream))?;
        let is_synchronous = |rows: Rows| {
            let allocation = self.allocation_containing(rows.address, 1);
            allocation.is_some_and(|(start, _)| self.memory.synchronous.contains(&start))
                || self.registered_range(rows.address).is_some()
        };
        let (waits_before, waits_after) = match &work {
            Work::Copy(parts, _)
                if parts.iter().any(|part| is_synchronous(part.to.rows()) || is_synchronous(part.from.rows())) =>
            {
                (true, true)
            }
            Work::Fill(slices, _) if slices.iter().copied().any(is_synchronous) => (false, true),
            Work::Copy(parts, _) if let Some(RowCopy { to, from }) = parts.first() => {
                match (to.is_in_arena(), from.is_in_arena()) {
                    // An upload from pageable memory returns once the data is staged, which may be before it has arrived.
                    (true, false) if !is_on_host(to.rows()) => (true, false),
                    (false, _) => (false, false),
                    (true, _) => (false, is_on_host(to.rows()) || is_on_host(from.rows())),
                }
            }
            Work::Fill(slices, _) => (false, slices.iter().copied().any(is_on_host)),
            _ => (false, false),
        };
        if waits_before {
            self.check_work(&work)?;
            self.wait_for(WaitTarget::Stream(stream))?;
        }
        self.perform(stream, work)?;
        if waits_after { self.wait_for(WaitTarget::Stream(stream)) } else { Ok(()) }
    }

    pub(super) fn perform(&mut self, stream: StreamId, work: Work) -> CudaResult {
        self.check_work(&work)?;
        match work {
            Work::Launch { command, may_start_early: true, .. } => {
                self.enqueue(stream, StreamWork::EarlyLaunch(command))
            }
            Work::Launch { command, .. } => self.enqueue(stream, StreamWork::Command(DeviceCommand::Launch(command))),
            Work::Copy(parts, _) => parts.into_iter().try_for_each(|part| self.copy(part, stream))?,
            Work::Fill(slices, pattern) => {
                for to in slices {
                    let address = self.arena_address(to.address)?;
                    self.fill(Rows { address, ..to }, &pattern, stream);
                }
            }
            Work::Allocate(address, allocation) => {
                self.commit(address, allocation, Some(stream));
                self.measure_graph_memory(allocation.device);
            }
            Work::Free(address) => self.free_in_stream(address, stream)?,
            Work::RecordEvent(event) => {
                self.set_last_record(event, LastRecord::InStream);
                self.enqueue(stream, StreamWork::RecordEvent(event));
                if self.sharing.is_shared_event(event) {
                    self.signal_shared_event(event, stream)?;
                }
            }
            Work::WaitEvent(event) if self.sharing.is_shared_event(event) => {
                let wait = self.shared_event_wait(event)?;
                self.enqueue(stream, StreamWork::WaitValue(wait));
            }
            Work::MemoryOperations(operations) => operations.into_iter().for_each(|operation| match operation {
                MemoryOperation::Wait(wait) => self.enqueue(stream, StreamWork::WaitValue(wait)),
                MemoryOperation::Write(to, value) => self.fill(to, &value.to_le_bytes()[..to.width as usize], stream),
            }),
            Work::WaitEvent(event) => self.enqueue(stream, StreamWork::WaitEvent(event)),
            Work::CallHost(call) => self.enqueue_host_call(stream, call)?,
            Work::Compute(computation) => self.compute(stream, computation)?,
            Work::Graph(graph) => self.run_graph(graph, stream)?,
            Work::Conditional(node) => self.run_conditional(&node, stream)?,
            Work::Empty => {}
        }
        Ok(())
    }
}
