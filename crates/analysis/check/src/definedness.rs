//! Which bits of a stretch of memory nothing has written.
//!
//! A bit for each byte is enough for plain stores. The few words that have been written through a mask, as bit-fields
//! and bit sets are, have all their bits in a table.

use crate::plane::Plane;
use crate::shadow::{ALL_BYTES, words_of};
use rustc_hash::FxHashMap;
use std::ops::Range;
use warpstep_virtual_gpu::ir::Operation;

pub struct Definedness {
    words: usize,
    /// For each word, the bytes that have an unwritten bit.
    pub bytes: Plane<u8>,
    /// How many words have one.
    pub unwritten_words: usize,
    masked: FxHashMap<usize, Masked>,
}

#[derive(Clone, Copy)]
struct Masked {
    unwritten: u32,
    /// The atomic `Or` or `And`, if nothing else has changed the word.
    only_by: Option<Operation>,
}

/// All the bits of some bytes, which are given as a bit each.
pub fn bits_of(bytes: u8) -> u32 {
    u32::from_le_bytes([0, 1, 2, 3].map(|byte| if bytes >> byte & 1 == 1 { 0xFF } else { 0 }))
}

/// The bytes that have any of these bits.
fn bytes_of(bits: u32) -> u8 {
    (0..4).fold(0, |bytes, byte| bytes | u8::from(bits >> (8 * byte) & 0xFF != 0) << byte)
}

/// The low bits that a value of this many bytes has.
pub fn width(size: u32) -> u64 {
    u64::MAX >> (64 - 8 * size)
}

impl Definedness {
    pub fn new(words: usize, is_written: bool) -> Definedness {
        Definedness {
            words,
            bytes: Plane::all(if is_written { 0 } else { ALL_BYTES }),
            unwritten_words: if is_written { 0 } else { words },
            masked: FxHashMap::default(),
        }
    }

    /// The unwritten bits of a word.
    pub fn of_word(&self, word: usize) -> u32 {
        self.masked.get(&word).map_or_else(|| bits_of(self.bytes.get(word)), |masked| masked.unwritten)
    }

    /// The unwritten bits of an aligned value of up to 8 bytes.
    pub fn of_value(&self, offset: usize, size: u32) -> u64 {
        let high = if size == 8 { self.of_word(offset / 4 + 1) } else { 0 };
        (u64::from(high) << 32 | u64::from(self.of_word(offset / 4))) >> (offset % 4 * 8) & width(size)
    }

    pub fn only_by(&self, word: usize) -> Option<Operation> {
        self.masked.get(&word)?.only_by
    }

    pub fn has_masked_words(&self) -> bool {
        !self.masked.is_empty()
    }

    #[inline(always)]
    fn set_bytes(&mut self, word: usize, unwritten: u8) {
        let old = self.bytes.get(word);
        self.bytes.set(word, unwritten, self.words);
        self.unwritten_words = self.unwritten_words + usize::from(unwritten != 0) - usize::from(old != 0);
    }

    #[inline(never)]
    fn set_word(&mut self, word: usize, unwritten: u32, only_by: Option<Operation>) {
        let bytes = bytes_of(unwritten);
        self.set_bytes(word, bytes);
        if unwritten == 0 || (unwritten == bits_of(bytes) && only_by.is_none()) {
            self.masked.remove(&word);
        } else {
            self.masked.insert(word, Masked { unwritten, only_by });
        }
    }

    /// Sets the unwritten bits of an aligned value of up to 8 bytes. `by` is the atomic that has changed them, if any.
    pub fn set_value(&mut self, offset: usize, size: u32, unwritten: u64, by: Option<Operation>) {
        for (index, (word, bytes)) in words_of(offset..offset + size as usize).enumerate() {
            let old = self.of_word(word);
            let own = ((unwritten >> (32 * index)) as u32) << (offset % 4 * 8);
            let new = old & !bits_of(bytes) | own & bits_of(bytes);
            if new != old {
                let is_only = |by: &Operation| old == u32::MAX || self.only_by(word) == Some(*by);
                self.set_word(word, new, by.filter(|by| matches!(by, Operation::Or | Operation::And)).filter(is_only));
            }
        }
    }

    #[inline(always)]
    pub fn set_written(&mut self, word: usize, bytes: u8, is_written: bool) {
        if self.has_masked_words() {
            let old = self.of_word(word);
            return self.set_word(word, if is_written { old & !bits_of(bytes) } else { old | bits_of(bytes) }, None);
        }
        let old = self.bytes.get(word);
        self.set_bytes(word, if is_written { old & !bytes } else { old | bytes });
    }

    pub fn set_all_written(&mut self, bytes: Range<usize>, is_written: bool) {
        if bytes.len() == self.words * 4 {
            *self = Definedness::new(self.words, is_written);
        } else {
            words_of(bytes).for_each(|(word, bytes)| self.set_written(word, bytes, is_written));
        }
    }
}
