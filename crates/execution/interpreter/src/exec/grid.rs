//! A launch in progress: which blocks are resident, and in what order they run.
//!
//! A round gives every resident block a turn. A warp that reaches a breakpoint waits for the round to end, so a debugger
//! finds the whole wave at about the same place, as it would on hardware.

use super::block::Block;
use super::cluster;
use super::sample::Order;
use super::stall::StallWatch;
use super::warp::{Group, Pause, TURN, Warp};
use super::{Activity, Env, Kernel, Step, Stop, Worker, World, in_turn, mix};
use crate::observer::Coverage;
use crate::plan::mark;
use crate::simd::Cpu;
use std::collections::BTreeMap;
use std::sync::Weak;
use warpstep_agent_protocol::limits::{self, LOCAL_PER_THREAD, SHARED_RESERVED, SMS};
use warpstep_gpu_interface::{Cause, Fault, Goal, Hit, Lane, Pc, Stuck, WARP_SIZE, WarpId};

/// A wave that waits for later blocks grows to this many times its size, which is what an H100 holds at once.
const MAX_WAVES: usize = 33;

/// A launch gets more threads once it has run this many instructions, which take longer than starting them.
const WORTH_SPREADING: u64 = 20_000;

#[derive(Clone)]
pub struct Grid {
    pub kernel: Kernel,
    pub(super) slots: Vec<Block>,
    pub(super) worker: Worker,
    /// The workers of a burst.
    pub(super) helpers: Vec<Worker>,
    /// Both count in `order`. Only a sample ends before the grid does.
    pub(super) next_cluster: u64,
    pub(super) end_cluster: u64,
    pub(super) order: Order,
    pub(super) coverage: Coverage,
    /// In blocks.
    wave: usize,
    pub(super) began_at: u64,
    stall: StallWatch,
    stepping: Option<Stepping>,
    /// Those of a round that has been halted.
    hits: Vec<Hit>,
}

#[derive(Clone)]
struct Stepping {
    goals: Vec<Pc>,
    stall: StallWatch,
    /// The thread spins on something that only another warp can change.
    needs_others: bool,
}

impl Worker {
    pub(super) fn new(kernel: &Kernel, clock: u64) -> Worker {
        let block = kernel.launch.block;
        let thread_indexes = (0..block.count().div_ceil(WARP_SIZE as u64)).map(|warp| {
            let indexes: [_; WARP_SIZE] =
                std::array::from_fn(|lane| block.index(warp * WARP_SIZE as u64 + lane as u64));
            [0, 1, 2].map(|axis| indexes.map(|index| index.0[axis]))
        });
        let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        Worker {
            cpu: Cpu::detect(),
            arguments: kernel.arguments.chunks(8).map(word).collect(),
            thread_indexes: thread_indexes.collect(),
            recent: Default::default(),
            clock,
            activity: Activity::default(),
            spare: Vec::new(),
            step: None,
            neighbours: Vec::new(),
            cluster_phase: 0,
            is_exclusive: false,
            suspended: None,
            salt: 0,
            preempt_at: u64::MAX,
            nested: Default::default(),
        }
    }
}

