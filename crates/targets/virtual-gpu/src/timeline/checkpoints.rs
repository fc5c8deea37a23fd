//! Decides when checkpoints are taken and dropped. They are dense near the present and near the moment being looked at,
//! and ever sparser further away. So a step back is quick, and their number grows with the logarithm of the run's
//! length.

use super::Timeline;
use crate::machine::MachineSnapshot;
use warpstep_gpu_interface::Moment;
use warpstep_interpreter::SavedPages;

/// The least distance between checkpoints, in instructions. It takes a few milliseconds to replay.
const SPACING: u64 = 300_000;
/// A checkpoint is put off until one instruction has run for each this many bytes that it would save.
const BYTES_PER_INSTRUCTION: u64 = 4;

pub struct Checkpoint {
    pub moment: Moment,
    cost: u64,
    state: MachineSnapshot,
    /// The pages that changed between the previous checkpoint and this one. If the machine has passed this one, they
    /// hold their earlier contents, and otherwise their later ones.
    pub pages: SavedPages,
}

#[derive(Default)]
pub struct Checkpoints {
    /// The checkpoints, oldest first. While the machine is in the past, the last one is the present.
    pub all: Vec<Checkpoint>,
    /// The index of the last checkpoint that the machine has passed.
    pub base: usize,
    /// How many bytes the history may take.
    limit: u64,
    /// An upper bound on the bytes that the checkpoints take.
    estimate: u64,
}

impl Checkpoints {
    /// A quarter of the limit is for the journal that is being written.
    fn journal_limit(&self) -> u64 {
        self.limit / 4
    }

    pub fn has_room_for(&self, bytes: u64) -> bool {
        bytes <= self.journal_limit()
    }

    fn bytes(&self) -> u64 {
        self.all.iter().map(|checkpoint| checkpoint.state.bytes() + checkpoint.pages.bytes).sum()
    }

    /// Merges away each checkpoint whose neighbours are close together for its distance from `base` and from the
    /// present.
    fn thin_out(&mut self) {
        let centres = [self.base, self.all.len() - 1].map(|index| self.all[index].cost);
        for index in (1..self.all.len() - 1).rev() {
            let distance = centres.map(|centre| centre.abs_diff(self.all[index].cost)).into_iter().min().unwrap_or(0);
            if index != self.base && self.all[index + 1].cost - self.all[index - 1].cost <= distance / 2 {
                let earlier = self.all.remove(index).pages;
                let later = std::mem::take(&mut self.all[index].pages);
                self.all[index].pages =
                    if index < self.base { earlier.merged_over(later) } else { later.merged_over(earlier) };
                self.base -= usize::from(index < self.base);
            }
        }
    }
}

impl Timeline {
    pub fn has_history(&self) -> bool {
        !self.checkpoints.all.is_empty()
    }

    /// Sets how many bytes the history may take. The limit is applied at the next action in the present.
    pub fn limit_history(&mut self, bytes: u64) {
        self.checkpoints.limit = bytes;
    }

    /// Drops the whole history.
    pub(super) fn drop_history(&mut self) {
        self.checkpoints = Checkpoints { limit: self.checkpoints.limit, ..Checkpoints::default() };
        self.log = Default::default();
        self.logged_bytes = 0;
        self.trace = None;
        self.machine.memory.close_journal();
    }

    fn is_checkpoint_due(&self) -> bool {
        let base = &self.checkpoints.all[self.checkpoints.base];
        let journaled = self.machine.memory.journaled_bytes();
        let to_save = journaled.saturating_add(self.machine.memory.table_bytes());
        self.cost - base.cost >= SPACING.max(to_save / BYTES_PER_INSTRUCTION)
            || !self.checkpoints.has_room_for(journaled.saturating_mul(2))
    }

    /// Takes a checkpoint if one is due. Call this in the present, before each action.
    pub(super) fn checkpoint_if_due(&mut self) {
        if self.checkpoints.limit == 0 {
            if self.has_history() {
                self.drop_history();
            }
        } else if !self.is_transferring() && (!self.has_history() || self.is_checkpoint_due()) {
            self.take_checkpoint();
            self.trim();
        }
    }

