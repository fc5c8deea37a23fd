//! Moves the machine through its past.

use super::{LoggedAction, Timeline};
use crate::machine::AdvanceOptions;
use std::sync::atomic::Ordering;
use warpstep_gpu_interface::*;
use warpstep_interpreter::LaunchStop;
use warpstep_interpreter::space_of;

impl Timeline {
    /// Replays the next action. A launch halts partway if it comes to `until`.
    fn replay_action(&mut self, until: Moment) -> Result<(), ReplayError> {
        let entry = &self.log[self.log.len() - (self.end - self.cursor)];
        if let LoggedAction::Advance { other_writers, ref host_values, ended, is_halted } = entry.action {
            if !self.is_inside_action {
                self.machine.memory.exchange_host_values(host_values);
            }
            let inside = 2 * self.cursor + 1;
            let deadlines = [is_halted.then_some(ended), (inside >= until.action).then_some(until.clock)];
            let deadline = deadlines.into_iter().flatten().min().unwrap_or(u64::MAX);
            let probe = self.probe_observer.observer_during(inside);
            let stop =
                self.machine.advance(AdvanceOptions { deadline, other_writers, probe, ..AdvanceOptions::default() });
            let clock = self.machine.clock();
            let has_halted = matches!(stop, Some(LaunchStop::Halted));
            self.is_inside_action = true;
            if has_halted && clock <= ended && (!is_halted || clock < ended || self.moment() >= until) {
                return Ok(());
            }
            if (clock, has_halted) != (ended, is_halted) {
                self.restore(self.checkpoints.all.len() - 1);
                self.drop_history();
                return Err(ReplayError::Diverged);
            }
        } else {
            self.probe_observer.note_action(&entry.action, self.moment(), &self.machine.memory);
            let _ = entry.action.apply(&mut self.machine);
        }
        self.cursor += 1;
        self.is_inside_action = false;
        self.cost = entry.cost;
        self.after_replayed_action();
        Ok(())
    }

    /// The latest moment before the current checkpoint at which the probe may have had a hit.
    fn last_possible_hit(&self, probe: &Probe) -> Option<Moment> {
        let start = self.moment();
        let passed = &self.checkpoints.all[..=self.checkpoints.base];
        let ran = |id: &ThreadId, whole_block| match &self.machine.grid {
            Some(grid) if grid.kernel.launch.number == id.launch => {
                grid.last_ran(id, whole_block).map(|clock| Moment { clock, action: 0 })
            }
            _ => (id.launch < self.machine.launches()).then_some(start),
        };
        let of_range = |range: &WatchedRange| match &range.viewer {
            Some(viewer) => ran(viewer, true),
            None if range.reads => Some(start),
            None => passed.iter().rfind(|at| at.pages.overlaps(range.address, range.size)).map(|at| at.moment),
        };
        let threads = probe.threads.iter().filter_map(|id| ran(id, false));
        threads.chain(probe.ranges.iter().filter_map(of_range)).chain(probe.pcs.first().map(|_| start)).max()
    }
}

impl History for Timeline {
    fn now(&self) -> Moment {
        self.moment()
    }

    fn oldest(&self) -> Moment {
        self.checkpoints.all.first().map_or(self.moment(), |first| first.moment)
    }

    fn present(&self) -> Moment {
        self.checkpoints.all.last().map_or(self.moment(), |last| last.moment.max(self.moment()))
    }

    fn seek(&mut self, moment: Moment) -> Result<(), ReplayError> {
        if moment != self.moment() {
            self.save_present();
            let nearest =
                self.checkpoints.all.iter().rposition(|at| at.moment <= moment).ok_or(ReplayError::Diverged)?;
            if !(self.checkpoints.all[nearest].moment..moment).contains(&self.moment()) {
                self.restore(nearest);
            }
            self.set_probe(&Probe::default());
            while self.moment() < moment && self.cursor < self.end {
                self.replay_action(moment)?;
            }
        }
        self.probe_observer.clear();
        self.machine.grid.iter_mut().filter(|_| self.cursor < self.end).for_each(|grid| grid.set_notified(true));
        Ok(())
    }

    fn rewind(&mut self, before: Moment, probe: &Probe) -> Option<HistorySegment> {
        self.save_present();
        self.restore(self.checkpoints.all.iter().rposition(|at| at.moment < before)?);
        Some(HistorySegment { start: self.moment(), earlier: self.last_possible_hit(probe) })
    }

    fn replay(&mut self, until: Moment, probe: &Probe) -> Result<ReplayOutcome, ReplayError> {
        self.set_probe(probe);
        loop {
            if let Some(hit) = self.take_probe_hit() {
                return Ok(ReplayOutcome::Hit(hit));
            }
            if self.moment() >= until || self.cursor == self.end {
                return Ok(ReplayOutcome::Arrived);
            }
            if self.interrupt.swap(false, Ordering::Relaxed) {
                return Err(ReplayError::Interrupted);
            }
            self.replay_action(until)?;
        }
    }

    fn register(&self, frame: Activation, name: &str) -> Option<ValueHolder> {
        let (kind, row) = self.machine.grid.as_ref()?.row_of(frame, name)?;
        Some(ValueHolder::Register { id: (kind as u8, row as u32), name: Some(name.into()) })
    }

    fn memory(&self, address: u64) -> ValueHolder {
        let space = space_of(address);
        let grid = self.machine.grid.as_ref();
        let within = address.wrapping_sub(warpstep_interpreter::window(space));
        let extent = match space {
            Space::Shared => grid.and_then(|grid| grid.kernel.nearest_shared(within)),
            Space::Global | Space::Constant => self.machine.memory.nearest(address, !0),
            _ => None,
        };
        let offset_in = extent.map(|extent| (within.wrapping_sub(extent.start), extent));
        ValueHolder::Memory { address, space, offset_in: offset_in.filter(|(offset, extent)| *offset < extent.size) }
    }

    fn origin(&mut self, past_value: &PastValue) -> Result<ValueOrigin, ReplayError> {
        match past_value.holder {
            ValueHolder::Given(_) | ValueHolder::Memory { space: Space::Parameter, .. } => Ok(ValueOrigin::Given),
            ValueHolder::Register { .. } | ValueHolder::Memory { space: Space::Local, .. } => {
                self.origin_in_thread(past_value)
            }
            ValueHolder::Memory { address, space, .. } => self.origin_in_memory(past_value, address, space),
        }
    }
}
