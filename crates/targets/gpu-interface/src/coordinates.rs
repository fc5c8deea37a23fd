//! The coordinates of threads, warps and lanes.

use serde::{Deserialize, Serialize};
use std::fmt;

pub const WARP_SIZE: usize = 32;

/// A set of a warp's lanes, with one bit for each.
pub type Mask = u32;

/// The lanes in a mask, lowest first.
#[inline(always)]
pub fn lanes(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = mask.trailing_zeros() as usize;
        mask &= mask.wrapping_sub(1);
        (lane < WARP_SIZE).then_some(lane)
    })
}

/// The extent of a grid or block, or an index into one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dim3(pub [u32; 3]);

impl Dim3 {
    pub fn count(self) -> u64 {
        self.0.iter().fold(1, |count, &extent| count.saturating_mul(extent.into()))
    }

    /// The index at `position` in this extent; x varies fastest.
    pub fn index(self, position: u64) -> Dim3 {
        let [x, y, _] = self.0.map(u64::from);
        Dim3([position % x, position / x % y, position / (x * y)].map(|part| part as u32))
    }

    /// The inverse of [`Dim3::index`], or `None` outside the extent or if the position needs more than 64 bits.
    pub fn position(self, index: Dim3) -> Option<u64> {
        (self.0.iter().zip(index.0).rev()).try_fold(0u64, |position, (&extent, part)| {
            position.checked_mul(extent.into())?.checked_add(part.into()).filter(|_| part < extent)
        })
    }
}

impl fmt::Display for Dim3 {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [x, y, z] = self.0;
        write!(formatter, "({x},{y},{z})")
    }
}

/// A thread as the program sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThreadCoordinates {
    pub block: Dim3,
    pub thread: Dim3,
}

impl fmt::Display for ThreadCoordinates {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "block {}, thread {}", self.block, self.thread)
    }
}

/// A warp slot of the device. Once a block ends, another block's warp may take it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WarpId {
    pub device: u32,
    pub sm: u32,
    pub slot: u32,
}

/// A thread as the device sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lane {
    pub warp: WarpId,
    pub index: u32,
}

impl WarpId {
    pub fn lane(self, index: usize) -> Lane {
        Lane { warp: self, index: index as u32 }
    }

    /// The lowest of some lanes.
    pub fn first_of(self, lanes: Mask) -> Lane {
        Lane { warp: self, index: lanes.trailing_zeros() }
    }
}

impl Lane {
    pub fn is_in(self, lanes: Mask) -> bool {
        lanes.unbounded_shr(self.index) & 1 == 1
    }
}

#[cfg(test)]
mod tests {
    use super::Dim3;

    #[test]
    fn x_varies_fastest_and_a_position_never_overflows() {
        let extent = Dim3([4, 3, 2]);
        assert_eq!(extent.position(Dim3([1, 2, 1])), Some(1 + 2 * 4 + 12));
        assert_eq!(extent.index(21), Dim3([1, 2, 1]));
        assert_eq!(extent.position(Dim3([4, 0, 0])), None);
        assert_eq!(Dim3([u32::MAX; 3]).position(Dim3([0, 0, 2])), None);
    }
}
