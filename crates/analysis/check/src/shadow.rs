//! What is remembered of each 4-byte word of memory: which of its bytes nothing has written, its last plain write, and
//! two of the other accesses since. That is at most 31 bytes, and nothing for a page that is all alike.

use crate::definedness::Definedness;
use crate::order::{Viewer, Word};
use crate::overflow::Spill;
use crate::plane::{Plane, RUN};
use crate::sites::SiteId;
use std::hint::select_unpredictable;
use std::ops::Range;

pub const MAX_ACTOR: u64 = 1 << 36;
pub const MAX_TIME: u32 = (1 << 21) - 1;
pub const ALL_BYTES: u8 = 15;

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
    /// The number of its first word: see [`Word`].
    first_word: u64,
    words: usize,
    pub defined: Definedness,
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

    /// The same, by the actor this many lanes before.
    pub fn before_lanes(self, lanes: usize) -> Record {
        Record { bits: self.bits - ((lanes as u64) << 28), ..self }
    }

    /// The same, with another use.
    pub fn used_as(self, kind: Use) -> Record {
        Record { bits: self.bits & !7 | kind as u64, ..self }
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
    /// Only the accesses of the actors below a number.
    #[inline(always)]
    pub fn below(below: u64) -> Settled {
        Settled { below, block: 0, shift: 0, met: 0 }
    }

    #[inline(always)]
    pub fn covers(self, record: Record) -> bool {
        (record.actor() < self.below)
            | (((record.actor() ^ self.block) >> self.shift == 0) & (record.time() < self.met))
    }

    #[inline(always)]
    fn covers_bits(self, bits: u64) -> bool {
        self.covers(Record { bits, site: 0 })
    }

    /// Whether the recent access should take the other's place, now that a new one comes.
    #[inline(always)]
    fn keeps(self, recent: u64, other: u64, new: u64) -> bool {
        let danger = |bits: u64| (bits ^ new) >> 28 | u64::from(Record { bits, site: 0 }.kind().writes()) << 36;
        !self.covers_bits(recent)
            & ((recent ^ new) >> 28 != 0)
            & (self.covers_bits(other) | (danger(recent) > danger(other)))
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
        Records { bits: Plane::all(record.bits), sites: Plane::all(record.site) }
    }

    #[inline(always)]
    fn are_settled(&self, word: usize, settled: Settled) -> bool {
        self.bits.run(word).iter().fold(true, |all, &bits| all & settled.covers_bits(bits))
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
    let is_part_of = |part: Record, whole: Record| part.bytes() != whole.bytes() && part.bytes() & !whole.bytes() == 0;
    match (old.kind(), new.kind()) {
        (old, new) if !old.writes() && !new.writes() => false,
        // The loop that the programming guide gives for building atomics begins with a plain read.
        (Read, CompareAndSwap) | (CompareAndSwap, Read) => false,
        // An atomic on part of a word loads its neighbours too, and ignores them.
        (AtomicRead, Write) => !is_part_of(new, old),
        (Write, AtomicRead) => !is_part_of(old, new),
        (Read | Write, _) | (_, Read | Write) | (VolatileWrite, VolatileWrite) => true,
        (BlockWrite, _) | (_, BlockWrite) => !viewer.is_in_block(old.actor()),
        // Code that counts on a warp to run in lockstep. Otherwise a volatile word is taken for a flag.
        (VolatileRead | VolatileWrite, VolatileRead | VolatileWrite) => {
            is_shared && old.actor() >> 5 == new.actor() >> 5
        }
        _ => false,
    }
}

/// A bit for each of these bytes that lies in the word.
#[inline(always)]
fn bytes_in_word(bytes: &Range<usize>, word: usize) -> u8 {
    let bits_below = |end: usize| (1u8 << end.saturating_sub(word * 4).min(4)) - 1;
    bits_below(bytes.end) & !bits_below(bytes.start)
}

/// The words that some bytes lie in, each with a bit for those bytes.
#[inline(always)]
pub fn words_of(bytes: Range<usize>) -> impl Iterator<Item = (usize, u8)> {
    (bytes.start / 4..bytes.end.div_ceil(4)).map(move |word| (word, bytes_in_word(&bytes, word)))
}

/// A lane that uses a word. `owner` is as in a [`Word`].
#[derive(Clone, Copy)]
pub struct Visitor<'a> {
    pub viewer: &'a Viewer<'a>,
    pub lane: usize,
    pub owner: u64,
}

