//! The shadow of global memory. A page gets its shadow when it is first used.

use super::definedness::bits_of_bytes;
use super::overflow::OverflowAccess;
use super::region::RegionShadow;
use super::words_of;
use crate::access_record::{ALL_BYTES, AccessRecord, OrderedAccesses};
use rustc_hash::FxHashMap;
use std::ops::Range;
use warpstep_agent_protocol::arena;
use warpstep_gpu_interface::{Mask, WARP_SIZE, lanes};
use warpstep_interpreter::AccessEvent;
use warpstep_ir::Operation;

pub const PAGE: u64 = 4096;

#[derive(Default)]
pub struct GlobalShadow(FxHashMap<u64, RegionShadow>);

/// Only device allocations begin uninitialised. Variables have initial values, and the checker cannot see what the
/// host writes to pinned and managed memory.
fn is_initially_written(page: u64) -> bool {
    !arena::DEVICE.contains(&(page * PAGE))
}

/// Splits a range of addresses into the numbers of its pages, each with the range of bytes within that page.
pub fn pages(range: Range<u64>) -> impl Iterator<Item = (u64, Range<usize>)> {
    let within = |address: u64, page: u64| address.saturating_sub(page * PAGE).min(PAGE) as usize;
    (range.start / PAGE..range.end.div_ceil(PAGE))
        .map(move |page| (page, within(range.start, page)..within(range.end, page)))
}

impl GlobalShadow {
    #[inline(always)]
    pub fn page(&mut self, page: u64) -> &mut RegionShadow {
        self.0
            .entry(page)
            .or_insert_with(|| RegionShadow::new(page * PAGE, PAGE as usize / 4, is_initially_written(page)))
    }

    /// Calls `visit` with the shadow of each lane's page, that page's address and the lane, if the page is `wanted`.
    #[inline(always)]
    pub fn for_each_lane(
        &mut self,
        access: &AccessEvent<'_>,
        mut mask: Mask,
        wanted: impl Fn(&RegionShadow) -> bool,
        mut visit: impl FnMut(&mut RegionShadow, u64, usize),
    ) {
        while mask != 0 {
            let page = access.address(mask.trailing_zeros() as usize) / PAGE;
            let shadow = self.page(page);
            let start = (page * PAGE).wrapping_sub(access.start) as u32;
            let mut on_page = 0;
            (0..WARP_SIZE)
                .for_each(|lane| on_page |= Mask::from(access.offsets[lane].wrapping_sub(start) < PAGE as u32) << lane);
            if wanted(shadow) {
                lanes(mask & on_page).for_each(|lane| visit(shadow, page * PAGE, lane));
            }
            mask &= !on_page;
        }
    }

    pub fn used_page(&self, page: u64) -> Option<&RegionShadow> {
        self.0.get(&page)
    }

    pub fn size_in_bytes(&self) -> u64 {
        self.0.values().map(RegionShadow::size_in_bytes).sum::<usize>() as u64
    }

    pub fn unwritten_bits(&self, page: u64, word: usize) -> u32 {
        let initial = if is_initially_written(page) { 0 } else { u32::MAX };
        self.0.get(&page).map_or(initial, |shadow| shadow.definedness.unwritten_bits_of_word(word))
    }

    #[inline(always)]
    pub fn is_page_written(&self, page: u64) -> bool {
        self.0.get(&page).map_or(is_initially_written(page), |shadow| shadow.definedness.unwritten_words == 0)
    }

    /// Whether every bit of the range has been written.
    pub fn is_written(&self, range: Range<u64>) -> bool {
        pages(range).all(|(page, bytes)| {
            self.is_page_written(page)
                || words_of(bytes).all(|(word, bytes)| self.unwritten_bits(page, word) & bits_of_bytes(bytes) == 0)
        })
    }

