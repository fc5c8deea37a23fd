//! Reads and writes a whole warp's addresses after checking them once.
//!
//! Invariants: a [`Span`] covers memory that is valid for its lifetime. A [`Checked`] exists only if `size` bytes at
//! each of its 32 offsets, those of idle lanes included, lie within its span.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::atomic::{
    AtomicU16, AtomicU32, AtomicU64,
    Ordering::{Relaxed, SeqCst},
};
use warpstep_agent_protocol::arena::Arena;
use warpstep_gpu_interface::{Mask, WARP_SIZE, lanes};

pub type Offsets = [u32; WARP_SIZE];

/// How many lanes one vector load serves.
const CHUNK: usize = 8;

#[derive(Clone, Copy)]
pub struct Span<'a> {
    start: *mut u8,
    length: u64,
    memory: PhantomData<&'a mut [u8]>,
}

pub struct Checked<'a> {
    span: Span<'a>,
    offsets: &'a Offsets,
    size: u32,
}

/// Integers, for which any bytes are a value.
pub trait Plain: Copy + Default {}
impl Plain for u8 {}
impl Plain for u16 {}
impl Plain for u32 {}
impl Plain for u64 {}

impl<'a> Span<'a> {
    /// The first `length` bytes of `words`, which are words only to be aligned.
    #[inline(always)]
    pub fn of_words(words: &'a mut [u64], length: u64) -> Self {
        Span { start: words.as_mut_ptr().cast(), length: length.min(words.len() as u64 * 8), memory: PhantomData }
    }

    #[inline(always)]
    pub fn of_arena(arena: &'a Arena, address: u64, length: u64) -> Self {
        Span { start: arena.pointer(address, length), length, memory: PhantomData }
    }

    /// What the two halves of a warp read once `shift` is added to their offsets, if it is aligned and within bounds.
    #[inline(always)]
    pub fn regular_words(self, halves: [HalfWarp; 2], shift: u32) -> Option<[u32; WARP_SIZE]> {
        const HALF: usize = HalfWarp::LANES;
        let mut words = [0; WARP_SIZE];
        for (words, half) in words.as_chunks_mut::<HALF>().0.iter_mut().zip(halves) {
            let first = half.first.wrapping_add(shift);
            if first % 4 != 0 || u64::from(first) + u64::from(half.size()) > self.length {
                return None;
            }
            let at = self.start.wrapping_add(first as usize);
            // SAFETY: each branch reads `half.size()` bytes, which were just found to fit.
            *words = unsafe {
                if half.is_adjacent {
                    at.cast::<[u32; HALF]>().read_unaligned()
                } else {
                    [at.cast::<u32>().read_unaligned(); HALF]
                }
            };
        }
        Some(words)
    }

    #[inline(always)]
    pub fn check(self, offsets: &'a Offsets, size: u32) -> Option<Checked<'a>> {
        let highest = offsets.iter().fold(0, |highest, &offset| highest.max(offset));
        (u64::from(highest) + u64::from(size) <= self.length.min(1 << 31)).then_some(Checked {
            span: self,
            offsets,
            size,
        })
    }
}

/// Half a warp that reads one word, or adjacent ones.
#[derive(Debug, Clone, Copy, Default)]
pub struct HalfWarp {
    pub first: u32,
    pub is_adjacent: bool,
}

impl HalfWarp {
    pub const LANES: usize = WARP_SIZE / 2;

    /// `None` unless both halves are regular and aligned.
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

    #[inline(always)]
    pub fn size(self) -> u32 {
        if self.is_adjacent { 4 * HalfWarp::LANES as u32 } else { 4 }
    }
}

impl Checked<'_> {
    /// The address of element `index` at offset 0.
    #[inline(always)]
    fn element<T>(&self, index: usize) -> *mut T {
        assert!((index + 1) * size_of::<T>() <= self.size as usize);
        self.span.start.cast::<T>().wrapping_add(index)
    }

    /// Warps run one after another, so each would wait for its own cache misses. This guesses where later ones read.
    #[inline(always)]
    pub fn prefetch_for_later_warps(&self) {
        #[cfg(target_arch = "x86_64")]
        for half in 2..6 {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            let step = self.offsets[HalfWarp::LANES].wrapping_sub(self.offsets[0]);
            let offset = self.offsets[0].wrapping_add(step.wrapping_mul(half));
            // SAFETY: a prefetch never faults, and every x86-64 processor has it.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(self.span.start.wrapping_add(offset as usize).cast()) }
        }
    }

