//! The shadow of global memory, by pages.

use crate::shadow::{ALL_BYTES, Record, Shadow, words_of};
use rustc_hash::FxHashMap;
use std::ops::Range;
use warpstep_commands::arena;

pub const PAGE: u64 = 4096;

#[derive(Default)]
pub struct Global(FxHashMap<u64, Shadow>);

/// Only device allocations begin unwritten: variables have initial values, and the host's writes are not seen.
fn unwritten_at_first(page: u64) -> u8 {
    if arena::DEVICE.contains(&(page * PAGE)) { ALL_BYTES } else { 0 }
}

/// Each page's number, and the bytes within it.
fn pages(range: Range<u64>) -> impl Iterator<Item = (u64, Range<usize>)> {
    let within = |address: u64, page: u64| address.saturating_sub(page * PAGE).min(PAGE) as usize;
    (range.start / PAGE..range.end.div_ceil(PAGE))
        .map(move |page| (page, within(range.start, page)..within(range.end, page)))
}

impl Global {
    #[inline(always)]
    pub fn page(&mut self, page: u64) -> &mut Shadow {
        self.0.entry(page).or_insert_with(|| Shadow::new(PAGE as usize / 4, unwritten_at_first(page)))
    }

    pub fn bytes(&self) -> u64 {
        self.0.values().map(Shadow::bytes).sum::<usize>() as u64
    }

    fn unwritten(&self, page: u64, word: usize) -> u8 {
        self.0.get(&page).map_or(unwritten_at_first(page), |shadow| shadow.unwritten.get(word))
    }

    pub fn is_unwritten(&self, range: Range<u64>) -> bool {
        pages(range)
            .all(|(page, bytes)| words_of(bytes).all(|(word, bytes)| self.unwritten(page, word) & bytes == bytes))
    }

    pub fn set_written(&mut self, range: Range<u64>, is_written: bool) {
        pages(range).for_each(|(page, bytes)| self.page(page).set_all_written(bytes, is_written));
    }

    pub fn copy_written(&mut self, to: u64, from: Range<u64>) {
        let shift = to.wrapping_sub(from.start);
        for (page, bytes) in pages(from) {
            let target = |bytes: Range<usize>| {
                (page * PAGE + bytes.start as u64).wrapping_add(shift)
                    ..(page * PAGE + bytes.end as u64).wrapping_add(shift)
            };
            let is_all = |value| {
                self.0.get(&page).map_or(unwritten_at_first(page) == value, |shadow| {
                    shadow.unwritten.is_all(value) || (value == 0 && shadow.unwritten_words == 0)
                })
            };
            if is_all(0) || is_all(ALL_BYTES) {
                self.set_written(target(bytes), is_all(0));
                continue;
            }
            let states: Vec<bool> =
                bytes.clone().map(|byte| self.unwritten(page, byte / 4) >> (byte % 4) & 1 == 0).collect();
            let mut start = bytes.start;
            for run in states.chunk_by(|a, b| a == b) {
                self.set_written(target(start..start + run.len()), run[0]);
                start += run.len();
            }
        }
    }

    /// See [`Shadow::touch_all`]. For a free, pages that were never used stay so.
    pub fn touch_all(
        &mut self,
        range: Range<u64>,
        new: Record,
        is_free: bool,
        below: u64,
        follows: impl Fn(Record) -> bool,
    ) -> Option<(u64, Record)> {
        let mut first = None;
        for (page, bytes) in pages(range) {
            if !is_free || self.0.contains_key(&page) {
                let rival = self.page(page).touch_all(bytes, new, below, &follows);
                first = first.or(rival.map(|(offset, old)| (page * PAGE + offset as u64, old)));
            }
        }
        first
    }

    pub fn free(&mut self, range: Range<u64>) {
        for (page, bytes) in pages(range) {
            if bytes.len() as u64 == PAGE {
                self.0.remove(&page);
            } else if let Some(shadow) = self.0.get_mut(&page) {
                shadow.set_all_written(bytes, unwritten_at_first(page) == 0);
            }
        }
    }
}
