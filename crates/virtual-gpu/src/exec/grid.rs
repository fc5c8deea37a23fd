//! A launch in progress: which blocks are resident, and in what order they run.
//!
//! A round gives every resident block a turn. A warp that reaches a breakpoint waits for the round to end, so a debugger
//! finds the whole wave at about the same place, as it would on hardware.

use super::block::Block;
use super::cluster;
use super::stall::StallWatch;
use super::warp::{Pause, TURN, Warp};
use super::{Activity, Env, Kernel, Step, Stop, Worker, World};
use crate::ir::mark;
use crate::math::Cpu;
use std::collections::BTreeMap;
use warpstep_commands::limits::{self, LOCAL_PER_THREAD, SHARED_RESERVED, SMS};
use warpstep_gpu::{Cause, Fault, Goal, Hit, Lane, Pc, Stuck, WARP_SIZE, WarpId};

/// A wave that waits for later blocks grows to this many times its size, which is what an H100 holds at once.
const MAX_WAVES: usize = 33;

/// A launch gets more threads once it has run this many instructions, which take longer than starting them.
const WORTH_SPREADING: u64 = 20_000;

pub struct Grid {
    pub kernel: Kernel,
    pub(super) slots: Vec<Block>,
    pub(super) worker: Worker,
    /// The workers of a burst.
    pub(super) helpers: Vec<Worker>,
    pub(super) next_cluster: u64,
    /// In blocks.
    wave: usize,
    began_at: u64,
    stall: StallWatch,
    stepping: Option<Stepping>,
}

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
        }
    }
}

impl Grid {
    pub fn new(kernel: Kernel, clock: u64) -> Grid {
        let per_sm = limits::blocks_per_sm(kernel.launch.block.count() as u32, kernel.shared_end() - SHARED_RESERVED);
        let wave = ((SMS * per_sm.max(1)) as usize).next_multiple_of(kernel.cluster_size());
        let mut grid = Grid {
            worker: Worker::new(&kernel, clock),
            kernel,
            slots: Vec::new(),
            helpers: Vec::new(),
            wave,
            next_cluster: 0,
            began_at: clock,
            stall: StallWatch::default(),
            stepping: None,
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
        self.kernel.launch.grid.count() - self.next_cluster * self.kernel.cluster_size() as u64
    }

    fn add_wave(&mut self) {
        let slots = self.slots.len()..self.slots.len() + self.blocks_to_come().min(self.wave as u64) as usize;
        self.slots.extend(slots.map(|slot| Block::new(slot, &self.kernel)));
        self.fill_slots();
    }

    fn fill_slots(&mut self) {
        let mut to_come = self.next_cluster..self.kernel.clusters().count();
        cluster::refill(&mut self.slots, &self.kernel, || to_come.next());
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
        if u64::from(self.kernel.program.routines[0].local_bytes) > LOCAL_PER_THREAD {
            let lane = Some(self.slots[0].warps[0].id.lane(0));
            return Some(Stop::Fault(Box::new(Fault {
                lane,
                cause: Cause::StackOverflow { calls: 0, limit: LOCAL_PER_THREAD },
            })));
        }
        self.worker.activity = Activity::default();
        let mut hits = Vec::new();
        let result = match (&self.stepping, self.worker.step) {
            (Some(Stepping { needs_others: false, .. }), Some(step)) => self.step_turn(step.lane, world, &mut hits),
            _ => self.round(world, &mut hits),
        };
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

    /// Debugging, observing and proving a stall all need the fixed order.
    fn should_spread(&self, world: &World<'_>) -> bool {
        self.kernel.threads > 1
            && self.clock() - self.began_at > WORTH_SPREADING
            && self.kernel.clusters().count() > 1
            && !(self.kernel.is_traced || world.observer.is_some() || self.stall.is_watching())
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
            self.fill_slots();
            for slot in 0..self.slots.len() {
                self.run_block(slot, world, hits, true)?;
                if self.should_spread(world) {
                    return Ok(());
                }
            }
        }
        if self.blocks_to_come() == 0 && !self.slots.iter().any(Block::is_live) {
            return Err(Stop::Finished);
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
        self.slots[slot].warps[index].group_of(lane.index).ok_or(Stop::ThreadExited)?;
        let pause = cluster::with_neighbours(&mut self.slots, slot, env, |block, env| {
            block.warps[index].fuel = TURN;
            block.warps[index].run(env, &mut block.memory)
        });
        match pause {
            Pause::Breakpoint(hit) => hits.push(hit),
            Pause::Idle if self.slots[slot].release_barriers(env) => {}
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

    /// Makes [`Grid::advance`] step this lane. A step that other lanes' breakpoints interrupted just goes on.
    pub fn begin_step(&mut self, lane: Lane, goal: Goal<'_>) {
        if self.worker.step.is_some_and(|step| step.lane == lane) {
            return;
        }
        self.end_step();
        let (until, goals) = match goal {
            Goal::Instruction => (mark::BEGINS, Vec::new()),
            Goal::AnyOf(pcs) => (mark::GOAL, pcs.to_vec()),
        };
        self.kernel.program.mark(&goals, mark::GOAL, true);
        self.kernel.is_traced = true;
        self.stepping = Some(Stepping { goals, stall: StallWatch::default(), needs_others: false });
        self.worker.step = Some(Step { lane, until });
        self.mark_reported(lane);
    }

    pub fn end_step(&mut self) {
        self.worker.step = None;
        if let Some(stepping) = self.stepping.take() {
            self.kernel.program.mark(&stepping.goals, mark::GOAL, false);
        }
    }

    fn mark_reported(&mut self, lane: Lane) {
        let Some((slot, index)) = self.locate(lane.warp) else { return };
        let warp = &mut self.slots[slot].warps[index];
        if let Some(group) = warp.group_of(lane.index).map(|group| &mut warp.groups[group]) {
            group.is_reported = group.waits_for.is_none();
        }
    }

    fn deadlock(&self, slots: std::ops::Range<usize>) -> Stop {
        let mut places = BTreeMap::new();
        let warps = self.slots[slots].iter().flat_map(|block| &block.warps);
        for (warp, group) in warps.flat_map(|warp: &Warp| warp.groups.iter().map(move |group| (warp, group))) {
            let (pc, waits_for) = (group.pc(&self.kernel.program), group.waits_for);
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
        _ => Stop::Stepped,
    }
}
