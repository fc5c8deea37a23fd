//! A naive model of happens-before. Each thread has the set of accesses that it follows, and every pair of accesses is
//! compared.

use crate::program::*;
use std::collections::BTreeSet;

/// A set of accesses, with a bit for each step and lane.
#[derive(Clone, Copy)]
struct HappensBefore([u32; MAX_STEPS]);

impl HappensBefore {
    const NOTHING: HappensBefore = HappensBefore([0; MAX_STEPS]);

    fn join(&mut self, other: &HappensBefore) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own |= other);
    }
}

struct Threads(Vec<HappensBefore>);

impl Threads {
    fn release(&self, threads: &[usize]) -> HappensBefore {
        let mut all = HappensBefore::NOTHING;
        threads.iter().for_each(|&thread| all.join(&self.0[thread]));
        all
    }

    fn acquire(&mut self, threads: &[usize], released: HappensBefore) {
        threads.iter().for_each(|&thread| self.0[thread].join(&released));
    }

    fn synchronise(&mut self, threads: &[usize]) {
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
fn members(program: &RandomProgram, barrier: PhasedBarrier) -> Vec<Vec<usize>> {
    let size = program.cluster_size();
    match barrier {
        PhasedBarrier::Mbarrier => vec![threads(&program.mbarrier)],
        PhasedBarrier::Library => vec![threads(&program.library_barrier)],
        PhasedBarrier::Cluster => (0..BLOCKS).step_by(size).map(|first| of_blocks(first, size)).collect(),
        PhasedBarrier::Grid => vec![of_blocks(0, BLOCKS)],
    }
}

fn conflicts((a, a_lane): (ArrayAccess, usize), (b, b_lane): (ArrayAccess, usize)) -> bool {
    let ours = a.bytes_of(a_lane);
    let theirs = b.bytes_of(b_lane);
    let overlaps = a.array == b.array && ours.start < theirs.end && theirs.start < ours.end;
    overlaps && (a.kind() != b.kind() || a.kind() == AccessMode::Write)
}

/// The arrays that have a race.
pub fn races(program: &RandomProgram) -> BTreeSet<usize> {
    let mut all = Threads(vec![HappensBefore::NOTHING; WARPS * 32]);
    let mut arrivals: [Vec<HappensBefore>; 4] = Default::default();
    let mut earlier: Vec<(usize, ArrayAccess, usize)> = Vec::new();
    let mut racy = BTreeSet::new();
    for (index, step) in program.steps.iter().enumerate() {
        match *step {
            ProgramStep::Access(access) => {
                for thread in threads(&[access.by]) {
                    let preceding = &mut all.0[thread];
                    let races = |&(step, other, lane): &(usize, ArrayAccess, usize)| {
                        preceding.0[step] >> lane & 1 == 0 && conflicts((access, thread % 32), (other, lane))
                    };
                    racy.extend(earlier.iter().any(races).then_some(access.array));
                    earlier.push((index, access, thread % 32));
                    preceding.0[index] |= 1 << (thread % 32);
                }
            }
            ProgramStep::SyncThreads { block } => all.synchronise(&of_blocks(block, 1)),
            ProgramStep::SyncWarp(lanes) => all.synchronise(&threads(&[lanes])),
            ProgramStep::Named { .. } if program.barrier_number(index).is_none() => {}
            ProgramStep::Named { warps, first_waits } => {
                let waiting = of_warps(warps.into_iter().skip(usize::from(!first_waits)));
                all.acquire(&waiting, all.release(&of_warps(warps)));
            }
            ProgramStep::Signal { ref from, ref to, .. } => all.acquire(&threads(to), all.release(&threads(from))),
            ProgramStep::Phased(barrier) => {
                let members = members(program, barrier);
                if program.earlier_steps_of(barrier, index).is_multiple_of(2) {
                    arrivals[barrier as usize] = members.iter().map(|threads| all.release(threads)).collect();
                } else {
                    members
                        .iter()
                        .zip(&arrivals[barrier as usize])
                        .for_each(|(threads, &preceding)| all.acquire(threads, preceding));
                }
                // Each half of the grid's barrier has a barrier of the block in it.
                if barrier == PhasedBarrier::Grid {
                    (0..BLOCKS).for_each(|block| all.synchronise(&of_blocks(block, 1)));
                }
            }
        }
    }
    racy
}
