//! Computes what one warp's access costs the memory system of an H100: sectors in global memory, and wavefronts in
//! shared memory. These rules must reproduce Nsight Compute's counts in `tests/hardware/access_patterns.txt`.

use warpstep_gpu_interface::{Mask, WARP_SIZE, lanes};

pub const SECTOR: u64 = 32;
const BANKS: u64 = 32;
const WORD: u64 = 4;

/// Each lane in `lanes` touches `size` bytes at `start` plus its offset, which is a multiple of `size`.
#[derive(Clone, Copy)]
pub struct MemoryRequest<'a> {
    pub start: u64,
    pub offsets: &'a [u32; WARP_SIZE],
    pub lanes: Mask,
    pub size: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Cost {
    pub actual: u64,
    pub ideal: u64,
}

/// The sorted addresses of some lanes, and how many there are.
struct SortedAddresses([u64; WARP_SIZE], usize);

impl SortedAddresses {
    /// The distinct aligned pieces of this size that the addresses lie in, by their numbers.
    fn pieces(&self, size: u64) -> impl Iterator<Item = u64> {
        let shift = size.trailing_zeros();
        let mut last = u64::MAX;
        let all = self.0[..self.1].iter().map(move |address| address >> shift);
        all.filter(move |&piece| std::mem::replace(&mut last, piece) != piece)
    }
}

impl MemoryRequest<'_> {
    pub fn address(&self, lane: usize) -> u64 {
        self.start + u64::from(self.offsets[lane])
    }

    fn sorted(&self, part: Mask) -> SortedAddresses {
        let mut all = SortedAddresses([0; WARP_SIZE], 0);
        for lane in lanes(self.lanes & part) {
            all.0[all.1] = self.address(lane);
            all.1 += 1;
        }
        all.0[..all.1].sort_unstable();
        all
    }

    /// The ideal is what the lanes' bytes would take if they filled each piece of this size.
    fn cost(&self, actual: u64, piece: u64) -> Cost {
        Cost { actual, ideal: u64::from(self.lanes.count_ones() * self.size).div_ceil(piece).min(actual) }
    }

    pub fn sectors(&self) -> Cost {
        self.cost(self.sorted(Mask::MAX).pieces(SECTOR).count() as u64, SECTOR)
    }

    /// The greatest number of different words that the lanes of `part` need from one bank.
    fn bank_depth(&self, part: Mask) -> u64 {
        let size = u64::from(self.size).max(WORD);
        // Most requests have no conflict, which needs no sorting to see.
        let mut words = [0; BANKS as usize];
        let word = |lane: usize| (self.start + u64::from(self.offsets[lane])) / WORD;
        let active = || lanes(self.lanes & part);
        active().for_each(|lane| words[(word(lane) % BANKS) as usize] = word(lane));
        if active().all(|lane| words[(word(lane) % BANKS) as usize] == word(lane)) {
            return active().take(1).count() as u64;
        }
        let mut depths = [0u8; BANKS as usize];
        self.sorted(part).pieces(size).for_each(|piece| depths[(piece * (size / WORD) % BANKS) as usize] += 1);
        depths.into_iter().max().unwrap_or(0).into()
    }

    /// Whether each of some lanes has the same address as the one `distance` from it, or that one is idle.
    fn is_paired(&self, part: Mask, distance: usize) -> bool {
        let is_alike =
            |lane: usize, other: usize| self.lanes >> other & 1 == 0 || self.offsets[lane] == self.offsets[other];
        lanes(self.lanes & part).all(|lane| is_alike(lane, lane ^ distance))
    }

    /// A wavefront has one word from each bank, so a wide access goes by halves or quarters of the warp. A load serves
    /// two of those at once if its lanes share their addresses in pairs.
    pub fn wavefronts(&self, is_load: bool) -> Cost {
        let width = (BANKS * WORD) as u32 / self.size.max(WORD as u32);
        let two_parts = |first: u32| {
            let lower = Mask::MAX >> (Mask::BITS - width) << first;
            let both = lower | lower << width;
            let is_joint =
                is_load && (self.is_paired(both, 1) || self.is_paired(both, 2)) && self.bank_depth(both) == 1;
            if is_joint { 1 } else { self.bank_depth(lower) + self.bank_depth(lower << width) }
        };
        let actual = match width {
            Mask::BITS => self.bank_depth(Mask::MAX),
            _ => (0..Mask::BITS).step_by(2 * width as usize).map(two_parts).sum(),
        };
        self.cost(actual, BANKS * WORD)
    }

    /// How many lanes must wait for another lane that has the same address.
    pub fn collisions(&self) -> u64 {
        u64::from(self.lanes.count_ones()) - self.sorted(Mask::MAX).pieces(1).count() as u64
    }

    /// The distance from lane to lane, if most neighbours agree on it.
    pub fn stride(&self) -> Option<i64> {
        let pairs = lanes(self.lanes).zip(lanes(self.lanes).skip(1));
        let steps: Vec<_> = pairs.map(|(a, b)| i64::from(self.offsets[b]) - i64::from(self.offsets[a])).collect();
        steps.iter().copied().find(|step| 2 * steps.iter().filter(|&other| other == step).count() > steps.len())
    }
}
