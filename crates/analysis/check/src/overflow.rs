//! The accesses that the shadow of a word has no room for, but that could still race with one to come.
//!
//! A word's own three records are enough where threads meet by whole warps and blocks. They are not where a writer
//! waits for some readers only, or where threads use different bytes of the word. Keeping everything would take memory
//! in proportion to the run's length, so each kernel has a budget for this work.

use crate::shadow::{Record, Settled, Use};
use std::collections::BTreeMap;
use std::ops::Range;
use warpstep_gpu_interface::{Mask, WARP_SIZE, lanes};

/// What a kernel may spend in a process, in steps. Looking up a word or a record is one step.
const BUDGET: u32 = 1 << 21;
const STEPS_TO_ADD: u32 = 8;
/// Between launches, a table that has grown past this many entries is emptied.
const MAX_KEPT: usize = 1 << 18;

#[derive(Clone, Copy)]
pub struct Budget(u32);

/// Accesses by lanes of one warp that are otherwise alike.
#[derive(Clone, Copy)]
struct Entry {
    of_lane_0: Record,
    lanes: Mask,
}

/// That of global memory, or of one block's shared memory.
#[derive(Default)]
pub struct Overflow {
    /// By the number of the word.
    words: BTreeMap<u64, Vec<Entry>>,
    /// How many entries have been added.
    added: usize,
    has_writes: bool,
}

/// Where one access may put the records that it displaces.
pub struct Spill<'a> {
    pub overflow: &'a mut Overflow,
    pub budget: &'a mut Budget,
    /// The records that nothing to come can race with.
    pub over: Settled,
}

impl Default for Budget {
    fn default() -> Budget {
        Budget(BUDGET)
    }
}

impl Budget {
    #[inline(always)]
    pub fn is_left(self) -> bool {
        self.0 > 0
    }

    fn spend(&mut self, steps: u32) {
        self.0 = self.0.saturating_sub(steps);
    }
}

impl Entry {
    fn records(self) -> impl Iterator<Item = Record> {
        lanes(self.lanes).map(move |lane| self.of_lane_0.of_lane(lane, 0))
    }
}

impl Overflow {
    pub fn is_full(&self) -> bool {
        self.added > MAX_KEPT
    }

    pub fn forget(&mut self, words: Range<u64>) {
        self.words.extract_if(words, |_, _| true).for_each(drop);
    }
}

/// Whether all that conflicts with the old access conflicts with the new one too.
fn stands_for(new: Record, old: Record) -> bool {
    let is_as_strict = match new.kind() {
        Use::Write => true,
        Use::Read => !old.kind().writes(),
        kind => kind == old.kind(),
    };
    is_as_strict && old.bytes() & !new.bytes() == 0
}

impl Spill<'_> {
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.budget.is_left()
    }

    /// Keeps a record that a new one has displaced, unless the new one follows it and can stand for it.
    #[inline(always)]
    pub fn keep(&mut self, word: u64, old: Record, new: Record, follows: impl FnOnce(Record) -> bool) {
        if self.is_on() && old.bytes() != 0 && !self.over.covers(old) && !(stands_for(new, old) && follows(old)) {
            self.add(word, old);
        }
    }

    #[inline(never)]
    fn add(&mut self, word: u64, record: Record) {
        let lane = record.actor() as usize % WARP_SIZE;
        let of_lane_0 = record.before_lanes(lane);
        let entries = self.overflow.words.entry(word).or_default();
        match entries.last_mut().filter(|last| last.of_lane_0 == of_lane_0) {
            Some(last) => {
                last.lanes |= 1 << lane;
                self.budget.spend(1);
            }
            None => {
                // Most words get only one.
                entries.reserve_exact(usize::from(entries.is_empty()));
                entries.push(Entry { of_lane_0, lanes: 1 << lane });
                self.overflow.added += 1;
                self.overflow.has_writes |= record.kind().writes();
                self.budget.spend(STEPS_TO_ADD);
            }
        }
    }

    /// Whether an access of this kind to these words needs [`Spill::find`].
    #[inline(always)]
    pub fn concerns(&mut self, words: Range<u64>, kind: Use) -> bool {
        if !self.is_on() || self.overflow.words.is_empty() || !(kind.writes() || self.overflow.has_writes) {
            return false;
        }
        self.budget.spend(1);
        self.overflow.words.range(words).next().is_some()
    }

    /// The first record of these words that `races`, and its word. `may_conflict` need not look at the lane.
    #[inline(never)]
    pub fn find(
        &mut self,
        words: Range<u64>,
        may_conflict: impl Fn(u64, Record) -> bool,
        races: impl Fn(Record) -> bool,
    ) -> Option<(u64, Record)> {
        for (&word, entries) in self.overflow.words.range(words) {
            self.budget.spend(entries.len() as u32);
            for entry in entries.iter().filter(|entry| may_conflict(word, entry.of_lane_0)) {
                self.budget.spend(entry.lanes.count_ones());
                if let Some(rival) = entry.records().find(|&record| races(record)) {
                    return Some((word, rival));
                }
            }
        }
        None
    }

    /// Drops the records that a plain write of these bytes stands for.
    pub fn overwrite(&mut self, word: u64, bytes: u8) {
        if let Some(entries) = self.overflow.words.get_mut(&word) {
            entries.retain(|entry| entry.of_lane_0.bytes() & !bytes != 0);
            if entries.is_empty() {
                self.overflow.words.remove(&word);
            }
        }
    }
}
