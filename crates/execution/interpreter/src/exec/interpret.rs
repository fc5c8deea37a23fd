//! The inner loop: runs one group of lanes for as long as they stay together in one function.

use super::access::Access;
use super::block::BlockMemory;
use super::warp::{Pause, Warp};
use super::{Announced, Env, Suspension};
use super::{collective, tile};
use crate::memory::{HalfWarp, Offsets, Span};
use crate::observer::{Attention, Site};
use crate::plan::{Handler, PATTERN_SLOTS, SharedLoad, mark};
use crate::storage::{Assigned, Registers, Word};
use warpstep_gpu_interface::{Dim3, Hit, Mask, WARP_SIZE, WarpId};
use warpstep_ir::{Compute, Op, Operation, Reg, Special, Src, outcome};

impl Warp {
    /// Returns the lanes that are to run the control instruction at which the group now stands. None at all means only
    /// that it is time to pick a group again.
    pub fn interpret(&mut self, env: &mut Env<'_, '_>, block: &mut BlockMemory) -> Result<Mask, Pause> {
        let cpu = env.worker.cpu;
        if env.world.is_observed() {
            cpu.run(
                #[inline(always)]
                || self.run_together::<true, true>(env, block),
            )
        } else if env.kernel.is_traced {
            cpu.run(
                #[inline(always)]
                || self.run_together::<true, false>(env, block),
            )
        } else {
            cpu.run(
                #[inline(always)]
                || self.run_together::<false, false>(env, block),
            )
        }
    }

