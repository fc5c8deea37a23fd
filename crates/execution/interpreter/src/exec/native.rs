//! Passes a group of lanes back and forth between compiled code and the interpreter, which profiles what it runs.

use super::block::BlockMemory;
use super::inner_loop::RunningGroup;
use super::native_host::NativeHost;
use super::schedule::Schedule;
use super::warp::{TurnEnd, Warp};
use super::{Env, Worker};
use crate::kernel::LaunchedKernel;
use crate::plan::{Tier, mark};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use warpstep_compiler::{ExitKind, Observation, Options, Runtime, Shape, activity};
use warpstep_gpu_interface::{Mask, Space};
use warpstep_ir::Op;

/// Once this many pieces in a row have taught the profile nothing, only one in [`SAMPLE`] is looked at.
const QUIET_PIECES: u32 = 256;
const SAMPLE: u32 = 61;

/// One CPU thread's part in running compiled code. It is only a cache, so a clone begins empty.
#[derive(Default)]
pub struct NativeState {
    /// The clock from which the kernel is warm.
    pub warm_at: u64,
    /// How many operations have run as compiled code.
    pub operations: u64,
    current: Option<Box<CurrentTier>>,
    /// The space in which the code's windows are out of date. `Generic` stands for all.
    pub(super) stale_windows: Option<Space>,
}

struct CurrentTier {
    tier: Arc<Tier>,
    version: u32,
    runtime: Option<Runtime>,
    /// By warp and axis, the stride of `threadIdx`.
    thread_strides: Vec<[i32; 3]>,
    /// The operations that have run since the profile was last told.
    interpreted: u64,
    native: u64,
    quiet_pieces: u32,
    /// The exit by which the group has just left the code.
    exit: Option<usize>,
}

impl Clone for NativeState {
    fn clone(&self) -> NativeState {
        NativeState::default()
    }
}

impl NativeState {
    #[inline(always)]
    pub fn forget_windows(&mut self) {
        self.stale_windows = Some(Space::Generic);
    }

    /// Call this at a barrier, and when another block gets its turn.
    #[inline(always)]
    pub fn end_shared_leases(&mut self) {
        if self.current.as_ref().is_some_and(|current| current.tier.options.observation == Observation::Writes) {
            self.stale_windows.get_or_insert(Space::Shared);
        }
    }
}

impl CurrentTier {
    #[cold]
    fn new(options: Options, kernel: &LaunchedKernel, worker: &Worker) -> Option<Box<CurrentTier>> {
        let threads = kernel.launch.block.count() as u32;
        let strides = worker.thread_indexes.iter().zip(0..).map(|(rows, warp)| {
            let launched = !Mask::MAX.unbounded_shl(threads - warp * Mask::BITS);
            rows.each_ref()
                .map(|row| row.shape(launched).map_or(Some(0), Shape::stride).map_or(i32::MAX, |stride| stride as i32))
        });
        Some(Box::new(CurrentTier {
            tier: kernel.plan.tiers.get(options)?,
            version: 0,
            runtime: None,
            thread_strides: strides.collect(),
            interpreted: 0,
            native: 0,
            quiet_pieces: 0,
            exit: None,
        }))
    }

    #[cold]
    fn fetch_code(&mut self, kernel: &LaunchedKernel) {
        self.version = self.tier.version.load(Relaxed);
        self.runtime = self.tier.code().map(Runtime::new);
        self.quiet_pieces = 0;
        if let Some(runtime) = &mut self.runtime {
            runtime.state.block_extent = kernel.launch.block.0;
            runtime.state.grid_extent = kernel.launch.grid.0;
        }
    }
}

impl Warp {
    /// Runs the first group until it comes to a control instruction, and returns the lanes that are to run that. An
    /// empty mask means only that it is time to pick a group again.
    #[inline(always)]
    pub fn run_together(&mut self, env: &mut Env<'_, '_>, block: &mut BlockMemory) -> Result<Mask, Box<TurnEnd>> {
        let mut schedule = Schedule::new(self, env.kernel, env.worker.resume_point);
        self.storage(env.worker, env.kernel);
        loop {
            let mut current = self.tier(env, block, schedule);
            schedule.pauses = current.is_some();
            let result = match &mut current {
                None => self.interpret(env, block, schedule),
                Some(current) => match self.run_native(current, env, block, &mut schedule) {
                    None => self.interpret_and_profile(current, env, block, schedule),
                    result => result,
                },
            };
            if current.is_some() {
                env.worker.native.current = current;
            }
            if let Some(result) = result {
                return result;
            }
        }
    }

