//! The shadow of one block's shared memory.
//!
//! Kernels mostly write a tile, pass a barrier, and then read it many times. Reads that follow the last write by a
//! barrier cannot race with anything earlier, so they are only listed, and the next barrier throws the list away.

use crate::overflow::{Budget, Overflow, Spill};
use crate::races::without_repeats;
use crate::shadow::{Record, Settled, Shadow, words_of};
use std::ops::Range;
use warpstep_agent_protocol::limits::SHARED_RESERVED;
use warpstep_gpu_interface::{Mask, Space, WARP_SIZE, lanes};
use warpstep_virtual_gpu::{HalfWarp, window};

const MAX_LISTED: usize = 4096;

struct Listed {
    /// Of lane 0, without bytes.
    record: Record,
    lanes: Mask,
    size: u32,
    offsets: [u32; WARP_SIZE],
}

pub struct Shared {
    pub shadow: Shadow,
    overflow: Overflow,
    /// Other blocks cannot reach it.
    is_private: bool,
    /// No write has come since the last barrier.
    pub is_quiet: bool,
    listed: Vec<Listed>,
    listed_halves: Vec<(Record, [HalfWarp; 2])>,
}

impl Shared {
    pub fn new(bytes: usize, variables: &[Range<u32>], is_private: bool) -> Shared {
        // A vector may be read past the end.
        let mut shadow = Shadow::new(window(Space::Shared) + SHARED_RESERVED, bytes.next_multiple_of(16) / 4, true);
        for bytes in variables {
            shadow.defined.set_all_written(bytes.start as usize..bytes.end as usize, false);
        }
        Shared {
            shadow,
            overflow: Overflow::default(),
            is_private,
            is_quiet: is_private,
            listed: Vec::new(),
            listed_halves: Vec::new(),
        }
    }

    /// The shadow, and where it puts the records that it has no room for. `settled` is as the accessing block sees it.
    #[inline(always)]
    pub fn shadow_and_spill<'a>(&'a mut self, settled: Settled, budget: &'a mut Budget) -> (&'a mut Shadow, Spill<'a>) {
        let over = if self.is_private { settled } else { Settled::below(0) };
        (&mut self.shadow, Spill { overflow: &mut self.overflow, budget, over })
    }

    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.listed.len() + self.listed_halves.len() < MAX_LISTED
    }

    #[inline(always)]
    pub fn list(&mut self, record: Record, lanes: Mask, size: u32, offsets: &[u32; WARP_SIZE]) {
        self.listed.push(Listed { record, lanes, size, offsets: *offsets });
    }

    #[inline(always)]
    pub fn list_halves(&mut self, record: Record, halves: [HalfWarp; 2]) {
        self.listed_halves.push((record, halves));
    }

    /// Enters the listed reads.
    pub fn flush(&mut self, settled: Settled, budget: &mut Budget) {
        let mut spill = Spill { overflow: &mut self.overflow, budget, over: settled };
        let spelt_out = self.listed_halves.drain(..).map(|(record, halves)| {
            let offset = |lane: usize| {
                let HalfWarp { first, is_adjacent } = halves[lane / HalfWarp::LANES];
                first + 4 * u32::from(is_adjacent) * (lane % HalfWarp::LANES) as u32
            };
            Listed { record, lanes: !0, size: 4, offsets: std::array::from_fn(offset) }
        });
        for Listed { record, lanes: mask, size, offsets } in self.listed.drain(..).chain(spelt_out) {
            for lane in lanes(if spill.is_on() { mask } else { without_repeats(mask, &offsets) }) {
                for (word, bytes) in words_of(offsets[lane] as usize..(offsets[lane] + size) as usize) {
                    let new = record.of_lane(lane, bytes);
                    let follows = |old: Record| old.actor() == new.actor() && old.time() <= new.time();
                    self.shadow.remember(word, new, settled, &mut spill, follows);
                }
            }
        }
    }

    pub fn pass_barrier(&mut self) {
        self.listed.clear();
        self.listed_halves.clear();
        self.is_quiet = self.is_private;
        if self.is_private {
            self.overflow = Overflow::default();
        }
    }
}
