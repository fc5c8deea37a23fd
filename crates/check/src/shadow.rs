//! What is remembered of each 4-byte word of memory: which of its bytes nothing has written, its last plain write, and
//! two of the other accesses since. That is at most 31 bytes, and nothing for a page that is all alike.

use crate::order::Viewer;
use crate::sites::SiteId;
use std::hint::select_unpredictable;
use std::ops::Range;

pub const MAX_ACTOR: u64 = 1 << 36;
pub const MAX_TIME: u32 = (1 << 21) - 1;
pub const ALL_BYTES: u8 = 15;
/// How many adjacent words are checked at once.
pub const RUN: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
    VolatileRead,
    VolatileWrite,
    AtomicRead,
    AtomicWrite,
    CompareAndSwap,
    /// Atomic only among the threads of its block.
    BlockWrite,
}

/// From the top: the actor, its block's time, a bit for each byte, and the use.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Record {
    bits: u64,
    pub site: SiteId,
}

/// One value for each word, or else one for all.
#[derive(Default)]
pub struct Plane<T> {
    all: T,
    each: Box<[T]>,
}

/// In two planes, so that a run of records is compared with a few vector instructions.
#[derive(Default)]
struct Records {
    bits: Plane<u64>,
    sites: Plane<SiteId>,
}

/// The accesses that are plainly over: those of earlier launches, and this block's before its last barrier.
#[derive(Clone, Copy)]
pub struct Settled {
    pub below: u64,
    pub block: u64,
    pub shift: u32,
    pub met: u32,
}

pub struct Shadow {
    words: usize,
    pub unwritten: Plane<u8>,
    /// How many words have an unwritten byte.
    pub unwritten_words: usize,
    write: Records,
    /// The latest access that was no plain write, and the earlier one that is most likely to race with what comes.
    recent: Records,
    other: Records,
    has_strong_writes: bool,
}

impl Use {
    #[inline(always)]
    pub fn writes(self) -> bool {
        0b1110_1010u64 >> self as u64 & 1 == 1
    }

    #[inline(always)]
    pub fn is_strong(self) -> bool {
        !matches!(self, Use::Read | Use::Write)
    }

    pub fn noun(self) -> &'static str {
        const NOUNS: [&str; 8] = [
            "read",
            "write",
            "volatile read",
            "volatile write",
            "atomic read",
            "atomic",
            "atomic",
            "atomic for one block",
        ];
        NOUNS[self as usize]
    }
}

impl Record {
    #[inline(always)]
    pub fn new(actor: u64, time: u32, bytes: u8, kind: Use, site: SiteId) -> Record {
        Record { bits: actor << 28 | u64::from(time) << 7 | u64::from(bytes) << 3 | kind as u64, site }
    }

    /// The same, by a later lane, of these bytes. It must have none yet.
    #[inline(always)]
    pub fn of_lane(self, lane: usize, bytes: u8) -> Record {
        Record { bits: self.bits + ((lane as u64) << 28 | u64::from(bytes) << 3), ..self }
    }

    #[inline(always)]
    pub fn actor(self) -> u64 {
        self.bits >> 28
    }

    #[inline(always)]
    pub fn time(self) -> u32 {
        (self.bits >> 7) as u32 & MAX_TIME
    }

    #[inline(always)]
    pub fn bytes(self) -> u8 {
        (self.bits >> 3) as u8 & ALL_BYTES
    }

    #[inline(always)]
    pub fn kind(self) -> Use {
        use Use::*;
        match self.bits & 7 {
            0 => Read,
            1 => Write,
            2 => VolatileRead,
            3 => VolatileWrite,
            4 => AtomicRead,
            5 => AtomicWrite,
            6 => CompareAndSwap,
            _ => BlockWrite,
        }
    }
}

impl Settled {
    #[inline(always)]
    fn covers(self, bits: u64) -> bool {
        let record = Record { bits, site: 0 };
        (record.actor() < self.below)
            | (((record.actor() ^ self.block) >> self.shift == 0) & (record.time() < self.met))
    }

    /// Whether the recent access should take the other's place, now that a new one comes.
    #[inline(always)]
    fn keeps(self, recent: u64, other: u64, new: u64) -> bool {
        let danger = |bits: u64| (bits ^ new) >> 28 | u64::from(Record { bits, site: 0 }.kind().writes()) << 36;
        !self.covers(recent) & ((recent ^ new) >> 28 != 0) & (self.covers(other) | (danger(recent) > danger(other)))
    }
}

impl Records {
    #[inline(always)]
    fn get(&self, word: usize) -> Record {
        Record { bits: self.bits.get(word), site: self.sites.get(word) }
    }

    #[inline(always)]
    fn set(&mut self, word: usize, record: Record, words: usize) {
        self.bits.set(word, record.bits, words);
        self.sites.set(word, record.site, words);
    }

