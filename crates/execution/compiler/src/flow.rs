//! Cuts the instructions that have run into blocks. A block has one way in, and may go through calls and returns.

use crate::calls::Node;
use crate::{Options, Profile, Source};
use warpstep_ir::{AsyncGroup, AsyncWait, Callee, Op};

/// Longer blocks are cut, which bounds the time and memory that compiling one function takes.
const MAX_BLOCK: usize = 1024;

/// What an instruction does to the flow of control.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    /// It goes on at this node: the next one, or the end of a forward jump.
    To(Node),
    Call(Node),
    Return(Node),
    /// It jumps here if its guard lets it, or closes a loop.
    Branch(Node),
    /// The interpreter must run it, unless its guard turns it off.
    Leave,
}

pub struct Block {
    pub nodes: Vec<Node>,
}

#[derive(Clone, Copy)]
pub struct Flow<'a> {
    pub source: Source<'a>,
    pub profile: &'a Profile,
    pub options: Options,
}

impl Flow<'_> {
    pub fn step(&self, node: Node) -> Step {
        let instr = &self.source.program.code[node.at as usize];
        let calls = &self.profile.calls;
        let follows_calls = instr.guard.is_none() && !self.options.observes_arguments();
        match &instr.op {
            &Op::Jump(at) if instr.guard.is_some() || self.closes_loop(node.at, at) => {
                Step::Branch(Node { at, ..node })
            }
            &Op::Jump(at) => Step::To(Node { at, ..node }),
            Op::Call(call)
                if let Callee::Routine(routine) = call.callee
                    && let Some(context) = calls.child(node, routine).filter(|_| follows_calls) =>
            {
                Step::Call(Node { context, at: calls.context(context).entry })
            }
            Op::Return if let Some(caller) = calls.stack(node).nth(1).filter(|_| follows_calls) => Step::Return(caller),
            Op::Collective(_) if self.options.observation == crate::Observation::All => Step::Leave,
            Op::Call(_)
            | Op::Return
            | Op::Exit
            | Op::Trap
            | Op::Break
            | Op::JumpTable(..)
            | Op::Barrier(_)
            | Op::GrowStack(_)
            | Op::ShrinkStack(_)
            | Op::ClusterArrive { .. }
            | Op::ClusterWait
            | Op::Wait(AsyncWait { group: AsyncGroup::Product, .. })
            | Op::Unsupported(_) => Step::Leave,
            _ => Step::To(node.next()),
        }
    }

    /// Whether all lanes of a group exit at the node.
    pub fn ends_threads(&self, node: Node) -> bool {
        let instr = &self.source.program.code[node.at as usize];
        instr.guard.is_none() && (instr.op == Op::Exit || (instr.op == Op::Return && node.context == 0))
    }

    pub fn closes_loop(&self, from: u32, to: u32) -> bool {
        self.source.lowest_ahead[to as usize] <= self.source.ranks[from as usize]
    }

    fn has_run(&self, node: Node) -> bool {
        self.profile.facts(node).has_run != [false; 2]
    }

    /// All nodes that have run.
    pub fn nodes(&self) -> impl Iterator<Item = Node> {
        let contexts = self.profile.calls.contexts.iter().zip(0..);
        let all = contexts.flat_map(|(own, context)| {
            (own.entry..).take(self.source.liveness.length(own.frame.routine)).map(move |at| Node { context, at })
        });
        all.filter(|&node| self.has_run(node))
    }

    pub fn blocks(&self) -> Vec<Block> {
        let calls = &self.profile.calls;
        // A node continues a block if it has one way in. A way that other groups may start from counts twice.
        let mut ways_in = vec![0u32; calls.nodes];
        for node in self.nodes() {
            let instr = &self.source.program.code[node.at as usize];
            match self.step(node) {
                Step::To(next) | Step::Call(next) | Step::Return(next) => ways_in[calls.index(next)] += 1,
                Step::Branch(_) | Step::Leave => {
                    instr.successors(node.at).for_each(|at| ways_in[calls.index(Node { at, ..node })] += 2)
                }
            }
        }
        let continues = |node: &Node| ways_in[calls.index(*node)] == 1 && self.has_run(*node);
        let next = |&node: &Node| match self.step(node) {
            Step::To(next) | Step::Call(next) | Step::Return(next) => Some(next).filter(continues),
            Step::Branch(_) | Step::Leave => None,
        };
        let mut blocks = Vec::new();
        for first in self.nodes().filter(|node| !continues(node)) {
            let nodes: Vec<_> = std::iter::successors(Some(first), next).collect();
            blocks.extend(nodes.chunks(MAX_BLOCK).map(|nodes| Block { nodes: nodes.to_vec() }));
        }
        blocks
    }
}
