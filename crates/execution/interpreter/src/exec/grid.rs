//! A launch in progress: which blocks are resident, and in what order they run.
//!
//! A wave is as many blocks as fit on the device at once, and a round gives every resident block a turn. A warp that
//! reaches a breakpoint waits for the round to end, so a debugger finds the whole wave at about the same place, as it
//! would on hardware.

use super::block::BlockState;
use super::cluster;
use super::livelock::LivelockDetector;
use super::sampling::ClusterOrder;
use super::warp::{FUEL_PER_TURN, Group, TurnEnd, Warp};
use super::{Env, LaunchContext, LaunchStop, LaunchedKernel, RoundActivity, SteppedLane, Worker, hash, index_at_turn};
use crate::observer::{Coverage, Observer};
use crate::plan::mark;
use crate::simd::Cpu;
use crate::storage::LaneRow;
use std::collections::BTreeMap;
use std::sync::Weak;
use std::sync::atomic::Ordering::Relaxed;
use warpstep_agent_protocol::limits::{self, LOCAL_PER_THREAD, SHARED_RESERVED, SMS};
use warpstep_gpu_interface::{BreakpointHit, Fault, FaultCause, Lane, Pc, StepGoal, StuckThreads, WARP_SIZE, WarpId};

/// If the resident blocks wait for later ones, up to this many waves become resident, which is what an H100 holds at
/// once.
const MAX_WAVES: usize = 33;

/// A launch gets more CPU threads once it has run this many instructions, or is expected to, since waking them takes a while.
const PARALLEL_THRESHOLD: u64 = 20_000;

/// A kernel that polls and also makes progress, as a persistent one may, yields after this many instructions.
const TURN_WHEN_POLLING: u64 = 1 << 26;
const TURN_WHEN_POLLING_HOST: u64 = 1 << 16;

#[derive(Clone)]
pub struct Grid {
    pub kernel: LaunchedKernel,
    /// The resident blocks. A slot whose block has ended is reused.
    pub(super) slots: Vec<BlockState>,
    pub(super) worker: Worker,
    /// The workers that run blocks in parallel.
    pub(super) parallel_workers: Vec<Worker>,
    /// The clusters from `next_cluster` up to `end_cluster`, counted in `order`, have yet to start. Only a sample ends
    /// before the grid does.
    pub(super) next_cluster: u64,
    pub(super) end_cluster: u64,
    pub(super) order: ClusterOrder,
    pub(super) coverage: Coverage,
    /// The size of a wave, in blocks.
    wave: usize,
    pub(super) began_at: u64,
    livelock: LivelockDetector,
    /// Whether it has only polled for some time.
    is_stalled: bool,
    pub rounds_with_progress: u64,
    stepping: Option<ActiveStep>,
    /// The breakpoint hits of a round that has been halted.
    hits: Vec<BreakpointHit>,
}

/// A debugger's step that is under way.
#[derive(Clone)]
struct ActiveStep {
    goals: Vec<Pc>,
    livelock: LivelockDetector,
    /// Whether the thread spins on something that only another block can change, so that whole rounds must run.
    needs_others: bool,
}

impl Worker {
    pub(super) fn new(kernel: &LaunchedKernel, clock: u64) -> Worker {
        let block = kernel.launch.block;
        let thread_indexes = (0..block.count().div_ceil(WARP_SIZE as u64)).map(|warp| {
            let indexes: [_; WARP_SIZE] =
                std::array::from_fn(|lane| block.index(warp * WARP_SIZE as u64 + lane as u64));
            [0, 1, 2].map(|axis| LaneRow(indexes.map(|index| index.0[axis])))
        });
        let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        Worker::with(kernel.arguments.chunks(8).map(word).collect(), thread_indexes.collect(), clock)
    }

    /// A new worker for the same launch.
    pub(super) fn helper(&self) -> Worker {
        Worker::with(self.arguments.clone(), self.thread_indexes.clone(), self.clock)
    }

    fn with(arguments: Vec<u64>, thread_indexes: Vec<[LaneRow<u32>; 3]>, clock: u64) -> Worker {
        Worker {
            cpu: Cpu::detect(),
            arguments,
            thread_indexes,
            recent_allocations: Default::default(),
            clock,
            activity: RoundActivity::default(),
            spare_storage: Default::default(),
            step: None,
            cluster_shared: Vec::new(),
            cluster_phase: 0,
            holds_wide_lock: false,
            shares_with_host: false,
            resume_point: None,
            round_seed: 0,
            preempt_at: u64::MAX,
            child_launches: Default::default(),
            native: Default::default(),
            reserved_clusters: 0..0,
        }
    }
}

