//! The interpreter's own preparation of a [`Program`]: for each instruction, the quickest way to run it, its place in
//! the order of divergent lanes, and the marks that a debugger has set on it.
//!
//! A plan never changes what a program computes. Its instructions have the same indexes as the program's.

mod ranks;
mod tiers;

pub use tiers::Compilation;
pub(crate) use tiers::{Tier, Tiers};

use crate::simd::{self, RowFunction};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering};
use warpstep_compiler::{Liveness, Source};
use warpstep_ir::{AsyncGroup, AsyncWait, Call, Callee, Guard, Instr, Op, Pc, Program, Reg, SpecialRegister, Src};

/// The bits that make the inner loop leave its fast path before an instruction.
pub mod mark {
    /// The instruction is the first of those made from one source instruction.
    pub const INSTRUCTION_START: u8 = 1;
    /// A branch leads here, so divergent lanes may meet.
    pub const BRANCH_TARGET: u8 = 2;
    pub const BREAKPOINT: u8 = 4;
    /// A step ends here.
    pub const STEP_GOAL: u8 = 8;
    /// Observers are notified of the instruction, whatever events they asked for.
    pub const PROBE: u8 = 16;
    /// A jump leads here or comes just before, so compiled code may begin here.
    pub(crate) const BLOCK_START: u8 = 32;
}

/// A program, prepared for this interpreter.
pub struct ExecutionPlan {
    pub program: Arc<Program>,
    pub(crate) code: Vec<PlannedInstr>,
    /// The number of the routine at each address, for calls through pointers.
    pub(crate) routine_at: FxHashMap<Pc, u32>,
    /// The breakpoints that are part of the program.
    pub own_breakpoints: Vec<Pc>,
    pub(crate) has_cluster_barrier: bool,
    pub(crate) has_barrier_vote: bool,
    /// Whether the kernel may call the CUDA runtime, for instance to launch another kernel.
    pub(crate) calls_runtime: bool,
    /// Whether the kernel has the kind of load with which a block waits for another.
    pub(crate) may_poll: bool,
    ranks: Vec<u32>,
    lowest_ahead: Vec<u32>,
    pub liveness: Liveness,
    pub(crate) tiers: Tiers,
    pub(crate) is_debug_build: bool,
    /// This changes whenever a mark does.
    pub(crate) marks_version: AtomicU32,
    /// How many operations a warp of the last launch has run, on average.
    pub(crate) work_per_warp: AtomicU64,
}

pub(crate) struct PlannedInstr {
    pub handler: Handler,
    pub guard: Option<Guard>,
    /// These are atomic because checkpoints and worker threads share the plan while a debugger changes them.
    marks: AtomicU8,
    /// Among divergent lanes, those at the lowest rank run first. Only a loop leads to a lower rank.
    pub rank: u32,
    /// See [`ranks::lowest_ahead`].
    pub lowest_ahead: u32,
}

/// How the inner loop runs an operation. A handler without operands takes them from the program's [`Op`].
pub(crate) enum Handler {
    Nothing,
    Compute(RowFunction),
    Read(Reg, SpecialRegister),
    Waypoint(u32),
    Sleep(Src),
    Jump(u32),
    /// A load, store or atomic.
    Access,
    Collective,
    /// A rare operation that runs outside the inner loop. For [`Op::Repeat`], this has a handler for each operation in
    /// the body.
    Compound(Box<[Handler]>),
    /// An operation that changes the warp's groups of lanes, such as a call or a barrier.
    Control,
}

