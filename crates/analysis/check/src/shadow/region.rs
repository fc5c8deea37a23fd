//! The shadow of one page of global memory, or of one block's shared memory. It checks each access against the earlier
//! ones, and then remembers it.
//!
//! A word takes about 31 bytes, and nothing while all words of the region are alike. Plain accesses to a part of a word
//! have a separate history for each set of bytes, so that threads which use neighbouring bytes never evict each other.

use super::definedness::Definedness;
use super::history::{AccessHistory, RecordTable};
use super::overflow::OverflowAccess;
use super::table::RUN;
use super::{bytes_in_word, words_of};
use crate::access_record::{ALL_BYTES, AccessKind, AccessRecord, OrderedAccesses};
use crate::order::block::{WarpView, WordId};
use std::ops::Range;

pub struct RegionShadow {
    /// The address of the first word, divided by four.
    first_word: u64,
    words: usize,
    pub definedness: Definedness,
    /// The accesses to whole words, and all atomic and volatile ones.
    whole: AccessHistory,
    /// The other accesses, by their mask of bytes.
    partial: Vec<(u8, AccessHistory)>,
    has_strong_writes: bool,
    /// The greatest actor of a kernel that has written here.
    pub last_writer: u64,
}

/// The lane that makes an access.
#[derive(Clone, Copy)]
pub struct AccessingLane<'a> {
    pub view: &'a WarpView<'a>,
    pub lane: usize,
    /// See [`WordId::owner`].
    pub owner: u64,
}

/// Whether two accesses to one byte race unless something orders them.
fn conflicts(old: AccessRecord, new: AccessRecord, view: &WarpView<'_>, is_shared: bool) -> bool {
    use AccessKind::*;
    let is_part_of =
        |part: AccessRecord, whole: AccessRecord| part.bytes() != whole.bytes() && part.bytes() & !whole.bytes() == 0;
    match (old.kind(), new.kind()) {
        (old, new) if !old.writes() && !new.writes() => false,
        // The loop that the programming guide gives for building atomics begins with a plain read.
        (Read, CompareAndSwap) | (CompareAndSwap, Read) => false,
        // An atomic on part of a word loads its neighbours too, and ignores them. If the code shows which byte is meant,
        // the record has only that byte.
        (AtomicRead, Write) => !is_part_of(new, old),
        (Write, AtomicRead) => !is_part_of(old, new),
        (Read | Write, _) | (_, Read | Write) | (VolatileWrite, VolatileWrite) => true,
        (BlockAtomicWrite, _) | (_, BlockAtomicWrite) => !view.are_in_scope(old, new),
        // A volatile word is taken for a flag, except in code that relies on a warp running in lockstep.
        (VolatileRead | VolatileWrite, VolatileRead | VolatileWrite) => {
            is_shared && old.actor() >> 5 == new.actor() >> 5 && !view.has_fenced()
        }
        _ => false,
    }
}

impl RegionShadow {
    pub fn new(address: u64, words: usize, is_written: bool) -> RegionShadow {
        RegionShadow {
            first_word: address / 4,
            words,
            definedness: Definedness::new(words, is_written),
            whole: AccessHistory::new(words),
            partial: Vec::new(),
            has_strong_writes: false,
            last_writer: 0,
        }
    }

    /// The memory that this shadow takes.
    pub fn size_in_bytes(&self) -> usize {
        let histories = self.histories().map(AccessHistory::heap_bytes).sum::<usize>();
        size_of::<RegionShadow>() + self.definedness.unwritten_bytes.heap_bytes() + histories
    }

    fn histories(&self) -> impl Iterator<Item = &AccessHistory> {
        [&self.whole].into_iter().chain(self.partial.iter().map(|(_, history)| history))
    }

    /// The history that an access belongs in.
    #[inline(always)]
    fn history_for(&mut self, record: AccessRecord) -> &mut AccessHistory {
        if record.bytes() == ALL_BYTES || record.kind().is_strong() {
            return &mut self.whole;
        }
        let index = self.partial.iter().position(|&(bytes, _)| bytes == record.bytes()).unwrap_or_else(|| {
            self.partial.push((record.bytes(), AccessHistory::new(self.words)));
            self.partial.len() - 1
        });
        &mut self.partial[index].1
    }

    /// The keys of some words in the overflow table.
    #[inline(always)]
    fn word_numbers(&self, words: Range<usize>) -> Range<u64> {
        self.first_word + words.start as u64..self.first_word + words.end as u64
    }