    /// A mask of the bytes that have an unwritten bit, among the 64 from an aligned address on.
    #[inline(always)]
    pub fn unwritten_bytes_of_line(&self, address: u64) -> u64 {
        match self.0.get(&(address / PAGE)).map(|shadow| &shadow.definedness) {
            None if is_initially_written(address / PAGE) => 0,
            None => u64::MAX,
            Some(definedness) if definedness.unwritten_words == 0 => 0,
            Some(definedness) => {
                let words = definedness.unwritten_bytes.run((address % PAGE) as usize / 4);
                words.into_iter().rev().fold(0, |all, bytes| all << 4 | u64::from(bytes))
            }
        }
    }

    /// Whether nothing has written any bit of the range. A word that only `ignored_atomic` has changed counts as
    /// unwritten.
    pub fn is_unwritten(&self, range: Range<u64>, ignored_atomic: Option<Operation>) -> bool {
        pages(range).all(|(page, bytes)| {
            words_of(bytes).all(|(word, bytes)| {
                let only_atomic = || self.0.get(&page)?.definedness.only_atomic(word);
                !self.unwritten_bits(page, word) & bits_of_bytes(bytes) == 0
                    || (ignored_atomic.is_some() && only_atomic() == ignored_atomic)
            })
        })
    }

    pub fn set_written(&mut self, range: Range<u64>, is_written: bool) {
        pages(range).for_each(|(page, bytes)| self.page(page).definedness.set_range_written(bytes, is_written));
    }

    /// Makes the target of a copy uninitialised exactly where its source is.
    pub fn copy_definedness(&mut self, to: u64, from: Range<u64>) {
        let shift = to.wrapping_sub(from.start);
        for (page, bytes) in pages(from) {
            let target = |byte: usize| (page * PAGE + byte as u64).wrapping_add(shift);
            let is_all = |is_written: bool| {
                self.0.get(&page).map_or(is_initially_written(page) == is_written, |shadow| match is_written {
                    true => shadow.definedness.unwritten_words == 0,
                    false => {
                        shadow.definedness.unwritten_bytes.values() == [ALL_BYTES]
                            && !shadow.definedness.has_masked_words()
                    }
                })
            };
            if is_all(true) || is_all(false) {
                self.set_written(target(bytes.start)..target(bytes.end), is_all(true));
                continue;
            }
            let unwritten: Vec<u8> =
                bytes.clone().map(|byte| self.unwritten_bits(page, byte / 4).to_le_bytes()[byte % 4]).collect();
            let mut start = target(bytes.start);
            for run in unwritten.chunk_by(|a, b| a == b && [0, u8::MAX].contains(a)) {
                match run[0] {
                    0 | u8::MAX => self.set_written(start..start + run.len() as u64, run[0] == 0),
                    bits => self.page(start / PAGE).definedness.set_unwritten_bits(
                        (start % PAGE) as usize,
                        1,
                        bits.into(),
                        None,
                    ),
                }
                start += run.len() as u64;
            }
        }
    }

    /// Records a copy or a stream-ordered free, and returns an earlier access that it races with, and the address of
    /// that. A free creates no shadow for the pages that were never used.
    pub fn check_and_record_copy(
        &mut self,
        range: Range<u64>,
        new: AccessRecord,
        is_free: bool,
        ordered: OrderedAccesses,
        overflow: &mut OverflowAccess<'_>,
        follows: impl Fn(AccessRecord) -> bool,
    ) -> Option<(u64, AccessRecord)> {
        let mut first = None;
        for (page, bytes) in pages(range) {
            if !is_free || self.0.contains_key(&page) {
                let race = self.page(page).check_and_record_copy(bytes, new, ordered, overflow, &follows);
                first = first.or(race.map(|(offset, old)| (page * PAGE + offset as u64, old)));
            }
        }
        first
    }

    /// Leaves a range as if it had never been used, since its addresses may be handed out again.
    pub fn free(&mut self, range: Range<u64>) {
        for (page, bytes) in pages(range) {
            if bytes.len() as u64 == PAGE {
                self.0.remove(&page);
            } else if let Some(shadow) = self.0.get_mut(&page) {
                shadow.forget(bytes.clone());
                shadow.definedness.set_range_written(bytes, is_initially_written(page));
            }
        }
    }
}
