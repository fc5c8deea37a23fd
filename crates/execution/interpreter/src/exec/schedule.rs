//! The inner loop's part in scheduling: deciding when the running group must let another group or warp run.

use super::warp::{TurnEnd, Warp};
use super::{Env, ResumePoint};
use crate::kernel::LaunchedKernel;
use crate::plan::{PlannedInstr, mark};

#[derive(Clone, Copy)]
pub struct Schedule {
    /// The instruction at which the group was picked to run.
    pub start: u32,
    /// The lowest rank at which another group of the warp may be waiting for this one, or `u32::MAX`.
    pub meeting_rank: u32,
    /// Whether the launch has a seed, so that warps are preempted at random.
    is_seeded: bool,
    /// Whether the interpreter pauses wherever compiled code may take over.
    pub pauses: bool,
}

impl Schedule {
    #[inline(always)]
    pub fn new(warp: &Warp, kernel: &LaunchedKernel, resumed: Option<ResumePoint>) -> Schedule {
        Schedule {
            start: resumed.map_or(warp.groups[0].at, |resumed| resumed.start),
            meeting_rank: warp.meeting_rank(&kernel.plan, warp.groups[0].callers.len()),
            is_seeded: kernel.seed.is_some(),
            pauses: false,
        }
    }

    /// The marks of the instructions before which there is something to decide.
    #[inline(always)]
    pub fn marks(self) -> u8 {
        let join = if self.meeting_rank == u32::MAX { 0 } else { mark::BRANCH_TARGET };
        let pause = if self.pauses { mark::BLOCK_START } else { 0 };
        join | pause | if self.is_seeded { mark::INSTRUCTION_START } else { 0 }
    }

    /// Whether the group has caught up with another, which must then join it or run first.
    #[inline(always)]
    pub fn meets_other_group(self, instr: &PlannedInstr, marks: u8, at: u32) -> bool {
        marks & mark::BRANCH_TARGET != 0 && instr.rank >= self.meeting_rank && at != self.start
    }

    /// Ends the warp's turn if its random time slice is over. A round seed of 0 turns preemption off.
    #[inline(always)]
    pub fn preemption(env: &Env<'_, '_>, clock: u64) -> Option<TurnEnd> {
        if clock >= env.worker.preempt_at && env.worker.round_seed != 0 { Some(TurnEnd::OutOfFuel) } else { None }
    }

    /// Charges the warp if the jump closes a loop, and tells whether it may go on.
    #[inline(always)]
    pub fn continues_after_jump(from: &PlannedInstr, to: &PlannedInstr, fuel: &mut i32, env: &mut Env<'_, '_>) -> bool {
        if to.lowest_ahead > from.rank {
            return true;
        }
        Warp::charge_iteration(fuel, env);
        *fuel > 0
    }
}
