//! Runs a launch under its observer's [`Screen`](warpstep_interpreter::Screen), and again from the start if it fails that.

use super::Machine;
use warpstep_agent_protocol::SyncReply;
use warpstep_interpreter::{Coverage, Grid, LaunchContext, LaunchStop, OtherWriters, Screening};

impl Machine {
    /// Whether the launch that has just begun could be screened.
    pub fn can_screen(&mut self) -> bool {
        self.is_running()
            && self.suspended.is_empty()
            && self.observer.as_mut().is_some_and(|observer| observer.screen().is_some())
    }

    /// Screens that launch. The host must be sure to wait for it before any work begins that does not follow it.
    pub fn begin_screening(&mut self) {
        if self.observer.as_mut().and_then(|observer| observer.screen()).is_some_and(|screen| screen.begin()) {
            self.screened_since = Some(self.clock());
        }
    }

    pub fn is_screening(&self) -> bool {
        self.screened_since.is_some()
    }

    pub(super) fn advance_screened(&mut self) -> Option<LaunchStop> {
        let (grid, screen) = self.grid.as_mut().zip(self.observer.as_mut()?.screen())?;
        let mut stop = None;
        screen.with_observers(&mut |observers| {
            let outcome = &mut SyncReply::default();
            let (own, parallel) = match observers {
                [only] => (Some(&mut **only as _), &mut [][..]),
                all => (None, all),
            };
            let mut context = LaunchContext {
                memory: &self.memory,
                outcome,
                observers: [own, None],
                deadline: u64::MAX,
                soft_deadline: u64::MAX,
                other_writers: OtherWriters::NONE,
            };
            stop = grid.advance_with(&mut context, parallel);
        });
        self.notify(|observer, _| observer.progress());
        let has_passed = self.end_screening(matches!(stop?, LaunchStop::Finished)) == Screening::Passed;
        has_passed.then(|| self.end_launch(true))?;
        Some(LaunchStop::Finished)
    }

    /// Puts a launch that is being screened back at its start, under the observer itself.
    pub(super) fn stop_screening(&mut self) {
        while self.screened_since.is_some() {
            self.end_screening(false);
        }
    }

    fn end_screening(&mut self, has_finished: bool) -> Screening {
        let screen = self.observer.as_mut().and_then(|observer| observer.screen());
        let verdict = screen.map_or(Screening::Failed, |screen| screen.end(has_finished, &self.memory));
        if let (Some(grid), Some(clock), false) = (&mut self.grid, self.screened_since, verdict == Screening::Passed) {
            *grid = Grid::new(grid.kernel.clone(), clock, Coverage::Whole);
        }
        self.screened_since.take_if(|_| verdict != Screening::Retry);
        verdict
    }
}