    /// Hardware gathers are slow, and most runs of lanes read either one address or adjacent ones.
    #[inline(always)]
    pub fn gather<T: Plain>(&self, index: usize) -> [T; WARP_SIZE] {
        let element = self.element::<T>(index);
        let mut values = [T::default(); WARP_SIZE];
        for (values, offsets) in values.as_chunks_mut::<CHUNK>().0.iter_mut().zip(self.offsets.as_chunks::<CHUNK>().0) {
            let at = |offset: u32| element.wrapping_byte_add(offset as usize);
            // SAFETY: each branch reads just the elements at this chunk's offsets.
            unsafe {
                if has_stride(offsets, size_of::<T>()) {
                    *values = at(offsets[0]).cast::<[T; CHUNK]>().read_unaligned();
                } else if has_stride(offsets, 0) {
                    *values = [at(offsets[0]).read_unaligned(); CHUNK];
                } else {
                    for (value, &offset) in values.iter_mut().zip(offsets) {
                        *value = at(offset).read_unaligned();
                    }
                }
            }
        }
        values
    }

    #[inline(always)]
    pub fn scatter<T: Plain>(&self, index: usize, values: &[T; WARP_SIZE], mask: Mask) {
        let element = self.element::<T>(index);
        let at = |lane: usize| element.wrapping_byte_add(self.offsets[lane] as usize);
        // SAFETY: each branch writes just the elements at the offsets.
        unsafe {
            if mask == !0 && has_stride(self.offsets, size_of::<T>()) {
                at(0).cast::<[T; WARP_SIZE]>().write_unaligned(*values);
            } else {
                lanes(mask).for_each(|lane| at(lane).write_unaligned(values[lane]));
            }
        }
    }

    /// Adds to one lane's word, and returns what it held. No other thread can see `is_private` memory.
    #[inline(always)]
    pub fn add(&self, lane: usize, term: u32, is_private: bool) -> u32 {
        let pointer = self.element::<u32>(0).wrapping_byte_add(self.offsets[lane] as usize);
        assert!(pointer.is_aligned());
        // SAFETY: the place is in bounds and, as just asserted, aligned.
        let word = unsafe { AtomicU32::from_ptr(pointer) };
        if !is_private {
            return word.fetch_add(term, SeqCst);
        }
        let old = word.load(Relaxed);
        word.store(old.wrapping_add(term), Relaxed);
        old
    }

    /// Atomically replaces one lane's value, which the host may be updating too. Returns the old and the new one.
    pub fn update(&self, lane: usize, function: impl Fn(u64) -> u64) -> (u64, u64) {
        let mut new = 0;
        let mut function = |old| {
            new = function(old);
            new
        };
        let pointer = self.span.start.wrapping_add(self.offsets[lane] as usize);
        assert!((pointer as usize).is_multiple_of(self.size as usize));
        macro_rules! update {
            ($atomic:ty) => {
                // SAFETY: the place is in bounds and, as just asserted, aligned.
                unsafe { <$atomic>::from_ptr(pointer.cast()) }
                    .update(SeqCst, SeqCst, |old| function(old.into()) as _)
                    .into()
            };
        }
        let old = match self.size {
            2 => update!(AtomicU16),
            4 => update!(AtomicU32),
            8 => update!(AtomicU64),
            size => unreachable!("lowering makes no atomic of {size} bytes"),
        };
        (old, new)
    }
}

/// The sums wrap; callers check that the run lies below 2^32.
#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn has_stride<const N: usize>(offsets: &[u32; N], stride: usize) -> bool {
    *offsets == std::array::from_fn(|index| offsets[0].wrapping_add((index * stride) as u32))
}

/// Left to itself, the compiler sees that lane 0 matches, and shuffles all the other lanes into its place.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn has_stride<const N: usize>(offsets: &[u32; N], stride: usize) -> bool {
    use std::arch::x86_64::*;
    const { assert!(N.is_multiple_of(4)) };
    // SAFETY: every x86-64 processor has SSE2, and each load reads one chunk.
    unsafe {
        let first = _mm_set1_epi32(offsets[0] as i32);
        let mut difference = _mm_setzero_si128();
        for (index, chunk) in offsets.as_chunks::<4>().0.iter().enumerate() {
            let step = |lane: usize| ((4 * index + lane) * stride) as i32;
            let start = _mm_sub_epi32(
                _mm_loadu_si128(chunk.as_ptr().cast()),
                _mm_setr_epi32(step(0), step(1), step(2), step(3)),
            );
            difference = _mm_or_si128(difference, _mm_xor_si128(start, first));
        }
        _mm_movemask_epi8(_mm_cmpeq_epi8(difference, _mm_setzero_si128())) == 0xFFFF
    }
}
