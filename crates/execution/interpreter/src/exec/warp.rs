//! Decides which lanes of a warp run next, and runs the instructions that split or join them.
//!
//! Lanes at one instruction with one call stack form a group. The group that is furthest behind runs, so that divergent
//! lanes meet again. A group that seems to wait for another is deferred until the rest have had their turn, so that a
//! spin lock within a warp ends.

use super::block::BlockMemory;
use super::collective::mask_where;
use super::{Env, LaneFault, LaunchedKernel, Worker};
use crate::observer::{ResidentBlock, WarpSite};
use crate::plan::{ExecutionPlan, mark};
use crate::storage::{FunctionFrame, WarpStorage};
use warpstep_gpu_interface::{BreakpointHit, FaultCause, Mask, Pc, WaitReason, WarpId};
use warpstep_ir::{Op, Program};

/// A warp's fuel for one turn. A loop iteration or a call costs one unit.
pub const FUEL_PER_TURN: i32 = 1024;
/// The cost of a loop iteration in which the warp polled.
pub const POLL_COST: i32 = FUEL_PER_TURN / 4;
/// A group that does not poll is deferred only after this many turns, since lanes that overtake it may never rejoin it.
const TURNS_BEFORE_DEFERRING: u32 = 16;

#[derive(Clone)]
pub struct Warp {
    pub id: WarpId,
    /// The warp's index within its block.
    pub index: u32,
    pub launched: Mask,
    pub live: Mask,
    /// The running group is the first.
    pub groups: Vec<Group>,
    /// The warp gets its storage when it first runs.
    pub storage: Option<Box<WarpStorage>>,
    pub fuel: i32,
    /// The turns since a group was last deferred. This is part of the warp's state, as it decides who runs next.
    pub turns: u32,
    /// The clock after its last instruction, or 0. Only traced launches keep it.
    pub last_ran: u64,
    /// How many faulting accesses it has skipped.
    pub skipped_faults: u32,
}

/// Lanes that stand at one instruction with one call stack.
#[derive(Clone)]
pub struct Group {
    pub lanes: Mask,
    /// The index in the program of their next instruction.
    pub at: u32,
    pub frame: FunctionFrame,
    /// The frames of the calling functions, outermost first.
    pub callers: Vec<FunctionFrame>,
    pub waits_for: Option<WaitReason>,
    /// At a barrier, this is how many threads must arrive. `None` stands for the whole block.
    pub expected_threads: Option<u32>,
    /// Whether the other groups run first.
    pub is_deferred: bool,
    /// Whether the debugger has seen the lanes here, so that they do not stop again until they have moved.
    pub is_reported: bool,
    /// The compiled code whose shapes the lanes' registers are known to have, or 0.
    pub shaped_by: u32,
}

/// Why a warp's turn ended.
pub enum TurnEnd {
    /// All its lanes wait or have exited.
    Idle,
    OutOfFuel,
    Halted,
    Breakpoint(BreakpointHit),
    Stepped,
    SteppedThreadExited,
    Fault(Box<LaneFault>),
}

impl Group {
    /// All frames, outermost first.
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = &FunctionFrame> {
        self.callers.iter().chain([&self.frame])
    }

    /// The index in the program at which each frame stands, outermost first.
    pub fn positions(&self) -> impl DoubleEndedIterator<Item = u32> {
        let mut frames = self.frames();
        frames.next();
        frames.map(|frame| frame.call).chain([self.at])
    }

    /// One of those positions.
    #[inline(always)]
    fn position(&self, depth: usize) -> u32 {
        if depth >= self.callers.len() { self.at } else { self.callers.get(depth + 1).unwrap_or(&self.frame).call }
    }

    pub fn pc(&self, program: &Program) -> Pc {
        program.code[self.at as usize].pc
    }

    fn can_run(&self) -> bool {
        self.waits_for.is_none() && !self.is_deferred
    }
}

impl Warp {
    pub fn new(id: WarpId, index: u32, launched: Mask) -> Warp {
        Warp {
            id,
            index,
            launched,
            live: 0,
            groups: Vec::new(),
            storage: None,
            fuel: 0,
            turns: 0,
            last_ran: 0,
            skipped_faults: 0,
        }
    }