    fn take_checkpoint(&mut self) {
        let pages = self.machine.memory.rotate_journal(self.checkpoints.journal_limit());
        if pages.is_none() && self.has_history() {
            self.drop_history();
            return self.take_checkpoint();
        }
        let moment = self.moment();
        let cost = self.cost;
        let state = self.machine.save();
        let checkpoints = &mut self.checkpoints;
        let pages = pages.unwrap_or_default();
        checkpoints.estimate += state.bytes() + pages.bytes;
        checkpoints.base += usize::from(!checkpoints.all.is_empty());
        checkpoints.all.insert(checkpoints.base, Checkpoint { moment, cost, state, pages });
        checkpoints.thin_out();
    }

    /// Drops the oldest part of the history until the rest fits.
    fn trim(&mut self) {
        let checkpoints = &mut self.checkpoints;
        let room = checkpoints.limit - checkpoints.journal_limit();
        if checkpoints.estimate + self.logged_bytes > room {
            checkpoints.estimate = checkpoints.bytes();
        }
        while checkpoints.estimate + self.logged_bytes > room && checkpoints.base > 0 {
            checkpoints.all.remove(0);
            checkpoints.all[0].pages = SavedPages::default();
            checkpoints.base -= 1;
            let dropped = self.log.len() - (self.end - checkpoints.all[0].moment.action / 2);
            self.logged_bytes -= self.log.drain(..dropped).map(|entry| entry.action.bytes()).sum::<u64>();
            checkpoints.estimate = checkpoints.bytes();
        }
    }

    /// Makes the present a checkpoint, so that the machine can leave it.
    pub(super) fn save_present(&mut self) {
        if self.cursor == self.end && self.checkpoints.all.last().is_some_and(|last| last.moment != self.moment()) {
            self.take_checkpoint();
        }
    }

    /// Passes the next checkpoint, or takes an extra one. Call this in the past, after each action.
    pub(super) fn after_replayed_action(&mut self) {
        let next = self.checkpoints.base + 1;
        let moment = self.moment();
        if self.checkpoints.all[next].moment == moment {
            self.checkpoints.all[next].pages = self.machine.memory.rotate_journal(u64::MAX).unwrap_or_default();
            self.checkpoints.base = next;
            if self.cursor == self.end {
                // Only the checkpoint knows which events observers have already received.
                let probe_observer = std::mem::take(&mut self.probe_observer);
                self.restore(next);
                self.probe_observer = probe_observer;
            }
        } else if self.is_checkpoint_due()
            && self.checkpoints.all[next].cost - self.cost > SPACING / 2
            && self.checkpoints.bytes() + self.logged_bytes < self.checkpoints.limit
        {
            self.take_checkpoint();
            self.machine.memory.rotate_journal(u64::MAX);
        }
    }

    /// Restores a checkpoint. The present must have been saved as one.
    pub(super) fn restore(&mut self, index: usize) {
        let Checkpoints { all, base, limit, .. } = &mut self.checkpoints;
        let memory = &mut self.machine.memory;
        let is_present = index + 1 == all.len();
        let mut unsaved = memory.rotate_journal(if is_present { *limit / 4 } else { u64::MAX }).unwrap_or_default();
        memory.swap_pages(&mut unsaved);
        all[index.min(*base) + 1..=*base].iter_mut().rev().for_each(|passed| memory.swap_pages(&mut passed.pages));
        all[index.min(*base) + 1..=index].iter_mut().for_each(|passed| memory.swap_pages(&mut passed.pages));
        *base = index;
        memory.is_replaying = !is_present;
        let Checkpoint { moment, cost, ref state, .. } = all[index];
        self.machine.restore(state);
        self.cursor = moment.action / 2;
        self.is_inside_action = false;
        self.cost = cost;
        self.probe_observer.clear();
        self.machine.grid.iter_mut().filter(|_| !is_present).for_each(|grid| grid.set_notified(false));
    }
}