    #[inline(always)]
    fn run_together<const TRACED: bool, const OBSERVED: bool>(
        &mut self,
        env: &mut Env<'_, '_>,
        block: &mut BlockMemory,
    ) -> Result<Mask, Pause> {
        let program = &*env.kernel.program;
        let plan = &*env.kernel.plan;
        let meeting_rank = self.meeting_rank(plan);
        self.storage(&mut env.worker.spare);
        let group = &mut self.groups[0];
        let storage = self.storage.get_or_insert_default();
        let (mut registers, mut stack, mut assigned) = storage.frame(group.frame.start, group.frame.end);
        let lanes = group.lanes;
        let mut at = group.at;
        let mut clock = env.worker.clock;
        let mut resumed = if TRACED { env.worker.suspended.take() } else { None };
        let start = resumed.map_or(at, |resumed| resumed.start);
        // Writing to lanes that have exited harms nothing, and lets a partial warp write whole rows.
        let exited = !self.live;
        let seat = block.seat;
        let kernel = env.kernel;
        let warp = self.id;
        let index = self.index;
        let live = self.live;
        let frame = &group.frame;
        let callers = &group.callers[..];
        let site = |mask, at, clock| Site {
            kernel,
            block: seat,
            warp,
            index,
            lanes: mask,
            group: lanes,
            live,
            at,
            clock,
            frame,
            callers,
        };
        let mut attention = if OBSERVED { env.world.attention(&site(lanes, at, clock)) } else { Attention::default() };
        let mut next_look = env.world.deadline.min(env.world.soft_deadline);

        let step = env.worker.step.filter(|step| step.lane.warp == self.id && lanes >> step.lane.index & 1 == 1);
        let stop_marks = mark::BREAKPOINT | step.map_or(0, |step| step.until);
        let usual_marks = stop_marks
            | if meeting_rank == u32::MAX { 0 } else { mark::JOIN }
            | if kernel.seed.is_some() { mark::BEGINS } else { 0 };
        let mut watched = usual_marks | if group.is_reported { mark::BEGINS } else { 0 };

        let mut patterns = [None; PATTERN_SLOTS];
        let result = loop {
            let instr = &plan.code[at as usize];
            let op = &program.code[at as usize].op;
            let marks = instr.marks();
            let resumed = resumed.take();
            if marks & watched != 0 && resumed.is_none() {
                if marks & mark::JOIN != 0 && instr.rank >= meeting_rank && at != start {
                    break Ok(0);
                }
                if TRACED && marks & mark::BEGINS != 0 {
                    if std::mem::take(&mut group.is_reported) {
                        watched = usual_marks;
                    } else if marks & mark::BREAKPOINT != 0 {
                        group.is_reported = true;
                        break Err(Pause::Breakpoint(Hit { warp: self.id, lanes, pc: program.code[at as usize].pc }));
                    } else if marks & stop_marks != 0 {
                        break Err(Pause::Stepped);
                    } else if clock >= env.worker.preempt_at && env.worker.salt != 0 {
                        break Err(Pause::OutOfFuel);
                    }
                }
            }
            let mask = instr.guard.map_or(lanes, |guard| {
                lanes
                    & (registers.truths(Src::Reg(Reg::Predicate(guard.predicate)))
                        ^ Mask::from(guard.is_negated).wrapping_neg())
            });
            if TRACED {
                let mut announced = resumed.map_or(Announced::Nothing, |resumed| resumed.announced);
                let mut halts = clock >= next_look && (clock >= env.world.deadline || marks & mark::BEGINS != 0);
                if OBSERVED && !halts && !attention.halts {
                    let is_access = matches!(op, Op::Load(_) | Op::Store(_) | Op::Atomic(_));
                    let is_sync = matches!(op, Op::Fence { .. } | Op::Barrier(_) | Op::ClusterArrive | Op::ClusterWait);
                    if (attention.operations || is_sync || marks & mark::PROBE != 0) && announced < Announced::Operation
                    {
                        let site = site(mask, at, clock);
                        env.world.tell(|observer| observer.operation(&site, &registers));
                        (attention, announced) = (env.world.attention(&site), Announced::Operation);
                    }
                    if is_access && mask != 0 && attention.accesses && !attention.halts && announced < Announced::Access
                    {
                        let site = site(mask, at, clock);
                        let forgiven = &mut self.forgiven;
                        let is_passed = matches!(instr.handler, Handler::SharedLoad(SharedLoad { base, offset, .. }) if mask == !0
                        && with_shared_offsets(&registers, base, offset, HalfWarp::both).is_some_and(|halves| {
                            env.world.observers.iter_mut().flatten().all(|observer| observer.passes_shared_read(&site, halves))
                        }));
                        if !is_passed {
                            Access { registers: &mut registers, stack: &mut stack, block, env, forgiven }
                                .announce(op, &site);
                            (attention, announced) = (env.world.attention(&site), Announced::Access);
                        }
                    }
                    if attention.halts_soon {
                        (env.world.soft_deadline, next_look) = (0, 0);
                    }
                }
                halts |= OBSERVED && attention.halts;
                if halts {
                    let reported = (marks & mark::BREAKPOINT != 0).then(|| warp.first_of(lanes));
                    env.worker.suspended = Some(Suspension { start, reported, announced, ..Suspension::default() });
                    break Err(Pause::Halted);
                }
            }
            clock += 1;
            match &instr.handler {
                _ if mask == 0 => {}
                Handler::Nothing => {}
                Handler::Compute(code) => code(&mut registers, mask | exited),
                Handler::Waypoint(register) => {
                    registers.set_row(Reg::Wide(*register), &[clock; WARP_SIZE], mask | exited)
                }
                Handler::Read(to, special) => {
                    let place = Place {
                        block: seat.index,
                        rank: block.rank,
                        warp: self.id,
                        index: self.index,
                        frame: stack.frame,
                        mask,
                        clock,
                    };
                    read_special(*special, *to, &mut registers, place, env);
                }
                Handler::Collective
                    if !TRACED
                        && mask == live
                        && let Op::Collective(collective) = op
                        && collective::complete_converged(collective, &mut registers, mask) => {}
                Handler::Sleep => env.worker.activity.polled = true,
                Handler::SharedLoad(SharedLoad { to, base, offset, slot, reuses_pattern, following })
                    if mask == !0
                        && let Some(words) = {
                            let known = &mut patterns[usize::from(*slot) % PATTERN_SLOTS];
                            if !reuses_pattern || known.is_none() {
                                *known = pattern(&registers, *base, *offset);
                            }
                            let span = Span::of_words(&mut block.shared.words, block.shared_size);
                            if let Some(halves) = *known { span.regular_words(halves, *offset as u32) } else { None }
                        } =>
                {
                    u32::rows_mut(&mut registers)[*to as usize].0 = words;
                    if !TRACED && !following.is_empty() {
                        let shared = Span::of_words(&mut block.shared.words, block.shared_size);
                        let done = tile::run(following, u32::rows_mut(&mut registers), shared, patterns);
                        (at, clock) = (at + done as u32, clock + done as u64);
                    }
                }
                Handler::Access | Handler::SharedLoad(_) => {
                    let forgiven = &mut self.forgiven;
                    let mut access = Access { registers: &mut registers, stack: &mut stack, block, env, forgiven };
                    if let Err(trouble) = access.run::<TRACED>(op, mask) {
                        break Err(Pause::Fault(trouble));
                    }
                }
                Handler::Compound(body) => {
                    let site = site(mask, at, clock - 1);
                    let forgiven = &mut self.forgiven;
                    let mut access = Access { registers: &mut registers, stack: &mut stack, block, env, forgiven };
                    if let Err(trouble) = access.run_compound(op, body, site) {
                        break Err(Pause::Fault(trouble));
                    }
                    if OBSERVED {
                        attention = env.world.attention(&site);
                        if attention.halts_soon {
                            (env.world.soft_deadline, next_look) = (0, 0);
                        }
                    }
                }
                Handler::Jump(target) if mask == lanes => {
                    at = *target;
                    if plan.rank(at) <= instr.rank {
                        Warp::spend(&mut self.fuel, env);
                        if self.fuel <= 0 {
                            break Ok(0);
                        }
                    }
                    continue;
                }
                _ => {
                    if TRACED {
                        note_assigned(op, &mut assigned, mask);
                    }
                    break Ok(mask);
                }
            }
            if TRACED {
                note_assigned(op, &mut assigned, mask);
            }
            at += 1;
        };
        if TRACED && clock != env.worker.clock {
            self.last_ran = clock;
        }
        (group.at, env.worker.clock) = (at, clock);
        result
    }
}

