//! Launches a graph. Its nodes are ordered by their edges alone, so each chain of them goes into a stream of its own, and
//! every other edge becomes an event. The first chain uses the stream of the launch.

use super::LockedState;
use super::graph::{Executable, Graph, GraphNode};
use super::work::Work;
use crate::process::CudaResult;
use std::collections::{BTreeMap, BTreeSet};
use warpstep_agent_protocol::{AgentRequest, CudaError, StreamId, StreamWork};

/// `cudaGraphInstantiateFlagAutoFreeOnLaunch`.
const FREES_ON_LAUNCH: u64 = 1;

/// Where a node runs. Chain 0 is the stream of the launch.
#[derive(Debug, PartialEq)]
struct Placement {
    chain: usize,
    /// The dependencies that are not just before it in its chain.
    waits_for: Vec<u64>,
}

/// Places nodes that come in an order which their edges allow.
fn place<'a>(nodes: impl Iterator<Item = (u64, &'a [u64])>) -> Vec<Placement> {
    let mut chain_ending_in = BTreeMap::new();
    let mut chains = 0..;
    let place_one = |(node, dependencies): (u64, &[u64])| {
        let ends = dependencies.iter().filter_map(|earlier| Some((*chain_ending_in.get(earlier)?, *earlier)));
        let continued: Option<(usize, u64)> = ends.min();
        let earlier = continued.map(|(_, earlier)| earlier);
        let chain = earlier.and_then(|earlier| chain_ending_in.remove(&earlier)).or_else(|| chains.next()).unwrap_or(0);
        chain_ending_in.insert(node, chain);
        Placement { chain, waits_for: dependencies.iter().copied().filter(|&other| Some(other) != earlier).collect() }
    };
    nodes.map(place_one).collect()
}

impl LockedState<'_> {
    pub fn launch_graph(&mut self, handle: u64, stream: u64) -> CudaResult {
        let Executable { flags, last_stream, .. } =
            *self.graphs.executables.get(&handle).ok_or(CudaError::InvalidValue)?;
        let stream = self.stream_id(stream)?;
        self.captures.forbid(stream.handle).and(self.captures.forbid_legacy(stream))?;
        let graph = self.graphs.get_mut(handle)?.clone();
        let still_allocated: Vec<_> =
            graph.allocations().filter(|address| self.memory.live.contains_key(address)).collect();
        if !still_allocated.is_empty() && flags & FREES_ON_LAUNCH == 0 {
            return Err(CudaError::InvalidValue);
        }
        // An executable graph's handle also names the event at the end of its last launch.
        if last_stream.is_some_and(|last| last != stream) {
            self.enqueue(stream, StreamWork::WaitEvent(handle));
        }
        still_allocated.into_iter().try_for_each(|address| self.perform(stream, Work::Free(address)))?;
        self.graphs.executables.entry(handle).and_modify(|executable| executable.last_stream = Some(stream));
        let result = self.run_graph(graph, stream);
        self.enqueue(stream, StreamWork::RecordEvent(handle));
        result
    }

    pub(super) fn run_graph(&mut self, graph: Graph, stream: StreamId) -> CudaResult {
        let nodes: Vec<_> = graph.into_ordered_nodes().collect();
        let placements = place(nodes.iter().map(|(node, GraphNode { dependencies, .. })| (*node, &dependencies[..])));
        let awaited: BTreeSet<_> =
            placements.iter().flat_map(|placement| placement.waits_for.iter().copied()).collect();
        let events: BTreeMap<_, _> = awaited.into_iter().map(|node| (node, self.new_handle())).collect();
        let mut streams = vec![stream];
        for _ in 0..placements.iter().map(|placement| placement.chain).max().unwrap_or(0) {
            let branch = self.branch_stream(stream);
            self.chain(stream, branch);
            streams.push(branch);
        }
        let result =
            nodes.into_iter().zip(placements).try_for_each(|((handle, node), Placement { chain, waits_for })| {
                waits_for
                    .iter()
                    .for_each(|earlier| self.enqueue(streams[chain], StreamWork::WaitEvent(events[earlier])));
                self.perform(streams[chain], if node.is_disabled { Work::Empty } else { node.work })?;
                events
                    .get(&handle)
                    .into_iter()
                    .for_each(|&event| self.enqueue(streams[chain], StreamWork::RecordEvent(event)));
                Ok(())
            });
        events.into_values().for_each(|event| self.transport.send(AgentRequest::DestroyEvent(event)));
        for &branch in &streams[1..] {
            self.chain(branch, stream);
            self.graphs.spare_streams.entry(stream).or_default().push(branch);
        }
        result
    }

    /// A stream whose earlier work, if any, the launch's stream has waited for. So using it again orders nothing new.
    fn branch_stream(&mut self, stream: StreamId) -> StreamId {
        let spare = self.graphs.spare_streams.get_mut(&stream).and_then(Vec::pop);
        spare.unwrap_or_else(|| self.new_stream(stream.device))
    }
}

#[test]
fn a_diamond_has_two_chains_with_an_event_at_each_end_of_the_second() {
    let nodes: [(u64, &[u64]); 4] = [(1, &[]), (2, &[1]), (3, &[1]), (4, &[3, 2])];
    let expected = [(0, vec![]), (0, vec![]), (1, vec![1]), (0, vec![3])];
    assert_eq!(place(nodes.into_iter()), expected.map(|(chain, waits_for)| Placement { chain, waits_for }));
}
