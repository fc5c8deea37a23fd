//! Catches host code that touches pinned, managed or registered memory while work that it has not waited for may use it.
//!
//! The checker names the pages, and the agent protects them. An access that faults is put to the checker, which knows
//! the exact bytes. Either way it then goes ahead, so the program behaves as it would have. Addresses here are the
//! arena's, unless they are called the host's.

mod access;
pub mod registered;
mod signals;
#[cfg_attr(target_arch = "x86_64", path = "step_x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "step_aarch64.rs")]
mod step;
mod system_calls;

pub use access::check_shared_pages;

use super::transport::Transport;
use crate::process::lock;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use warpstep_agent_protocol::protection::{PageRun, ProtectedPages, WordSet};
use warpstep_agent_protocol::{AgentQuery, arena};
use warpstep_system::memory::page_size;

/// Each run of pages takes one of the few mappings that Linux allows a process.
const MAX_RUNS: usize = 8192;

#[derive(Clone, Copy, PartialEq)]
enum Rights {
    None,
    Read,
    All,
}

struct Protection {
    /// The connection, and the process that it belongs to.
    link: Option<(Arc<Transport>, u32)>,
    /// The starts and ends of the runs that the GPU only reads, and of those that it writes.
    used: [BTreeSet<(u64, u64)>; 2],
    queued: Vec<PageRun>,
    polled: Vec<Range<u64>>,
    /// What the checker has said of a page since the last change: the words in which a read races, and a write.
    racy_words: BTreeMap<u64, [WordSet; 2]>,
    /// How many harmless accesses have been stepped over.
    steps: u32,
    /// Copies of the registered bytes that are in use and cannot be protected.
    shared_pages: Vec<registered::SharedPage>,
}

static PROTECTION: Mutex<Protection> = Mutex::new(Protection {
    link: None,
    used: [BTreeSet::new(), BTreeSet::new()],
    queued: Vec::new(),
    polled: Vec::new(),
    racy_words: BTreeMap::new(),
    steps: 0,
    shared_pages: Vec::new(),
});

fn intersection(a: &Range<u64>, b: &Range<u64>) -> Option<Range<u64>> {
    Some(a.start.max(b.start)..a.end.min(b.end)).filter(|part| !part.is_empty())
}

/// The system's pages, which may be larger than those that the checker names.
fn pages_around(bytes: Range<u64>) -> Range<u64> {
    bytes.start / page_size() * page_size()..bytes.end.next_multiple_of(page_size())
}

fn protect(pages: Range<u64>, rights: Rights) {
    let pages = pages_around(pages);
    let own = intersection(&pages, &arena::HOST_VISIBLE);
    own.into_iter().chain(registered::host_pages(&pages)).for_each(|pages| _ = signals::protect(pages, rights));
}

impl Protection {
    /// The parts of these pages that the host may not write, or with `is_written`, not even read.
    fn overlapping(&self, is_written: bool, pages: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let used = self.used[usize::from(is_written)].range(..(pages.end, 0)).map(|&(start, end)| start..end);
        let queued = self.queued.iter().filter(move |run| run.1 == is_written).map(|(pages, _)| pages.clone());
        let polled = self.polled.iter().filter(move |_| !is_written).cloned();
        used.chain(queued).chain(polled).filter_map(move |run| intersection(&run, pages))
    }

    fn covers(&self, pages: &Range<u64>) -> bool {
        [true, false].into_iter().any(|is_written| self.overlapping(is_written, pages).next().is_some())
    }

    fn apply(&self, pages: &Range<u64>) {
        let pages = &pages_around(pages.clone());
        for (is_written, rights) in [(false, Rights::Read), (true, Rights::None)] {
            self.overlapping(is_written, pages).for_each(|part| protect(part, rights));
        }
    }

    /// Returns the connection, unless this is a child that was forked from its owner.
    fn transport(&self) -> Option<Arc<Transport>> {
        self.link.clone().filter(|&(_, process)| process == std::process::id()).map(|(transport, _)| transport)
    }

    fn update(&mut self, ProtectedPages { used, replaces_all, queued, polled, is_busy }: ProtectedPages) {
        let starts_anew = replaces_all || queued != self.queued || polled != self.polled;
        if starts_anew && self.covers(&arena::HOST_VISIBLE) {
            protect(arena::HOST_VISIBLE, Rights::All);
        }
        if replaces_all {
            self.used = Default::default();
        }
        self.queued = queued;
        self.polled = polled;
        self.racy_words.clear();
        for (pages, is_written) in used {
            let known = &mut self.used[usize::from(is_written)];
            // When there are too many runs, the gap to the one before is protected too.
            let earlier = known.range(..(pages.start, 0)).next_back().copied().filter(|_| known.len() >= MAX_RUNS);
            earlier.iter().for_each(|run| _ = known.remove(run));
            known.insert(earlier.map_or((pages.start, pages.end), |(start, end)| (start, end.max(pages.end))));
            if !starts_anew {
                self.apply(&pages);
            }
        }
        if starts_anew {
            self.apply(&arena::HOST_VISIBLE);
        }
        // While work goes on, a change may be the GPU's own.
        self.shared_pages = if is_busy { Vec::new() } else { registered::shared_pages(|pages| self.covers(pages)) };
    }
}

/// Brings the protected pages up to date. Call this after work has been submitted or waited for.
pub fn refresh(transport: &Arc<Transport>) {
    /// Each answer is a change to the one before, so they must take effect in order.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = lock(&TURN);
    let pages: ProtectedPages = transport.query(AgentQuery::PagesToProtect);
    let protection = &mut *lock(&PROTECTION);
    if !pages.used.is_empty() || !pages.queued.is_empty() {
        protection.link.get_or_insert_with(|| (transport.clone(), std::process::id()));
        signals::install_handlers();
    }
    protection.update(pages);
}

/// Holds pages open against other threads while `body` runs, and leaves them open.
fn while_open(ranges: impl Iterator<Item = Range<u64>>, body: impl FnOnce()) {
    let _protection = lock(&PROTECTION);
    ranges.for_each(|bytes| protect(pages_around(bytes), Rights::All));
    body();
}

/// Lets the agent itself use the registered memory that has these addresses in the arena.
pub fn with_open<T>(bytes: Option<Range<u64>>, body: impl FnOnce() -> T) -> T {
    let Some(pages) = bytes.map(pages_around) else { return body() };
    let protection = &mut *lock(&PROTECTION);
    protect(pages.clone(), Rights::All);
    let result = body();
    protection.shared_pages.clear();
    protection.apply(&pages);
    result
}