    /// The fast path: records plain accesses by consecutive lanes to [`RUN`] consecutive words, of which each lane has
    /// `1 << words_per_lane_log2`. It does nothing and returns false unless it is obvious that they have no race.
    #[inline(always)]
    pub fn try_record_run(
        &mut self,
        word: usize,
        first: AccessRecord,
        words_per_lane_log2: u32,
        ordered: OrderedAccesses,
        overflow: &mut OverflowAccess<'_>,
    ) -> bool {
        let mut new = [0; RUN];
        (0..RUN).for_each(|index| new[index] = first.for_lane(index >> words_per_lane_log2, 0).bits);
        if word + RUN > self.words || self.has_strong_writes || !self.whole.write.is_run_ordered(word, ordered) {
            return false;
        }
        let writes = first.kind() == AccessKind::Write;
        if !self.partial.is_empty() && !self.are_partial_accesses_ordered(word, writes, ordered) {
            return false;
        }
        if overflow.is_enabled()
            && (!self.whole.latest.is_run_ordered(word, ordered)
                || overflow.may_have_conflict(self.word_numbers(word..word + RUN), first.kind()))
        {
            return false;
        }
        if !writes {
            self.whole.add_read_run(word, new, first.site, ordered, overflow.tracks_evictions);
        } else if self.whole.are_reads_ordered(word, ordered) {
            self.whole.add_write_run(word, new, first.site);
            self.last_writer = self.last_writer.max(first.actor());
        } else {
            return false;
        }
        true
    }

    #[inline(never)]
    fn are_partial_accesses_ordered(&self, word: usize, writes: bool, ordered: OrderedAccesses) -> bool {
        self.partial.iter().all(|(_, history)| {
            history.write.is_run_ordered(word, ordered) && (!writes || history.are_reads_ordered(word, ordered))
        })
    }

    /// Records one lane's access to a word, and returns an earlier access that it races with.
    #[inline(always)]
    pub fn check_and_record(
        &mut self,
        word: usize,
        new: AccessRecord,
        AccessingLane { view, lane, owner }: AccessingLane<'_>,
        overflow: &mut OverflowAccess<'_>,
    ) -> Option<AccessRecord> {
        let numbers = self.word_numbers(word..word + 1);
        let word_id = WordId { owner, number: numbers.start };
        let follows = |old: AccessRecord| view.follows(old, lane, word_id);
        let is_conflict = |old: AccessRecord| old.bytes() & new.bytes() != 0 && conflicts(old, new, view, owner != 0);
        let races = |old: &AccessRecord| is_conflict(*old) && !follows(*old);
        // Atomics on one word take turns, so a thread that follows the last of them may reset the word.
        let is_reset_after = |old: AccessRecord| {
            let latest = self.whole.latest.get(word);
            new.kind() == AccessKind::Write && old.kind().is_strong() && latest.kind().is_strong() && follows(latest)
        };
        let partial = || self.partial.iter().filter(|(bytes, _)| bytes & new.bytes() != 0).map(|(_, history)| history);

        let mut race = partial().map(|history| history.write.get(word)).find(races);
        race = race.or(Some(self.whole.write.get(word)).filter(races));
        if race.is_none() && (new.kind().writes() || self.has_strong_writes) {
            let race_in = |history: &AccessHistory| {
                let furthest = || Some(history.furthest.get(word)).filter(|old| races(old) && !is_reset_after(*old));
                Some(history.latest.get(word)).filter(races).or_else(furthest)
            };
            race = partial().find_map(race_in).or_else(|| race_in(&self.whole));
        }

        if overflow.may_have_conflict(numbers.clone(), new.kind()) {
            let may_conflict = |_, old| is_conflict(old) && !is_reset_after(old);
            race = race.or_else(|| Some(overflow.find_race(numbers.clone(), may_conflict, |old| !follows(old))?.1));
            if new.kind() == AccessKind::Write {
                overflow.forget_overwritten(numbers.start, new.bytes());
            }
        } else if overflow.has_lost_reads()
            && race.is_none()
            && new.kind().writes()
            && new.kind() != AccessKind::CompareAndSwap
        {
            let may_race_with_evicted = |history: &AccessHistory| {
                let time = history.evicted_time.get(word);
                let actors = [history.latest.get(word).actor(), history.furthest.get(word).actor()];
                time != 0
                    && actors.iter().all(|&actor| view.is_in_launch(actor))
                    && !view.follows_group(actors, time, lane, word_id)
            };
            if may_race_with_evicted(&self.whole) || partial().any(may_race_with_evicted) {
                overflow.note_possible_miss();
            }
        }
        self.record(word, new, view.ordered_accesses(), overflow, follows);
        race
    }

    /// Records an access that has been checked. `follows` tells whether it follows a record, and may wrongly say no.
    #[inline(always)]
    pub fn record(
        &mut self,
        word: usize,
        new: AccessRecord,
        ordered: OrderedAccesses,
        overflow: &mut OverflowAccess<'_>,
        follows: impl Fn(AccessRecord) -> bool,
    ) {
        if new.kind().writes() {
            self.last_writer = self.last_writer.max(new.actor());
        }
        if new.kind() == AccessKind::Write {
            // The write follows each access that it covers, or else that race has been reported.
            self.forget_word(word, new.bytes());
            self.history_for(new).add_write(word, new);
        } else {
            let number = self.first_word + word as u64;
            self.has_strong_writes |= new.kind().writes();
            self.history_for(new).add_other((word, number), new, ordered, overflow, follows);
        }
    }

