//! Relates the pages of registered host memory to the addresses that it has in the arena.
//!
//! A page that holds other data too is never protected, since `malloc` or a system call may use that data. The
//! registered bytes in such a page are compared with a copy instead, which shows the host's writes.

use super::pages_around;
use super::{Rights, intersection, signals};
use crate::virtual_device::state::host_memory::HostRange;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};
use warpstep_agent_protocol::arena;

#[derive(Clone)]
struct Alias {
    range: HostRange,
    /// The host's pages that can be protected.
    own_pages: Range<u64>,
    /// What to add to an address of the host's to get the arena's.
    offset: u64,
}

/// The aliases by their first page, on the host and in the arena.
static ALIASES: RwLock<[BTreeMap<u64, Alias>; 2]> = RwLock::new([BTreeMap::new(), BTreeMap::new()]);
/// Every `read` and `write` asks about its buffer, and most programs register nothing.
static HAS_ALIASES: AtomicBool = AtomicBool::new(false);

fn aliases() -> RwLockReadGuard<'static, [BTreeMap<u64, Alias>; 2]> {
    ALIASES.read().unwrap_or_else(PoisonError::into_inner)
}

fn moved(bytes: &Range<u64>, offset: u64) -> Range<u64> {
    bytes.start.wrapping_add(offset)..bytes.end.wrapping_add(offset)
}

/// Adds a range whose first byte has this address in the arena, and returns the host's pages that can be protected.
pub fn add(range: HostRange, in_arena: u64) -> Range<u64> {
    let own_pages =
        Some(range.own_pages()).filter(|pages| signals::protect(pages.clone(), Rights::All)).unwrap_or(0..0);
    let alias = Alias { range, own_pages: own_pages.clone(), offset: in_arena.wrapping_sub(range.bytes().start) };
    let [on_host, by_arena] = &mut *ALIASES.write().unwrap_or_else(PoisonError::into_inner);
    if !own_pages.is_empty() {
        on_host.insert(own_pages.start, alias.clone());
    }
    by_arena.insert(pages_around(in_arena..in_arena).start, alias);
    HAS_ALIASES.store(true, Relaxed);
    own_pages
}

pub fn remove(in_arena: u64) {
    super::with_open(Some(in_arena..in_arena + 1), || {
        let [on_host, by_arena] = &mut *ALIASES.write().unwrap_or_else(PoisonError::into_inner);
        let Some(alias) = by_arena.remove(&pages_around(in_arena..in_arena).start) else { return };
        on_host.remove(&alias.own_pages.start);
        signals::protect(alias.own_pages, Rights::All);
    })
}

/// The arena's addresses for the first of the host's bytes that lie in pages which may be protected.
pub(super) fn to_arena(bytes: Range<u64>) -> Option<Range<u64>> {
    if arena::HOST_VISIBLE.contains(&bytes.start) {
        return intersection(&bytes, &arena::HOST_VISIBLE);
    }
    let aliases = HAS_ALIASES.load(Relaxed).then(aliases)?;
    let (_, alias) = aliases[0].range(..bytes.end).next_back()?;
    Some(moved(&intersection(&bytes, &alias.own_pages)?, alias.offset))
}

/// The host's pages that stand for these.
pub(super) fn host_pages(pages: &Range<u64>) -> Vec<Range<u64>> {
    let aliases = &aliases()[1];
    let first = aliases.range(..=pages.start).next_back().map_or(pages.start, |(&start, _)| start);
    let on_host = |alias: &Alias| {
        Some(moved(&intersection(pages, &moved(&alias.own_pages, alias.offset))?, alias.offset.wrapping_neg()))
    };
    aliases.range(first..pages.end).filter_map(|(_, alias)| on_host(alias)).collect()
}

/// A copy of the registered bytes in a page that holds other data too.
pub(super) struct SharedPage {
    part: HostRange,
    in_arena: u64,
    copy: Vec<u8>,
}

/// Copies those that `is_in_use` says the GPU uses.
pub(super) fn shared_pages(is_in_use: impl Fn(&Range<u64>) -> bool) -> Vec<SharedPage> {
    let copy = |alias: &Alias, part: HostRange| {
        let in_arena = moved(&part.bytes(), alias.offset);
        is_in_use(&in_arena).then(|| SharedPage { part, in_arena: in_arena.start, copy: part.contents() })
    };
    let aliases = &aliases()[1];
    aliases
        .values()
        .flat_map(|alias| alias.range.outside(&alias.own_pages).filter_map(|part| copy(alias, part)))
        .collect()
}

impl SharedPage {
    /// The runs of bytes that have changed since the last call.
    pub fn take_changes(&mut self) -> Vec<Range<u64>> {
        let old = std::mem::replace(&mut self.copy, self.part.contents());
        if old == self.copy {
            return Vec::new();
        }
        let changed = (self.in_arena..).zip(old.iter().zip(&self.copy)).filter(|(_, (old, new))| old != new);
        let addresses: Vec<u64> = changed.map(|(address, _)| address).collect();
        addresses.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len() as u64).collect()
    }
}
