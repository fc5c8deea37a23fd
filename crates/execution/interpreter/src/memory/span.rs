//! Reads and writes memory for a whole warp, after checking all its addresses at once.
//!
//! Invariants:
//! - A [`MemorySpan`] covers memory that stays mapped for its lifetime, and to which no other Rust reference is in use.
//! - A [`CheckedAccess`] exists only if, at each of its 32 offsets, `size` bytes lie within its span and are aligned for
//!   every integer that divides `size`. That includes the offsets of idle lanes.
//! - Other worker threads and the user's process may use global memory at the same time, so every access through a
//!   `CheckedAccess` is atomic. Plain loads and stores are relaxed. The compiler does not vectorise atomics, so with AVX a run
//!   of adjacent elements moves by inline assembly, which stands for a relaxed access to each of them.
//!
//! A kernel that races on one place with accesses of different sizes is beyond Rust's memory model, as it is beyond
//! CUDA's. Nothing here relies on the values that it reads.
#![allow(unsafe_code)]

use crate::simd::Cpu;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};
use warpstep_agent_protocol::arena::Arena;
use warpstep_gpu_interface::{Mask, WARP_SIZE, lanes};

/// Each lane's offset in a span, in bytes.
pub type Offsets = [u32; WARP_SIZE];

/// How many lanes are tested together for a regular pattern.
const CHUNK: usize = 8;
/// Accesses stay within this much of a span, so the top bit shows an offset that is too large or a negative distance.
const MAX_LENGTH: u64 = i32::MAX as u64;

/// A range of global, shared or parameter memory.
#[derive(Clone, Copy)]
pub struct MemorySpan<'a> {
    start: *mut u8,
    length: u64,
    memory: PhantomData<&'a mut [u8]>,
}

/// A warp's access that has passed [`MemorySpan::check`].
pub struct CheckedAccess<'a> {
    span: MemorySpan<'a>,
    offsets: &'a Offsets,
    size: u32,
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    cpu: Cpu,
}

/// An unsigned integer, for which any bytes are a value.
pub trait Plain: Copy + Default {
    /// # Safety
    /// The place must be valid for atomic accesses, and aligned to its size.
    unsafe fn load(place: *mut Self) -> Self;
    /// # Safety
    /// As for [`Plain::load`].
    unsafe fn store(place: *mut Self, value: Self);
}

macro_rules! plain {
    ($($integer:ty: $atomic:ty),*) => {$(
        impl Plain for $integer {
            #[inline(always)]
            unsafe fn load(place: *mut Self) -> Self {
                // SAFETY: the caller's promise is what `from_ptr` needs.
                unsafe { <$atomic>::from_ptr(place) }.load(Relaxed)
            }
            #[inline(always)]
            unsafe fn store(place: *mut Self, value: Self) {
                // SAFETY: as in `load`.
                unsafe { <$atomic>::from_ptr(place) }.store(value, Relaxed)
            }
        }
    )*};
}
plain!(u8: AtomicU8, u16: AtomicU16, u32: AtomicU32, u64: AtomicU64);

impl<'a> MemorySpan<'a> {
    /// The first `length` bytes of `words`, which are words only to be aligned.
    #[inline(always)]
    pub fn of_words(words: &'a mut [u64], length: u64) -> Self {
        MemorySpan { start: words.as_mut_ptr().cast(), length: length.min(words.len() as u64 * 8), memory: PhantomData }
    }

    #[inline(always)]
    pub fn of_arena(arena: &'a Arena, address: u64, length: u64) -> Self {
        MemorySpan { start: arena.pointer(address, length), length, memory: PhantomData }
    }