impl Grid {
    pub fn new(kernel: LaunchedKernel, clock: u64, coverage: Coverage) -> Grid {
        let per_sm = limits::blocks_per_sm(
            kernel.launch.block.count() as u32,
            kernel.shared_end() - SHARED_RESERVED - kernel.program.shared_gaps,
        );
        let wave = ((SMS * per_sm.max(1)) as usize).next_multiple_of(kernel.cluster_size());
        let count = kernel.clusters().count();
        let (end_cluster, is_sampled) = match coverage {
            Coverage::Sample { blocks, .. } => (blocks.div_ceil(kernel.cluster_size() as u64).min(count), true),
            _ => (count, false),
        };
        let mut grid = Grid {
            worker: Worker::new(&kernel, clock),
            kernel,
            slots: Vec::new(),
            parallel_workers: Vec::new(),
            wave,
            next_cluster: 0,
            end_cluster,
            order: ClusterOrder::new(count, is_sampled),
            coverage,
            began_at: clock,
            livelock: LivelockDetector::default(),
            is_stalled: false,
            rounds_with_progress: 0,
            stepping: None,
            hits: Vec::new(),
        };
        grid.add_wave();
        grid
    }

    pub fn clock(&self) -> u64 {
        self.worker.clock
    }

    pub(super) fn reset_livelock_detector(&mut self) {
        self.livelock = LivelockDetector::default();
    }

    fn blocks_to_come(&self) -> u64 {
        let reserved =
            self.parallel_workers.iter().map(|worker| worker.reserved_clusters.end - worker.reserved_clusters.start);
        (self.end_cluster - self.next_cluster + reserved.sum::<u64>()).saturating_mul(self.kernel.cluster_size() as u64)
    }

    fn add_wave(&mut self) {
        let slots = self.slots.len()..self.slots.len() + self.blocks_to_come().min(self.wave as u64) as usize;
        self.slots.extend(slots.map(|slot| BlockState::new(slot, &self.kernel)));
        self.fill_slots();
    }

    fn fill_slots(&mut self) {
        self.end_sample_if_full();
        let mut to_come = self.next_cluster..self.end_cluster;
        let mut reserved = self.parallel_workers.iter_mut().flat_map(|worker| &mut worker.reserved_clusters);
        cluster::refill(&mut self.slots, &self.kernel, || {
            reserved.next().or_else(|| to_come.next()).map(|n| self.order.nth(n))
        });
        self.next_cluster = to_come.start;
    }

    /// The indexes of a warp's slot, and of the warp within it.
    pub(super) fn locate(&self, id: WarpId) -> Option<(usize, usize)> {
        let count = self.worker.thread_indexes.len();
        let slot = id.slot as usize / count * SMS as usize + id.sm as usize;
        (id.device == self.kernel.launch.device && id.sm < SMS && slot < self.slots.len())
            .then_some((slot, id.slot as usize % count))
    }

    /// Runs for a short while. `None` means that there is more to do.
    pub fn advance(&mut self, context: &mut LaunchContext<'_>) -> Option<LaunchStop> {
        self.advance_with(context, &mut [])
    }

    /// Like [`Grid::advance`], on a CPU thread for each of these observers if there are any. A launch that stalls then halts
    /// for good, since only the fixed order can tell why.
    pub fn advance_with(
        &mut self,
        context: &mut LaunchContext<'_>,
        observers: &mut [&mut (dyn Observer + Send)],
    ) -> Option<LaunchStop> {
        let began = self.clock();
        let plan = &self.kernel.plan;
        self.worker.native.warm_at = began.saturating_add(plan.tiers.warm_up_left(self.kernel.compilation));
        // A checkpoint may have begun a new journal.
        self.worker.native.forget_windows();
        let stop = self.run_round(context, observers);
        let plan = &self.kernel.plan;
        plan.tiers.heat.fetch_add(self.clock() - began, Relaxed);
        if let Some(LaunchStop::Finished) = stop {
            tracing::debug!(
                compiled = self.compiled_operations(),
                about = self.work_so_far(),
                "operations of the launch"
            );
            plan.work_per_warp.store(self.work_so_far() / self.warps_in_grid(), Relaxed);
        }
        stop
    }

    /// How many of the launch's operations have run as compiled code.
    pub fn compiled_operations(&self) -> u64 {
        self.parallel_workers.iter().chain([&self.worker]).map(|worker| worker.native.operations).sum()
    }

