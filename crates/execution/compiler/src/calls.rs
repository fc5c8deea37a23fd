//! The tree of the calls that a kernel has made. Compiled code has a copy of a function for each chain of calls that
//! leads to it, so every register lies at a fixed place and a call costs next to nothing.

use crate::Source;
use crate::liveness::number_of;
use rustc_hash::FxHashMap;
use warpstep_ir::{FrameSize, FunctionFrame, Reg};

/// Functions that are nested deeper than this are interpreted.
pub const MAX_DEPTH: usize = 32;
/// The most instructions and registers that all contexts may have together.
const MAX_SIZE: usize = 1 << 19;

/// One chain of calls from the kernel.
#[derive(Clone)]
pub struct CallContext {
    pub frame: FunctionFrame,
    /// The frames of the calling functions, outermost first.
    pub callers: Vec<FunctionFrame>,
    pub(crate) parent: Option<u32>,
    /// The size of the routine's frame, and the index of its first instruction.
    pub(crate) size: FrameSize,
    pub(crate) entry: u32,
    first_node: usize,
    first_variable: usize,
}

/// An instruction within a context.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Node {
    pub context: u32,
    pub at: u32,
}

#[derive(Clone, Default)]
pub struct CallTree {
    pub contexts: Vec<CallContext>,
    /// The context for a caller's context, a call and the routine that it calls.
    children: FxHashMap<(u32, u32, u32), u32>,
    pub nodes: usize,
    pub variables: usize,
}

impl Node {
    pub fn next(self) -> Node {
        Node { at: self.at + 1, ..self }
    }
}

impl CallTree {
    #[inline(always)]
    pub fn context(&self, context: u32) -> &CallContext {
        &self.contexts[context as usize]
    }

    /// A number below [`CallTree::nodes`].
    #[inline(always)]
    pub fn index(&self, node: Node) -> usize {
        let context = self.context(node.context);
        context.first_node + (node.at - context.entry) as usize
    }

    /// A number below [`CallTree::variables`], for a register within a context.
    pub fn variable(&self, context: u32, register: Reg) -> usize {
        let context = self.context(context);
        context.first_variable + number_of(context.size, register)
    }

    pub fn child(&self, call: Node, routine: u32) -> Option<u32> {
        self.children.get(&(call.context, call.at, routine)).copied()
    }

    /// The node, and then the place at which each of its callers will go on.
    pub fn stack(&self, node: Node) -> impl Iterator<Item = Node> {
        std::iter::successors(Some(node), |node| {
            let context = self.context(node.context);
            Some(Node { context: context.parent?, at: context.frame.call + 1 })
        })
    }

    /// The context of a group with these frames. Recursion and `alloca` give frames that have none.
    #[inline(always)]
    pub fn find(&self, callers: &[FunctionFrame], frame: &FunctionFrame) -> Option<u32> {
        if callers.is_empty() {
            return (self.contexts.first()?.frame.end.stack == frame.end.stack).then_some(0);
        }
        self.find_callee(callers, frame)
    }

    fn find_callee(&self, callers: &[FunctionFrame], frame: &FunctionFrame) -> Option<u32> {
        let mut context = 0;
        for callee in callers.iter().chain([frame]).skip(1) {
            context = self.child(Node { context, at: callee.call }, callee.routine)?;
        }
        let found = self.contexts.get(context as usize)?;
        (found.frame == *frame && found.callers == callers).then_some(context)
    }

    /// Like [`CallTree::find`], but adds the contexts that are missing.
    pub fn add(&mut self, source: Source<'_>, callers: &[FunctionFrame], frame: &FunctionFrame) -> Option<u32> {
        if callers.len() >= MAX_DEPTH || frame.recursion != 0 {
            return None;
        }
        if let Some(context) = self.find(callers, frame) {
            return Some(context);
        }
        let routine = &source.program.routines[frame.routine as usize];
        let (parent, start) = match callers.split_last() {
            Some((caller, outer)) => (Some(self.add(source, outer, caller)?), caller.end.aligned(routine.stack_align)),
            None => (None, FrameSize::default()),
        };
        let size = routine.size;
        let nodes = self.nodes + source.liveness.length(frame.routine);
        let variables = self.variables + (size.predicates + size.narrow + size.wide) as usize;
        if (frame.start, frame.end) != (start, start + size) || nodes + variables > MAX_SIZE {
            return None;
        }
        source.liveness.of(frame.routine)?;
        let context = self.contexts.len() as u32;
        self.contexts.push(CallContext {
            frame: *frame,
            callers: callers.to_vec(),
            parent,
            size,
            entry: routine.entry,
            first_node: std::mem::replace(&mut self.nodes, nodes),
            first_variable: std::mem::replace(&mut self.variables, variables),
        });
        self.children.extend(parent.map(|parent| ((parent, frame.call, frame.routine), context)));
        Some(context)
    }
}