    /// Puts all lanes at the kernel's first instruction.
    pub fn restart(&mut self, program: &Program) {
        let frame = FunctionFrame { end: program.routines[0].size, ..FunctionFrame::default() };
        self.live = self.launched;
        self.turns = 0;
        self.last_ran = 0;
        self.skipped_faults = 0;
        self.groups.push(Group {
            lanes: self.live,
            at: 0,
            frame,
            callers: Vec::new(),
            waits_for: None,
            expected_threads: None,
            is_deferred: false,
            is_reported: false,
            shaped_by: 0,
        });
    }

    pub fn group_of(&self, lane: u32) -> Option<usize> {
        self.groups.iter().position(|group| group.lanes.unbounded_shr(lane) & 1 == 1)
    }

    /// The warp's storage. It reuses that of a warp which has ended, if there is any.
    #[inline(always)]
    pub fn storage(&mut self, worker: &mut Worker, kernel: &LaunchedKernel) -> &mut WarpStorage {
        match &mut self.storage {
            Some(storage) => storage,
            none => {
                let storage = none.insert(worker.spare_storage.take());
                storage.enter_kernel(&self.groups[0].frame, &kernel.plan.liveness);
                storage
            }
        }
    }

    /// Gives the warp a turn, or resumes the turn that was halted.
    #[inline(always)]
    pub fn run(&mut self, env: &mut Env<'_, '_>, block: &mut BlockMemory) -> TurnEnd {
        let mut is_resuming = env.worker.resume_point.is_some();
        if !is_resuming {
            env.worker.activity.polled = false;
            if env.kernel.seed.is_some() {
                // The time slice is mostly short, and sometimes long.
                let random = super::hash(env.worker.round_seed, env.worker.clock);
                env.worker.preempt_at = env.worker.clock + 1 + (random >> 32) % (2 << (random % 12));
            }
        }
        loop {
            if !std::mem::take(&mut is_resuming) {
                if !self.pick(&env.kernel.plan) {
                    if self.live == 0 {
                        env.worker.spare_storage.give(self.storage.take());
                    }
                    return TurnEnd::Idle;
                }
                if self.fuel <= 0 {
                    let must_defer =
                        self.fuel <= -POLL_COST || self.turns == TURNS_BEFORE_DEFERRING || self.groups.len() == 1;
                    self.groups[0].is_deferred = must_defer;
                    self.turns = if must_defer { 0 } else { self.turns + 1 };
                    return TurnEnd::OutOfFuel;
                }
            }
            let result = match self.run_together(env, block) {
                Ok(0) => Ok(()),
                Ok(mask) => self.control(mask, env, block),
                Err(end) => Err(end),
            };
            if let Err(end) = result {
                return *end;
            }
        }
    }

