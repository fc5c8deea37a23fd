//! The shadow of one block's shared memory.
//!
//! Kernels mostly write a tile, pass a barrier, and then read the tile many times. If nothing has been written since
//! the last barrier, a read cannot race with any earlier access. Such reads are only deferred in a list. A write before
//! the next barrier makes the shadow record them, and otherwise that barrier discards them.

use super::overflow::{OverflowAccess, OverflowBudget, OverflowTable};
use super::region::RegionShadow;
use super::words_of;
use crate::access_record::{AccessRecord, OrderedAccesses};
use crate::masks::inner_repeats;
use std::ops::Range;
use warpstep_agent_protocol::limits::SHARED_RESERVED;
use warpstep_gpu_interface::{Mask, Space, WARP_SIZE, lanes};
use warpstep_interpreter::window;

const MAX_DEFERRED_READS: usize = 4096;

struct DeferredRead {
    /// The record of lane 0, without bytes.
    record: AccessRecord,
    lanes: Mask,
    size: u32,
    offsets: [u32; WARP_SIZE],
}

pub struct SharedShadow {
    pub region: RegionShadow,
    overflow: OverflowTable,
    /// See [`OverflowAccess::tracks_evictions`].
    tracks_evictions: bool,
    /// Whether the block is alone in its cluster, so that no other block can reach this memory.
    is_private: bool,
    /// Whether the memory is private, and nothing has written to it since the last barrier.
    pub is_read_only: bool,
    deferred: Vec<DeferredRead>,
}

impl SharedShadow {
    pub fn new(bytes: usize, variables: &[Range<u32>], is_private: bool, tracks_evictions: bool) -> SharedShadow {
        // A vector load may reach past the end.
        let words = bytes.next_multiple_of(16) / 4;
        let mut region = RegionShadow::new(window(Space::Shared) + SHARED_RESERVED, words, true);
        for bytes in variables {
            region.definedness.set_range_written(bytes.start as usize..bytes.end as usize, false);
        }
        SharedShadow {
            region,
            overflow: OverflowTable::default(),
            tracks_evictions,
            is_private,
            is_read_only: is_private,
            deferred: Vec::new(),
        }
    }

    /// `ordered` has the accesses that the accessing block is known to follow.
    #[inline(always)]
    pub fn region_and_overflow<'a>(
        &'a mut self,
        ordered: OrderedAccesses,
        budget: &'a mut OverflowBudget,
    ) -> (&'a mut RegionShadow, OverflowAccess<'a>) {
        let finished = if self.is_private { ordered } else { OrderedAccesses::below(0) };
        let tracks_evictions = self.tracks_evictions;
        (&mut self.region, OverflowAccess { table: &mut self.overflow, budget, finished, tracks_evictions })
    }

    #[inline(always)]
    pub fn can_defer_read(&self) -> bool {
        self.is_read_only && self.deferred.len() < MAX_DEFERRED_READS
    }

    #[inline(always)]
    pub fn defer_read(&mut self, record: AccessRecord, lanes: Mask, size: u32, offsets: &[u32; WARP_SIZE]) {
        self.deferred.push(DeferredRead { record, lanes, size, offsets: *offsets });
    }

    pub fn record_deferred_reads(&mut self, ordered: OrderedAccesses, budget: &mut OverflowBudget) {
        let tracks_evictions = self.tracks_evictions;
        let mut overflow = OverflowAccess { table: &mut self.overflow, budget, finished: ordered, tracks_evictions };
        for DeferredRead { record, lanes: mask, size, offsets } in self.deferred.drain(..) {
            let skipped = if overflow.is_enabled() { 0 } else { inner_repeats(mask, &offsets) };
            let after_skipped = if tracks_evictions { skipped << 1 } else { 0 };
            for lane in lanes(mask & !skipped) {
                for (word, bytes) in words_of(offsets[lane] as usize..(offsets[lane] + size) as usize) {
                    let new = record.for_lane(lane, bytes);
                    let follows = |old: AccessRecord| old.actor() == new.actor() && old.time() <= new.time();
                    self.region.record(word, new, ordered, &mut overflow, follows);
                    if after_skipped >> lane & 1 == 1 {
                        self.region.note_skipped_reads(word, new);
                    }
                }
            }
        }
    }

    /// Discards what a barrier of the whole block has ordered before all future accesses.
    pub fn pass_barrier(&mut self) {
        self.deferred.clear();
        self.is_read_only = self.is_private;
        if self.is_private {
            self.overflow = OverflowTable::default();
        }
    }
}
