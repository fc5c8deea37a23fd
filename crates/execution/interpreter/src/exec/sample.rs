//! Lets an observer watch only some blocks of a launch. Those run first, and lie all over the grid.

use super::{Grid, Kernel};
use crate::observer::Coverage;
use rustc_hash::FxHashSet;
use warpstep_gpu_interface::Space;
use warpstep_ir::{Op, Operation, Program, Reg, Src};

/// The order in which clusters start: the nth is number `n * stride % count`.
#[derive(Clone, Copy)]
pub struct Order {
    stride: u64,
    count: u64,
}

fn common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

impl Order {
    /// A stride of the golden section spreads any number of first clusters evenly.
    pub fn new(count: u64, is_scattered: bool) -> Order {
        let golden = if is_scattered { (count as f64 * 0.618_033_988_749_895) as u64 } else { 1 };
        Order { stride: (golden..).find(|&stride| common_divisor(stride, count) == 1).unwrap_or(1), count }
    }

    #[inline]
    pub fn nth(self, n: u64) -> u64 {
        if self.stride == 1 { n } else { (u128::from(n) * u128::from(self.stride) % u128::from(self.count)) as u64 }
    }
}

/// Whether a thread can learn through an atomic or a volatile load what another block has done.
fn listens_to_other_blocks(program: &Program) -> bool {
    let is_beyond_block = |op: &Op| op.address().is_some_and(|at| matches!(at.space, Space::Global | Space::Generic));
    let ends = program.routines.iter().skip(1).map(|routine| routine.entry as usize).chain([program.code.len()]);
    program.routines.iter().zip(ends).any(|(routine, end)| {
        let code = || program.code[routine.entry as usize..end].iter().map(|instr| &instr.op);
        let sources = code()
            .flat_map(|op| op.sources().into_iter().chain(op.address().and_then(|at| at.register()).map(Src::Reg)));
        let used: FxHashSet<Reg> =
            sources.filter_map(|source| if let Src::Reg(register) = source { Some(register) } else { None }).collect();
        code().any(|op| match op {
            Op::Load(load) => load.order.is_strong() && is_beyond_block(op),
            Op::Atomic(atomic) => {
                let is_heeded = atomic.to.is_some_and(|to| used.contains(&to));
                is_beyond_block(op) && (is_heeded || atomic.function.operation == Operation::CompareAndSwap)
            }
            Op::Repeat(repeat) => repeat.is_atomic,
            _ => false,
        })
    })
}

impl Kernel {
    /// Blocks that wait for each other, or share out work, cannot be reordered or stand for the rest.
    pub fn can_be_sampled(&self) -> bool {
        self.workspace == 0 && !self.plan.calls_runtime && !listens_to_other_blocks(&self.program)
    }
}

impl Grid {
    /// Starts no more blocks for a sample that is large enough.
    pub(super) fn close_full_sample(&mut self) {
        if matches!(self.coverage, Coverage::Sample { instructions, .. } if self.clock() - self.began_at > instructions)
        {
            self.end_cluster = self.next_cluster;
        }
    }

    /// For when all blocks that were due have ended. Tells whether there are others, which are not observed.
    pub(super) fn go_on_after_sample(&mut self) -> bool {
        let count = self.kernel.clusters().count();
        let goes_on = matches!(self.coverage, Coverage::Sample { skips_rest: false, .. }) && self.end_cluster < count;
        if goes_on {
            (self.coverage, self.end_cluster) = (Coverage::Nothing, count);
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
            let mut order: Vec<_> = (0..count).map(|n| Order::new(count, true).nth(n)).collect();
            if count >= 1024 {
                assert!((0..8).all(|eighth| order[..16].iter().any(|cluster| cluster * 8 / count == eighth)));
            }
            order.sort_unstable();
            assert!(order.into_iter().eq(0..count));
        }
    }
}