    /// Checks an access of `size` bytes at each offset. This is `None` if one is out of bounds or misaligned.
    #[inline(always)]
    pub fn check(self, offsets: &'a Offsets, size: u32, cpu: Cpu) -> Option<CheckedAccess<'a>> {
        // These bits are 0 in an address that is aligned for the largest integer that divides `size`.
        let low_bits = !size & size.wrapping_sub(1) & 7;
        let room = (self.length.min(MAX_LENGTH) as u32).checked_sub(size)?;
        let last = room.checked_sub(room.wrapping_add(self.start.addr() as u32) & low_bits)?;
        // `last` is the highest valid offset. Every other lies below it by a multiple of the alignment.
        let (offset_bits, distance_bits) = combined_bits(offsets, last);
        let fits = (offset_bits | distance_bits) <= MAX_LENGTH as u32 && distance_bits & low_bits == 0;
        fits.then_some(CheckedAccess { span: self, offsets, size, cpu })
    }
}

impl CheckedAccess<'_> {
    /// The address that the access's element number `index` would have at offset 0.
    #[inline(always)]
    fn element<T>(&self, index: usize) -> *mut T {
        let size = self.size as usize;
        assert!(size.is_multiple_of(size_of::<T>()) && index < size / size_of::<T>());
        self.span.start.cast::<T>().wrapping_add(index)
    }

    /// Warps run one after another, so each would wait for its own cache misses. This guesses where later ones read.
    #[inline(always)]
    pub fn prefetch_for_later_warps(&self) {
        #[cfg(target_arch = "x86_64")]
        for half in 2..6 {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            let step = self.offsets[WARP_SIZE / 2].wrapping_sub(self.offsets[0]);
            let offset = self.offsets[0].wrapping_add(step.wrapping_mul(half));
            // SAFETY: a prefetch never faults, and every x86-64 processor has it.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(self.span.start.wrapping_add(offset as usize).cast()) }
        }
    }

    /// Loads each lane's element number `index`. Hardware gathers are slow, and most runs of lanes read either one
    /// address or adjacent ones.
    #[inline(always)]
    pub fn gather<T: Plain>(&self, index: usize) -> [T; WARP_SIZE] {
        let element = self.element::<T>(index);
        let at = |offset: u32| element.wrapping_byte_add(offset as usize);
        let mut values = [T::default(); WARP_SIZE];
        for (values, offsets) in values.as_chunks_mut::<CHUNK>().0.iter_mut().zip(self.offsets.as_chunks::<CHUNK>().0) {
            #[cfg(target_arch = "x86_64")]
            if size_of_val(values).is_multiple_of(avx::BYTES)
                && self.cpu.has_avx()
                && has_stride(offsets, size_of::<T>())
            {
                // SAFETY: the processor has AVX, and the run is just the elements at this chunk's checked offsets.
                unsafe { avx::load(at(offsets[0]), values) };
                continue;
            }
            if has_stride(offsets, 0) {
                // SAFETY: the offset has been checked.
                *values = [unsafe { T::load(at(offsets[0])) }; CHUNK];
                continue;
            }
            for (value, &offset) in values.iter_mut().zip(offsets) {
                // SAFETY: the offset has been checked.
                *value = unsafe { T::load(at(offset)) };
            }
        }
        values
    }

    /// Stores element number `index` in the lanes of the mask. Of lanes with one address, the last one wins.
    #[inline(always)]
    pub fn scatter<T: Plain>(&self, index: usize, values: &[T; WARP_SIZE], mask: Mask) {
        let element = self.element::<T>(index);
        let at = |lane: usize| element.wrapping_byte_add(self.offsets[lane] as usize);
        #[cfg(target_arch = "x86_64")]
        if mask == !0 && self.cpu.has_avx() && has_stride(self.offsets, size_of::<T>()) {
            // SAFETY: the processor has AVX, and the run is just the elements at the checked offsets.
            return unsafe { avx::store(at(0), values) };
        }
        // SAFETY: each offset has been checked.
        let store = |lane: usize| unsafe { T::store(at(lane), values[lane]) };
        // The loop over a whole warp is unrolled.
        if mask == !0 { (0..WARP_SIZE).for_each(store) } else { lanes(mask).for_each(store) }
    }