    fn all(record: Record) -> Records {
        Records {
            bits: Plane { all: record.bits, each: Box::default() },
            sites: Plane { all: record.site, each: Box::default() },
        }
    }

    #[inline(always)]
    fn are_settled(&self, word: usize, settled: Settled) -> bool {
        self.bits.run(word).iter().fold(true, |all, &bits| all & settled.covers(bits))
    }

    #[inline(always)]
    fn set_run(&mut self, word: usize, bits: [u64; RUN], site: SiteId, words: usize) {
        *self.bits.run_mut(word, words) = bits;
        *self.sites.run_mut(word, words) = [site; RUN];
    }
}

/// Whether two accesses to one byte need to be ordered.
fn conflict(old: Record, new: Record, viewer: &Viewer<'_>, is_shared: bool) -> bool {
    use Use::*;
    match (old.kind(), new.kind()) {
        (old, new) if !old.writes() && !new.writes() => false,
        // The loop that the programming guide gives for building atomics begins with a plain read.
        (Read, CompareAndSwap) | (CompareAndSwap, Read) => false,
        (Read | Write, _) | (_, Read | Write) | (VolatileWrite, VolatileWrite) => true,
        (BlockWrite, _) | (_, BlockWrite) => !viewer.is_in_block(old.actor()),
        // Code that counts on a warp to run in lockstep. Otherwise a volatile word is taken for a flag.
        (VolatileRead | VolatileWrite, VolatileRead | VolatileWrite) => {
            is_shared && old.actor() >> 5 == new.actor() >> 5
        }
        _ => false,
    }
}

impl<T: Copy + PartialEq> Plane<T> {
    #[inline(always)]
    pub fn get(&self, word: usize) -> T {
        self.each.get(word).copied().unwrap_or(self.all)
    }

    #[inline(always)]
    fn set(&mut self, word: usize, value: T, words: usize) {
        match self.each.get_mut(word) {
            Some(place) => *place = value,
            None if value == self.all => {}
            None => self.spread(words)[word] = value,
        }
    }

    #[cold]
    fn spread(&mut self, words: usize) -> &mut [T] {
        self.each = vec![self.all; words].into();
        &mut self.each
    }

    #[inline(always)]
    pub fn run(&self, word: usize) -> [T; RUN] {
        self.each.get(word..).and_then(<[T]>::first_chunk).copied().unwrap_or([self.all; RUN])
    }

    #[inline(always)]
    fn run_mut(&mut self, word: usize, words: usize) -> &mut [T; RUN] {
        if self.each.is_empty() {
            self.spread(words);
        }
        self.each[word..].first_chunk_mut().expect("a run lies within its shadow")
    }

    pub fn is_all(&self, value: T) -> bool {
        self.each.is_empty() && self.all == value
    }
}

/// The words that some bytes lie in, each with a bit for those bytes.
#[inline(always)]
pub fn words_of(bytes: Range<usize>) -> impl Iterator<Item = (usize, u8)> {
    let bits_below = |end: usize, word: usize| (1u8 << end.saturating_sub(word * 4).min(4)) - 1;
    (bytes.start / 4..bytes.end.div_ceil(4))
        .map(move |word| (word, bits_below(bytes.end, word) & !bits_below(bytes.start, word)))
}

impl Shadow {
    pub fn new(words: usize, unwritten: u8) -> Shadow {
        let (write, recent, other) = Default::default();
        Shadow {
            words,
            unwritten_words: if unwritten == 0 { 0 } else { words },
            unwritten: Plane { all: unwritten, each: Box::default() },
            write,
            recent,
            other,
            has_strong_writes: false,
        }
    }

    pub fn bytes(&self) -> usize {
        let records = [&self.write, &self.recent, &self.other]
            .map(|plane| size_of_val(&*plane.bits.each) + size_of_val(&*plane.sites.each));
        size_of::<Shadow>() + self.unwritten.each.len() + records.iter().sum::<usize>()
    }

    /// Takes in a plain access to a run of words, of which each lane has `2^shift`, unless it needs a closer look.
    #[inline(always)]
    pub fn touch_run(&mut self, word: usize, first: Record, shift: u32, settled: Settled) -> bool {
        let mut new = [first.bits; RUN];
        (0..RUN).for_each(|index| new[index] += (index as u64 >> shift) << 28);
        if word + RUN > self.words || self.has_strong_writes || !self.write.are_settled(word, settled) {
            return false;
        }
        if first.kind() == Use::Write {
            let is_free = self.recent.are_settled(word, settled) && self.other.are_settled(word, settled);
            if is_free {
                self.write.set_run(word, new, first.site, self.words);
            }
            return is_free;
        }
        let (recent, other, mut kept) = (self.recent.bits.run(word), self.other.bits.run(word), 0);
        (0..RUN).for_each(|index| kept |= u32::from(settled.keeps(recent[index], other[index], new[index])) << index);
        if kept != 0 {
            let (sites, bits) = (self.recent.sites.run(word), self.other.bits.run_mut(word, self.words));
            (0..RUN).for_each(|index| {
                bits[index] = select_unpredictable(kept >> index & 1 == 1, recent[index], other[index])
            });
            let own = self.other.sites.run_mut(word, self.words);
            (0..RUN)
                .for_each(|index| own[index] = select_unpredictable(kept >> index & 1 == 1, sites[index], own[index]));
        }
        self.recent.set_run(word, new, first.site, self.words);
        true
    }