    /// Notes that the lanes before that of `read` have read the word too, and have not been recorded.
    #[inline(always)]
    pub fn note_skipped_reads(&mut self, word: usize, read: AccessRecord) {
        self.history_for(read).note_eviction(word, read.time());
    }

    /// The writes of any kind that are remembered for some bytes of a word.
    #[inline(always)]
    pub fn writes_to(&self, word: usize, bytes: u8) -> impl Iterator<Item = AccessRecord> {
        let records = self.histories().flat_map(AccessHistory::tables).map(move |table| table.get(word));
        records.filter(move |record| record.kind().writes() && record.bytes() & bytes != 0)
    }

    /// Whether a read of some bytes has been forgotten that was made at this time or later.
    pub fn has_evicted_since(&self, bytes: Range<usize>, time: u32) -> bool {
        self.histories()
            .any(|history| words_of(bytes.clone()).any(|(word, _)| history.evicted_time.get(word) >= time.max(1)))
    }

    /// Returns an earlier access that an access of this kind to a range races with, and the offset of that.
    pub fn find_race(
        &self,
        bytes: Range<usize>,
        kind: AccessKind,
        overflow: &mut OverflowAccess<'_>,
        follows: impl Fn(AccessRecord) -> bool,
    ) -> Option<(usize, AccessRecord)> {
        let writes = kind.writes();
        let is_conflict = |old: AccessRecord, bytes: u8| old.bytes() & bytes != 0 && (writes || old.kind().writes());
        let mut race = self.histories().flat_map(AccessHistory::tables).find_map(|table| {
            let is_uniform = table.bits.values().len() == 1;
            let mut words = words_of(bytes.clone()).take(if is_uniform { 1 } else { usize::MAX });
            let (word, _) =
                words.find(|&(word, bytes)| is_conflict(table.get(word), bytes) && !follows(table.get(word)))?;
            Some((word * 4, table.get(word)))
        });
        let numbers = self.word_numbers(bytes.start / 4..bytes.end.div_ceil(4));
        if race.is_none() && overflow.may_have_conflict(numbers.clone(), kind) {
            let index = |number: u64| (number - self.first_word) as usize;
            let may_conflict = |number, old| is_conflict(old, bytes_in_word(&bytes, index(number)));
            let found = overflow.find_race(numbers, may_conflict, |old| !follows(old));
            race = found.map(|(number, old)| (index(number) * 4, old));
        }
        race
    }

    /// Records a copy's read or write, and returns an earlier access that it races with, and the offset of that.
    pub fn check_and_record_copy(
        &mut self,
        bytes: Range<usize>,
        new: AccessRecord,
        ordered: OrderedAccesses,
        overflow: &mut OverflowAccess<'_>,
        follows: impl Fn(AccessRecord) -> bool,
    ) -> Option<(usize, AccessRecord)> {
        let race = self.find_race(bytes.clone(), new.kind(), overflow, &follows);
        let writes = new.kind() == AccessKind::Write;
        let is_whole_region = bytes.len() == self.words * 4;
        let uniform = RecordTable::filled(new.for_lane(0, ALL_BYTES));
        let are_reads_ordered =
            || self.whole.latest.bits.values().iter().all(|&bits| ordered.contains(AccessRecord::from_bits(bits)));
        if is_whole_region && writes {
            self.partial.clear();
            self.whole = AccessHistory::new(self.words);
            self.whole.write = uniform;
        } else if is_whole_region && !new.kind().writes() && are_reads_ordered() {
            self.whole.latest = uniform;
        } else {
            words_of(bytes)
                .for_each(|(word, bytes)| self.record(word, new.for_lane(0, bytes), ordered, overflow, &follows));
        }
        race
    }

    /// Forgets the accesses to a word that cover no other bytes than these.
    #[inline(always)]
    fn forget_word(&mut self, word: usize, bytes: u8) {
        self.whole.forget(word, bytes);
        for (_, history) in self.partial.iter_mut().filter(|(own, _)| own & !bytes == 0) {
            history.forget(word, bytes);
        }
    }

    /// Forgets the accesses that an asynchronous write has been checked against, since that write stands for them.
    pub fn forget_overwritten(&mut self, bytes: Range<usize>, overflow: &mut OverflowAccess<'_>) {
        for (word, bytes) in words_of(bytes) {
            self.forget_word(word, bytes);
            overflow.forget_overwritten(self.first_word + word as u64, bytes);
        }
    }

    /// Forgets all accesses to the words that some bytes lie in.
    pub fn forget(&mut self, bytes: Range<usize>) {
        words_of(bytes).for_each(|(word, _)| self.forget_word(word, ALL_BYTES));
    }
}
