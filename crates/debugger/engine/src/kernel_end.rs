//! A step past a kernel's end, which leads to the host code that waits for the kernel, and the way back from there.

use crate::data::{Motion, Reason};
use crate::focus::Focus;
use crate::{Result, Session};
use warpstep_gpu_interface::Moment;

/// Where a step began that ended its thread.
pub struct LastStep {
    moment: Moment,
    focus: Focus,
}

impl Session {
    pub(crate) fn step_or_leave_kernel(&mut self, motion: Motion) -> Result<Reason> {
        let focus = self.live_focus()?;
        let launch = self.focus()?.launch;
        let moment = self.past().ok().map(|past| past.now());
        let mut reason = self.step(motion)?;
        // In the past, the host is already further on than this kernel.
        if matches!(reason, Reason::ThreadExited) && self.present.is_none() && self.return_to_host(&launch) {
            reason = self.run_to_stop()?;
        }
        if matches!(reason, Reason::ThreadExited) || self.is_on_host() {
            self.last_step = moment.map(|moment| LastStep { moment, focus });
        }
        Ok(reason)
    }

    pub(crate) fn undo(&mut self, LastStep { moment, focus }: LastStep) -> Result<Reason> {
        if moment < self.past()?.oldest() {
            return Ok(Reason::NoHistory("`history_limit` has dropped what came before".into()));
        }
        self.travel(|session| {
            session.past()?.seek(moment)?;
            session.focus = Some(focus);
            Ok(Reason::Step)
        })
    }
}
