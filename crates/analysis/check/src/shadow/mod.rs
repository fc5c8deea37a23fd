//! Shadow memory: what the checks remember about each 4-byte word of global and shared memory. That is which of its bits
//! are uninitialised, and which threads have accessed it.

pub mod definedness;
pub mod global;
mod history;
pub mod in_flight;
pub mod overflow;
pub mod region;
pub mod shared;
pub mod table;

use std::ops::Range;

/// A mask of the bytes of a word that lie in a range.
#[inline(always)]
fn bytes_in_word(bytes: &Range<usize>, word: usize) -> u8 {
    let bits_below = |end: usize| (1u8 << end.saturating_sub(word * 4).min(4)) - 1;
    bits_below(bytes.end) & !bits_below(bytes.start)
}

/// The words that a range of bytes lies in, each with a mask of its bytes in the range.
#[inline(always)]
pub fn words_of(bytes: Range<usize>) -> impl Iterator<Item = (usize, u8)> {
    (bytes.start / 4..bytes.end.div_ceil(4)).map(move |word| (word, bytes_in_word(&bytes, word)))
}
