//! Helpers for masks, which have a bit for each lane of a warp.

use warpstep_gpu_interface::{Mask, WARP_SIZE, lanes};

/// The lanes of `mask` for which a condition holds.
#[inline(always)]
pub fn lanes_where(mask: Mask, holds: impl FnMut(&usize) -> bool) -> Mask {
    lanes(mask).filter(holds).fold(0, |all, lane| all | 1 << lane)
}

/// The lanes whose offset is that of the previous lane plus `stride`.
#[inline(always)]
pub fn lanes_at_stride(offsets: &[u32; WARP_SIZE], stride: u32) -> Mask {
    let mut previous = [0; WARP_SIZE];
    let mut mask = 0;
    previous[1..].copy_from_slice(&offsets[..WARP_SIZE - 1]);
    (0..WARP_SIZE).for_each(|lane| mask |= Mask::from(offsets[lane] == previous[lane].wrapping_add(stride)) << lane);
    mask & !1
}

/// The lanes of `mask` that have the same offset as both of their neighbours. In a broadcast read, these are all lanes
/// but the first and the last.
#[inline(always)]
pub fn inner_repeats(mask: Mask, offsets: &[u32; WARP_SIZE]) -> Mask {
    let repeats = lanes_at_stride(offsets, 0) & mask & mask << 1;
    repeats & repeats >> 1
}
