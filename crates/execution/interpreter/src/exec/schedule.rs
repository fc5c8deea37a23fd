//! The inner loop's part in scheduling: deciding when the running group must let another group or warp run.

use super::warp::{Pause, Warp};
use super::{Env, Suspension};
use crate::kernel::Kernel;
use crate::plan::{PlannedInstr, mark};

#[derive(Clone, Copy)]
pub struct Schedule {
    /// The instruction at which the group was picked to run.
    pub start: u32,
    /// The lowest rank at which another group of the warp may be waiting for this one, or `u32::MAX`.
    meeting_rank: u32,
    /// Whether the launch has a seed, so that warps are preempted at random.
    is_seeded: bool,
}

impl Schedule {
    #[inline(always)]
    pub fn new(warp: &Warp, kernel: &Kernel, resumed: Option<Suspension>) -> Schedule {
        Schedule {
            start: resumed.map_or(warp.groups[0].at, |resumed| resumed.start),
            meeting_rank: warp.meeting_rank(&kernel.plan),
            is_seeded: kernel.seed.is_some(),
        }
    }

    /// The marks of the instructions before which there is something to decide.
    #[inline(always)]
    pub fn marks(self) -> u8 {
        let join = if self.meeting_rank == u32::MAX { 0 } else { mark::JOIN };
        join | if self.is_seeded { mark::BEGINS } else { 0 }
    }

    /// Whether the group has caught up with another, which must then join it or run first.
    #[inline(always)]
    pub fn meets_other_group(self, instr: &PlannedInstr, marks: u8, at: u32) -> bool {
        marks & mark::JOIN != 0 && instr.rank >= self.meeting_rank && at != self.start
    }

    /// Ends the warp's turn if its random time slice is over. A salt of 0 turns preemption off.
    #[inline(always)]
    pub fn preemption(env: &Env<'_, '_>, clock: u64) -> Option<Pause> {
        if clock >= env.worker.preempt_at && env.worker.salt != 0 { Some(Pause::OutOfFuel) } else { None }
    }

    /// Charges the warp if the jump closes a loop, and tells whether it may go on.
    #[inline(always)]
    pub fn continues_after_jump(from: &PlannedInstr, to: &PlannedInstr, fuel: &mut i32, env: &mut Env<'_, '_>) -> bool {
        if to.rank > from.rank {
            return true;
        }
        Warp::spend(fuel, env);
        *fuel > 0
    }
}
