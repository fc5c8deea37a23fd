//! Notifies observers before each instruction, and halts the launch when an observer or a deadline asks for it.
//!
//! A halt differs from a stop at a breakpoint: resuming from it leaves the order of execution exactly as it would have
//! been.

use super::block::BlockMemory;
use super::execute::FrameState;
use super::inner_loop::{CurrentInstr, RunningGroup};
use super::{Env, Notified, ResumePoint};
use crate::observer::{ObserverInterest, WarpSite};
use crate::plan::{Handler, mark};
use crate::storage::Registers;
use warpstep_gpu_interface::Mask;
use warpstep_ir::{Collective, Op};

/// Without `OBSERVED`, this only watches the deadlines.
pub struct ObserverNotifier<const OBSERVED: bool> {
    /// What the observers together asked for after the last event.
    attention: ObserverInterest,
    /// The earlier of the launch's two deadlines.
    first_deadline: u64,
}

impl<const OBSERVED: bool> ObserverNotifier<OBSERVED> {
    #[inline(always)]
    pub fn new(group: &RunningGroup<'_>, at: u32, clock: u64, env: &Env<'_, '_>) -> Self {
        let attention = match OBSERVED {
            true => env.context.attention(&group.site(group.lanes, at, clock)),
            false => ObserverInterest::default(),
        };
        ObserverNotifier { attention, first_deadline: env.context.deadline.min(env.context.soft_deadline) }
    }

    /// Sends the events that precede an instruction. An error asks for a halt, and says which of them have been sent.
    #[inline(always)]
    pub fn before(
        &mut self,
        instr: CurrentInstr<'_>,
        group: &RunningGroup<'_>,
        resumed: Option<ResumePoint>,
        state: &mut FrameState<'_>,
        env: &mut Env<'_, '_>,
        block: &mut BlockMemory,
    ) -> Result<(), Notified> {
        let mut notified = resumed.map_or(Notified::Nothing, |resumed| resumed.notified);
        if self.is_past_deadline(instr, env) || (OBSERVED && self.attention.halts) {
            return Err(notified);
        }
        if !OBSERVED {
            return Ok(());
        }
        if self.wants_operation(instr) && notified < Notified::Operation {
            let site = group.site(instr.mask, instr.at, instr.clock);
            env.context.notify(|observer| observer.operation(&site, &state.registers));
            self.attention = env.context.attention(&site);
            notified = Notified::Operation;
        }
        if self.wants_access(instr) && notified < Notified::Access {
            let site = group.site(instr.mask, instr.at, instr.clock);
            state.access(env, block).report_access(instr.op, &site);
            self.attention = env.context.attention(&site);
            notified = Notified::Access;
        }
        self.follow_request_to_halt(env);
        if self.attention.halts { Err(notified) } else { Ok(()) }
    }

    /// Whether a shuffle or a vote of all live lanes may complete without an event.
    #[inline(always)]
    pub fn may_skip(&self, collective: &Collective, registers: &Registers<'_>, live: Mask, env: &Env<'_, '_>) -> bool {
        let is_whole = || live == !0 && registers.row::<u32>(collective.members) == [!0; _];
        !OBSERVED || !env.context.is_observed() || (self.attention.leases && is_whole())
    }

    /// Whether the observers now want more than compiled code gives them.
    #[inline(always)]
    pub fn needs_interpreter(&self) -> bool {
        self.attention.needs_interpreter()
    }

    /// Asks the observers again, after an operation that has sent events of its own.
    #[inline(always)]
    pub fn refresh(&mut self, site: &WarpSite<'_>, env: &mut Env<'_, '_>) {
        if OBSERVED {
            self.attention = env.context.attention(site);
            self.follow_request_to_halt(env);
        }
    }

    #[inline(always)]
    fn is_past_deadline(&self, instr: CurrentInstr<'_>, env: &Env<'_, '_>) -> bool {
        instr.clock >= self.first_deadline
            && (instr.clock >= env.context.deadline || instr.marks & mark::INSTRUCTION_START != 0)
    }

    #[inline(always)]
    fn wants_operation(&self, instr: CurrentInstr<'_>) -> bool {
        let is_synchronisation = matches!(
            instr.op,
            Op::Fence(_)
                | Op::Barrier(_)
                | Op::ClusterArrive { .. }
                | Op::ClusterWait
                | Op::Commit(_)
                | Op::Wait(_)
                | Op::AwaitPrerequisites
        );
        self.attention.operations || is_synchronisation || instr.marks & mark::PROBE != 0
    }

    #[inline(always)]
    fn wants_access(&self, instr: CurrentInstr<'_>) -> bool {
        let is_access = matches!(instr.planned.handler, Handler::Access);
        is_access && instr.mask != 0 && self.attention.accesses && !self.attention.halts
    }

    /// Turns a request to halt before the next source instruction into a deadline.
    #[inline(always)]
    fn follow_request_to_halt(&mut self, env: &mut Env<'_, '_>) {
        if self.attention.halts_soon {
            env.context.soft_deadline = 0;
            self.first_deadline = 0;
        }
    }
}