impl ExecutionPlan {
    /// In a debug build, every register may be a variable that a debugger which attaches later will show.
    pub fn new(program: Program, is_debug_build: bool) -> ExecutionPlan {
        let mut code: Vec<PlannedInstr> = program.code.iter().map(PlannedInstr::new).collect();
        for range in program.routine_ranges() {
            let instrs = &program.code[range.clone()];
            let ranks = ranks::of(instrs, range.start);
            let lowest = ranks::lowest_ahead(instrs, &ranks);
            for ((planned, rank), lowest) in code[range].iter_mut().zip(ranks).zip(lowest) {
                planned.rank = rank;
                planned.lowest_ahead = lowest;
            }
        }
        for (instr, at) in program.code.iter().zip(0..).filter(|(instr, _)| matches!(instr.op, Op::Jump(_))) {
            instr.successors(at).for_each(|next| *code[next as usize].marks.get_mut() |= mark::BLOCK_START);
        }
        let program = Arc::new(program);
        let ops = || program.code.iter().map(|instr| &instr.op);
        let is_runtime_call = |call: &Call| matches!(call.callee, Callee::Runtime(_));
        ExecutionPlan {
            ranks: code.iter().map(|planned| planned.rank).collect(),
            lowest_ahead: code.iter().map(|planned| planned.lowest_ahead).collect(),
            may_poll: ops().any(|op| matches!(op, Op::Load(load) if load.order.is_strong())),
            code,
            liveness: Liveness::new(program.clone()),
            tiers: Tiers::default(),
            is_debug_build,
            marks_version: AtomicU32::new(0),
            work_per_warp: AtomicU64::new(0),
            routine_at: program.routines.iter().map(|routine| Pc(routine.address)).zip(0..).collect(),
            own_breakpoints: program.code.iter().filter(|instr| instr.op == Op::Break).map(|instr| instr.pc).collect(),
            has_cluster_barrier: ops().any(|op| matches!(op, Op::ClusterArrive { .. } | Op::ClusterWait)),
            has_barrier_vote: ops().any(|op| matches!(op, Op::Barrier(barrier) if barrier.reduction.is_some())),
            calls_runtime: ops().any(|op| matches!(op, Op::Call(call) if is_runtime_call(call))),
            program: program.clone(),
        }
    }

    /// The [`mark`] bits of an instruction.
    #[inline]
    pub fn marks(&self, at: u32) -> u8 {
        self.code[at as usize].marks()
    }

    /// Sets or clears a mark on those of the source instructions that are part of this program.
    pub fn mark(&self, pcs: &[Pc], mark: u8, is_set: bool) {
        self.marks_version.fetch_add(u32::from(!pcs.is_empty()), Ordering::Relaxed);
        for routine in &self.program.routines {
            for &start in pcs.iter().filter_map(|pc| routine.starts.get(pc.since(Pc(routine.address))? as usize)) {
                let instr = &self.code[start as usize];
                instr.marks.store(if is_set { instr.marks() | mark } else { instr.marks() & !mark }, Ordering::Relaxed);
            }
        }
    }

    pub(crate) fn source(&self) -> Source<'_> {
        Source {
            program: &self.program,
            liveness: &self.liveness,
            ranks: &self.ranks,
            lowest_ahead: &self.lowest_ahead,
            evaluate: crate::evaluate,
        }
    }

    #[inline(always)]
    pub(crate) fn rank(&self, at: u32) -> u32 {
        self.code[at as usize].rank
    }
}

impl PlannedInstr {
    fn new(instr: &Instr) -> PlannedInstr {
        let begins = if instr.starts_instruction { mark::INSTRUCTION_START } else { 0 };
        let join = if instr.is_branch_target { mark::BRANCH_TARGET } else { 0 };
        PlannedInstr {
            handler: Handler::new(&instr.op),
            guard: instr.guard,
            marks: (begins | join).into(),
            rank: 0,
            lowest_ahead: 0,
        }
    }

    #[inline(always)]
    pub fn marks(&self) -> u8 {
        self.marks.load(Ordering::Relaxed)
    }
}

impl Handler {
    fn new(op: &Op) -> Handler {
        match op {
            Op::Nop => Handler::Nothing,
            Op::Compute(compute) => Handler::Compute(simd::compile(**compute)),
            &Op::ReadSpecial(to, special) => Handler::Read(to, special),
            &Op::Waypoint(register) => Handler::Waypoint(register),
            Op::Sleep(time) => Handler::Sleep(*time),
            &Op::Jump(target) => Handler::Jump(target),
            Op::Load(_) | Op::Store(_) | Op::Atomic(_) => Handler::Access,
            Op::Collective(_) => Handler::Collective,
            Op::Repeat(repeat) => Handler::Compound(repeat.body.iter().map(Handler::new).collect()),
            Op::LaunchDependents | Op::AwaitPrerequisites => Handler::Nothing,
            Op::Wait(AsyncWait { group: AsyncGroup::Product, .. }) => Handler::Control,
            Op::MatrixProduct(_)
            | Op::Texture(_)
            | Op::Fence(_)
            | Op::AsyncCopy(_)
            | Op::Commit(_)
            | Op::Wait(_)
            | Op::AwaitMbarrier(..)
            | Op::ArriveAfterCopies(_)
            | Op::RequireAlignment(_) => Handler::Compound(Box::default()),
            Op::ClusterArrive { .. }
            | Op::GrowStack(_)
            | Op::ShrinkStack(_)
            | Op::ClusterWait
            | Op::JumpTable(..)
            | Op::Call(_)
            | Op::Return
            | Op::Exit
            | Op::Trap
            | Op::Break
            | Op::Barrier(_)
            | Op::Unsupported(_) => Handler::Control,
        }
    }
}