    #[inline(always)]
    pub fn set_written(&mut self, word: usize, bytes: u8, is_written: bool) {
        let old = self.unwritten.get(word);
        let new = if is_written { old & !bytes } else { old | bytes };
        self.unwritten.set(word, new, self.words);
        self.unwritten_words = self.unwritten_words + usize::from(new != 0) - usize::from(old != 0);
    }

    pub fn set_all_written(&mut self, bytes: Range<usize>, is_written: bool) {
        if bytes.len() == self.words * 4 {
            self.unwritten_words = if is_written { 0 } else { self.words };
            self.unwritten = Plane { all: if is_written { 0 } else { ALL_BYTES }, each: Box::default() };
        } else {
            words_of(bytes).for_each(|(word, bytes)| self.set_written(word, bytes, is_written));
        }
    }

    /// Takes in an access, and returns one that it races with.
    #[inline(always)]
    pub fn touch(
        &mut self,
        word: usize,
        new: Record,
        lane: usize,
        viewer: &Viewer<'_>,
        is_shared: bool,
    ) -> Option<Record> {
        let races = |old: &Record| {
            old.bytes() & new.bytes() != 0 && !viewer.follows(*old, lane) && conflict(*old, new, viewer, is_shared)
        };
        let (kind, mut rival) = (new.kind(), Some(self.write.get(word)).filter(races));
        if rival.is_none() && (kind.writes() || self.has_strong_writes) {
            let (recent, other) = (self.recent.get(word), self.other.get(word));
            // Atomics take turns, so whoever has seen the last one may reset their counter.
            let has_seen_all = || {
                kind == Use::Write
                    && recent.kind().is_strong()
                    && other.kind().is_strong()
                    && viewer.follows(recent, lane)
            };
            rival = Some(recent).filter(races).or(Some(other).filter(|other| races(other) && !has_seen_all()));
        }
        self.remember(word, new, viewer.settled());
        rival
    }

    #[inline(always)]
    pub fn remember(&mut self, word: usize, new: Record, settled: Settled) {
        if new.kind() == Use::Write {
            self.write.set(word, new, self.words);
            for plane in [&mut self.recent, &mut self.other] {
                if plane.get(word).bytes() & new.bytes() != 0 {
                    plane.set(word, Record::default(), self.words);
                }
            }
            return;
        }
        self.has_strong_writes |= new.kind().writes();
        if settled.keeps(self.recent.bits.get(word), self.other.bits.get(word), new.bits) {
            self.other.set(word, self.recent.get(word), self.words);
        }
        self.recent.set(word, new, self.words);
    }

    /// Takes in a copy's read or write, and returns an access that it races with, and where.
    pub fn touch_all(
        &mut self,
        bytes: Range<usize>,
        new: Record,
        below: u64,
        follows: impl Fn(Record) -> bool,
    ) -> Option<(usize, Record)> {
        let (is_whole, writes) = (bytes.len() == self.words * 4, new.kind().writes());
        let races =
            |old: Record, bytes: u8| old.bytes() & bytes != 0 && (writes || old.kind().writes()) && !follows(old);
        let rival = [&self.write, &self.recent, &self.other].into_iter().find_map(|plane| {
            let mut words = words_of(bytes.clone()).take(if plane.bits.each.is_empty() { 1 } else { usize::MAX });
            words.find(|&(word, bytes)| races(plane.get(word), bytes)).map(|(word, _)| (word * 4, plane.get(word)))
        });
        let (all, settled) = (Records::all(new.of_lane(0, ALL_BYTES)), Settled { below, block: 0, shift: 0, met: 0 });
        let is_settled =
            || self.recent.bits.each.iter().chain([&self.recent.bits.all]).all(|&bits| settled.covers(bits));
        match (is_whole, writes) {
            (true, true) => (self.write, self.recent, self.other) = (all, Records::default(), Records::default()),
            (true, false) if is_settled() => self.recent = all,
            _ => words_of(bytes).for_each(|(word, bytes)| self.remember(word, new.of_lane(0, bytes), settled)),
        }
        rival
    }
}
