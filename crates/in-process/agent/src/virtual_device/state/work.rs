//! Work is anything that can be put in a stream or a graph. It is sent at once, unless its stream is being captured.

use super::conditional::Conditional;
use super::copy::{CopyDirection, RowCopy};
use super::graph::Graph;
use super::{CudaState, with_device};
use crate::process::CudaResult;
use warpstep_agent_protocol::{AgentRequest, Allocation, DeviceCommand, HostEvent, LaunchCommand, Rows, arena};

/// `cudaHostFn_t`.
pub type HostFunction = extern "C" fn(u64);

#[derive(Clone)]
pub enum Work {
    Empty,
    Launch(LaunchCommand),
    /// A copy, with one part for each slice.
    Copy(Vec<RowCopy>, CopyDirection),
    /// A fill of these slices with this pattern.
    Fill(Vec<Rows>, Vec<u8>),
    /// An allocation at an address that has been reserved.
    Allocate(u64, Allocation),
    Free(u64),
    RecordEvent(u64),
    /// A call of a host function with this argument.
    CallHost(HostFunction, u64),
    Graph(Graph),
    Conditional(Conditional),
}

impl CudaState {
    pub fn command(&mut self, command: DeviceCommand) {
        self.report_call_site();
        self.transport.send(AgentRequest::Do(command));
    }

    /// Submits work that does not contain other work or call the host. [`submit_any`] handles that too.
    pub fn submit(&mut self, stream: u64, work: Work) -> CudaResult {
        self.check_stream(stream)?;
        if self.captures.is_capturing(stream) { self.capture(stream, work) } else { self.perform(stream, work) }
    }

    /// Submits a copy or fill. Without a stream the call is synchronous, so it waits if the host could tell.
    pub fn transfer(&mut self, work: Work, stream: Option<u64>) -> CudaResult {
        let is_on_host = |rows: Rows| !(arena::ALL.start..arena::HOST_VISIBLE.start).contains(&rows.address);
        let touches_host = match &work {
            Work::Copy(parts, _) => parts.iter().any(|part| is_on_host(part.to.rows()) || is_on_host(part.from.rows())),
            Work::Fill(slices, _) => slices.iter().copied().any(is_on_host),
            _ => false,
        };
        self.submit(stream.unwrap_or(0), work)?;
        if stream.is_none() && touches_host { self.wait_for_stream(0) } else { Ok(()) }
    }

    fn perform(&mut self, stream: u64, work: Work) -> CudaResult {
        self.report(|state| HostEvent::Enqueue(state.stream_id(stream)));
        match work {
            Work::Launch(launch) => self.command(DeviceCommand::Launch(launch)),
            Work::Copy(parts, direction) => {
                parts.into_iter().try_for_each(|part| self.copy(part, direction, stream))?
            }
            Work::Fill(slices, pattern) => slices.into_iter().try_for_each(|to| self.fill(to, &pattern))?,
            Work::Allocate(address, allocation) => {
                self.commit(address, allocation);
                self.measure_graph_memory(allocation.device);
            }
            Work::Free(address) => self.free(address, false, CudaState::synchronize)?,
            Work::RecordEvent(event) => {
                self.report(|state| HostEvent::Record { event, stream: state.stream_id(stream) });
                self.transport.send(AgentRequest::RecordEvent(event));
            }
            // `submit_any` does the rest of these.
            Work::CallHost(..) => self.wait_for_stream(stream)?,
            Work::Empty | Work::Graph(_) | Work::Conditional(_) => {}
        }
        Ok(())
    }
}

/// Submits any work. Call it with the state unlocked, since a host function may take long or wait for other threads.
pub fn submit_any(stream: u64, work: Work) -> CudaResult {
    let rest = matches!(work, Work::CallHost(..) | Work::Graph(_) | Work::Conditional(_)).then(|| work.clone());
    let is_captured = with_device(|state| state.submit(stream, work).map(|()| state.captures.is_capturing(stream)))?;
    match rest.filter(|_| !is_captured) {
        Some(Work::CallHost(function, data)) => function(data),
        Some(Work::Conditional(node)) => node.run(stream)?,
        Some(Work::Graph(graph)) => graph.into_ordered_work().try_for_each(|work| submit_any(stream, work))?,
        _ => {}
    }
    Ok(())
}
