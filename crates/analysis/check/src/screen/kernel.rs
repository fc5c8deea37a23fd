//! What the screen knows of a kernel, from its code and from its earlier launches.

use std::collections::BTreeSet;
use std::ops::Range;
use warpstep_interpreter::ExecutionPlan;
use warpstep_ir::{Atomic, Callee, Fence, Op, Operation, Space, SpecialRegister};

/// A launch is not tried again once it has written this many allocations that it had leased.
pub const MAX_TRACKED: usize = 64;

pub struct KernelScreening {
    pub is_possible: bool,
    /// Whether its results depend on the order of blocks. Later findings could too, so it keeps the fixed order.
    pub depends_on_order: bool,
    pub unit_bits: u32,
    /// The words among its arguments that have pointed into memory which it both reads and writes.
    tracked_arguments: BTreeSet<usize>,
    /// The indexes of the shared variables that it both reads and writes between two barriers.
    pub tracked_variables: Vec<usize>,
    failures: u32,
    /// How many more launches go straight to the full checks.
    launches_to_skip: u32,
}

/// Whether the screen can vouch for a kernel that has this operation, or at least notices when it runs.
fn is_known(op: &Op) -> bool {
    match op {
        Op::Call(call) => matches!(call.callee, Callee::Routine(_) | Callee::Pointer(_) | Callee::AssertFailed),
        Op::MatrixProduct(product) => product.warpgroup.is_none(),
        Op::Repeat(repeat) => !repeat.is_atomic,
        Op::Fence(Fence::AsyncProxy { .. })
        | Op::AsyncCopy(_)
        | Op::AwaitMbarrier(..)
        | Op::ArriveAfterCopies(_)
        | Op::ClusterArrive { .. }
        | Op::ClusterWait
        | Op::LaunchDependents => false,
        _ => true,
    }
}

fn commutes(atomic: &Atomic) -> bool {
    use Operation::*;
    !atomic.function.ty.is_float() && matches!(atomic.function.operation, Add | Min | Max | And | Or | Xor)
}

fn depends_on_order(plan: &ExecutionPlan) -> bool {
    let program = &plan.program;
    let mut function = None;
    let mut instrs = program.routine_ranges().zip(0..).flat_map(|(range, routine)| range.map(move |at| (routine, at)));
    instrs.any(|(routine, at)| match &program.code[at].op {
        Op::ReadSpecial(_, SpecialRegister::Clock | SpecialRegister::Sm | SpecialRegister::Warp) => true,
        Op::Atomic(atomic) if atomic.address.space != Space::Shared => {
            let is_used = atomic.to.is_some_and(|to| plan.liveness.is_live(routine, at as u32 + 1, to));
            is_used || !commutes(atomic) || *function.get_or_insert(atomic.function) != atomic.function
        }
        _ => false,
    })
}

fn words(arguments: &[u8]) -> impl Iterator<Item = (usize, u64)> {
    arguments.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).enumerate()
}

impl KernelScreening {
    pub fn new(plan: &ExecutionPlan) -> KernelScreening {
        let ops = || plan.program.code.iter().map(|instr| &instr.op);
        let is_tracked_write =
            |op: &&Op| !matches!(op, Op::Load(_)) && op.address().is_some_and(|to| to.space != Space::Local);
        KernelScreening {
            is_possible: ops().all(is_known),
            depends_on_order: depends_on_order(plan),
            unit_bits: ops().filter(is_tracked_write).map(Op::access_size).fold(4, u32::min).ilog2(),
            tracked_arguments: BTreeSet::new(),
            tracked_variables: Vec::new(),
            failures: 0,
            launches_to_skip: 0,
        }
    }

    pub fn tracked_addresses(&self, arguments: &[u8]) -> impl Iterator<Item = u64> {
        words(arguments).filter(|(index, _)| self.tracked_arguments.contains(index)).map(|(_, address)| address)
    }

    pub fn track_arguments_in(&mut self, bytes: &Range<u64>, arguments: &[u8]) {
        self.tracked_arguments
            .extend(words(arguments).filter(|(_, word)| bytes.contains(word)).map(|(index, _)| index));
    }

    /// Each failure doubles the number of launches that are not screened.
    pub fn note_failure(&mut self) {
        self.launches_to_skip = (1 << self.failures.min(20)) - 1;
        self.failures += 1;
    }

    pub fn takes_turn(&mut self) -> bool {
        let left = self.launches_to_skip;
        self.launches_to_skip = left.saturating_sub(1);
        left == 0
    }
}
