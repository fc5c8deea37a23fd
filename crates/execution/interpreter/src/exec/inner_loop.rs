//! The inner loop, which runs one group of lanes for as long as they stay together in one function.
//!
//! Each instruction passes through four jobs: [`Schedule`] decides whether another group or warp should run instead,
//! [`StopCheck`] stops at breakpoints and at the end of a step, [`ObserverNotifier`] notifies observers, and
//! [`FrameState::execute`] runs the operation.
//!
//! The loop is compiled once for each kind of SIMD and each use. `TRACED` code can stop at any instruction, and notes
//! which registers have been assigned. `OBSERVED` code also notifies observers. All four jobs are always inlined, so a
//! job that a copy does not need costs it nothing.

use super::block::BlockMemory;
use super::execute::{Executed, FrameState};
use super::observe::ObserverNotifier;
use super::schedule::Schedule;
use super::stop_check::StopCheck;
use super::warp::{TurnEnd, Warp};
use super::{Env, ResumePoint};
use crate::kernel::LaunchedKernel;
use crate::observer::{ResidentBlock, WarpSite};
use crate::plan::{PlannedInstr, mark};
use crate::storage::FunctionFrame;
use warpstep_gpu_interface::{Mask, WarpId};
use warpstep_ir::Op;

/// What stays the same while a group of lanes runs.
#[derive(Clone, Copy)]
pub struct RunningGroup<'a> {
    pub kernel: &'a LaunchedKernel,
    pub block: ResidentBlock,
    pub warp: WarpId,
    /// The warp's index within its block.
    pub index: u32,
    pub lanes: Mask,
    /// The warp's lanes that have not exited.
    pub live: Mask,
    pub frame: &'a FunctionFrame,
    pub callers: &'a [FunctionFrame],
}

/// The instruction that is about to run.
#[derive(Clone, Copy)]
pub struct CurrentInstr<'a> {
    pub op: &'a Op,
    pub planned: &'a PlannedInstr,
    pub marks: u8,
    /// Its index in the program.
    pub at: u32,
    /// The lanes that its guard lets through.
    pub mask: Mask,
    /// How many instructions have run before it.
    pub clock: u64,
}

impl<'a> RunningGroup<'a> {
    #[inline(always)]
    pub fn site(&self, lanes: Mask, at: u32, clock: u64) -> WarpSite<'a> {
        let RunningGroup { kernel, block, warp, index, lanes: group, live, frame, callers } = *self;
        WarpSite { kernel, block, warp, index, lanes, group, live, at, clock, frame, callers }
    }
}

impl Warp {
    /// Interprets the first group, with the result of [`Warp::run_together`], or with `None` for a pause.
    #[inline(never)]
    pub fn interpret(
        &mut self,
        env: &mut Env<'_, '_>,
        block: &mut BlockMemory,
        schedule: Schedule,
    ) -> Option<Result<Mask, Box<TurnEnd>>> {
        let cpu = env.worker.cpu;
        if env.context.is_observed() {
            cpu.run(
                #[inline(always)]
                || self.interpret_as::<true, true>(env, block, schedule),
            )
        } else if env.kernel.is_traced {
            cpu.run(
                #[inline(always)]
                || self.interpret_as::<true, false>(env, block, schedule),
            )
        } else {
            cpu.run(
                #[inline(always)]
                || self.interpret_as::<false, false>(env, block, schedule),
            )
        }
    }

    #[inline(always)]
    fn interpret_as<const TRACED: bool, const OBSERVED: bool>(
        &mut self,
        env: &mut Env<'_, '_>,
        block: &mut BlockMemory,
        schedule: Schedule,
    ) -> Option<Result<Mask, Box<TurnEnd>>> {
        let kernel = env.kernel;
        let planned_code = &kernel.plan.code[..];
        // With equal lengths, one bounds check serves both.
        let code = &kernel.program.code[..planned_code.len()];
        let mut resumed = if TRACED { env.worker.resume_point.take() } else { None };
        let group = &mut self.groups[0];
        group.shaped_by = 0;
        let mut state = FrameState::new(self.storage.get_or_insert_default(), &group.frame, &mut self.skipped_faults);
        let running = RunningGroup {
            kernel,
            block: block.resident,
            warp: self.id,
            index: self.index,
            lanes: group.lanes,
            live: self.live,
            frame: &group.frame,
            callers: &group.callers,
        };
        let mut at = group.at;
        let mut clock = env.worker.clock;
        let mut stops = StopCheck::new(&running, env.worker.step, &mut group.is_reported, schedule.marks());
        let mut notifier = ObserverNotifier::<OBSERVED>::new(&running, at, clock, env);

        let mut is_paused = false;
        let result = loop {
            let planned = &planned_code[at as usize];
            let instr = &code[at as usize];
            let marks = planned.marks();
            // An instruction that was halted has passed these checks already.
            let resumed = resumed.take();
            if stops.is_watched(marks) && resumed.is_none() {
                if schedule.meets_other_group(planned, marks, at) {
                    break Ok(0);
                }
                if schedule.pauses && marks & mark::BLOCK_START != 0 && clock != env.worker.clock {
                    is_paused = true;
                    break Ok(0);
                }
                if TRACED
                    && marks & mark::INSTRUCTION_START != 0
                    && !stops.leaves_reported_place()
                    && let Some(end) = stops.check(&running, marks, instr.pc).or(Schedule::preemption(env, clock))
                {
                    break Err(end);
                }
            }
            let mask = state.guarded(planned.guard, running.lanes);
            let current = CurrentInstr { op: &instr.op, planned, marks, at, mask, clock };
            if TRACED && let Err(notified) = notifier.before(current, &running, resumed, &mut state, env, block) {
                let reported = (marks & mark::BREAKPOINT != 0).then(|| running.warp.first_of(running.lanes));
                env.worker.resume_point =
                    Some(ResumePoint { start: schedule.start, reported, notified, ..ResumePoint::default() });
                break Err(TurnEnd::Halted);
            }
            clock += 1;
            match state.execute::<TRACED, OBSERVED>(current, &running, &mut notifier, env, block) {
                Executed::Done => at += 1,
                Executed::Jump(target) => {
                    at = target;
                    if !Schedule::continues_after_jump(planned, &planned_code[at as usize], &mut self.fuel, env) {
                        break Ok(0);
                    }
                }
                Executed::Control => break Ok(mask),
                Executed::Fault(fault) => break Err(TurnEnd::Fault(fault)),
            }
        };
        if TRACED && clock != env.worker.clock {
            self.last_ran = clock;
        }
        group.at = at;
        env.worker.clock = clock;
        (!is_paused).then(|| result.map_err(Box::new))
    }
}