    fn warps_in_grid(&self) -> u64 {
        self.kernel.launch.grid.count().saturating_mul(self.worker.thread_indexes.len() as u64).max(1)
    }

    /// About how many operations all CPU threads have run.
    fn work_so_far(&self) -> u64 {
        (self.clock() - self.began_at) * self.parallel_workers.len().max(1) as u64
    }

    fn run_round(
        &mut self,
        context: &mut LaunchContext<'_>,
        observers: &mut [&mut (dyn Observer + Send)],
    ) -> Option<LaunchStop> {
        if u64::from(self.kernel.program.routines[0].local_bytes) > LOCAL_PER_THREAD && !self.slots.is_empty() {
            let lane = Some(self.slots[0].warps[0].id.lane(0));
            return Some(LaunchStop::Fault(Box::new(Fault {
                lane,
                cause: FaultCause::StackOverflow { calls: 0, limit: LOCAL_PER_THREAD },
            })));
        }
        if self.coverage == Coverage::Nothing {
            context.observers[0] = None;
        }
        if self.worker.resume_point.is_none() {
            self.worker.activity = RoundActivity::default();
            // Proving that threads spin for ever needs the fixed order.
            let seed = self.kernel.seed.filter(|_| !self.livelock.has_stalled_for_long());
            self.worker.round_seed = seed.map_or(0, |seed| hash(hash(0, seed), self.worker.clock));
        }
        let mut hits = std::mem::take(&mut self.hits);
        let result = match (&self.stepping, self.worker.step) {
            (Some(ActiveStep { needs_others: false, .. }), Some(step)) => self.step_turn(step.lane, context, &mut hits),
            _ => self.round(context, observers, &mut hits),
        };
        if self.worker.resume_point.is_some() {
            self.hits = hits;
            return Some(LaunchStop::Halted);
        }
        // Whatever else stopped the warps has had no effect yet, and will stop them again.
        let stop = if hits.is_empty() || matches!(result, Err(LaunchStop::ThreadExited)) {
            result.err()?
        } else {
            LaunchStop::Breakpoints(hits)
        };
        if let Some(SteppedLane { lane, .. }) = self.worker.step {
            let is_stepped = |hit: &BreakpointHit| hit.warp == lane.warp && lane.is_in(hit.lanes);
            if !matches!(&stop, LaunchStop::Breakpoints(hits) if !hits.iter().any(is_stepped)) {
                self.end_step();
                self.mark_reported(lane);
            }
        }
        Some(stop)
    }

    /// Debugging, observing, child launches and proving that threads spin for ever all need the fixed order.
    fn should_run_in_parallel(&self, context: &LaunchContext<'_>) -> bool {
        let expected_work = self.kernel.plan.work_per_warp.load(Relaxed).saturating_mul(self.warps_in_grid());
        self.kernel.threads > 1
            && (self.work_so_far() > PARALLEL_THRESHOLD || expected_work > PARALLEL_THRESHOLD)
            && self.kernel.clusters().count() > 1
            && !self.kernel.plan.calls_runtime
            && !(self.kernel.is_traced || context.is_observed() || self.livelock.is_comparing_states())
    }

