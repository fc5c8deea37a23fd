//! A resident block: its warps, shared memory and barriers.

use super::access::WIDEST;
use super::collective::poll_result;
use super::warp::{Pause, TURN, Warp};
use super::{Env, Kernel, Trouble, in_turn, mix};
use crate::observer::Seat;
use std::sync::Weak;
use warpstep_agent_protocol::limits::{SHARED_RESERVED, SMS};
use warpstep_gpu_interface::{Cause, Hit, Mask, WARP_SIZE, Wait, WarpId, lanes};
use warpstep_ir::{Barrier, Op, Program};

const BARRIERS: usize = 16;
/// What passing a barrier costs of a turn.
const BARRIER_COST: i32 = 4;

#[derive(Clone)]
pub struct Block {
    pub warps: Vec<Warp>,
    pub memory: BlockMemory,
    /// A checkpoint's copy, for as long as the block has not changed.
    pub saved: Weak<Block>,
}

/// What the warps of a block share.
#[derive(Clone)]
pub struct BlockMemory {
    pub seat: Seat,
    /// Within its cluster.
    pub rank: u32,
    pub shared: Shared,
    pub shared_size: u64,
    /// See [`warpstep_ir::RESERVED_BANK`].
    pub reserved: Vec<u64>,
    /// How often each thread has arrived at the cluster's barrier, by warp.
    pub cluster_arrivals: Vec<[u32; WARP_SIZE]>,
    /// Threads that have arrived at each barrier without waiting.
    passed: [u32; BARRIERS],
}

#[derive(Clone, Default)]
pub struct Shared {
    /// Begins at `SHARED_RESERVED`. As on hardware, it holds what the last block left.
    pub words: Vec<u64>,
    /// By 4-byte word; kept only for a debugger.
    pub assigned: Vec<bool>,
}

impl Warp {
    pub fn arrive(&mut self, barrier: &Barrier, block: &mut BlockMemory) -> Result<(), Trouble> {
        let mask = self.groups[0].lanes;
        let first = mask.trailing_zeros() as usize;
        let registers = self.registers(0);
        let id = registers.get(barrier.id, first);
        let quorum = barrier.threads.map(|count| registers.get(count, first) as u32);
        let passed = block.passed.get_mut(id as usize).ok_or_else(|| Box::new((first, Cause::BadTarget(id))))?;
        let group = &mut self.groups[0];
        if barrier.waits {
            (group.waits_for, group.quorum) = (Some(Wait::Barrier(id as u8)), quorum);
        } else {
            *passed += if mask == self.live { WARP_SIZE as u32 } else { mask.count_ones() };
            group.at += 1;
        }
        Ok(())
    }

    /// The barrier at which all live lanes wait.
    fn barrier(&self) -> Option<u8> {
        let Some(Wait::Barrier(id)) = self.groups.first()?.waits_for else { return None };
        self.groups.iter().all(|group| group.waits_for == Some(Wait::Barrier(id))).then_some(id)
    }
}

impl Block {
    /// A block with no threads yet, for a slot of the wave.
    pub fn new(slot: usize, kernel: &Kernel) -> Block {
        let threads = kernel.launch.block.count() as u32;
        let slot = slot as u32;
        let count = threads.div_ceil(WARP_SIZE as u32);
        let warp = |index: u32| {
            let launched = !Mask::MAX.unbounded_shl(threads - index * WARP_SIZE as u32);
            Warp::new(
                WarpId { device: kernel.launch.device, sm: slot % SMS, slot: slot / SMS * count + index },
                index,
                launched,
            )
        };
        let shared_size = kernel.shared_end() - SHARED_RESERVED;
        let memory = BlockMemory {
            seat: Seat { slot: slot as usize, ..Seat::default() },
            rank: 0,
            shared: Shared {
                words: vec![0; shared_size.next_multiple_of(WIDEST.into()) as usize / 8],
                assigned: vec![false; shared_size.div_ceil(4) as usize],
            },
            shared_size,
            reserved: Vec::new(),
            cluster_arrivals: vec![[0; WARP_SIZE]; if kernel.plan.has_cluster_barrier { count as usize } else { 0 }],
            passed: [0; BARRIERS],
        };
        Block { warps: (0..count).map(warp).collect(), memory, saved: Weak::new() }
    }

    pub fn restart(&mut self, cluster: u64, rank: u32, kernel: &Kernel) {
        self.saved = Weak::new();
        self.memory.seat.position = cluster * kernel.cluster_size() as u64 + u64::from(rank);
        (self.memory.seat.index, self.memory.rank) = (kernel.block_index(cluster, rank), rank);
        self.memory.shared.assigned.fill(false);
        self.memory.reserved.clear();
        self.memory.cluster_arrivals.fill([0; WARP_SIZE]);
        self.memory.passed = [0; BARRIERS];
        self.warps.iter_mut().for_each(|warp| warp.restart(&kernel.program));
    }

    pub fn is_live(&self) -> bool {
        self.warps.iter().any(|warp| warp.live != 0)
    }

