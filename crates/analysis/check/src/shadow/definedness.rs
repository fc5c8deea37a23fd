//! Which bits of a region of memory are uninitialised, because nothing has written them.
//!
//! A flag for each byte is enough for plain stores. The few words that have been written through a mask, as bit-fields
//! and bit sets are, have all 32 flags in a hash map.

use super::table::WordTable;
use super::words_of;
use crate::access_record::ALL_BYTES;
use rustc_hash::FxHashMap;
use std::ops::Range;
use warpstep_ir::Operation;

pub struct Definedness {
    words: usize,
    /// For each word, a mask of the bytes that have an unwritten bit.
    pub unwritten_bytes: WordTable<u8>,
    /// How many words have an unwritten bit.
    pub unwritten_words: usize,
    masked: FxHashMap<usize, MaskedWord>,
}

#[derive(Clone, Copy)]
struct MaskedWord {
    unwritten: u32,
    /// This is the atomic `Or` or `And` if only that operation has ever changed the word.
    only_atomic: Option<Operation>,
}

/// Widens a mask of bytes to a mask of their bits.
pub fn bits_of_bytes(bytes: u8) -> u32 {
    u32::from_le_bytes([0, 1, 2, 3].map(|byte| if bytes >> byte & 1 == 1 { 0xFF } else { 0 }))
}

/// Narrows a mask of bits to a mask of the bytes that have any of them.
fn bytes_with_bits(bits: u32) -> u8 {
    (0..4).fold(0, |bytes, byte| bytes | u8::from(bits >> (8 * byte) & 0xFF != 0) << byte)
}

/// A mask of all the bits of a value of `size` bytes.
pub fn value_mask(size: u32) -> u64 {
    u64::MAX >> (64 - 8 * size)
}

impl Definedness {
    pub fn new(words: usize, is_written: bool) -> Definedness {
        Definedness {
            words,
            unwritten_bytes: WordTable::filled(if is_written { 0 } else { ALL_BYTES }),
            unwritten_words: if is_written { 0 } else { words },
            masked: FxHashMap::default(),
        }
    }

    pub fn unwritten_bits_of_word(&self, word: usize) -> u32 {
        self.masked.get(&word).map_or_else(|| bits_of_bytes(self.unwritten_bytes.get(word)), |masked| masked.unwritten)
    }

    /// The unwritten bits of an aligned value of up to 8 bytes.
    pub fn unwritten_bits(&self, offset: usize, size: u32) -> u64 {
        let high = if size == 8 { self.unwritten_bits_of_word(offset / 4 + 1) } else { 0 };
        (u64::from(high) << 32 | u64::from(self.unwritten_bits_of_word(offset / 4))) >> (offset % 4 * 8)
            & value_mask(size)
    }

    pub fn only_atomic(&self, word: usize) -> Option<Operation> {
        self.masked.get(&word)?.only_atomic
    }

    pub fn has_masked_words(&self) -> bool {
        !self.masked.is_empty()
    }

    #[inline(always)]
    fn set_bytes(&mut self, word: usize, unwritten: u8) {
        let old = self.unwritten_bytes.get(word);
        self.unwritten_bytes.set(word, unwritten, self.words);
        self.unwritten_words = self.unwritten_words + usize::from(unwritten != 0) - usize::from(old != 0);
    }

    #[inline(never)]
    fn set_word(&mut self, word: usize, unwritten: u32, only_atomic: Option<Operation>) {
        let bytes = bytes_with_bits(unwritten);
        self.set_bytes(word, bytes);
        if unwritten == 0 || (unwritten == bits_of_bytes(bytes) && only_atomic.is_none()) {
            self.masked.remove(&word);
        } else {
            self.masked.insert(word, MaskedWord { unwritten, only_atomic });
        }
    }

    /// Sets the unwritten bits of an aligned value of up to 8 bytes. `atomic` is the atomic that has changed them, if any.
    pub fn set_unwritten_bits(&mut self, offset: usize, size: u32, unwritten: u64, atomic: Option<Operation>) {
        for (index, (word, bytes)) in words_of(offset..offset + size as usize).enumerate() {
            let old = self.unwritten_bits_of_word(word);
            let own = ((unwritten >> (32 * index)) as u32) << (offset % 4 * 8);
            let new = old & !bits_of_bytes(bytes) | own & bits_of_bytes(bytes);
            if new != old {
                let is_only = |atomic: &Operation| old == u32::MAX || self.only_atomic(word) == Some(*atomic);
                self.set_word(
                    word,
                    new,
                    atomic.filter(|atomic| matches!(atomic, Operation::Or | Operation::And)).filter(is_only),
                );
            }
        }
    }

    #[inline(always)]
    pub fn set_written(&mut self, word: usize, bytes: u8, is_written: bool) {
        if self.has_masked_words() {
            let old = self.unwritten_bits_of_word(word);
            return self.set_word(
                word,
                if is_written { old & !bits_of_bytes(bytes) } else { old | bits_of_bytes(bytes) },
                None,
            );
        }
        let old = self.unwritten_bytes.get(word);
        self.set_bytes(word, if is_written { old & !bytes } else { old | bytes });
    }

    pub fn set_range_written(&mut self, bytes: Range<usize>, is_written: bool) {
        if bytes.len() == self.words * 4 {
            *self = Definedness::new(self.words, is_written);
        } else {
            words_of(bytes).for_each(|(word, bytes)| self.set_written(word, bytes, is_written));
        }
    }
}
