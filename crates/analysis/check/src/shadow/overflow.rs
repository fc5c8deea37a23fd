//! The accesses that are evicted from the shadow of a word, but that could still race with a future access.
//!
//! A word's own records are enough where only whole blocks synchronise. They are not enough where a writer waits for
//! some readers and not for others. Keeping every evicted record would take time and memory in proportion to the length
//! of the run, so each kernel has a budget. Once that is spent, a word remembers only the time of its latest evicted read.
//! If a write cannot be shown to follow every thread that could have made that read, the check is incomplete.

use crate::access_record::{AccessKind, AccessRecord, OrderedAccesses};
use std::collections::BTreeMap;
use std::ops::Range;
use warpstep_gpu_interface::{Mask, lanes};

/// The steps that a kernel may spend in a process. Looking up a word or a record is one step.
const BUDGET_STEPS: u32 = 1 << 21;
const STEPS_PER_NEW_ENTRY: u32 = 8;
/// A table with this many entries is no longer used.
const MAX_ENTRIES: usize = 1 << 19;

/// What one kernel, or all copies together, may still spend on overflow tables.
#[derive(Clone, Copy)]
pub struct OverflowBudget {
    steps: u32,
    /// Whether a write may have raced with a read for which the budget had no room.
    pub may_have_missed_race: bool,
}

/// The accesses by lanes of one warp that differ only in their lane.
#[derive(Clone, Copy)]
struct WarpRecords {
    lane_0: AccessRecord,
    lanes: Mask,
}

/// The evicted records of global memory, or of one block's shared memory.
#[derive(Default)]
pub struct OverflowTable {
    /// The keys are addresses divided by four.
    words: BTreeMap<u64, Vec<WarpRecords>>,
    entries: usize,
    has_writes: bool,
}

/// An overflow table as one access uses it.
pub struct OverflowAccess<'a> {
    pub table: &'a mut OverflowTable,
    pub budget: &'a mut OverflowBudget,
    /// The accesses that no future access can race with.
    pub finished: OrderedAccesses,
    /// Whether words note when they evict a read. Only kernels that can synchronise a part of a block, or several
    /// blocks, need that.
    pub tracks_evictions: bool,
}

impl Default for OverflowBudget {
    fn default() -> OverflowBudget {
        OverflowBudget { steps: BUDGET_STEPS, may_have_missed_race: false }
    }
}

impl OverflowBudget {
    /// Restores the budget when some warps meet at a barrier without the others, since such kernels cannot be checked
    /// without the table. A spent budget stays spent, because records have been lost by then.
    pub fn refill(&mut self) {
        if self.steps > 0 {
            self.steps = BUDGET_STEPS;
        }
    }

    fn spend(&mut self, steps: u32) {
        self.steps = self.steps.saturating_sub(steps);
    }
}

impl OverflowTable {
    /// Whether the table should be emptied between launches, to leave room for the next.
    pub fn is_half_full(&self) -> bool {
        self.entries > MAX_ENTRIES / 2
    }

    /// Removes the records of freed memory. They still count as entries, so that a full table stays unused.
    pub fn forget(&mut self, words: Range<u64>) {
        self.words.extract_if(words, |_, _| true).for_each(drop);
    }
}

/// Whether every access that conflicts with the old one conflicts with the new one too.
fn subsumes(new: AccessRecord, old: AccessRecord) -> bool {
    let is_as_strict = match new.kind() {
        AccessKind::Read => !old.kind().writes(),
        kind => kind == old.kind(),
    };
    is_as_strict && old.bytes() & !new.bytes() == 0
}

impl OverflowAccess<'_> {
    #[inline(always)]
    pub fn is_enabled(&self) -> bool {
        self.budget.steps > 0 && self.table.entries < MAX_ENTRIES
    }

    /// Whether writes must be checked against the times of evicted reads, since the table no longer has those reads.
    #[inline(always)]
    pub fn has_lost_reads(&self) -> bool {
        self.tracks_evictions && !self.is_enabled() && !self.budget.may_have_missed_race
    }

    pub fn note_possible_miss(&mut self) {
        self.budget.may_have_missed_race = true;
    }

    /// Keeps a record that a new one has evicted, unless the new one follows it and subsumes it.
    #[inline(always)]
    pub fn keep(
        &mut self,
        word: u64,
        old: AccessRecord,
        new: AccessRecord,
        follows: impl FnOnce(AccessRecord) -> bool,
    ) {
        if self.is_enabled()
            && old.bytes() != 0
            && !self.finished.contains(old)
            && !(subsumes(new, old) && follows(old))
        {
            self.add(word, old);
        }
    }

    #[inline(never)]
    fn add(&mut self, word: u64, record: AccessRecord) {
        let (lane_0, lane) = record.split_lane();
        let entries = self.table.words.entry(word).or_default();
        match entries.last_mut().filter(|last| last.lane_0 == lane_0) {
            Some(last) => {
                last.lanes |= 1 << lane;
                self.budget.spend(1);
            }
            None => {
                // Most words get only one entry.
                entries.reserve_exact(usize::from(entries.is_empty()));
                entries.push(WarpRecords { lane_0, lanes: 1 << lane });
                self.table.entries += 1;
                self.table.has_writes |= record.kind().writes();
                self.budget.spend(STEPS_PER_NEW_ENTRY);
            }
        }
    }

    /// Whether an access of this kind to these words needs [`OverflowAccess::find_race`].
    #[inline(always)]
    pub fn may_have_conflict(&mut self, words: Range<u64>, kind: AccessKind) -> bool {
        if !self.is_enabled() || self.table.words.is_empty() || !(kind.writes() || self.table.has_writes) {
            return false;
        }
        self.budget.spend(1);
        self.table.words.range(words).next().is_some()
    }

    /// Returns the first record of these words that `races`, with its word. `may_conflict` is a quicker test, which is
    /// given only lane 0 of each warp.
    #[inline(never)]
    pub fn find_race(
        &mut self,
        words: Range<u64>,
        may_conflict: impl Fn(u64, AccessRecord) -> bool,
        races: impl Fn(AccessRecord) -> bool,
    ) -> Option<(u64, AccessRecord)> {
        for (&word, entries) in self.table.words.range(words) {
            self.budget.spend(entries.len() as u32);
            for entry in entries.iter().filter(|entry| may_conflict(word, entry.lane_0)) {
                self.budget.spend(entry.lanes.count_ones());
                let mut records = lanes(entry.lanes).map(|lane| entry.lane_0.for_lane(lane, 0));
                if let Some(record) = records.find(|&record| races(record)) {
                    return Some((word, record));
                }
            }
        }
        None
    }

    /// Removes the records that a plain write of these bytes covers.
    pub fn forget_overwritten(&mut self, word: u64, bytes: u8) {
        if let Some(entries) = self.table.words.get_mut(&word) {
            let before = entries.len();
            entries.retain(|entry| entry.lane_0.bytes() & !bytes != 0);
            self.table.entries -= before - entries.len();
            if entries.is_empty() {
                self.table.words.remove(&word);
            }
        }
    }
}