    /// Takes the code that suits the running group, unless only the interpreter will do.
    #[inline(always)]
    fn tier(&self, env: &mut Env<'_, '_>, block: &BlockMemory, schedule: Schedule) -> Option<Box<CurrentTier>> {
        let kernel = env.kernel;
        if env.worker.clock < env.worker.native.warm_at
            || env.worker.step.is_some_and(|step| step.until == mark::INSTRUCTION_START && step.lane.warp == self.id)
            // The group has overtaken a deferred one, and must meet it wherever it can.
            || (schedule.meeting_rank != u32::MAX && schedule.start != u32::MAX && kernel.plan.rank(schedule.start) >= schedule.meeting_rank)
        {
            return None;
        }
        let mut observation = Observation::None;
        if env.context.is_observed() {
            let interest = env.context.attention(&self.site(0, kernel, block.resident, env.worker.clock + 1));
            if interest.needs_interpreter() {
                return None;
            }
            observation = if interest.leases { Observation::Writes } else { Observation::All };
        }
        let is_traced = kernel.is_traced;
        let options = Options { keeps_dead_registers: is_traced || kernel.plan.is_debug_build, is_traced, observation };
        match env.worker.native.current.take() {
            Some(current) if current.tier.options == options => Some(current),
            _ => CurrentTier::new(options, kernel, env.worker),
        }
    }

    /// Runs compiled code, if there is any for the group. With `None`, the interpreter goes on.
    #[inline(always)]
    fn run_native(
        &mut self,
        current: &mut CurrentTier,
        env: &mut Env<'_, '_>,
        block: &mut BlockMemory,
        schedule: &mut Schedule,
    ) -> Option<Result<Mask, Box<TurnEnd>>> {
        let kernel = env.kernel;
        let plan = &*kernel.plan;
        if current.version != current.tier.version.load(Relaxed) {
            current.fetch_code(kernel);
        }
        current.exit = None;
        let runtime = current.runtime.as_mut()?;
        let group = &self.groups[0];
        if current.tier.can_stop() {
            if env.worker.resume_point.is_some() || group.is_reported {
                return None;
            }
            current.tier.follow_marks(&runtime.kernel, plan);
            let preempt_at = if env.worker.round_seed == 0 { u64::MAX } else { env.worker.preempt_at };
            runtime.state.deadline = env.context.deadline.min(env.context.soft_deadline).min(preempt_at);
        }
        let entry = runtime.kernel.entry(&group.callers, &group.frame, group.at, group.lanes)?;
        if let Some(space) = env.worker.native.stale_windows.take() {
            runtime.forget_windows(space);
        }
        let state = &mut *runtime.state;
        let lanes = self.groups[0].lanes;
        if lanes != Mask::MAX {
            let depth = self.groups[0].callers.len();
            *state.meeting_ranks.get_mut(depth)? = schedule.meeting_rank;
            (0..depth).for_each(|outer| state.meeting_ranks[outer] = self.meeting_rank(plan, outer));
        }
        state.lanes = lanes;
        state.fuel = self.fuel;
        state.clock = env.worker.clock;
        state.has_polled = env.worker.activity.polled;
        state.activity = 0;
        state.thread_strides = current.thread_strides[self.index as usize];
        state.block = block.resident.index.0;

        let group = &mut self.groups[0];
        let storage = self.storage.as_deref_mut()?;
        storage.reserve(runtime.kernel.size);
        storage.may_be_assigned |= current.tier.can_stop();
        let (frame, callers) = (&group.frame, &group.callers[..]);
        let running = RunningGroup {
            kernel,
            block: block.resident,
            warp: self.id,
            index: self.index,
            lanes,
            live: self.live,
            frame,
            callers,
        };
        let mut host = NativeHost {
            running,
            storage,
            skipped_faults: &mut self.skipped_faults,
            env,
            block,
            start: schedule.start,
            end: None,
        };
        let number = runtime.run(entry, group.shaped_by == runtime.kernel.id, &plan.liveness, &mut host)?;
        let end = host.end;

        let (exit, state) = (runtime.exit(number), &*runtime.state);
        let context = runtime.kernel.context(exit);
        let stays_in_kernel = group.callers.is_empty() && context.callers.is_empty();
        group.at = exit.at();
        if !stays_in_kernel {
            group.frame = context.frame;
            group.callers.clone_from(&context.callers);
        }
        let instr = &kernel.program.code[group.at as usize];
        let keeps_registers = exit.kind == ExitKind::Resume || matches!(instr.op, Op::Jump(_) | Op::Barrier(_));
        group.shaped_by = if keeps_registers && end.is_none() { runtime.kernel.id } else { 0 };
        let mask = match (exit.kind, instr.guard) {
            (ExitKind::Resume, _) => 0,
            (ExitKind::Control, None) => lanes,
            (ExitKind::Control, Some(guard)) => {
                let truths = storage.rows().predicates[(group.frame.start.predicates + guard.predicate) as usize];
                lanes & if guard.is_negated { !truths } else { truths }
            }
        };
        let clock = state.clock + u64::from(mask != 0);
        current.native += clock - env.worker.clock;
        env.worker.native.operations += clock - env.worker.clock;
        current.exit = Some(number);
        if current.tier.can_stop() && clock != env.worker.clock {
            self.last_ran = clock;
        }
        self.fuel = state.fuel;
        env.worker.clock = clock;
        let round = &mut env.worker.activity;
        round.progressed |= state.activity & activity::WROTE != 0;
        round.read_global_memory |= state.activity & activity::USED_GLOBAL_MEMORY != 0;
        round.read_host_memory |= state.activity & activity::USED_HOST_MEMORY != 0;
        if let Some(end) = end {
            return Some(Err(end));
        }
        if mask != 0 {
            return Some(Ok(mask));
        }
        if !stays_in_kernel {
            schedule.meeting_rank = self.meeting_rank(plan, context.callers.len());
            schedule.start = u32::MAX;
        }
        let planned = &plan.code[exit.at() as usize];
        schedule.meets_other_group(planned, planned.marks(), exit.at()).then_some(Ok(0))
    }