    /// Gives every resident block a turn. An error is a reason to stop.
    fn round(
        &mut self,
        context: &mut LaunchContext<'_>,
        observers: &mut [&mut (dyn Observer + Send)],
        hits: &mut Vec<BreakpointHit>,
    ) -> Result<(), LaunchStop> {
        if !observers.is_empty() && self.livelock.has_stalled_for_long() {
            return Err(LaunchStop::Halted);
        }
        if !observers.is_empty() || self.should_run_in_parallel(context) {
            while self.blocks_to_come() > 0 && self.slots.len() < self.kernel.threads * self.kernel.cluster_size() {
                self.add_wave();
            }
            self.burst(context, observers).map_err(|(warp, end)| stop_for(warp, end))?;
            if let Some(slot) = self.slots.iter().position(BlockState::is_deadlocked) {
                return Err(self.deadlock(slot..slot + 1));
            }
        } else {
            if self.worker.resume_point.is_none() {
                self.fill_slots();
            }
            let count = self.slots.len();
            let shuffle = self.kernel.seed.map(|_| self.worker.round_seed);
            for turn in self.worker.resume_point.map_or(0, |point| point.blocks_done)..count {
                let result = self.run_block(index_at_turn(turn, count, shuffle), context, hits, true);
                self.worker.resume_point.iter_mut().for_each(|point| point.blocks_done = turn);
                result?;
                if self.should_run_in_parallel(context) {
                    return Ok(());
                }
            }
        }
        if self.blocks_to_come() == 0 && !self.slots.iter().any(BlockState::is_live) {
            return if self.continue_after_sample() { Ok(()) } else { Err(LaunchStop::Finished) };
        }
        let activity = self.worker.activity;
        let can_grow = self.blocks_to_come() > 0 && self.slots.len() < self.wave * MAX_WAVES;
        let others = context.other_writers;
        let may_be_helped =
            (activity.read_host_memory && others.host) || (activity.read_global_memory && others.streams);
        let warps = self.slots.iter().flat_map(|block| &block.warps);
        let is_stuck = self.livelock.is_stuck(activity.progressed || !hits.is_empty(), warps, &self.kernel.program);
        let has_stalled = is_stuck || (activity.any_polled && self.livelock.has_stalled_for_long());
        self.is_stalled = !activity.progressed && !can_grow && (self.is_stalled || has_stalled);
        self.rounds_with_progress += u64::from(activity.progressed);
        if can_grow && has_stalled {
            self.add_wave();
            self.reset_livelock_detector();
        } else if is_stuck && may_be_helped {
            self.reset_livelock_detector();
        } else if is_stuck {
            return Err(self.deadlock(0..self.slots.len()));
        }
        Ok(())
    }

    fn run_block(
        &mut self,
        slot: usize,
        context: &mut LaunchContext<'_>,
        hits: &mut Vec<BreakpointHit>,
        passes_barriers: bool,
    ) -> Result<(), LaunchStop> {
        let env = &mut Env { kernel: &self.kernel, context, worker: &mut self.worker };
        cluster::run_block(&mut self.slots, slot, env, hits, passes_barriers)
            .map_err(|(warp, end)| stop_for(warp, end))?;
        if self.slots[slot].is_deadlocked() { Err(self.deadlock(slot..slot + 1)) } else { Ok(()) }
    }

    /// Runs the stepped warp alone, or, if it waits at a barrier, its block up to that barrier.
    fn step_turn(
        &mut self,
        lane: Lane,
        context: &mut LaunchContext<'_>,
        hits: &mut Vec<BreakpointHit>,
    ) -> Result<(), LaunchStop> {
        let (slot, index) = self.locate(lane.warp).ok_or(LaunchStop::ThreadExited)?;
        let env = &mut Env { kernel: &self.kernel, context, worker: &mut self.worker };
        let resumed = env.worker.resume_point;
        let is_in_block = resumed.is_some_and(|resumed| resumed.warps_done.is_some());
        if resumed.is_none() {
            self.slots[slot].warps[index].group_of(lane.index).ok_or(LaunchStop::ThreadExited)?;
            self.slots[slot].warps[index].fuel = FUEL_PER_TURN;
        }
        let end = match is_in_block {
            true => TurnEnd::Idle,
            false => cluster::with_cluster(&mut self.slots, slot, env, |block, env| {
                block.warps[index].run(env, &mut block.memory)
            }),
        };
        match end {
            TurnEnd::Breakpoint(hit) => hits.push(hit),
            TurnEnd::Idle if !is_in_block && self.slots[slot].release_barriers(env) => {}
            TurnEnd::Idle => self.run_block(slot, context, hits, false)?,
            TurnEnd::OutOfFuel => {}
            end => return Err(stop_for(lane.warp, end)),
        }
        if let Some(stepping) = &mut self.stepping {
            let progressed = self.worker.activity.progressed || !hits.is_empty();
            stepping.needs_others =
                stepping.livelock.is_stuck(progressed, self.slots[slot].warps.iter(), &self.kernel.program);
        }
        Ok(())
    }

    /// The lane that is being stepped.
    pub fn stepped(&self) -> Option<Lane> {
        self.worker.step.map(|step| step.lane)
    }

    /// Makes [`Grid::advance`] step this lane.
    pub fn begin_step(&mut self, lane: Lane, goal: StepGoal<'_>) {
        self.end_step();
        self.abandon_round();
        let (until, goals) = match goal {
            StepGoal::Instruction => (mark::INSTRUCTION_START, Vec::new()),
            StepGoal::AnyOf(pcs) => (mark::STEP_GOAL, pcs.to_vec()),
        };
        self.kernel.plan.mark(&goals, mark::STEP_GOAL, true);
        self.kernel.is_traced = true;
        self.stepping = Some(ActiveStep { goals, livelock: LivelockDetector::default(), needs_others: false });
        self.worker.step = Some(SteppedLane { lane, until });
        self.mark_reported(lane);
    }