    /// Adds to one lane's word, and returns what it held. If no other thread can see the memory, `is_private` saves
    /// the cost of a locked instruction.
    #[inline(always)]
    pub fn add(&self, lane: usize, term: u32, is_private: bool) -> u32 {
        let pointer = self.element::<u32>(0).wrapping_byte_add(self.offsets[lane] as usize);
        // SAFETY: the offset has been checked.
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
        macro_rules! update {
            ($atomic:ty) => {
                // SAFETY: the offset has been checked for this size.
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

/// Vector moves that the compiler cannot see into, so that it assumes nothing about other threads.
#[cfg(target_arch = "x86_64")]
mod avx {
    use super::Plain;
    use std::arch::asm;
    use std::arch::x86_64::__m256i;

    pub const BYTES: usize = size_of::<__m256i>();

    /// Fills as much of `values` as whole vectors cover.
    ///
    /// # Safety
    /// The processor must have AVX, and `N` elements at `from` must be valid for atomic accesses.
    #[inline]
    #[target_feature(enable = "avx")]
    pub unsafe fn load<T: Plain, const N: usize>(from: *const T, values: &mut [T; N]) {
        for index in 0..size_of::<[T; N]>() / BYTES {
            let vector: __m256i;
            // SAFETY: the vector lies within the `N` elements on both sides, and any bytes are a `T`.
            unsafe {
                let from = from.wrapping_byte_add(index * BYTES);
                asm!("vmovdqu {}, [{}]", out(ymm_reg) vector, in(reg) from, options(readonly, nostack, preserves_flags));
                values.as_mut_ptr().cast::<__m256i>().add(index).write_unaligned(vector);
            }
        }
    }

    /// # Safety
    /// The processor must have AVX, and `N` elements at `to` must be valid for atomic accesses.
    #[inline]
    #[target_feature(enable = "avx")]
    pub unsafe fn store<T: Plain, const N: usize>(to: *mut T, values: &[T; N]) {
        const { assert!(size_of::<[T; N]>().is_multiple_of(BYTES)) };
        for index in 0..size_of::<[T; N]>() / BYTES {
            // SAFETY: the vector lies within the `N` elements on both sides.
            unsafe {
                let vector = values.as_ptr().cast::<__m256i>().add(index).read_unaligned();
                let to = to.wrapping_byte_add(index * BYTES);
                asm!("vmovdqu [{}], {}", in(reg) to, in(ymm_reg) vector, options(nostack, preserves_flags));
            }
        }
    }
}

/// Whether each offset is `stride` more than the one before. The sums wrap, so callers must check bounds as well.
#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub fn has_stride<const N: usize>(offsets: &[u32; N], stride: usize) -> bool {
    *offsets == std::array::from_fn(|index| offsets[0].wrapping_add((index * stride) as u32))
}

/// The same test in SSE2. Left to itself, the compiler sees that lane 0 matches, and shuffles all the other lanes into
/// its place.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn has_stride<const N: usize>(offsets: &[u32; N], stride: usize) -> bool {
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

/// The bitwise or of all offsets, and that of their wrapping distances below `last`.
#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn combined_bits(offsets: &Offsets, last: u32) -> (u32, u32) {
    offsets.iter().fold((0, 0), |(own, distances), &offset| (own | offset, distances | last.wrapping_sub(offset)))
}

/// The same in SSE2, because the compiler does not reliably vectorise it.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn combined_bits(offsets: &Offsets, last: u32) -> (u32, u32) {
    use std::arch::x86_64::*;
    // SAFETY: every x86-64 processor has SSE2, and each load reads one chunk.
    unsafe {
        let last = _mm_set1_epi32(last as i32);
        let mut own = _mm_setzero_si128();
        let mut distances = _mm_setzero_si128();
        for chunk in offsets.as_chunks::<4>().0 {
            let chunk = _mm_loadu_si128(chunk.as_ptr().cast());
            own = _mm_or_si128(own, chunk);
            distances = _mm_or_si128(distances, _mm_sub_epi32(last, chunk));
        }
        let pairs = _mm_or_si128(_mm_unpacklo_epi32(own, distances), _mm_unpackhi_epi32(own, distances));
        let both = _mm_cvtsi128_si64(_mm_or_si128(pairs, _mm_unpackhi_epi64(pairs, pairs)));
        (both as u32, (both >> 32) as u32)
    }
}
