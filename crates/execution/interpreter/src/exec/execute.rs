//! Executes one operation for the running group of lanes, by the handler that the plan chose for it.

use super::access::WarpMemory;
use super::block::BlockMemory;
use super::inner_loop::{CurrentInstr, RunningGroup};
use super::observe::ObserverNotifier;
use super::special::SpecialReader;
use super::{Env, LaneFault, collective};
use crate::plan::Handler;
use crate::storage::{Assigned, FunctionFrame, Registers, Stack, WarpStorage};
use warpstep_gpu_interface::{Mask, WARP_SIZE};
use warpstep_ir::{Compute, Guard, Op, Operation, Reg, Src};

/// The part of a warp that the operations of its running function work on.
pub struct FrameState<'a> {
    pub registers: Registers<'a>,
    stack: Stack<'a>,
    assigned: Assigned<'a>,
    skipped_faults: &'a mut u32,
}

/// What the inner loop must do after [`FrameState::execute`].
pub enum Executed {
    Done,
    /// The whole group jumps to this instruction.
    Jump(u32),
    /// The operation changes the warp's groups, so the warp must run it.
    Control,
    Fault(Box<LaneFault>),
}

impl<'a> FrameState<'a> {
    #[inline(always)]
    pub fn new(storage: &'a mut WarpStorage, frame: &FunctionFrame, skipped_faults: &'a mut u32) -> Self {
        let (registers, stack, assigned) = storage.frame(frame.start, frame.end);
        FrameState { registers, stack, assigned, skipped_faults }
    }

    /// Those of the lanes that a guard lets through.
    #[inline(always)]
    pub fn guarded(&self, guard: Option<Guard>, lanes: Mask) -> Mask {
        let Some(Guard { predicate, is_negated }) = guard else { return lanes };
        let truths = self.registers.truths(Src::Reg(Reg::Predicate(predicate)));
        lanes & if is_negated { !truths } else { truths }
    }

    #[inline(always)]
    pub fn access<'s, 'e, 'w>(
        &'s mut self,
        env: &'s mut Env<'e, 'w>,
        block: &'s mut BlockMemory,
    ) -> WarpMemory<'s, 'a, 'e, 'w> {
        WarpMemory {
            registers: &mut self.registers,
            stack: &mut self.stack,
            block,
            env,
            skipped_faults: self.skipped_faults,
        }
    }

    /// With `TRACED`, this tracks assignments for a debugger.
    #[inline(always)]
    pub fn execute<const TRACED: bool, const OBSERVED: bool>(
        &mut self,
        instr: CurrentInstr<'_>,
        group: &RunningGroup<'_>,
        notifier: &mut ObserverNotifier<OBSERVED>,
        env: &mut Env<'_, '_>,
        block: &mut BlockMemory,
    ) -> Executed {
        let CurrentInstr { op, mask, .. } = instr;
        // Writing to lanes that have exited harms nothing, and lets a partial warp write whole rows.
        let writable = mask | !group.live;
        match &instr.planned.handler {
            _ if mask == 0 => {}
            Handler::Nothing => {}
            Handler::Compute(code) => code(&mut self.registers, writable),
            &Handler::Waypoint(register) => {
                self.registers.set_row(Reg::Wide(register), &[instr.clock + 1; WARP_SIZE], writable)
            }
            &Handler::Read(to, special) => {
                let reader = SpecialReader {
                    group,
                    cluster_rank: block.rank,
                    frame: self.stack.frame,
                    mask,
                    clock: instr.clock + 1,
                    slept: block.slept(group.index),
                };
                reader.read(special, to, &mut self.registers, env.worker);
            }
            Handler::Collective
                if mask == group.live
                    && let Op::Collective(collective) = op
                    && notifier.may_skip(collective, &self.registers, mask, env)
                    && collective::complete_converged(collective, &mut self.registers, mask) => {}
            &Handler::Sleep(time) => {
                block.sleep(group.index, self.registers.get(time, mask.trailing_zeros() as usize));
                env.worker.activity.polled = true;
            }
            Handler::Access => {
                if let Err(fault) = self.access(env, block).run::<TRACED>(op, mask) {
                    return Executed::Fault(fault);
                }
            }
            Handler::Compound(body) => {
                let site = group.site(mask, instr.at, instr.clock);
                if let Err(fault) = self.access(env, block).run_compound(op, body, site) {
                    return Executed::Fault(fault);
                }
                notifier.refresh(&site, env);
            }
            &Handler::Jump(target) if mask == group.lanes => return Executed::Jump(target),
            Handler::Jump(_) | Handler::Collective | Handler::Control => {
                self.note_assigned::<TRACED>(op, mask);
                return Executed::Control;
            }
        }
        self.note_assigned::<TRACED>(op, mask);
        Executed::Done
    }

    /// Notes which registers have a value, so that a debugger can tell "not yet assigned" from garbage.
    #[inline(always)]
    fn note_assigned<const TRACED: bool>(&mut self, op: &Op, mask: Mask) {
        let assigned = &mut self.assigned;
        match op {
            _ if !TRACED => {}
            // The compiler copies a variable that has no value yet from a register that it never writes.
            Op::Compute(compute)
                if let Compute { function, to, from: [Src::Reg(from), ..] } = &**compute
                    && function.operation == Operation::Move =>
            {
                let copied = *assigned.of(*from) & mask;
                *assigned.of(*to) = *assigned.of(*to) & !mask | copied;
            }
            Op::Repeat(_) => op.each_write(|to| *assigned.of(to) |= mask),
            _ => op.destinations(|to| *assigned.of(to) |= mask),
        }
    }
}
