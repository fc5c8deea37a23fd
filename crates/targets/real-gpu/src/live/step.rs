//! Runs one lane's warp to a goal, while the rest of the device stays halted.
//!
//! A single step costs as much as a whole run, so the warp runs to the nearest instructions at which something must be
//! decided: goals, breakpoints, barriers and exits. A run returns only when the warp traps, so every path must end at a
//! breakpoint.

use super::snapshot::slots;
use super::{LiveState, PerDevice};
use crate::api::{call, out, status};
use crate::gpu::{RealGpu, WarpState};
use crate::transport::{ApiCall, DriverRequest, DriverResponse};
use crate::{Error, Result};
use std::collections::BTreeSet;
use warpstep_cubin::{Cubin, InstructionKind};
use warpstep_gpu_interface::{BreakpointHit, GpuEvent, Inspect, Lane, Pc, StepGoal, WarpId};

/// Otherwise a step at a warp barrier would run the warp's other lanes for as long as they like.
const NO_STEP_OVER_WARP_BARRIERS: u32 = 1;

/// A step that another lane's breakpoint hit has interrupted, and that may be continued.
pub struct PendingStep {
    lane: Lane,
    start: WarpState,
    has_moved: bool,
}

fn needs_own_step(control: InstructionKind) -> bool {
    matches!(control, InstructionKind::Barrier(_) | InstructionKind::Exit)
}

/// Returns the first goal, barrier or exit on each path from an instruction.
fn next_stops(cubin: &Cubin, function: usize, index: u32, goals: &BTreeSet<Pc>) -> BTreeSet<Pc> {
    let flow = cubin.flow(function);
    let mut stops = BTreeSet::new();
    let mut may_leave_function = false;
    let mut to_visit = vec![index];
    let mut seen = BTreeSet::new();
    while let Some(index) = to_visit.pop() {
        may_leave_function |= matches!(
            cubin.instruction_kind(function, index),
            InstructionKind::Call | InstructionKind::Return | InstructionKind::IndirectBranch
        );
        for &next in flow[index as usize].successors.iter().filter(|&&next| seen.insert(next)) {
            let pc = Pc(cubin.functions[function].address_of(next));
            if goals.contains(&pc) || needs_own_step(cubin.instruction_kind(function, next)) {
                stops.insert(pc);
            } else {
                to_visit.push(next);
            }
        }
    }
    if may_leave_function {
        stops.extend(goals);
        for (number, code) in cubin.functions.iter().enumerate() {
            let special = (0..code.length()).filter(|&index| needs_own_step(cubin.instruction_kind(number, index)));
            stops.extend(
                special
                    .filter(|_| !code.is_kernel || number == function || !cubin.functions[function].is_kernel)
                    .map(|index| Pc(code.address_of(index))),
            );
        }
    }
    stops
}

impl RealGpu<LiveState> {
    pub(super) fn run_lane(&mut self, lane: Lane, goal: StepGoal<'_>) -> Result<GpuEvent> {
        let Some(start) = self.warps.get(&lane.warp).cloned() else { return Ok(GpuEvent::ThreadExited) };
        let mut step = self.source.step.take().filter(|step| step.lane == lane).unwrap_or(PendingStep {
            lane,
            start,
            has_moved: false,
        });
        let mut goals = self.source.requested.clone();
        if let StepGoal::AnyOf(pcs) = goal {
            goals.extend(pcs);
        }
        self.source.run_state.stepped = Some(lane);
        loop {
            if let Some(event) = self.source.queue.pop_front() {
                return Ok(event);
            }
            let state = self.warps.get(&lane.warp).filter(|state| state.is_in_block_of(&step.start));
            let Some((pc, state)) = self.pc(lane).zip(state) else { return Ok(GpuEvent::ThreadExited) };
            let is_active = lane.is_in(state.active);
            let lanes = state.active;
            step.has_moved |= pc.0 != step.start.pcs[lane.index as usize];
            if step.has_moved && is_active && self.source.requested.contains(&pc) {
                return Ok(GpuEvent::Breakpoints(vec![BreakpointHit { warp: lane.warp, lanes, pc }]));
            }
            if step.has_moved && is_active && (matches!(goal, StepGoal::Instruction) || goals.contains(&pc)) {
                return Ok(GpuEvent::Stepped);
            }
            let stops = match self.find_code(lane.warp.device, pc) {
                _ if is_active && matches!(goal, StepGoal::Instruction) => BTreeSet::new(),
                Some((cubin, function, index)) if is_active => next_stops(cubin, function, index, &goals),
                // Other lanes run first. Ours then resumes at its instruction, or after it if it waits there.
                Some(_) => {
                    [pc, pc.plus(1)].into_iter().filter(|&pc| self.find_code(lane.warp.device, pc).is_some()).collect()
                }
                // The lane is inside the driver's own code, such as printf.
                None => self
                    .stack(lane)
                    .iter()
                    .map(|call| call.plus(1))
                    .find(|&return_address| self.find_code(lane.warp.device, return_address).is_some())
                    .into_iter()
                    .collect(),
            };
            let (moved, has_run) = self.move_warp(lane.warp, stops)?;
            step.has_moved |= is_active && has_run;
            let mut hits = self.hits(moved.iter().copied().filter(|&warp| warp != lane.warp));
            if let Some(state) =
                self.warps.get(&lane.warp).filter(|state| !lane.is_in(state.active) && moved.contains(&lane.warp))
                && let Some(pc) = state.active_pc().filter(|pc| self.source.requested.contains(pc))
            {
                hits.push(BreakpointHit { warp: lane.warp, lanes: state.active, pc });
            }
            if !hits.is_empty() && self.source.queue.is_empty() {
                self.source.step = Some(step);
                return Ok(GpuEvent::Breakpoints(hits));
            }
        }
    }

