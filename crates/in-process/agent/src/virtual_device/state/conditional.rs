//! Conditional nodes of graphs. A conditional handle is the address of a word of device memory, which kernels set and
//! the agent reads.

use super::graph::Graph;
use super::work::Work;
use super::{CudaState, LockedState};
use crate::process::CudaResult;
use std::sync::Arc;
use warpstep_agent_protocol::{CudaError, MemoryKind, Rows, StreamId, WaitTarget};

/// `cudaGraphConditionalNodeType`.
const IF: u32 = 0;
const WHILE: u32 = 1;
const SWITCH: u32 = 2;
const MAX_BODIES: u32 = 1 << 16;

#[derive(Clone)]
pub struct Conditional {
    handle: u64,
    kind: u32,
    /// The graphs that the program fills after adding the node. It has a pointer to this array, which must not move.
    pub body_handles: Arc<[u64]>,
    /// The copies of those graphs, once the node is in an executable graph.
    pub(super) bodies: Vec<Graph>,
}

impl LockedState<'_> {
    /// With a `default`, each launch of the graph first sets the handle to that value.
    pub fn create_conditional_handle(&mut self, graph: u64, default: Option<u32>) -> CudaResult<u64> {
        self.graphs.get_mut(graph)?;
        let handle = self.allocate(4, MemoryKind::Device)?;
        let word = Rows::single(handle, 4);
        let zeroing = self.new_stream(super::thread::CURRENT_DEVICE.get());
        self.fill(word, &[0], zeroing);
        self.wait_for(WaitTarget::Stream(zeroing))?;
        let reset = default.map(|value| Work::Fill(vec![word], value.to_le_bytes().into()));
        self.graphs.preambles.entry(graph).or_default().extend(reset);
        Ok(handle)
    }
}

impl CudaState {
    /// Makes a node with `count` empty bodies.
    pub fn new_conditional(&mut self, handle: u64, kind: u32, count: u32) -> CudaResult<Conditional> {
        let is_valid = matches!((kind, count), (IF, 1..=2) | (WHILE, 1) | (SWITCH, 1..=MAX_BODIES));
        self.allocation_containing(handle, 4).filter(|_| is_valid).ok_or(CudaError::InvalidValue)?;
        let body_handles = (0..count).map(|_| self.add_graph(Graph::default())).collect();
        Ok(Conditional { handle, kind, body_handles, bodies: Vec::new() })
    }
}

impl LockedState<'_> {
    /// The launching thread waits for each value of the condition.
    pub(super) fn run_conditional(&mut self, node: &Conditional, stream: StreamId) -> CudaResult {
        loop {
            let value = self.download_word(node.handle, stream)?;
            let index = if node.kind == SWITCH { value as usize } else { usize::from(value == 0) };
            let Some(body) = node.bodies.get(index) else { return Ok(()) };
            self.run_graph(body.clone(), stream)?;
            if node.kind != WHILE {
                return Ok(());
            }
        }
    }
}
