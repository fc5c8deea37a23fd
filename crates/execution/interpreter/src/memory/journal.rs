//! The undo journal, which keeps what each page of global memory held before its first change since a checkpoint.

use super::Memory;
use rustc_hash::FxHashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use warpstep_gpu_interface::{Mask, WARP_SIZE, lanes};

pub const PAGE: u64 = 4096;
/// What a page costs in the table, beyond its bytes.
const ENTRY_BYTES: u64 = 32;

type Page = [u8; PAGE as usize];

/// The saved contents of pages, by page number. `None` stands for a page of zeros.
#[derive(Default)]
pub struct SavedPages {
    contents: FxHashMap<u64, Option<Box<Page>>>,
    pub bytes: u64,
}

/// Once its pages take more than `limit` bytes, a journal overflows and drops them all.
#[derive(Default)]
pub struct Journal {
    pages: SavedPages,
    limit: u64,
    has_overflowed: bool,
}

fn cost(page: &Option<Box<Page>>) -> u64 {
    ENTRY_BYTES + page.as_ref().map_or(0, |_| PAGE)
}

fn page_numbers(address: u64, size: u64) -> std::ops::Range<u64> {
    address / PAGE..(address + size).div_ceil(PAGE)
}

impl SavedPages {
    fn insert(&mut self, number: u64, page: Option<Box<Page>>) {
        self.bytes += cost(&page);
        self.bytes -= self.contents.insert(number, page).as_ref().map_or(0, cost);
    }

    /// Merges two sets of pages. Where both have a page, that of `self` stays.
    pub fn merged_over(mut self, mut other: SavedPages) -> SavedPages {
        if self.contents.len() < other.contents.len() {
            self.contents.into_iter().for_each(|(number, page)| other.insert(number, page));
            return other;
        }
        other.contents.retain(|number, _| !self.contents.contains_key(number));
        other.contents.into_iter().for_each(|(number, page)| self.insert(number, page));
        self
    }

    pub fn overlaps(&self, address: u64, size: u64) -> bool {
        page_numbers(address, size).any(|number| self.contents.contains_key(&number))
    }
}

impl Memory {
    fn journal(&self) -> Option<MutexGuard<'_, Journal>> {
        let journal = self.journal.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner);
        (!journal.has_overflowed).then_some(journal)
    }

    fn page(&self, number: u64) -> Option<Box<Page>> {
        let mut page = [0; PAGE as usize];
        self.read(number * PAGE, &mut page);
        (page != [0; PAGE as usize]).then(|| Box::new(page))
    }

    fn save(&self, page_numbers: impl Iterator<Item = u64>) {
        let Some(mut journal) = self.journal() else { return };
        for number in page_numbers {
            if !journal.pages.contents.contains_key(&number) {
                journal.pages.insert(number, self.page(number));
            }
            if journal.pages.bytes > journal.limit {
                journal.pages = SavedPages::default();
                journal.has_overflowed = true;
                return;
            }
        }
    }

    /// Saves the pages of a range that is about to change.
    pub fn save_before_change(&self, address: u64, size: u64) {
        self.save(page_numbers(address, size));
    }

    /// Saves the pages that a warp is about to store to. An aligned access stays within one page.
    #[inline(always)]
    pub fn save_before_store(&self, start: u64, offsets: &[u32; WARP_SIZE], mask: Mask) {
        if self.journal.is_some() || self.changes.is_some() {
            let page = |lane: usize| (start + u64::from(offsets[lane])) / PAGE;
            let is_one_page = (1..WARP_SIZE).fold(true, |is_same, lane| is_same & (page(lane) == page(0)));
            let pages = || lanes(if is_one_page { 1 } else { mask }).map(page);
            self.save_for_store(pages);
        }
    }

    fn save_for_store<I: Iterator<Item = u64>>(&self, pages: impl Fn() -> I) {
        self.save(pages());
        if let Some(changes) = self.changes.as_ref().filter(|_| !self.is_replaying) {
            let contents = &mut changes.lock().unwrap_or_else(PoisonError::into_inner).pages.contents;
            pages().for_each(|number| _ = contents.entry(number).or_insert_with(|| self.page(number)));
        }
    }

    /// Saves the pages of some bytes that compiled code is about to store to, and returns the addresses that it may now
    /// change. It may not if those are spread over many pages, most of which would be saved for nothing.
    pub fn open_for_stores(&self, address: u64, size: u64) -> Option<std::ops::Range<u64>> {
        const MAX_PAGES: u64 = 8;
        if self.journal.is_none() && self.changes.is_none() {
            return Some(0..u64::MAX);
        }
        let pages = page_numbers(address, size);
        (pages.end - pages.start <= MAX_PAGES).then(|| self.save_for_store(|| pages.clone()))?;
        Some(pages.start * PAGE..pages.end * PAGE)
    }

    /// Starts to note the pages that kernels store to, for a recording. Kernels then run on one thread.
    pub fn track_changes(&mut self) {
        self.changes = Some(Mutex::default());
    }

    pub fn tracks_changes(&self) -> bool {
        self.changes.is_some()
    }

    /// Takes the pages stored to since the last call, in order, each with what it held before. `None` stands for zeros.
    pub fn take_changes(&self) -> Vec<(u64, Option<Box<Page>>)> {
        let taken =
            |changes: &Mutex<Journal>| std::mem::take(&mut *changes.lock().unwrap_or_else(PoisonError::into_inner));
        let pages = self.changes.iter().flat_map(|changes| taken(changes).pages.contents);
        let mut pages: Vec<_> = pages.map(|(number, page)| (number * PAGE, page)).collect();
        pages.sort_unstable_by_key(|&(address, _)| address);
        pages
    }

    /// The size of the journal, or `u64::MAX` if there is none or it has overflowed.
    pub fn journaled_bytes(&self) -> u64 {
        self.journal().map_or(u64::MAX, |journal| journal.pages.bytes)
    }

    /// Begins a new journal, and returns the old one unless it passed its limit.
    pub fn rotate_journal(&mut self, limit: u64) -> Option<SavedPages> {
        let old = self.journal.replace(Journal { limit, ..Journal::default() }.into())?;
        let old = old.into_inner().unwrap_or_else(PoisonError::into_inner);
        (!old.has_overflowed).then_some(old.pages)
    }

    pub fn close_journal(&mut self) {
        self.journal = None;
    }

    /// Swaps the saved pages with what memory holds, so that a second swap undoes the first.
    pub fn swap_pages(&self, pages: &mut SavedPages) {
        for (&number, page) in &mut pages.contents {
            let now = self.page(number);
            let backing = self.backing(number * PAGE);
            match page {
                Some(page) => backing.write(number * PAGE, &page[..]),
                None => backing.fill(number * PAGE, PAGE, 0),
            }
            pages.bytes = pages.bytes + cost(&now) - cost(page);
            *page = now;
        }
    }
}
