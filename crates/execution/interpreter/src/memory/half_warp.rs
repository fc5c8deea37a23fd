//! Regular reads of shared memory, in which each half of a warp reads either one word or sixteen adjacent ones.

use super::span::{Offsets, as_words, has_stride};
use warpstep_gpu_interface::WARP_SIZE;

/// The words that half a warp reads.
#[derive(Debug, Clone, Copy, Default)]
pub struct HalfWarp {
    /// The offset of the first lane's word, in bytes.
    pub first: u32,
    /// Whether each further lane reads the next word. Otherwise they all read the first.
    pub is_adjacent: bool,
}

/// A block's shared memory, borrowed for regular reads.
#[derive(Clone, Copy)]
pub struct SharedWords<'a>(&'a [u32]);

impl HalfWarp {
    pub const LANES: usize = WARP_SIZE / 2;

    /// The two halves, once `shift` is added to each offset. This is `None` unless both are regular and aligned.
    #[inline(always)]
    pub fn both(offsets: &Offsets, shift: u32) -> Option<[HalfWarp; 2]> {
        let mut both = [HalfWarp::default(); 2];
        for (half, offsets) in both.iter_mut().zip(offsets.as_chunks::<{ HalfWarp::LANES }>().0) {
            *half = HalfWarp { first: offsets[0].wrapping_add(shift), is_adjacent: !has_stride(offsets, 0) };
            if half.first % 4 != 0 || (half.is_adjacent && !has_stride(offsets, 4)) {
                return None;
            }
        }
        Some(both)
    }

    /// How many bytes it reads.
    #[inline(always)]
    pub fn size(self) -> u32 {
        if self.is_adjacent { 4 * HalfWarp::LANES as u32 } else { 4 }
    }
}

impl<'a> SharedWords<'a> {
    /// The first `length` bytes of `storage`.
    #[inline(always)]
    pub fn new(storage: &'a [u64], length: u64) -> Self {
        let words = as_words(storage);
        SharedWords(&words[..words.len().min(length as usize / 4)])
    }

    /// What a warp reads once `shift` is added to its offsets. This is `None` if that is misaligned or out of bounds.
    #[inline(always)]
    pub fn read(self, halves: [HalfWarp; 2], shift: u32) -> Option<[u32; WARP_SIZE]> {
        let mut words = [0; WARP_SIZE];
        for (words, half) in words.as_chunks_mut::<{ HalfWarp::LANES }>().0.iter_mut().zip(halves) {
            let first = half.first.wrapping_add(shift) as usize;
            if !first.is_multiple_of(4) {
                return None;
            }
            let index = first / 4;
            *words = match half.is_adjacent {
                true => *self.0.get(index..index + HalfWarp::LANES)?.first_chunk()?,
                false => [*self.0.get(index)?; HalfWarp::LANES],
            };
        }
        Some(words)
    }
}
