//! The shadow of global memory, by pages.

use crate::definedness::bits_of;
use crate::overflow::Spill;
use crate::shadow::{ALL_BYTES, Record, Settled, Shadow, words_of};
use rustc_hash::FxHashMap;
use std::ops::Range;
use warpstep_agent_protocol::arena;
use warpstep_virtual_gpu::ir::Operation;

pub const PAGE: u64 = 4096;

#[derive(Default)]
pub struct Global(FxHashMap<u64, Shadow>);

/// Only device allocations begin unwritten: variables have initial values, and the host's writes are not seen.
fn is_written_at_first(page: u64) -> bool {
    !arena::DEVICE.contains(&(page * PAGE))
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
        self.0.entry(page).or_insert_with(|| Shadow::new(page * PAGE, PAGE as usize / 4, is_written_at_first(page)))
    }

    pub fn bytes(&self) -> u64 {
        self.0.values().map(Shadow::bytes).sum::<usize>() as u64
    }

    /// The unwritten bits of a word.
    fn unwritten(&self, page: u64, word: usize) -> u32 {
        let at_first = if is_written_at_first(page) { 0 } else { u32::MAX };
        self.0.get(&page).map_or(at_first, |shadow| shadow.defined.of_word(word))
    }

    /// Whether nothing has written any bit of the range. Words that only the atomic `apart_from` has changed count too.
    pub fn is_unwritten(&self, range: Range<u64>, apart_from: Option<Operation>) -> bool {
        pages(range).all(|(page, bytes)| {
            words_of(bytes).all(|(word, bytes)| {
                let only_by = || self.0.get(&page)?.defined.only_by(word);
                !self.unwritten(page, word) & bits_of(bytes) == 0 || (apart_from.is_some() && only_by() == apart_from)
            })
        })
    }

    pub fn set_written(&mut self, range: Range<u64>, is_written: bool) {
        pages(range).for_each(|(page, bytes)| self.page(page).defined.set_all_written(bytes, is_written));
    }

    pub fn copy_written(&mut self, to: u64, from: Range<u64>) {
        let shift = to.wrapping_sub(from.start);
        for (page, bytes) in pages(from) {
            let target = |byte: usize| (page * PAGE + byte as u64).wrapping_add(shift);
            let is_all = |is_written: bool| {
                self.0.get(&page).map_or(is_written_at_first(page) == is_written, |shadow| match is_written {
                    true => shadow.defined.unwritten_words == 0,
                    false => shadow.defined.bytes.values() == [ALL_BYTES] && !shadow.defined.has_masked_words(),
                })
            };
            if is_all(true) || is_all(false) {
                self.set_written(target(bytes.start)..target(bytes.end), is_all(true));
                continue;
            }
            let unwritten: Vec<u8> =
                bytes.clone().map(|byte| self.unwritten(page, byte / 4).to_le_bytes()[byte % 4]).collect();
            let mut start = target(bytes.start);
            for run in unwritten.chunk_by(|a, b| a == b && [0, u8::MAX].contains(a)) {
                match run[0] {
                    0 | u8::MAX => self.set_written(start..start + run.len() as u64, run[0] == 0),
                    bits => self.page(start / PAGE).defined.set_value((start % PAGE) as usize, 1, bits.into(), None),
                }
                start += run.len() as u64;
            }
        }
    }

    /// See [`Shadow::touch_all`]. For a free, pages that were never used stay so.
    pub fn touch_all(
        &mut self,
        range: Range<u64>,
        new: Record,
        is_free: bool,
        settled: Settled,
        spill: &mut Spill<'_>,
        follows: impl Fn(Record) -> bool,
    ) -> Option<(u64, Record)> {
        let mut first = None;
        for (page, bytes) in pages(range) {
            if !is_free || self.0.contains_key(&page) {
                let rival = self.page(page).touch_all(bytes, new, settled, spill, &follows);
                first = first.or(rival.map(|(offset, old)| (page * PAGE + offset as u64, old)));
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
                shadow.defined.set_all_written(bytes, is_written_at_first(page));
            }
        }
    }
}