    /// The site of a group whose operation has just been counted on the clock.
    pub fn site<'a>(
        &'a self,
        group: usize,
        kernel: &'a LaunchedKernel,
        block: ResidentBlock,
        clock: u64,
    ) -> WarpSite<'a> {
        let Group { lanes, at, ref frame, ref callers, .. } = self.groups[group];
        let warp = self.id;
        let index = self.index;
        let live = self.live;
        WarpSite { kernel, block, warp, index, lanes, group: lanes, live, at, clock: clock - 1, frame, callers }
    }

    /// Joins groups that have met, and moves the one to run to the front. Returns false if none can run.
    #[inline(always)]
    fn pick(&mut self, plan: &ExecutionPlan) -> bool {
        if let [only] = &mut self.groups[..] {
            only.is_deferred = false;
            return only.can_run();
        }
        !self.groups.is_empty() && self.pick_among_many(plan)
    }

    fn pick_among_many(&mut self, plan: &ExecutionPlan) -> bool {
        self.join(plan);
        if !self.groups.iter().any(Group::can_run) {
            self.groups.iter_mut().for_each(|group| group.is_deferred = false);
        }
        let rank = |at: u32| plan.rank(at);
        let best = self.groups.iter().enumerate().filter(|(_, group)| group.can_run()).min_by(|(_, a), (_, b)| {
            let order = match a.callers.is_empty() && b.callers.is_empty() {
                true => rank(a.at).cmp(&rank(b.at)),
                false => a.positions().map(rank).cmp(b.positions().map(rank)),
            };
            order.then(a.is_reported.cmp(&b.is_reported))
        });
        best.map(|(index, _)| index).inspect(|&index| self.groups.swap(0, index)).is_some()
    }

    fn join(&mut self, plan: &ExecutionPlan) {
        for later in (1..self.groups.len()).rev() {
            let (earlier, [group, ..]) = self.groups.split_at_mut(later) else { continue };
            let has_breakpoint = || plan.marks(group.at) & mark::BREAKPOINT != 0;
            let same_place = earlier.iter_mut().find(|other| {
                (other.at, other.waits_for) == (group.at, group.waits_for)
                    && other.frame.is_same_call(&group.frame)
                    && other.callers == group.callers
                    && (other.is_reported == group.is_reported || !has_breakpoint())
            });
            if let Some(same_place) = same_place {
                same_place.lanes |= group.lanes;
                same_place.shaped_by = 0;
                if group.frame.end.stack > same_place.frame.end.stack {
                    same_place.frame = group.frame;
                }
                same_place.is_deferred &= group.is_deferred;
                same_place.is_reported |= group.is_reported;
                self.groups.swap_remove(later);
            }
        }
    }

    /// The rank at which another group may be waiting for the running one, within its function at this depth of calls.
    #[inline(always)]
    pub fn meeting_rank(&self, plan: &ExecutionPlan, depth: usize) -> u32 {
        let own = self.groups[0].callers.get(depth).unwrap_or(&self.groups[0].frame);
        let rank = |group: &Group| {
            let frame = group.callers.get(depth).or((group.callers.len() == depth).then_some(&group.frame))?;
            (group.waits_for.is_none() && frame.is_same_call(own)).then(|| plan.rank(group.position(depth)))
        };
        let mut lowest = u32::MAX;
        for group in &self.groups[1..] {
            lowest = lowest.min(rank(group).unwrap_or(u32::MAX));
        }
        lowest
    }

    /// Moves some of a group's lanes to a new group, and returns that one. If they are all its lanes, it returns the
    /// group itself.
    pub fn split(&mut self, index: usize, lanes: Mask) -> &mut Group {
        if lanes == self.groups[index].lanes {
            return &mut self.groups[index];
        }
        self.groups[index].lanes &= !lanes;
        let group = &self.groups[index];
        let callers = if group.callers.is_empty() { Vec::new() } else { group.callers.clone() };
        let group = Group { lanes, callers, ..*group };
        self.groups.push_mut(group)
    }

    /// Leaves the running group where it is, to try its instruction again. A deadlock then shows as any other spin does.
    pub fn poll_again(&mut self, env: &mut Env<'_, '_>) {
        self.groups[0].is_reported = true;
        env.worker.activity.polled = true;
        Warp::charge_iteration(&mut self.fuel, env);
    }

    /// Charges fuel for one iteration of a loop.
    #[inline(always)]
    pub fn charge_iteration(fuel: &mut i32, env: &mut Env<'_, '_>) {
        let activity = &mut env.worker.activity;
        let polled = std::mem::take(&mut activity.polled);
        activity.any_polled |= polled;
        // Running out while polling overshoots, which tells `run` why the turn ended.
        *fuel = match polled {
            true if *fuel <= POLL_COST => -POLL_COST,
            true => *fuel - POLL_COST,
            false => *fuel - 1,
        };
    }

    /// Runs, in the lanes of `mask`, an instruction that changes the groups. The running group's other lanes skip it.
    #[inline(always)]
    fn control(&mut self, mask: Mask, env: &mut Env<'_, '_>, block: &mut BlockMemory) -> Result<(), Box<TurnEnd>> {
        let program = &*env.kernel.program;
        let instr = &program.code[self.groups[0].at as usize];
        let skipping = self.groups[0].lanes & !mask;
        if skipping != 0 {
            self.split(0, skipping).at += 1;
        }
        let first = mask.trailing_zeros() as usize;
        let result = match &instr.op {
            Op::Jump(target) => {
                self.jump(mask, *target, env);
                Ok(())
            }
            Op::JumpTable(index, targets) => {
                let indexes = self.registers(0).row::<u32>(*index);
                let alike = self.keep_lanes_like_first(|lane| indexes[lane].into());
                let target = targets
                    .get(indexes[first] as usize)
                    .ok_or_else(|| LaneFault::new(first, FaultCause::BadTarget(indexes[first].into())));
                target.map(|&target| self.jump(alike, target, env))
            }
            Op::Call(call) => self.call(call, env, block),
            Op::Return if !self.groups[0].callers.is_empty() => {
                self.leave(env, block);
                Ok(())
            }
            Op::Return | Op::Exit => return self.exit(env, block),
            Op::Barrier(barrier) => self.arrive(barrier, block),
            Op::Collective(_) => {
                self.groups[0].waits_for = Some(WaitReason::Lanes);
                self.complete_collectives(env, block.resident);
                Ok(())
            }
            &Op::Wait(wait) => {
                self.wait_for_products(wait.leaves, env, block);
                Ok(())
            }
            Op::GrowStack(growth) => self.grow_stack(growth, env).map_err(|cause| LaneFault::new(first, cause)),
            &Op::ShrinkStack(end) => {
                self.shrink_stack(end, program);
                Ok(())
            }
            Op::ClusterArrive { .. } => {
                self.arrive_in_cluster(env, block);
                Ok(())
            }
            Op::ClusterWait => {
                self.wait_in_cluster(env, block);
                Ok(())
            }
            // Under a debugger, the lanes have already stopped at the mark.
            Op::Break if env.kernel.plan.marks(self.groups[0].at) & mark::BREAKPOINT != 0 => {
                self.groups[0].at += 1;
                Ok(())
            }
            Op::Unsupported(reason) => Err(LaneFault::new(first, FaultCause::Unsupported(reason.to_string()))),
            _ => Err(LaneFault::new(first, FaultCause::Trap)),
        };
        result.map_err(|fault| Box::new(TurnEnd::Fault(fault)))
    }

    /// Leaves in the running group the lanes that agree with its first; the others run the instruction later.
    pub fn keep_lanes_like_first(&mut self, value: impl Fn(usize) -> u64) -> Mask {
        let mask = self.groups[0].lanes;
        let wanted = value(mask.trailing_zeros() as usize);
        let others = mask_where(mask, |lane| value(lane) != wanted);
        if others != 0 {
            self.split(0, others).is_reported = true;
        }
        mask & !others
    }

    fn jump(&mut self, lanes: Mask, target: u32, env: &mut Env<'_, '_>) {
        let plan = &env.kernel.plan;
        let from = std::mem::replace(&mut self.split(0, lanes).at, target);
        if plan.code[target as usize].lowest_ahead <= plan.rank(from) {
            Warp::charge_iteration(&mut self.fuel, env);
        }
    }

    fn exit(&mut self, env: &mut Env<'_, '_>, block: &BlockMemory) -> Result<(), Box<TurnEnd>> {
        let lanes = self.groups[0].lanes;
        if self.groups.len() == 1 {
            self.groups.clear()
        } else {
            drop(self.groups.swap_remove(0))
        }
        self.live &= !lanes;
        env.worker.activity.progressed = true;
        if !self.groups.is_empty() {
            self.complete_collectives(env, block.resident);
        }
        match env.worker.step {
            Some(step) if step.lane.warp == self.id && lanes >> step.lane.index & 1 == 1 => {
                Err(Box::new(TurnEnd::SteppedThreadExited))
            }
            _ => Ok(()),
        }
    }

    /// The registers of a group's innermost frame.
    #[inline(always)]
    pub fn registers(&mut self, group: usize) -> super::Registers<'_> {
        let FunctionFrame { start, end, .. } = self.groups[group].frame;
        self.storage.get_or_insert_default().frame(start, end).0
    }
}
