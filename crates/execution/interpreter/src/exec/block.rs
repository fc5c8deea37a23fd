//! A resident block: its warps, shared memory and barriers.

use super::access::WIDEST_ACCESS;
use super::collective::poll_result;
use super::late_product::WarpProducts;
use super::pending::{CopyEngine, PendingCopy};
use super::warp::{FUEL_PER_TURN, TurnEnd, Warp};
use super::{Env, LaneFault, LaunchedKernel, hash, index_at_turn};
use crate::observer::ResidentBlock;
use crate::plan::ExecutionPlan;
use std::sync::Weak;
use warpstep_agent_protocol::limits::{SHARED_RESERVED, SMS};
use warpstep_gpu_interface::{BreakpointHit, FaultCause, Mask, WARP_SIZE, WaitReason, WarpId, lanes};
use warpstep_ir::{Barrier, Op, Program, Src};

const NAMED_BARRIERS: usize = 16;
/// After those that PTX can name comes one for each warpgroup.
const BARRIERS: usize = NAMED_BARRIERS + 8;
/// The fuel that it costs a warp to wait at a barrier.
const BARRIER_COST: i32 = 4;

#[derive(Clone)]
pub struct BlockState {
    pub warps: Vec<Warp>,
    pub memory: BlockMemory,
    /// A checkpoint's copy, for as long as the block has not changed.
    pub saved: Weak<BlockState>,
}

/// What the warps of a block share.
#[derive(Clone)]
pub struct BlockMemory {
    pub resident: ResidentBlock,
    /// The block's rank within its cluster.
    pub rank: u32,
    pub shared: SharedMemory,
    pub shared_size: u64,
    /// The shared memory that the driver reserves, once it has been used: see [`warpstep_ir::RESERVED_SEGMENT`].
    pub reserved: Vec<u64>,
    /// How often each thread has arrived at the cluster's barrier, by warp.
    pub cluster_arrivals: Vec<[u32; WARP_SIZE]>,
    /// The copies that have yet to take effect and that their threads wait for in groups, by warp.
    pub grouped_copies: Vec<Vec<PendingCopy>>,
    /// The products of each warp, once any has issued one.
    pub products: Vec<WarpProducts>,
    /// The nanoseconds that each warp has slept, as far as any has.
    slept: Vec<u64>,
    /// How many threads have arrived at each barrier without waiting.
    arrived: [u32; BARRIERS],
}

#[derive(Clone, Default)]
pub struct SharedMemory {
    /// The contents from the address `SHARED_RESERVED` on. As on hardware, a new block finds what the last one left.
    pub words: Vec<u64>,
    /// Whether each 4-byte word has been written. This is kept only for a debugger.
    pub assigned: Vec<bool>,
    /// The copies that have yet to take effect and that signal an mbarrier here.
    pub signalling_copies: Vec<PendingCopy>,
    /// Whether its block has threads that have not exited.
    pub is_in_use: bool,
}

pub fn warpgroup_barrier(warp: u32) -> u64 {
    NAMED_BARRIERS as u64 + u64::from(warp / warpstep_ir::WARPGROUP_WARPS)
}

impl BlockMemory {
    pub fn slept(&self, warp: u32) -> u64 {
        self.slept.get(warp as usize).copied().unwrap_or(0)
    }

    /// A sleep takes no real time, and only moves the warp's clock on. The manual limits it to a millisecond.
    pub fn sleep(&mut self, warp: u32, nanoseconds: u64) {
        self.slept.resize(self.slept.len().max(warp as usize + 1), 0);
        self.slept[warp as usize] += nanoseconds.min(1_000_000);
    }
}

impl Warp {
    /// Makes the running group arrive at a barrier, and wait there if the barrier says so.
    #[inline(always)]
    pub fn arrive(&mut self, barrier: &Barrier, block: &mut BlockMemory) -> Result<(), Box<LaneFault>> {
        let mask = self.groups[0].lanes;
        let first = mask.trailing_zeros() as usize;
        let mut value =
            |source: Src| if let Src::Constant(bits) = source { bits } else { self.registers(0).get(source, first) };
        let id = value(barrier.id);
        let expected_threads = barrier.threads.map(|count| value(count) as u32);
        if id >= NAMED_BARRIERS as u64 && id != warpgroup_barrier(self.index) {
            return Err(LaneFault::new(first, FaultCause::BadTarget(id)));
        }
        let arrived = &mut block.arrived[id as usize];
        let group = &mut self.groups[0];
        if barrier.waits {
            group.waits_for = Some(WaitReason::Barrier(id as u8));
            group.expected_threads = expected_threads;
        } else {
            *arrived += if mask == self.live { WARP_SIZE as u32 } else { mask.count_ones() };
            group.at += 1;
        }
        Ok(())
    }

