//! The earlier accesses that shadow memory keeps for each word: the last plain write, and two of the other accesses.
//!
//! Of the other accesses, a word keeps the latest, and the one whose thread is furthest from that one's. So the smallest
//! aligned group of threads that holds these two also holds every reader that has been evicted. If a kernel synchronises
//! only whole blocks, a write that follows both therefore follows every reader.

use super::overflow::OverflowAccess;
use super::table::{RUN, WordTable};
use crate::access_record::{AccessKind, AccessRecord, OrderedAccesses};
use crate::code::SiteId;
use std::hint::select_unpredictable;

/// A record for each word. Its two fields have separate tables, so that a few vector instructions compare a run of them.
#[derive(Default)]
pub struct RecordTable {
    pub bits: WordTable<u64>,
    sites: WordTable<SiteId>,
}

pub struct AccessHistory {
    words: usize,
    pub write: RecordTable,
    /// The latest access that was not a plain write.
    pub latest: RecordTable,
    /// The one before it that is most likely to race with a future access.
    pub furthest: RecordTable,
    /// The time of the latest plain read that has been evicted, or 0. See [`OverflowAccess::tracks_evictions`].
    pub evicted_time: WordTable<u32>,
}

impl RecordTable {
    pub fn filled(record: AccessRecord) -> RecordTable {
        RecordTable { bits: WordTable::filled(record.bits), sites: WordTable::filled(record.site) }
    }

    #[inline(always)]
    pub fn get(&self, word: usize) -> AccessRecord {
        AccessRecord { bits: self.bits.get(word), site: self.sites.get(word) }
    }

    #[inline(always)]
    fn set(&mut self, word: usize, record: AccessRecord, words: usize) {
        self.bits.set(word, record.bits, words);
        self.sites.set(word, record.site, words);
    }

    #[inline(always)]
    pub fn is_run_ordered(&self, word: usize, ordered: OrderedAccesses) -> bool {
        self.bits.run(word).iter().fold(true, |all, &bits| all & ordered.contains(AccessRecord::from_bits(bits)))
    }

    #[inline(always)]
    fn set_run(&mut self, word: usize, bits: [u64; RUN], site: SiteId, words: usize) {
        *self.bits.run_mut(word, words) = bits;
        *self.sites.run_mut(word, words) = [site; RUN];
    }
}

/// Whether a word's latest access should replace its furthest one when a new access comes. The arguments are the bits of
/// those three records. An atomic or volatile write is preferred to any read.
#[inline(always)]
fn latest_becomes_furthest(records: [u64; 3], ordered: OrderedAccesses) -> bool {
    let [latest, furthest, new] = records.map(AccessRecord::from_bits);
    let risk = |record: AccessRecord| record.actor() ^ new.actor() | u64::from(record.kind().writes()) << 36;
    !ordered.contains(latest)
        & (latest.actor() != new.actor())
        & (ordered.contains(furthest) | (risk(latest) > risk(furthest)))
}

/// Whether an evicted record is a plain read that a future write could race with, although it follows the `new` access.
#[inline(always)]
fn is_lost_read(evicted: AccessRecord, new: AccessRecord, ordered: OrderedAccesses) -> bool {
    (evicted.kind() == AccessKind::Read) & !ordered.contains(evicted) & (evicted.actor() != new.actor())
}

impl AccessHistory {
    pub fn new(words: usize) -> AccessHistory {
        AccessHistory {
            words,
            write: RecordTable::default(),
            latest: RecordTable::default(),
            furthest: RecordTable::default(),
            evicted_time: WordTable::default(),
        }
    }

    pub fn tables(&self) -> [&RecordTable; 3] {
        [&self.write, &self.latest, &self.furthest]
    }

    pub fn heap_bytes(&self) -> usize {
        let records = self.tables().map(|table| table.bits.heap_bytes() + table.sites.heap_bytes());
        records.iter().sum::<usize>() + self.evicted_time.heap_bytes()
    }

    /// Whether the current access follows all that is kept for a run of words, apart from the plain writes.
    #[inline(always)]
    pub fn are_reads_ordered(&self, word: usize, ordered: OrderedAccesses) -> bool {
        self.latest.is_run_ordered(word, ordered) && self.furthest.is_run_ordered(word, ordered)
    }

