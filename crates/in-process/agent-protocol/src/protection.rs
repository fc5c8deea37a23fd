//! The messages by which a check sees the host's own accesses to memory that the GPU may be using.

use crate::{ApiCallSite, Rows, arena};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// The unit of protection.
pub const PAGE: u64 = 4096;

/// Whole pages, and whether the GPU writes there.
pub type PageRun = (Range<u64>, bool);

pub fn pages_around(bytes: Range<u64>) -> Range<u64> {
    bytes.start / PAGE * PAGE..bytes.end.next_multiple_of(PAGE)
}

/// Returns the pages that rows lie in, if the host can reach them.
pub fn host_pages(rows: Rows) -> Option<Range<u64>> {
    let span = rows.span().filter(|_| arena::HOST_VISIBLE.contains(&rows.address))?;
    Some(pages_around(rows.address..rows.address + span))
}

/// The pages in which the host could race with work that it has not waited for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ProtectedPages {
    /// The pages that such work has used.
    pub used: Vec<PageRun>,
    /// Otherwise `used` adds to the earlier ones.
    pub replaces_all: bool,
    /// The pages that work which has yet to start may use.
    pub queued: Vec<PageRun>,
    /// The pages in which a store by the host may let that work start.
    pub polled: Vec<Range<u64>>,
    /// Whether some work has not ended.
    pub is_busy: bool,
}

/// An access by host code to a protected page.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HostAccess {
    pub bytes: Range<u64>,
    pub is_write: bool,
    /// This has a name if the access was noticed only at the next CUDA call, which it then stands for.
    pub site: ApiCallSite,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct HostVerdict {
    pub races: bool,
    /// The words of the access's first page in which a read would race, and those in which a write would.
    pub racy_words: [WordSet; 2],
    /// Whether other pages are to be protected now.
    pub is_outdated: bool,
}

/// A set of the 4-byte words of one page.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct WordSet([u64; PAGE as usize / 4 / 64]);

impl WordSet {
    pub fn insert(&mut self, word: usize) {
        self.0[word / 64] |= 1 << (word % 64);
    }

    pub fn is_empty(&self) -> bool {
        *self == WordSet::default()
    }

    /// The bytes must lie within the page.
    pub fn overlaps(&self, bytes: &Range<u64>) -> bool {
        let words = (bytes.start % PAGE / 4) as usize..=((bytes.end - 1) % PAGE / 4) as usize;
        words.into_iter().any(|word| self.0[word / 64] >> (word % 64) & 1 == 1)
    }
}

/// What a check must know of registered host memory, which has addresses in the arena too.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct RegisteredEnd {
    /// The host's end of a copy, by its addresses in the arena.
    pub rows: crate::Rows,
    /// Whether some of it is in a page that cannot be protected, because other data is there too.
    pub shares_pages: bool,
}