    pub fn end_step(&mut self) {
        self.worker.step = None;
        self.mark_goals(false);
        if self.stepping.take().is_some() {
            self.abandon_round();
        }
    }

    /// Sets or clears the marks at which the current step ends.
    pub fn mark_goals(&self, is_set: bool) {
        self.stepping.iter().for_each(|stepping| self.kernel.plan.mark(&stepping.goals, mark::STEP_GOAL, is_set));
    }

    /// Forgets where a halt has left the round. Warps whose hits have not been reported will hit their breakpoints
    /// again.
    fn abandon_round(&mut self) {
        self.worker
            .resume_point
            .take()
            .and_then(|point| point.reported)
            .into_iter()
            .for_each(|lane| self.mark_reported(lane));
        for hit in std::mem::take(&mut self.hits) {
            self.group_mut(hit.warp.first_of(hit.lanes)).into_iter().for_each(|group| group.is_reported = false);
        }
    }

    fn group_mut(&mut self, lane: Lane) -> Option<&mut Group> {
        let (slot, index) = self.locate(lane.warp)?;
        let warp = &mut self.block_mut(slot).warps[index];
        warp.group_of(lane.index).map(|group| &mut warp.groups[group])
    }

    /// Borrows a block to change it, so it stops being the same as its copy in a checkpoint.
    pub(super) fn block_mut(&mut self, slot: usize) -> &mut BlockState {
        self.slots[slot].saved = Weak::new();
        &mut self.slots[slot]
    }

    /// Notes that the debugger has seen a lane's group where it stands, so that it does not stop there again.
    fn mark_reported(&mut self, lane: Lane) {
        self.group_mut(lane).into_iter().for_each(|group| group.is_reported = group.waits_for.is_none());
    }

    /// Whether the kernel seems to wait for the host to write to memory.
    pub fn waits_for_host(&self) -> bool {
        let RoundActivity { read_host_memory, any_polled, progressed, .. } = self.worker.activity;
        read_host_memory && (any_polled || !progressed)
    }

    /// Whether the kernel should let other streams and the host have a turn, given the clock at which its own began.
    pub fn should_yield(&self, since: u64) -> bool {
        let RoundActivity { read_host_memory, read_global_memory, any_polled, .. } = self.worker.activity;
        let turn = if read_host_memory { TURN_WHEN_POLLING_HOST } else { TURN_WHEN_POLLING };
        let polls_for_long = any_polled && read_global_memory && self.clock().saturating_sub(since) > turn;
        self.worker.resume_point.is_none() && (self.is_stalled || polls_for_long)
    }

    /// Call this when something other than the launch may have changed memory, with the machine's clock.
    pub fn note_outside_change(&mut self, clock: u64) {
        self.worker.clock = clock;
        self.worker.forget_allocations();
        self.livelock.forget_states();
    }

    /// The fault for the blocks in these slots, with their threads grouped by call stack.
    fn deadlock(&self, slots: std::ops::Range<usize>) -> LaunchStop {
        let mut places = BTreeMap::new();
        let warps = self.slots[slots].iter().flat_map(|block| &block.warps);
        for (warp, group) in warps.flat_map(|warp: &Warp| warp.groups.iter().map(move |group| (warp, group))) {
            let pc = group.pc(&self.kernel.program);
            let waits_for = group.waits_for;
            let example = Lane { warp: warp.id, index: group.lanes.trailing_zeros() };
            let key = (waits_for.is_some(), group.positions().collect::<Vec<_>>());
            places.entry(key).or_insert(StuckThreads { example, pc, threads: 0, waits_for }).threads +=
                u64::from(group.lanes.count_ones());
        }
        let places: Vec<StuckThreads> = places.into_values().collect();
        LaunchStop::Fault(Box::new(Fault { lane: Some(places[0].example), cause: FaultCause::Deadlock(places) }))
    }
}

fn stop_for(warp: WarpId, end: TurnEnd) -> LaunchStop {
    match end {
        TurnEnd::Fault(fault) => {
            LaunchStop::Fault(Box::new(Fault { lane: Some(warp.lane(fault.lane)), cause: fault.cause }))
        }
        TurnEnd::SteppedThreadExited => LaunchStop::ThreadExited,
        TurnEnd::Halted => LaunchStop::Halted,
        _ => LaunchStop::Stepped,
    }
}
