//! Conditional nodes of graphs. A handle is the address of a word of device memory, which kernels set and we read.

use super::graph::{Graph, Parameters};
use super::work::{self, Work};
use super::{Out, copy, put};
use crate::runtime::{Result, Runtime, call_on_device};
use warpstep_agent_protocol::{MemoryKind, Rows, Status};

/// `cudaGraphConditionalNodeType`.
const IF: u32 = 0;
const WHILE: u32 = 1;
const SWITCH: u32 = 2;

/// `cudaConditionalNodeParams`.
#[repr(C)]
pub struct ConditionalNode {
    handle: u64,
    kind: u32,
    count: u32,
    bodies: u64,
}

#[derive(Clone)]
pub struct Conditional {
    handle: u64,
    kind: u32,
    /// The handles of the bodies, which the program fills later. They stay where they are for as long as the node.
    pub sources: std::sync::Arc<[u64]>,
    /// Their copies, in an executable graph.
    pub bodies: Vec<Graph>,
}

fn assign(handle: u64, value: u32) -> Work {
    Work::Fill(vec![Rows::single(handle, 4)], value.to_le_bytes().into())
}

pub extern "C" fn create_handle(out: Out<u64>, graph: u64, value: u32, has_default: u32) -> i32 {
    call_on_device(|runtime| {
        runtime.graph(graph)?;
        let handle = runtime.allocate(4, MemoryKind::Device)?;
        runtime.fill(Rows::single(handle, 4), &[0])?;
        runtime.graphs.preambles.entry(graph).or_default().extend((has_default != 0).then(|| assign(handle, value)));
        put(out, handle)
    })
}

impl Parameters for &mut ConditionalNode {
    fn work(self, runtime: &mut Runtime) -> Result<Work> {
        const MAX_BODIES: u32 = 1 << 16;
        let &mut ConditionalNode { handle, kind, count, .. } = self;
        let is_valid = matches!((kind, count), (IF, 1..=2) | (WHILE, 1) | (SWITCH, 1..=MAX_BODIES));
        runtime.holder(handle, 4).filter(|_| is_valid).ok_or(Status::InvalidValue)?;
        let sources: std::sync::Arc<[u64]> = (0..count).map(|_| runtime.add_graph(Graph::default())).collect();
        self.bodies = sources.as_ptr() as u64;
        Ok(Work::Conditional(Conditional { handle, kind, sources, bodies: Vec::new() }))
    }
}

impl Conditional {
    /// Call with the runtime unlocked.
    pub fn run(&self, stream: u64) -> i32 {
        loop {
            let mut value = 0u32;
            let pair = [&raw mut value as u64, self.handle].map(|address| Rows::single(address, 4));
            if let code @ 1.. = work::submit(stream, Work::Copy(vec![pair], copy::BY_ADDRESS)) {
                return code;
            }
            let index = if self.kind == SWITCH { value as usize } else { usize::from(value == 0) };
            let Some(body) = self.bodies.get(index) else { return 0 };
            let code = work::submit(stream, Work::Child(body.clone()));
            if code != 0 || self.kind != WHILE {
                return code;
            }
        }
    }
}