    /// True if no lane can run, so that none ever will.
    pub fn is_deadlocked(&self) -> bool {
        self.is_live() && self.warps.iter().flat_map(|warp| &warp.groups).all(|group| group.waits_for.is_some())
    }

    /// Gives each warp a turn, and more for as long as barriers let them go on. Warps at a breakpoint are added to `hits`;
    /// any other reason to stop ends the turns at once. Passing over a barrier is optional, for stepping.
    pub fn run(
        &mut self,
        env: &mut Env<'_, '_>,
        hits: &mut Vec<Hit>,
        passes_barriers: bool,
    ) -> Result<(), (WarpId, Pause)> {
        let resumed = env.worker.suspended;
        let earlier_hits = resumed.map_or(hits.len(), |resumed| resumed.earlier_hits);
        if resumed.is_none() {
            self.warps.iter_mut().for_each(|warp| warp.fuel = TURN);
        }
        let count = self.warps.len();
        let salt = env.kernel.seed.map(|_| mix(env.worker.salt, self.memory.seat.position));
        let mut first = resumed.and_then(|resumed| resumed.warps_done).unwrap_or(0);
        let mut is_last_pass = resumed.map_or(!passes_barriers, |resumed| resumed.is_last_pass);
        loop {
            for turn in std::mem::take(&mut first)..count {
                let warp = &mut self.warps[in_turn(turn, count, salt)];
                match warp.run(env, &mut self.memory) {
                    Pause::Idle => warp.fuel -= BARRIER_COST,
                    Pause::OutOfFuel => is_last_pass = true,
                    Pause::Breakpoint(hit) => hits.push(hit),
                    pause => {
                        if let Some(left) = &mut env.worker.suspended {
                            (left.warps_done, left.is_last_pass, left.earlier_hits) =
                                (Some(turn), is_last_pass, earlier_hits);
                        }
                        return Err((warp.id, pause));
                    }
                }
            }
            if !self.release_barriers(env) || is_last_pass || hits.len() > earlier_hits {
                return Ok(());
            }
        }
    }

    /// Tells whether any opened. Threads that have exited count as arrived.
    pub fn release_barriers(&mut self, env: &mut Env<'_, '_>) -> bool {
        let mut waiting = [0u32; BARRIERS];
        let mut live = 0u32;
        for warp in self.warps.iter().filter(|warp| warp.live != 0) {
            live |= 1 << warp.index;
            warp.barrier().into_iter().for_each(|id| waiting[usize::from(id)] |= 1 << warp.index);
        }
        let mut has_released = false;
        for (id, waiting) in waiting.into_iter().enumerate().filter(|&(_, waiting)| waiting != 0) {
            let quorum = self.warps[waiting.trailing_zeros() as usize].groups[0].quorum;
            let passed = &mut self.memory.passed[id];
            let needed = quorum
                .map_or(live.count_ones(), |quorum| quorum.saturating_sub(*passed).div_ceil(WARP_SIZE as u32).max(1));
            if waiting.count_ones() < needed && waiting != live {
                continue;
            }
            let leaving = lanes(waiting).take(needed as usize).fold(0u32, |all, warp| all | 1 << warp);
            *passed =
                passed.saturating_sub(quorum.unwrap_or(0).saturating_sub(leaving.count_ones() * WARP_SIZE as u32));
            self.release(leaving, &env.kernel.program);
            if env.world.is_observed() {
                let exited: [Mask; WARP_SIZE] =
                    std::array::from_fn(|index| self.warps.get(index).map_or(0, |warp| warp.launched & !warp.live));
                let seat = self.memory.seat;
                let exited = &exited[..self.warps.len()];
                let first = &self.warps[leaving.trailing_zeros() as usize];
                env.world.tell(|observer| {
                    observer.barrier_released(
                        env.kernel,
                        seat,
                        id as u8,
                        leaving,
                        exited,
                        first.id.first_of(first.live),
                    )
                });
            }
            has_released = true;
        }
        has_released
    }

    /// `warps` has a bit for each warp to let go.
    fn release(&mut self, warps: u32, program: &Program) {
        let poll_at =
            |at: u32| if let Op::Barrier(barrier) = &program.code[at as usize].op { barrier.poll } else { None };
        let mut yes = 0;
        let mut all = 0;
        for index in lanes(warps) {
            let warp = &mut self.warps[index];
            for group in 0..warp.groups.len() {
                let (mask, Some((_, vote, _))) = (warp.groups[group].lanes, poll_at(warp.groups[group].at)) else {
                    continue;
                };
                yes += (warp.registers(group).truths(vote) & mask).count_ones();
                all += mask.count_ones();
            }
        }
        for index in lanes(warps) {
            let warp = &mut self.warps[index];
            for group in 0..warp.groups.len() {
                if let (mask, Some((poll, _, to))) = (warp.groups[group].lanes, poll_at(warp.groups[group].at)) {
                    warp.registers(group).set_row(to, &[poll_result(poll, yes, all) as u32; WARP_SIZE], mask);
                }
                let group = &mut warp.groups[group];
                (group.waits_for, group.at) = (None, group.at + 1);
            }
        }
    }
}