/// How the lanes' addresses lie, if regularly, before a number that is added to each.
#[inline(always)]
fn pattern(registers: &Registers<'_>, base: Reg, offset: u64) -> Option<[HalfWarp; 2]> {
    with_shared_offsets(
        registers,
        base,
        offset,
        #[inline(always)]
        |offsets, shift| HalfWarp::both(offsets, shift.wrapping_sub(offset as u32)),
    )
}

/// Gives `then` the lanes' offsets, and a number to add to each.
#[inline(always)]
fn with_shared_offsets<T>(
    registers: &Registers<'_>,
    base: Reg,
    offset: u64,
    then: impl FnOnce(&Offsets, u32) -> Option<T>,
) -> Option<T> {
    match base {
        Reg::Narrow(index) => then(&u32::rows(registers)[index as usize].0, offset as u32),
        Reg::Wide(index) => {
            let row = &u64::rows(registers)[index as usize].0;
            let mut offsets = [0; WARP_SIZE];
            let mut all = 0;
            for lane in 0..WARP_SIZE {
                let own = row[lane].wrapping_add(offset);
                (offsets[lane], all) = (own as u32, all | own);
            }
            if all >> 32 == 0 { then(&offsets, 0) } else { None }
        }
        Reg::Predicate(_) => None,
    }
}

#[inline(always)]
fn note_assigned(op: &Op, assigned: &mut Assigned<'_>, mask: Mask) {
    match op {
        // The compiler copies a variable that has no value yet from a register that it never writes.
        Op::Compute(compute, ..)
            if let Compute { function, to, from: [Src::Reg(from), ..] } = &**compute
                && function.operation == Operation::Move =>
        {
            let copied = *assigned.of(*from) & mask;
            *assigned.of(*to) = *assigned.of(*to) & !mask | copied;
        }
        Op::Repeat(repeat) => repeat.body.iter().for_each(|op| op.destinations(|to| *assigned.of(to) |= mask)),
        _ => op.destinations(|to| *assigned.of(to) |= mask),
    }
}

/// Where and when an instruction runs.
#[derive(Clone, Copy)]
struct Place {
    block: Dim3,
    rank: u32,
    warp: WarpId,
    /// Of the warp within its block.
    index: u32,
    frame: u32,
    mask: Mask,
    clock: u64,
}

#[inline(always)]
fn read_special(special: Special, to: Reg, registers: &mut Registers<'_>, place: Place, env: &Env<'_, '_>) {
    let launch = &env.kernel.launch;
    let uniform: u64 = match special {
        Special::Thread(axis) => {
            return registers.set_row(to, &env.worker.thread_indexes[place.index as usize][axis], place.mask);
        }
        Special::Lane => return registers.set_row(to, &std::array::from_fn(|lane| lane as u32), place.mask),
        Special::LaneMask(wanted) => {
            let mask_of = |lane: usize| {
                let parts =
                    [(outcome::LESS, (1 << lane) - 1), (outcome::EQUAL, 1 << lane), (outcome::GREATER, !1 << lane)];
                parts.iter().filter(|(outcome, _)| wanted & outcome != 0).fold(0u32, |all, (_, part)| all | part)
            };
            return registers.set_row(to, &std::array::from_fn(mask_of), place.mask);
        }
        Special::BlockExtent(axis) => launch.block.0[axis].into(),
        Special::Block(axis) => place.block.0[axis].into(),
        Special::GridExtent(axis) => launch.grid.0[axis].into(),
        Special::Active => place.mask.into(),
        Special::Warp => place.warp.slot.into(),
        Special::Sm => place.warp.sm.into(),
        Special::LaunchNumber => launch.number + 1,
        // About the nanoseconds that an instruction takes here, so a loop that waits for a time takes about that time.
        Special::Clock => place.clock * 16,
        Special::DynamicSharedSize => env.kernel.dynamic_shared.into(),
        Special::TotalSharedSize => env.kernel.shared_end() - env.kernel.program.shared_gaps,
        Special::Cluster(axis) => (place.block.0[axis] / env.kernel.cluster_extent().0[axis]).into(),
        Special::ClusterCount(axis) => env.kernel.clusters().0[axis].into(),
        Special::BlockInCluster(axis) => (place.block.0[axis] % env.kernel.cluster_extent().0[axis]).into(),
        Special::ClusterExtent(axis) => env.kernel.cluster_extent().0[axis].into(),
        Special::ClusterRank => place.rank.into(),
        Special::ClusterSize => env.kernel.cluster_size() as u64,
        Special::IsExplicitCluster => env.kernel.cluster.is_some().into(),
        Special::Workspace(position) => env.kernel.workspace >> position,
        Special::Frame(offset) => place.frame.wrapping_add(offset).into(),
    };
    match to {
        Reg::Wide(_) => registers.set_row(to, &[uniform; WARP_SIZE], place.mask),
        _ => registers.set_row(to, &[uniform as u32; WARP_SIZE], place.mask),
    }
}
