//! The interpreter's own preparation of a [`Program`]: for each instruction, the quickest way to run it, its place in
//! the order of divergent lanes, and the marks that a debugger has set on it.
//!
//! A plan never changes what a program computes. Its instructions have the same indexes as the program's.

mod ranks;
mod shared_loads;

pub use shared_loads::{PATTERN_SLOTS, SharedLoad, TileStep};

use crate::simd::{self, RowFunction};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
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
    /// Whether the kernel may call the CUDA runtime, for instance to launch another kernel.
    pub(crate) calls_runtime: bool,
}

pub(crate) struct PlannedInstr {
    pub handler: Handler,
    pub guard: Option<Guard>,
    /// These are atomic because checkpoints and worker threads share the plan while a debugger changes them.
    marks: AtomicU8,
    /// Among divergent lanes, those at the lowest rank run first. Only a loop leads to a lower rank.
    pub rank: u32,
}

/// How the inner loop runs an operation. A handler without operands takes them from the program's [`Op`].
pub(crate) enum Handler {
    Nothing,
    Compute(RowFunction),
    Read(Reg, SpecialRegister),
    Waypoint(u32),
    Sleep(Src),
    Jump(u32),
    SharedLoad(SharedLoad),
    /// Any other load, store or atomic.
    Access,
    Collective,
    /// A rare operation that runs outside the inner loop. For [`Op::Repeat`], this has a handler for each operation in
    /// the body.
    Compound(Box<[Handler]>),
    /// An operation that changes the warp's groups of lanes, such as a call or a barrier.
    Control,
}

impl ExecutionPlan {
    pub fn new(program: Program) -> ExecutionPlan {
        let mut code: Vec<PlannedInstr> = program.code.iter().map(PlannedInstr::new).collect();
        for range in program.routine_ranges() {
            let instrs = &program.code[range.clone()];
            let ranks = ranks::of(instrs, range.start);
            let planned = &mut code[range];
            planned.iter_mut().zip(ranks).for_each(|(planned, rank)| planned.rank = rank);
            shared_loads::add_short_cuts(instrs, planned);
        }
        let ops = || program.code.iter().map(|instr| &instr.op);
        let is_runtime_call = |call: &Call| matches!(call.callee, Callee::Runtime(_));
        ExecutionPlan {
            code,
            routine_at: program.routines.iter().map(|routine| Pc(routine.address)).zip(0..).collect(),
            own_breakpoints: program.code.iter().filter(|instr| instr.op == Op::Break).map(|instr| instr.pc).collect(),
            has_cluster_barrier: ops().any(|op| matches!(op, Op::ClusterArrive { .. } | Op::ClusterWait)),
            calls_runtime: ops().any(|op| matches!(op, Op::Call(call) if is_runtime_call(call))),
            program: Arc::new(program),
        }
    }

    /// The [`mark`] bits of an instruction.
    #[inline]
    pub fn marks(&self, at: u32) -> u8 {
        self.code[at as usize].marks()
    }

    /// Sets or clears a mark on those of the source instructions that are part of this program.
    pub fn mark(&self, pcs: &[Pc], mark: u8, is_set: bool) {
        for routine in &self.program.routines {
            for &start in pcs.iter().filter_map(|pc| routine.starts.get(pc.since(Pc(routine.address))? as usize)) {
                let instr = &self.code[start as usize];
                instr.marks.store(if is_set { instr.marks() | mark } else { instr.marks() & !mark }, Ordering::Relaxed);
            }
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
        PlannedInstr { handler: Handler::new(&instr.op), guard: instr.guard, marks: (begins | join).into(), rank: 0 }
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