    /// Interprets the group up to the next place at which compiled code may take over.
    #[inline(never)]
    fn interpret_and_profile(
        &mut self,
        current: &mut CurrentTier,
        env: &mut Env<'_, '_>,
        block: &mut BlockMemory,
        schedule: Schedule,
    ) -> Option<Result<Mask, Box<TurnEnd>>> {
        let kernel = env.kernel;
        let source = kernel.plan.source();
        let began = env.worker.clock;
        current.quiet_pieces = current.quiet_pieces.wrapping_add(1);
        let is_sampled = current.quiet_pieces < QUIET_PIECES || current.quiet_pieces.is_multiple_of(SAMPLE);
        let Some(mut learning) = is_sampled.then(|| current.tier.learning()).flatten() else {
            let result = self.interpret(env, block, schedule);
            current.interpreted += env.worker.clock - began;
            return result;
        };
        let profile = &mut learning.profile;
        let version = profile.version();
        current.runtime.iter().zip(current.exit).for_each(|(runtime, exit)| profile.note_exit(runtime.exit(exit)));
        let group = &self.groups[0];
        let rows = self.storage.get_or_insert_default().rows();
        let piece = profile.begin(source, (&group.callers, &group.frame), group.at, group.lanes, &rows);
        let result = self.interpret(env, block, schedule);
        let count = env.worker.clock - began;
        piece
            .into_iter()
            .for_each(|piece| profile.end(source, piece, count as u32, &self.storage.get_or_insert_default().rows()));
        if profile.version() != version {
            current.quiet_pieces = 0;
        }
        learning.interpreted += std::mem::take(&mut current.interpreted) + count;
        learning.native += std::mem::take(&mut current.native);
        current.tier.compile_if_due(&mut learning, &kernel.plan, kernel.compilation);
        result
    }
}
