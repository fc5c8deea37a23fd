//! What can be put in a stream. It is done at once, unless the stream is being captured into a graph.

use super::conditional::Conditional;
use super::graph::Graph;
use crate::runtime::{Result, Runtime, call_on_device};
use warpstep_agent_protocol::{Allocation, Command, HostEvent, Launch, Request, Rows};

#[derive(Clone)]
pub enum Work {
    Nothing,
    Launch(Launch),
    /// Pairs of target and source, and a `cudaMemcpyKind`.
    Copy(Vec<[Rows; 2]>, i32),
    Fill(Vec<Rows>, Vec<u8>),
    /// At an address that has been reserved.
    Allocate(u64, Allocation),
    Free(u64),
    RecordEvent(u64),
    Host(extern "C" fn(u64), u64),
    Child(Graph),
    Conditional(Conditional),
}

impl Runtime {
    pub fn submit(&mut self, stream: u64, work: Work) -> Result {
        self.check_stream(stream)?;
        if self.is_captured(stream) { self.capture(stream, work) } else { self.perform(stream, work) }
    }

    /// For a host function, it only waits.
    fn perform(&mut self, stream: u64, work: Work) -> Result {
        self.note(|runtime| HostEvent::Enqueue(runtime.identify(stream)));
        match work {
            Work::Launch(launch) => self.command(Command::Launch(launch)),
            Work::Copy(pairs, kind) => {
                return pairs.into_iter().try_for_each(|[to, from]| self.copy(to, from, kind, stream));
            }
            Work::Fill(slices, pattern) => return slices.into_iter().try_for_each(|to| self.fill(to, &pattern)),
            Work::Allocate(address, allocation) => {
                self.commit(address, allocation);
                self.graph_memory(allocation.device);
            }
            Work::Free(address) => return self.free(address, false, Runtime::synchronize),
            Work::RecordEvent(event) => {
                self.note(|runtime| HostEvent::Record { event, stream: runtime.identify(stream) });
                self.send(Request::RecordEvent(event));
            }
            Work::Host(..) => return self.wait_for_stream(stream),
            Work::Nothing | Work::Child(_) | Work::Conditional(_) => {}
        }
        Ok(())
    }
}

/// Submits any work. Host functions are called with the runtime unlocked.
pub fn submit(stream: u64, work: Work) -> i32 {
    let mut is_captured = false;
    let nested = matches!(work, Work::Host(..) | Work::Child(_) | Work::Conditional(_)).then(|| work.clone());
    let code = call_on_device(|runtime| {
        is_captured = runtime.is_captured(stream);
        runtime.submit(stream, work)
    });
    match nested.filter(|_| code == 0 && !is_captured) {
        Some(Work::Host(function, data)) => function(data),
        Some(Work::Conditional(node)) => return node.run(stream),
        Some(Work::Child(graph)) => {
            return graph.into_order().map(|work| submit(stream, work)).find(|&code| code != 0).unwrap_or(0);
        }
        _ => {}
    }
    code
}