    #[inline(always)]
    pub fn add_write_run(&mut self, word: usize, new: [u64; RUN], site: SiteId) {
        self.write.set_run(word, new, site, self.words);
    }

    #[inline(always)]
    pub fn add_write(&mut self, word: usize, new: AccessRecord) {
        self.write.set(word, new, self.words);
    }

    /// The vector form of [`AccessHistory::add_other`], for plain reads when no evicted record is to be kept.
    #[inline(always)]
    pub fn add_read_run(
        &mut self,
        word: usize,
        new: [u64; RUN],
        site: SiteId,
        ordered: OrderedAccesses,
        tracks_evictions: bool,
    ) {
        let latest = self.latest.bits.run(word);
        let furthest = self.furthest.bits.run(word);
        let mut moved = 0;
        (0..RUN).for_each(|index| {
            moved |= u32::from(latest_becomes_furthest([latest[index], furthest[index], new[index]], ordered)) << index
        });
        let is_moved = |index: usize| moved >> index & 1 == 1;
        if tracks_evictions {
            let old_times = self.evicted_time.run(word);
            let mut times = old_times;
            for index in 0..RUN {
                let [latest, furthest, new] = [latest[index], furthest[index], new[index]].map(AccessRecord::from_bits);
                let evicted =
                    AccessRecord::from_bits(select_unpredictable(is_moved(index), furthest.bits, latest.bits));
                let kept = select_unpredictable(ordered.contains(latest) & ordered.contains(furthest), 0, times[index]);
                times[index] = kept.max(select_unpredictable(is_lost_read(evicted, new, ordered), evicted.time(), 0));
            }
            if times != old_times {
                *self.evicted_time.run_mut(word, self.words) = times;
            }
        }
        if moved != 0 {
            let bits = self.furthest.bits.run_mut(word, self.words);
            (0..RUN)
                .for_each(|index| bits[index] = select_unpredictable(is_moved(index), latest[index], furthest[index]));
            let latest_sites = self.latest.sites.run(word);
            let sites = self.furthest.sites.run_mut(word, self.words);
            (0..RUN).for_each(|index| {
                sites[index] = select_unpredictable(is_moved(index), latest_sites[index], sites[index])
            });
        }
        self.latest.set_run(word, new, site, self.words);
    }

    /// Adds an access that is not a plain write. `word_number` is the word's key in the overflow table. `follows` tells
    /// whether the new access follows a record, and may wrongly say no.
    #[inline(always)]
    pub fn add_other(
        &mut self,
        (word, word_number): (usize, u64),
        new: AccessRecord,
        ordered: OrderedAccesses,
        overflow: &mut OverflowAccess<'_>,
        follows: impl Fn(AccessRecord) -> bool,
    ) {
        let latest = self.latest.get(word);
        let furthest_bits = self.furthest.bits.get(word);
        let is_moved = latest_becomes_furthest([latest.bits, furthest_bits, new.bits], ordered);
        if overflow.is_enabled() || overflow.tracks_evictions {
            let evicted = if is_moved { self.furthest.get(word) } else { latest };
            overflow.keep(word_number, evicted, new, &follows);
            if ordered.contains(latest) && ordered.contains(AccessRecord::from_bits(furthest_bits)) {
                self.evicted_time.set(word, 0, self.words);
            } else if overflow.tracks_evictions && is_lost_read(evicted, new, ordered) && !follows(evicted) {
                self.note_eviction(word, evicted.time());
            }
        }
        if is_moved {
            self.furthest.set(word, latest, self.words);
        }
        self.latest.set(word, new, self.words);
    }

    #[inline(always)]
    pub fn note_eviction(&mut self, word: usize, time: u32) {
        self.evicted_time.set(word, time.max(self.evicted_time.get(word)), self.words);
    }

    /// Forgets a word's records that cover no other bytes than these.
    #[inline(always)]
    pub fn forget(&mut self, word: usize, bytes: u8) {
        let is_covered = |table: &RecordTable| {
            let own = AccessRecord::from_bits(table.bits.get(word)).bytes();
            own != 0 && own & !bytes == 0
        };
        if is_covered(&self.latest) {
            self.evicted_time.set(word, 0, self.words);
        }
        for table in [&mut self.write, &mut self.latest, &mut self.furthest] {
            if is_covered(table) {
                table.set(word, AccessRecord::default(), self.words);
            }
        }
    }
}
