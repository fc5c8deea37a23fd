//! Lets an observer watch only some blocks of a launch. Those run first, and lie all over the grid.

use super::{Grid, LaunchedKernel};
use crate::observer::Coverage;
use rustc_hash::FxHashSet;
use warpstep_gpu_interface::Space;
use warpstep_ir::{Op, Operation, Program, Reg, Src};

/// The order in which clusters start: the nth is number `n * stride % count`.
#[derive(Clone, Copy)]
pub struct ClusterOrder {
    stride: u64,
    count: u64,
}

fn common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

impl ClusterOrder {
    /// A stride of the golden section spreads any number of first clusters evenly.
    pub fn new(count: u64, is_scattered: bool) -> ClusterOrder {
        let golden = if is_scattered { (count as f64 * 0.618_033_988_749_895) as u64 } else { 1 };
        ClusterOrder { stride: (golden..).find(|&stride| common_divisor(stride, count) == 1).unwrap_or(1), count }
    }

    /// The number of the cluster that starts as the nth.
    #[inline]
    pub fn nth(self, n: u64) -> u64 {
        if self.stride == 1 { n } else { (u128::from(n) * u128::from(self.stride) % u128::from(self.count)) as u64 }
    }
}

/// Whether a thread can learn, through an atomic or a volatile load, what another block has done.
fn reads_from_other_blocks(program: &Program) -> bool {
    let is_beyond_block = |op: &Op| op.address().is_some_and(|at| matches!(at.space, Space::Global | Space::Generic));
    program.routine_ranges().any(|range| {
        let code = || program.code[range.clone()].iter().map(|instr| &instr.op);
        let sources = code()
            .flat_map(|op| op.sources().into_iter().chain(op.address().and_then(|at| at.register()).map(Src::Reg)));
        let used: FxHashSet<Reg> =
            sources.filter_map(|source| if let Src::Reg(register) = source { Some(register) } else { None }).collect();
        code().any(|op| match op {
            Op::Load(load) => load.order.is_strong() && is_beyond_block(op),
            Op::Atomic(atomic) => {
                let is_result_used = atomic.to.is_some_and(|to| used.contains(&to));
                is_beyond_block(op) && (is_result_used || atomic.function.operation == Operation::CompareAndSwap)
            }
            Op::Repeat(repeat) => repeat.is_atomic,
            _ => false,
        })
    })
}

impl LaunchedKernel {
    /// Whether some blocks can stand for the rest. They cannot if they wait for each other or share out work.
    pub fn can_be_sampled(&self) -> bool {
        self.workspace == 0 && !self.plan.calls_runtime && !reads_from_other_blocks(&self.program)
    }
}

impl Grid {
    /// Stops starting blocks once the sample has run enough instructions.
    pub(super) fn end_sample_if_full(&mut self) {
        if matches!(self.coverage, Coverage::Sample { instructions, .. } if self.clock() - self.began_at > instructions)
        {
            self.end_cluster = self.next_cluster;
        }
    }

    /// Call this when all blocks that were due have ended. If others remain and must run, it makes them due without an
    /// observer, and returns true.
    pub(super) fn continue_after_sample(&mut self) -> bool {
        let count = self.kernel.clusters().count();
        let goes_on = matches!(self.coverage, Coverage::Sample { skips_rest: false, .. }) && self.end_cluster < count;
        if goes_on {
            self.coverage = Coverage::Nothing;
            self.end_cluster = count;
        }
        goes_on
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scattered_order_has_each_cluster_once_and_starts_all_over() {
        for count in (1..300).chain([1024, 16_384]) {
            let mut order: Vec<_> = (0..count).map(|n| ClusterOrder::new(count, true).nth(n)).collect();
            if count >= 1024 {
                assert!((0..8).all(|eighth| order[..16].iter().any(|cluster| cluster * 8 / count == eighth)));
            }
            order.sort_unstable();
            assert!(order.into_iter().eq(0..count));
        }
    }
}