impl Grid {
    pub fn new(kernel: Kernel, clock: u64, coverage: Coverage) -> Grid {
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
            helpers: Vec::new(),
            wave,
            next_cluster: 0,
            end_cluster,
            order: Order::new(count, is_sampled),
            coverage,
            began_at: clock,
            stall: StallWatch::default(),
            stepping: None,
            hits: Vec::new(),
        };
        grid.add_wave();
        grid
    }

    pub fn clock(&self) -> u64 {
        self.worker.clock
    }

    pub(super) fn forget_stall(&mut self) {
        self.stall = StallWatch::default();
    }

    fn blocks_to_come(&self) -> u64 {
        (self.end_cluster - self.next_cluster).saturating_mul(self.kernel.cluster_size() as u64)
    }

    fn add_wave(&mut self) {
        let slots = self.slots.len()..self.slots.len() + self.blocks_to_come().min(self.wave as u64) as usize;
        self.slots.extend(slots.map(|slot| Block::new(slot, &self.kernel)));
        self.fill_slots();
    }

    fn fill_slots(&mut self) {
        self.close_full_sample();
        let mut to_come = self.next_cluster..self.end_cluster;
        cluster::refill(&mut self.slots, &self.kernel, || to_come.next().map(|n| self.order.nth(n)));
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
    pub fn advance(&mut self, world: &mut World<'_>) -> Option<Stop> {
        if u64::from(self.kernel.program.routines[0].local_bytes) > LOCAL_PER_THREAD && !self.slots.is_empty() {
            let lane = Some(self.slots[0].warps[0].id.lane(0));
            return Some(Stop::Fault(Box::new(Fault {
                lane,
                cause: Cause::StackOverflow { calls: 0, limit: LOCAL_PER_THREAD },
            })));
        }
        if self.coverage == Coverage::Nothing {
            world.observers[0] = None;
        }
        if self.worker.suspended.is_none() {
            self.worker.activity = Activity::default();
            // Proving a stall needs the fixed order.
            let seed = self.kernel.seed.filter(|_| !self.stall.is_overdue());
            self.worker.salt = seed.map_or(0, |seed| mix(mix(0, seed), self.worker.clock));
        }
        let mut hits = std::mem::take(&mut self.hits);
        let result = match (&self.stepping, self.worker.step) {
            (Some(Stepping { needs_others: false, .. }), Some(step)) => self.step_turn(step.lane, world, &mut hits),
            _ => self.round(world, &mut hits),
        };
        if self.worker.suspended.is_some() {
            self.hits = hits;
            return Some(Stop::Halted);
        }
        // Whatever else stopped the warps has had no effect yet, and will stop them again.
        let stop = if hits.is_empty() || matches!(result, Err(Stop::ThreadExited)) {
            result.err()?
        } else {
            Stop::Breakpoints(hits)
        };
        if let Some(Step { lane, .. }) = self.worker.step {
            let is_stepped = |hit: &Hit| hit.warp == lane.warp && lane.is_in(hit.lanes);
            if !matches!(&stop, Stop::Breakpoints(hits) if !hits.iter().any(is_stepped)) {
                self.end_step();
                self.mark_reported(lane);
            }
        }
        Some(stop)
    }

    /// Debugging, observing, launching and proving a stall all need the fixed order.
    fn should_spread(&self, world: &World<'_>) -> bool {
        self.kernel.threads > 1
            && self.clock() - self.began_at > WORTH_SPREADING
            && self.kernel.clusters().count() > 1
            && !self.kernel.plan.calls_runtime
            && !(self.kernel.is_traced || world.is_observed() || self.stall.is_watching())
    }

    fn round(&mut self, world: &mut World<'_>, hits: &mut Vec<Hit>) -> Result<(), Stop> {
        if self.should_spread(world) {
            while self.blocks_to_come() > 0 && self.slots.len() < self.kernel.threads * self.kernel.cluster_size() {
                self.add_wave();
            }
            self.burst(world).map_err(|(warp, pause)| stop_for(warp, pause))?;
            if let Some(slot) = self.slots.iter().position(Block::is_deadlocked) {
                return Err(self.deadlock(slot..slot + 1));
            }
        } else {
            if self.worker.suspended.is_none() {
                self.fill_slots();
            }
            let count = self.slots.len();
            let salt = self.kernel.seed.map(|_| self.worker.salt);
            for turn in self.worker.suspended.map_or(0, |left| left.blocks_done)..count {
                let result = self.run_block(in_turn(turn, count, salt), world, hits, true);
                self.worker.suspended.iter_mut().for_each(|left| left.blocks_done = turn);
                result?;
                if self.should_spread(world) {
                    return Ok(());
                }
            }
        }
        if self.blocks_to_come() == 0 && !self.slots.iter().any(Block::is_live) {
            return if self.go_on_after_sample() { Ok(()) } else { Err(Stop::Finished) };
        }
        let activity = self.worker.activity;
        let can_grow = self.blocks_to_come() > 0 && self.slots.len() < self.wave * MAX_WAVES;
        let host_may_help = activity.read_host_memory && !world.host_is_idle && !can_grow;
        let may_progress = activity.progressed || host_may_help || !hits.is_empty();
        let warps = self.slots.iter().flat_map(|block| &block.warps);
        let is_stuck = self.stall.is_stuck(may_progress, warps, &self.kernel.program);
        if can_grow && (is_stuck || (activity.any_polled && self.stall.is_overdue())) {
            self.add_wave();
            self.forget_stall();
        } else if is_stuck {
            return Err(self.deadlock(0..self.slots.len()));
        }
        Ok(())
    }

    fn run_block(
        &mut self,
        slot: usize,
        world: &mut World<'_>,
        hits: &mut Vec<Hit>,
        passes_barriers: bool,
    ) -> Result<(), Stop> {
        let env = &mut Env { kernel: &self.kernel, world, worker: &mut self.worker };
        cluster::run_block(&mut self.slots, slot, env, hits, passes_barriers)
            .map_err(|(warp, pause)| stop_for(warp, pause))?;
        if self.slots[slot].is_deadlocked() { Err(self.deadlock(slot..slot + 1)) } else { Ok(()) }
    }

    /// Runs the stepped warp alone, or, if it waits at a barrier, its block up to that barrier.
    fn step_turn(&mut self, lane: Lane, world: &mut World<'_>, hits: &mut Vec<Hit>) -> Result<(), Stop> {
        let (slot, index) = self.locate(lane.warp).ok_or(Stop::ThreadExited)?;
        let env = &mut Env { kernel: &self.kernel, world, worker: &mut self.worker };
        let resumed = env.worker.suspended;
        let is_in_block = resumed.is_some_and(|resumed| resumed.warps_done.is_some());
        if resumed.is_none() {
            self.slots[slot].warps[index].group_of(lane.index).ok_or(Stop::ThreadExited)?;
            self.slots[slot].warps[index].fuel = TURN;
        }
        let pause = match is_in_block {
            true => Pause::Idle,
            false => cluster::with_neighbours(&mut self.slots, slot, env, |block, env| {
                block.warps[index].run(env, &mut block.memory)
            }),
        };
        match pause {
            Pause::Breakpoint(hit) => hits.push(hit),
            Pause::Idle if !is_in_block && self.slots[slot].release_barriers(env) => {}
            Pause::Idle => self.run_block(slot, world, hits, false)?,
            Pause::OutOfFuel => {}
            pause => return Err(stop_for(lane.warp, pause)),
        }
        if let Some(stepping) = &mut self.stepping {
            let progressed = self.worker.activity.progressed || !hits.is_empty();
            stepping.needs_others =
                stepping.stall.is_stuck(progressed, self.slots[slot].warps.iter(), &self.kernel.program);
        }
        Ok(())
    }

    pub fn stepped(&self) -> Option<Lane> {
        self.worker.step.map(|step| step.lane)
    }

    /// Makes [`Grid::advance`] step this lane.
    pub fn begin_step(&mut self, lane: Lane, goal: Goal<'_>) {
        self.end_step();
        self.abandon_round();
        let (until, goals) = match goal {
            Goal::Instruction => (mark::BEGINS, Vec::new()),
            Goal::AnyOf(pcs) => (mark::GOAL, pcs.to_vec()),
        };
        self.kernel.plan.mark(&goals, mark::GOAL, true);
        self.kernel.is_traced = true;
        self.stepping = Some(Stepping { goals, stall: StallWatch::default(), needs_others: false });
        self.worker.step = Some(Step { lane, until });
        self.mark_reported(lane);
    }

    pub fn end_step(&mut self) {
        self.worker.step = None;
        self.mark_goals(false);
        if self.stepping.take().is_some() {
            self.abandon_round();
        }
    }

    pub fn mark_goals(&self, is_set: bool) {
        self.stepping.iter().for_each(|stepping| self.kernel.plan.mark(&stepping.goals, mark::GOAL, is_set));
    }

    /// Forgets where a halt has left the round. Warps whose hits nobody has heard of will hit again.
    fn abandon_round(&mut self) {
        self.worker
            .suspended
            .take()
            .and_then(|left| left.reported)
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

    pub(super) fn block_mut(&mut self, slot: usize) -> &mut Block {
        self.slots[slot].saved = Weak::new();
        &mut self.slots[slot]
    }

    fn mark_reported(&mut self, lane: Lane) {
        self.group_mut(lane).into_iter().for_each(|group| group.is_reported = group.waits_for.is_none());
    }

    /// Whether it seems to wait for the host to write to memory, and whether it has done nothing else for long.
    pub fn waits_for_host(&self) -> (bool, bool) {
        let Activity { read_host_memory, any_polled, progressed, .. } = self.worker.activity;
        (read_host_memory && (any_polled || !progressed), read_host_memory && self.stall.is_overdue())
    }

    fn deadlock(&self, slots: std::ops::Range<usize>) -> Stop {
        let mut places = BTreeMap::new();
        let warps = self.slots[slots].iter().flat_map(|block| &block.warps);
        for (warp, group) in warps.flat_map(|warp: &Warp| warp.groups.iter().map(move |group| (warp, group))) {
            let pc = group.pc(&self.kernel.program);
            let waits_for = group.waits_for;
            let example = Lane { warp: warp.id, index: group.lanes.trailing_zeros() };
            let key = (waits_for.is_some(), group.positions().collect::<Vec<_>>());
            places.entry(key).or_insert(Stuck { example, pc, threads: 0, waits_for }).threads +=
                u64::from(group.lanes.count_ones());
        }
        let places: Vec<Stuck> = places.into_values().collect();
        Stop::Fault(Box::new(Fault { lane: Some(places[0].example), cause: Cause::Deadlock(places) }))
    }
}

fn stop_for(warp: WarpId, pause: Pause) -> Stop {
    match pause {
        Pause::Fault(trouble) => Stop::Fault(Box::new(Fault { lane: Some(warp.lane(trouble.0)), cause: trouble.1 })),
        Pause::SteppedThreadExited => Stop::ThreadExited,
        Pause::Halted => Stop::Halted,
        _ => Stop::Stepped,
    }
}
