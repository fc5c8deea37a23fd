//! Happens-before with no short cuts: each thread has the set of accesses that it follows, and all pairs are compared.

use crate::program::*;
use std::collections::BTreeSet;

/// A bit for each access step and lane.
#[derive(Clone, Copy)]
struct Past([u32; MAX_STEPS]);

impl Past {
    const NOTHING: Past = Past([0; MAX_STEPS]);

    fn join(&mut self, other: &Past) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own |= other);
    }
}

struct Threads(Vec<Past>);

impl Threads {
    fn release(&self, threads: &[usize]) -> Past {
        let mut all = Past::NOTHING;
        threads.iter().for_each(|&thread| all.join(&self.0[thread]));
        all
    }

    fn acquire(&mut self, threads: &[usize], released: Past) {
        threads.iter().for_each(|&thread| self.0[thread].join(&released));
    }

    fn meet(&mut self, threads: &[usize]) {
        self.acquire(threads, self.release(threads));
    }
}

fn of_warps(warps: impl IntoIterator<Item = usize>) -> Vec<usize> {
    warps.into_iter().flat_map(|warp| warp * 32..warp * 32 + 32).collect()
}

fn of_blocks(first: usize, count: usize) -> Vec<usize> {
    of_warps(first * WARPS_PER_BLOCK..(first + count) * WARPS_PER_BLOCK)
}

/// The threads of each instance of a barrier.
fn members(program: &Program, barrier: Phased) -> Vec<Vec<usize>> {
    let size = program.cluster_size();
    match barrier {
        Phased::Mbarrier => vec![threads(&program.mbarrier)],
        Phased::Library => vec![threads(&program.library_barrier)],
        Phased::Cluster => (0..BLOCKS).step_by(size).map(|first| of_blocks(first, size)).collect(),
        Phased::Grid => vec![of_blocks(0, BLOCKS)],
    }
}

fn conflicts((a, a_lane): (Access, usize), (b, b_lane): (Access, usize)) -> bool {
    let ours = a.bytes_of(a_lane);
    let theirs = b.bytes_of(b_lane);
    let overlaps = a.array == b.array && ours.start < theirs.end && theirs.start < ours.end;
    overlaps && (a.kind() != b.kind() || a.kind() == Use::Write)
}

/// The arrays that have a race.
pub fn races(program: &Program) -> BTreeSet<usize> {
    let mut all = Threads(vec![Past::NOTHING; WARPS * 32]);
    let mut arrivals: [Vec<Past>; 4] = Default::default();
    let mut earlier: Vec<(usize, Access, usize)> = Vec::new();
    let mut racy = BTreeSet::new();
    for (index, step) in program.steps.iter().enumerate() {
        match *step {
            Step::Access(access) => {
                for thread in threads(&[access.by]) {
                    let past = &mut all.0[thread];
                    let races = |&(step, other, lane): &(usize, Access, usize)| {
                        past.0[step] >> lane & 1 == 0 && conflicts((access, thread % 32), (other, lane))
                    };
                    racy.extend(earlier.iter().any(races).then_some(access.array));
                    earlier.push((index, access, thread % 32));
                    past.0[index] |= 1 << (thread % 32);
                }
            }
            Step::SyncThreads { block } => all.meet(&of_blocks(block, 1)),
            Step::SyncWarp(lanes) => all.meet(&threads(&[lanes])),
            Step::Named { .. } if program.barrier_number(index).is_none() => {}
            Step::Named { warps, first_waits } => {
                let waiting = of_warps(warps.into_iter().skip(usize::from(!first_waits)));
                all.acquire(&waiting, all.release(&of_warps(warps)));
            }
            Step::Signal { ref from, ref to, .. } => all.acquire(&threads(to), all.release(&threads(from))),
            Step::Phased(barrier) => {
                let members = members(program, barrier);
                if program.turn_of(barrier, index).is_multiple_of(2) {
                    arrivals[barrier as usize] = members.iter().map(|threads| all.release(threads)).collect();
                } else {
                    members
                        .iter()
                        .zip(&arrivals[barrier as usize])
                        .for_each(|(threads, &past)| all.acquire(threads, past));
                }
                // Each half of the grid's barrier has a barrier of the block in it.
                if barrier == Phased::Grid {
                    (0..BLOCKS).for_each(|block| all.meet(&of_blocks(block, 1)));
                }
            }
        }
    }
    racy
}
