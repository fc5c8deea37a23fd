//! A kernel's compiled code, with the tables that lead into it and out of it.

use crate::calls::{CallContext, CallTree, Node};
use crate::emit::{self, Tables};
use crate::flow::{Block, Flow};
use crate::runtime::Code;
use crate::state::AccessSite;
use crate::variables::{ScalarVariable, Variables};
use crate::{Liveness, Options, Profile, Source};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use warpstep_ir::{FrameSize, FunctionFrame};

/// A native function has about this many instructions of the IR. Larger ones take disproportionately long to compile.
const FUNCTION_SIZE: usize = 1500;

pub struct NativeKernel {
    /// No other code of this process has this number, and it is not 0.
    pub id: u32,
    pub(crate) options: Options,
    pub(crate) calls: CallTree,
    pub(crate) code: Code,
    blocks: Vec<Block>,
    /// For each block, whether the interpreter must run it because it has a breakpoint. Compiled code reads these.
    stops: Box<[AtomicBool]>,
    pub(crate) entries: Vec<Entry>,
    /// By node, one more than the index of its entry for a whole warp, and of that for a part of one.
    entry_numbers: Vec<[u32; 2]>,
    pub(crate) exits: Vec<Exit>,
    pub(crate) sites: Vec<AccessSite>,
    pub(crate) scalars: Vec<ScalarVariable>,
    pub(crate) slots_by_context: Vec<Range<usize>>,
    /// The rows that a warp must have.
    pub size: FrameSize,
}

/// The beginning of a block, for a whole warp or for a part of one.
pub struct Entry {
    pub(crate) node: Node,
    pub(crate) block: usize,
    pub(crate) is_partial: bool,
    pub(crate) function: usize,
    /// Its number within that function.
    pub(crate) number: u32,
    pub(crate) live: OnceLock<Vec<ScalarVariable>>,
}

/// A place at which compiled code hands the group back.
pub struct Exit {
    pub kind: ExitKind,
    pub(crate) node: Node,
    /// The instruction whose guess has failed.
    pub(crate) culprit: Option<Node>,
    /// The lanes are about to exit, so not even a debugger will look at their registers.
    pub(crate) ends_threads: bool,
    /// The scalars that go back to their rows, if they have been written.
    pub(crate) kept: OnceLock<Vec<ScalarVariable>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ExitKind {
    /// The interpreter goes on at the instruction.
    Resume,
    /// The instruction changes the warp's groups. Nothing stops it from running, and no observer needs to hear of it.
    Control,
}

impl Exit {
    /// The index in the program of the group's next instruction.
    #[inline(always)]
    pub fn at(&self) -> u32 {
        self.node.at
    }
}

impl NativeKernel {
    /// Whether this processor is one that code can be compiled for.
    pub fn is_supported() -> bool {
        emit::isa().is_some()
    }

    /// The bytes of code that all kernels of this process have.
    pub fn total_bytes() -> usize {
        Code::total_bytes()
    }

    /// Compiles all that the profile has seen run. An error is a fault of the compiler, and the interpreter can go on.
    pub fn compile(source: Source<'_>, profile: &Profile, options: Options) -> Result<NativeKernel, String> {
        let flow = Flow { source, profile, options };
        let calls = &profile.calls;
        let blocks = flow.blocks();
        let variables = Variables::new(flow);
        let stops: Box<[AtomicBool]> = blocks.iter().map(|_| AtomicBool::new(false)).collect();

        let mut entries: Vec<Entry> = Vec::new();
        let mut entry_numbers = vec![[0; 2]; calls.nodes];
        for is_partial in [false, true] {
            let mut size = FUNCTION_SIZE;
            for (block, Block { nodes }) in blocks.iter().enumerate() {
                if !profile.facts(nodes[0]).has_run[usize::from(is_partial)] {
                    continue;
                }
                let last = entries.last().map(|last| (last.function, last.number));
                let (function, number) = match last {
                    Some((function, number)) if size < FUNCTION_SIZE => (function, number + 1),
                    _ => (last.map_or(0, |(function, _)| function + 1), 0),
                };
                size = nodes.len() + if number == 0 { 0 } else { size };
                entries.push(Entry { node: nodes[0], block, is_partial, function, number, live: OnceLock::new() });
                entry_numbers[calls.index(nodes[0])][usize::from(is_partial)] = entries.len() as u32;
            }
        }

        let mut tables = Tables {
            blocks: &blocks,
            stops: &stops,
            entries: &entries,
            entry_numbers: &entry_numbers,
            exits: Vec::new(),
            exit_numbers: FxHashMap::default(),
            sites: Vec::new(),
        };
        let mut code = Code::new(emit::isa().ok_or("this processor is not supported")?);
        for entries in entries.chunk_by(|a, b| a.function == b.function) {
            code.add(emit::function(&variables, &mut tables, entries))?;
        }
        code.finish()?;
        let Tables { exits, sites, .. } = tables;
        let size = calls.contexts.iter().fold(FrameSize::default(), |size, context| size.max(context.frame.end));
        let Variables { scalars, slots_by_context, .. } = variables;
        let calls = calls.clone();
        static COMPILED: AtomicU32 = AtomicU32::new(1);
        Ok(NativeKernel {
            id: COMPILED.fetch_add(1, Relaxed),
            options,
            calls,
            code,
            blocks,
            stops,
            entries,
            entry_numbers,
            exits,
            sites,
            scalars,
            slots_by_context,
            size,
        })
    }

    /// The number of the entry for a group with these frames, if there is one at its instruction.
    #[inline(always)]
    pub fn entry(&self, callers: &[FunctionFrame], frame: &FunctionFrame, at: u32, lanes: u32) -> Option<usize> {
        let node = Node { context: self.calls.find(callers, frame)?, at };
        let number = self.entry_numbers[self.calls.index(node)][usize::from(lanes != u32::MAX)];
        (number as usize).checked_sub(1)
    }

    /// The frames that a group has at an exit.
    #[inline(always)]
    pub fn context(&self, exit: &Exit) -> &CallContext {
        self.calls.context(exit.node.context)
    }

    /// Leaves to the interpreter each block that has an instruction to stop at. Only traced code heeds this.
    pub fn set_stops(&self, is_stop: impl Fn(u32) -> bool) {
        for (block, stop) in self.blocks.iter().zip(&self.stops) {
            stop.store(block.nodes.iter().any(|node| is_stop(node.at)), Relaxed);
        }
    }

    /// The scalars that are live at a node, in its own function and in its callers.
    pub(crate) fn live_scalars(&self, liveness: &Liveness, node: Node) -> Vec<ScalarVariable> {
        let in_frame = |node: Node| {
            let routine = self.calls.context(node.context).frame.routine;
            let slots = self.slots_by_context[node.context as usize].clone();
            self.scalars[slots]
                .iter()
                .copied()
                .filter(move |scalar| liveness.is_live(routine, node.at, scalar.register))
        };
        self.calls.stack(node).flat_map(in_frame).collect()
    }
}
