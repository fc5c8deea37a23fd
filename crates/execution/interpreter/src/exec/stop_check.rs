//! Stops the running group of lanes at a breakpoint, or at the end of a debugger's step.

use super::SteppedLane;
use super::inner_loop::RunningGroup;
use super::warp::TurnEnd;
use crate::plan::mark;
use warpstep_gpu_interface::{BreakpointHit, Pc};

pub struct StopCheck<'a> {
    /// The group's flag that the debugger has seen it where it stands.
    is_reported: &'a mut bool,
    /// The mark at which a step of one of the group's lanes ends, or 0.
    step_mark: u8,
    /// The marks that take the inner loop off its fast path, once the group has left a reported place.
    usual_marks: u8,
    /// The marks that do so at present.
    watched_marks: u8,
}

impl<'a> StopCheck<'a> {
    /// The scheduler's marks are included, so that the inner loop needs one test for both.
    #[inline(always)]
    pub fn new(
        group: &RunningGroup<'_>,
        step: Option<SteppedLane>,
        is_reported: &'a mut bool,
        schedule_marks: u8,
    ) -> Self {
        let step = step.filter(|step| step.lane.warp == group.warp && group.lanes >> step.lane.index & 1 == 1);
        let step_mark = step.map_or(0, |step| step.until);
        let usual_marks = mark::BREAKPOINT | step_mark | schedule_marks;
        let watched_marks = usual_marks | if *is_reported { mark::INSTRUCTION_START } else { 0 };
        StopCheck { is_reported, step_mark, usual_marks, watched_marks }
    }

    /// Whether an instruction with these marks concerns this check or the scheduler.
    #[inline(always)]
    pub fn is_watched(&self, marks: u8) -> bool {
        marks & self.watched_marks != 0
    }

    /// Tells whether the debugger has already seen the group at this source instruction, so that it must move on.
    #[inline(always)]
    pub fn leaves_reported_place(&mut self) -> bool {
        self.watched_marks = self.usual_marks;
        std::mem::take(self.is_reported)
    }

    /// The reason, if any, to stop before the source instruction at `pc`.
    #[inline(always)]
    pub fn check(&mut self, group: &RunningGroup<'_>, marks: u8, pc: Pc) -> Option<TurnEnd> {
        if marks & mark::BREAKPOINT != 0 {
            *self.is_reported = true;
            return Some(TurnEnd::Breakpoint(BreakpointHit { warp: group.warp, lanes: group.lanes, pc }));
        }
        if marks & self.step_mark != 0 { Some(TurnEnd::Stepped) } else { None }
    }
}