impl Shadow {
    /// For `words` words from an address on.
    pub fn new(address: u64, words: usize, is_written: bool) -> Shadow {
        Shadow {
            first_word: address / 4,
            words,
            defined: Definedness::new(words, is_written),
            write: Records::default(),
            recent: Records::default(),
            other: Records::default(),
            has_strong_writes: false,
        }
    }

    pub fn bytes(&self) -> usize {
        let records = [&self.write, &self.recent, &self.other].map(|plane| plane.bits.bytes() + plane.sites.bytes());
        size_of::<Shadow>() + self.defined.bytes.bytes() + records.iter().sum::<usize>()
    }

    #[inline(always)]
    fn numbers(&self, words: Range<usize>) -> Range<u64> {
        self.first_word + words.start as u64..self.first_word + words.end as u64
    }

    /// Takes in a plain access to a run of words, of which each lane has `2^shift`, unless it needs a closer look.
    #[inline(always)]
    pub fn touch_run(
        &mut self,
        word: usize,
        first: Record,
        shift: u32,
        settled: Settled,
        spill: &mut Spill<'_>,
    ) -> bool {
        let mut new = [first.bits; RUN];
        (0..RUN).for_each(|index| new[index] += (index as u64 >> shift) << 28);
        if word + RUN > self.words || self.has_strong_writes || !self.write.are_settled(word, settled) {
            return false;
        }
        if spill.is_on()
            && (!self.recent.are_settled(word, settled) || spill.concerns(self.numbers(word..word + RUN), first.kind()))
        {
            return false;
        }
        if first.kind() == Use::Write {
            let is_free = self.recent.are_settled(word, settled) && self.other.are_settled(word, settled);
            if is_free {
                self.write.set_run(word, new, first.site, self.words);
            }
            return is_free;
        }
        let recent = self.recent.bits.run(word);
        let other = self.other.bits.run(word);
        let mut kept = 0;
        (0..RUN).for_each(|index| kept |= u32::from(settled.keeps(recent[index], other[index], new[index])) << index);
        if kept != 0 {
            let sites = self.recent.sites.run(word);
            let bits = self.other.bits.run_mut(word, self.words);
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

    /// Takes in an access, and returns one that it races with.
    #[inline(always)]
    pub fn touch(&mut self, word: usize, new: Record, visitor: Visitor<'_>, spill: &mut Spill<'_>) -> Option<Record> {
        let Visitor { viewer, lane, owner } = visitor;
        let numbers = self.numbers(word..word + 1);
        let follows = |old: Record| viewer.follows(old, lane, Word { owner, number: numbers.start });
        let overlaps = |old: Record| old.bytes() & new.bytes() != 0;
        let conflicts = |old: Record| conflict(old, new, viewer, owner != 0);
        let races = |old: &Record| overlaps(*old) && conflicts(*old) && !follows(*old);
        // Atomics take turns, so whoever has seen the last one may reset their counter.
        let is_excused = |old: Record| {
            let recent = self.recent.get(word);
            new.kind() == Use::Write && old.kind().is_strong() && recent.kind().is_strong() && follows(recent)
        };
        let mut rival = Some(self.write.get(word)).filter(races);
        if rival.is_none() && (new.kind().writes() || self.has_strong_writes) {
            let other = || Some(self.other.get(word)).filter(|other| races(other) && !is_excused(*other));
            rival = Some(self.recent.get(word)).filter(races).or_else(other);
        }
        if spill.concerns(numbers.clone(), new.kind()) {
            let may_conflict = |_, old| overlaps(old) && conflicts(old) && !is_excused(old);
            rival = rival.or_else(|| Some(spill.find(numbers.clone(), may_conflict, |old| !follows(old))?.1));
            if new.kind() == Use::Write {
                spill.overwrite(numbers.start, new.bytes());
            }
        }
        self.remember(word, new, viewer.settled(), spill, follows);
        rival
    }

    /// Takes in an access that has been checked. `follows` may err towards false.
    #[inline(always)]
    pub fn remember(
        &mut self,
        word: usize,
        new: Record,
        settled: Settled,
        spill: &mut Spill<'_>,
        follows: impl FnOnce(Record) -> bool,
    ) {
        let number = self.first_word + word as u64;
        if new.kind() == Use::Write {
            // What a write does not follow has been reported.
            spill.keep(number, self.write.get(word), new, |_| true);
            self.write.set(word, new, self.words);
            for plane in [&mut self.recent, &mut self.other] {
                if plane.get(word).bytes() & new.bytes() != 0 {
                    spill.keep(number, plane.get(word), new, |_| true);
                    plane.set(word, Record::default(), self.words);
                }
            }
            return;
        }
        self.has_strong_writes |= new.kind().writes();
        let keeps_recent = settled.keeps(self.recent.bits.get(word), self.other.bits.get(word), new.bits);
        if spill.is_on() {
            spill.keep(number, if keeps_recent { &self.other } else { &self.recent }.get(word), new, follows);
        }
        if keeps_recent {
            self.other.set(word, self.recent.get(word), self.words);
        }
        self.recent.set(word, new, self.words);
    }

    /// Takes in a copy's read or write, and returns an access that it races with, and where.
    pub fn touch_all(
        &mut self,
        bytes: Range<usize>,
        new: Record,
        settled: Settled,
        spill: &mut Spill<'_>,
        follows: impl Fn(Record) -> bool,
    ) -> Option<(usize, Record)> {
        let is_whole = bytes.len() == self.words * 4;
        let writes = new.kind().writes();
        let conflicts = |old: Record, bytes: u8| old.bytes() & bytes != 0 && (writes || old.kind().writes());
        let mut rival = [&self.write, &self.recent, &self.other].into_iter().find_map(|plane| {
            let is_uniform = plane.bits.values().len() == 1;
            let mut words = words_of(bytes.clone()).take(if is_uniform { 1 } else { usize::MAX });
            let (word, _) =
                words.find(|&(word, bytes)| conflicts(plane.get(word), bytes) && !follows(plane.get(word)))?;
            Some((word * 4, plane.get(word)))
        });
        let numbers = self.numbers(bytes.start / 4..bytes.end.div_ceil(4));
        if rival.is_none() && spill.concerns(numbers.clone(), new.kind()) {
            let index = |number: u64| (number - self.first_word) as usize;
            let may_conflict = |number, old| conflicts(old, bytes_in_word(&bytes, index(number)));
            let found = spill.find(numbers, may_conflict, |old| !follows(old));
            rival = found.map(|(number, old)| (index(number) * 4, old));
        }
        let all = Records::all(new.of_lane(0, ALL_BYTES));
        let is_settled = || self.recent.bits.values().iter().all(|&bits| settled.covers_bits(bits));
        match (is_whole, writes) {
            (true, true) => (self.write, self.recent, self.other) = (all, Records::default(), Records::default()),
            (true, false) if is_settled() => self.recent = all,
            _ => words_of(bytes)
                .for_each(|(word, bytes)| self.remember(word, new.of_lane(0, bytes), settled, spill, &follows)),
        }
        rival
    }

    /// Forgets all accesses to the words that some bytes lie in.
    pub fn forget(&mut self, bytes: Range<usize>) {
        for plane in [&mut self.write, &mut self.recent, &mut self.other] {
            words_of(bytes.clone()).for_each(|(word, _)| plane.set(word, Record::default(), self.words));
        }
    }
}
