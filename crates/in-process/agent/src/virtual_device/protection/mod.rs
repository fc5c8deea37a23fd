//! Catches host code that touches pinned or managed memory while work that it has not waited for may use it.
//!
//! The checker names the pages, and the agent protects them. An access that faults is put to the checker, which knows
//! the exact bytes. Either way it then goes ahead, so the program behaves as it would have.

mod signals;
mod system_calls;

use super::state::describe_call_site;
use super::transport::Transport;
use crate::process::{c_library, lock};
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use warpstep_agent_protocol::{AgentQuery, ApiCallSite, HostAccess, ProtectedPages, arena};

const PAGE: u64 = 4096;
/// Each run of pages takes one of the few mappings that Linux allows a process.
const MAX_RUNS: usize = 8192;
/// Stepping over a harmless access is slow, so a page is left open after this many between two API calls. Once the
/// process has had many in all, it gets fewer.
const STEPS_PER_CALL: [u32; 2] = [1024, 4];
const STEPS_IN_ALL: u32 = 50_000;

#[derive(Clone, Copy, PartialEq)]
enum Rights {
    None,
    Read,
    All,
}

struct Protection {
    /// The connection, and the process that it belongs to.
    link: Option<(Arc<Transport>, u32)>,
    /// The starts and ends of the runs that the GPU has only read, and of those that it has written.
    runs: [BTreeSet<(u64, u64)>; 2],
    steps: u32,
    steps_in_all: u32,
}

static PROTECTION: Mutex<Protection> =
    Mutex::new(Protection { link: None, runs: [BTreeSet::new(), BTreeSet::new()], steps: 0, steps_in_all: 0 });

impl Protection {
    fn overlapping(&self, is_written: bool, pages: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let earlier = self.runs[usize::from(is_written)].range(..(pages.end, 0));
        earlier.map(move |&(start, end)| start.max(pages.start)..end.min(pages.end)).filter(|part| !part.is_empty())
    }

    fn apply(&self, pages: Range<u64>) {
        for (is_written, rights) in [(false, Rights::Read), (true, Rights::None)] {
            self.overlapping(is_written, pages.clone()).for_each(|part| signals::protect(part, rights));
        }
    }
}

/// Brings the protected pages up to date. Call this after work has been submitted or waited for.
pub fn refresh(transport: &Arc<Transport>) {
    let ProtectedPages { runs, replaces_all } = transport.query(AgentQuery::PagesToProtect);
    let protection = &mut *lock(&PROTECTION);
    protection.steps = 0;
    if replaces_all && protection.runs.iter().any(|runs| !runs.is_empty()) {
        protection.runs = Default::default();
        signals::protect(arena::HOST_VISIBLE, Rights::All);
    }
    if !runs.is_empty() {
        protection.link.get_or_insert_with(|| (transport.clone(), std::process::id()));
        signals::install_handlers();
    }
    for (pages, is_written) in runs {
        let known = &mut protection.runs[usize::from(is_written)];
        if known.len() < MAX_RUNS {
            known.insert((pages.start, pages.end));
        }
        protection.apply(pages);
    }
}

/// Asks the checker about an access, and opens its pages. Returns those if they are to be protected again afterwards.
///
/// `fault` is the address of the instruction, if a signal handler calls this.
fn allow(bytes: Range<u64>, is_write: bool, fault: Option<u64>) -> Option<Range<u64>> {
    let pages = bytes.start / PAGE * PAGE..bytes.end.next_multiple_of(PAGE);
    let protection = lock(&PROTECTION);
    let is_protected =
        [true, false].into_iter().any(|kind| protection.overlapping(kind, pages.clone()).next().is_some());
    let link = protection.link.clone().filter(|&(_, process)| is_protected && process == std::process::id());
    drop(protection);
    let is_harmless = link.is_some_and(|(transport, _)| {
        let mut stack = c_library::backtrace();
        if let Some(depth) = stack.iter().position(|&address| Some(address) == fault) {
            stack.drain(..depth);
            // The other addresses follow their instructions, so readers look one byte back.
            stack[0] += 1;
        }
        let site = ApiCallSite { name: String::new(), ..describe_call_site(&stack) };
        !transport.query::<bool>(AgentQuery::HostAccess(HostAccess { bytes, is_write, site }))
    });
    let protection = &mut *lock(&PROTECTION);
    signals::protect(pages.clone(), Rights::All);
    protection.steps += 1;
    protection.steps_in_all = protection.steps_in_all.saturating_add(1);
    let allowance = STEPS_PER_CALL[usize::from(protection.steps_in_all > STEPS_IN_ALL)];
    (is_harmless && protection.steps <= allowance).then_some(pages)
}

fn protect_again(pages: Range<u64>) {
    lock(&PROTECTION).apply(pages);
}