    /// The barrier at which all live lanes wait.
    fn barrier(&self) -> Option<u8> {
        let Some(WaitReason::Barrier(id)) = self.groups.first()?.waits_for else { return None };
        self.groups.iter().all(|group| group.waits_for == Some(WaitReason::Barrier(id))).then_some(id)
    }
}

impl BlockState {
    /// Makes a block for one slot. It has no live threads until [`BlockState::restart`].
    pub fn new(slot: usize, kernel: &LaunchedKernel) -> BlockState {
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
            resident: ResidentBlock { slot: slot as usize, ..ResidentBlock::default() },
            rank: 0,
            shared: SharedMemory {
                words: vec![0; shared_size.next_multiple_of(WIDEST_ACCESS.into()) as usize / 8],
                assigned: vec![false; shared_size.div_ceil(4) as usize],
                ..SharedMemory::default()
            },
            shared_size,
            reserved: Vec::new(),
            cluster_arrivals: vec![[0; WARP_SIZE]; if kernel.plan.has_cluster_barrier { count as usize } else { 0 }],
            grouped_copies: Vec::new(),
            products: Vec::new(),
            slept: Vec::new(),
            arrived: [0; BARRIERS],
        };
        BlockState { warps: (0..count).map(warp).collect(), memory, saved: Weak::new() }
    }

    /// Starts the block of this rank in the cluster of this number.
    pub fn restart(&mut self, cluster: u64, rank: u32, kernel: &LaunchedKernel) {
        self.saved = Weak::new();
        self.memory.resident.position = cluster * kernel.cluster_size() as u64 + u64::from(rank);
        self.memory.resident.index = kernel.block_index(cluster, rank);
        self.memory.rank = rank;
        self.memory.shared.assigned.fill(false);
        self.memory.shared.is_in_use = true;
        self.memory.products.clear();
        self.memory.reserved.clear();
        self.memory.cluster_arrivals.fill([0; WARP_SIZE]);
        self.memory.arrived = [0; BARRIERS];
        self.warps.iter_mut().for_each(|warp| warp.restart(&kernel.program));
    }

    pub fn is_live(&self) -> bool {
        self.warps.iter().any(|warp| warp.live != 0)
    }

    /// Ends the copies that no thread will wait for, because all have exited or poll for something else.
    #[inline]
    pub fn after_turn(&mut self, env: &mut Env<'_, '_>) {
        if !self.memory.shared.is_in_use {
            return;
        }
        let has_ended = !self.is_live();
        if has_ended || (env.worker.activity.any_polled && !env.worker.activity.progressed) {
            let clock = env.worker.clock.saturating_sub(1);
            CopyEngine { block: &mut self.memory, env, clock }.finish_all();
        }
        if has_ended {
            self.memory.shared.is_in_use = false;
            env.context.notify(|observer| observer.block_ended(env.kernel, self.memory.resident));
        }
    }

    /// Whether every live lane waits, so that none will ever run again.
    pub fn is_deadlocked(&self) -> bool {
        self.is_live() && self.warps.iter().flat_map(|warp| &warp.groups).all(|group| group.waits_for.is_some())
    }

    /// Gives each warp a turn and, if `passes_barriers`, more turns for as long as barriers let them go on. Warps at a
    /// breakpoint are added to `hits`. Any other reason to stop ends the turns at once.
    pub fn run(
        &mut self,
        env: &mut Env<'_, '_>,
        hits: &mut Vec<BreakpointHit>,
        passes_barriers: bool,
    ) -> Result<(), (WarpId, TurnEnd)> {
        let resumed = env.worker.resume_point;
        env.worker.native.end_shared_leases();
        let earlier_hits = resumed.map_or(hits.len(), |resumed| resumed.earlier_hits);
        if resumed.is_none() {
            self.warps.iter_mut().for_each(|warp| warp.fuel = FUEL_PER_TURN);
        }
        let count = self.warps.len();
        let shuffle = env.kernel.seed.map(|_| hash(env.worker.round_seed, self.memory.resident.position));
        let mut first = resumed.and_then(|resumed| resumed.warps_done).unwrap_or(0);
        let mut is_last_pass = resumed.map_or(!passes_barriers, |resumed| resumed.is_last_pass);
        loop {
            for turn in std::mem::take(&mut first)..count {
                let warp = &mut self.warps[index_at_turn(turn, count, shuffle)];
                match warp.run(env, &mut self.memory) {
                    TurnEnd::Idle => warp.fuel -= BARRIER_COST,
                    TurnEnd::OutOfFuel => is_last_pass = true,
                    TurnEnd::Breakpoint(hit) => hits.push(hit),
                    end => {
                        if let Some(point) = &mut env.worker.resume_point {
                            point.warps_done = Some(turn);
                            point.is_last_pass = is_last_pass;
                            point.earlier_hits = earlier_hits;
                        }
                        return Err((warp.id, end));
                    }
                }
            }
            if !self.release_barriers(env) || is_last_pass || hits.len() > earlier_hits {
                return Ok(());
            }
        }
    }

    /// Opens the barriers at which enough threads have arrived, and tells whether there were any. Threads that have
    /// exited count as arrived.
    pub fn release_barriers(&mut self, env: &mut Env<'_, '_>) -> bool {
        let mut waiting = [0u32; BARRIERS];
        let mut live = 0u32;
        let mut in_use = 0u32;
        for warp in self.warps.iter().filter(|warp| warp.live != 0) {
            live |= 1 << warp.index;
            if let Some(id) = warp.barrier() {
                waiting[usize::from(id)] |= 1 << warp.index;
                in_use |= 1 << id;
            }
        }
        let mut has_released = false;
        for (id, waiting) in lanes(in_use).map(|id| (id, waiting[id])) {
            let expected_threads = self.warps[waiting.trailing_zeros() as usize].groups[0].expected_threads;
            let arrived = &mut self.memory.arrived[id];
            let needed = expected_threads.map_or(live.count_ones(), |expected_threads| {
                expected_threads.saturating_sub(*arrived).div_ceil(WARP_SIZE as u32).max(1)
            });
            if waiting.count_ones() < needed && waiting != live {
                continue;
            }
            let first_to_stay = if waiting.count_ones() > needed { lanes(waiting).nth(needed as usize) } else { None };
            let leaving = first_to_stay.map_or(waiting, |warp| waiting & !(u32::MAX << warp));
            *arrived = arrived
                .saturating_sub(expected_threads.unwrap_or(0).saturating_sub(leaving.count_ones() * WARP_SIZE as u32));
            self.release(leaving, &env.kernel.plan);
            if env.context.is_observed() {
                let exited: [Mask; WARP_SIZE] =
                    std::array::from_fn(|index| self.warps.get(index).map_or(0, |warp| warp.launched & !warp.live));
                let resident = self.memory.resident;
                let exited = &exited[..self.warps.len()];
                let first = &self.warps[leaving.trailing_zeros() as usize];
                env.context.notify(|observer| {
                    observer.barrier_released(
                        env.kernel,
                        resident,
                        id as u8,
                        leaving,
                        exited,
                        first.id.first_of(first.live),
                    )
                });
            }
            env.worker.native.end_shared_leases();
            has_released = true;
        }
        has_released
    }

    /// Lets the warps in the bit set `warps` go on, and gives them the result of the barrier's vote if it has one.
    fn release(&mut self, warps: u32, plan: &ExecutionPlan) {
        if plan.has_barrier_vote {
            self.count_votes(warps, &plan.program);
        }
        for index in lanes(warps) {
            for group in &mut self.warps[index].groups {
                group.waits_for = None;
                group.at += 1;
            }
        }
    }

    fn count_votes(&mut self, warps: u32, program: &Program) {
        let poll_at =
            |at: u32| if let Op::Barrier(barrier) = &program.code[at as usize].op { barrier.reduction } else { None };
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
            }
        }
    }
}