    /// Runs a warp to one of `stops`, or for one instruction if there are none. Returns the warps that have moved, and
    /// whether this one ran.
    fn move_warp(
        &mut self,
        id @ WarpId { device, sm, slot }: WarpId,
        stops: BTreeSet<Pc>,
    ) -> Result<(Vec<WarpId>, bool)> {
        let state_before = self.warps[&id].clone();
        let pc = state_before
            .active_pc()
            .ok_or_else(|| Error("The warp has no active lanes, so it cannot be stepped.".into()))?;
        let control = self.control(device, pc);
        // A breakpoint at the warp's PC would stop it before it moves.
        let mut traps: BTreeSet<PerDevice> = self.breakpoints();
        traps.remove(&(device, pc.0));
        let single = call!(singleStepWarp(
            device,
            sm,
            slot,
            state_before.active.trailing_zeros(),
            1u32,
            NO_STEP_OVER_WARP_BARRIERS,
            out::<u64>()
        ));
        let in_block = |slot: &u32| {
            self.warps.get(&WarpId { device, sm, slot: *slot }).is_some_and(|other| other.is_in_block_of(&state_before))
        };
        let block: Vec<u32> = slots(u64::MAX).filter(in_block).collect();

        let run = match stops.first() {
            // The driver would take ten times as long to find out that the whole block must move.
            _ if matches!(control, InstructionKind::Barrier(_)) => {
                let waits = |&slot: &u32| {
                    let other = &self.warps[&WarpId { device, sm, slot }];
                    other.active_pc().is_some_and(|at| {
                        at == pc.plus(1)
                            || (!other.is_released
                                && matches!(self.control_before(device, at), InstructionKind::Barrier(_)))
                    })
                };
                let mask = block.iter().fold(0u64, |mask, slot| mask | 1 << slot);
                (!block.iter().any(waits)).then(|| call!(resumeWarpsUntilPC60(device, sm, mask, pc.plus(1).0)))
            }
            Some(first) if control != InstructionKind::Exit && !stops.contains(&pc) => {
                traps.extend(stops.iter().skip(1).map(|stop| (device, stop.0)));
                Some(call!(resumeWarpsUntilPC60(device, sm, 1u64 << slot, first.0)))
            }
            _ => None,
        };
        self.source.install_breakpoints(traps)?;
        if !run.map_or(Ok(false), |run| self.run_warps(run))? {
            self.source.install_breakpoints(&self.breakpoints() - &[(device, pc.0)].into())?;
            self.run_warps(single)?;
        }
        if !self.source.queue.is_empty() {
            return Ok((Vec::new(), false));
        }
        let moved = self.read_sm(device, sm)?;
        if matches!(control, InstructionKind::Barrier(_)) {
            let states = block.iter().map(|&slot| WarpId { device, sm, slot });
            if states.clone().all(|id| self.warps.get(&id).is_none_or(|state| state.active_pc() == Some(pc.plus(1)))) {
                states.for_each(|id| _ = self.warps.entry(id).and_modify(|state| state.is_released = true));
            }
        }
        let has_run = moved.contains(&id) || moved.is_empty();
        Ok((moved, has_run))
    }

    /// Returns false if the warps wait at a barrier, which only a single step gets them past.
    fn run_warps(&mut self, call: ApiCall) -> Result<bool> {
        let slot = call.slot;
        match self.source.api.request(DriverRequest::Step(call))? {
            DriverResponse::Reply(reply) => return Ok(reply.check(slot, status::WARPS_CANNOT_RESUME)?.status == 0),
            DriverResponse::Exited(exit) => self.source.queue.push_back(GpuEvent::Exited(exit)),
            _ => {
                // Interrupting a step lets the whole device run for a moment.
                self.source.run_state.is_halted = false;
                self.halt_for(GpuEvent::Interrupted)?;
            }
        }
        Ok(true)
    }

    /// Moves a stepped warp off a breakpoint. On resuming, the driver does that only for a warp that hit the
    /// breakpoint.
    pub(super) fn step_off_breakpoint(&mut self) -> Result {
        if let Some(lane) = self.source.run_state.stepped.take()
            && let Some(state) = self.warps.get(&lane.warp)
            && state.active_pc().is_some_and(|pc| self.source.requested.contains(&pc))
        {
            let (moved, _) = self.move_warp(lane.warp, BTreeSet::new())?;
            let hits = self.hits(moved.into_iter());
            self.source.queue.extend((!hits.is_empty()).then_some(GpuEvent::Breakpoints(hits)));
        }
        Ok(())
    }
}
