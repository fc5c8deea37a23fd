//! Judges one access to a protected page, and says what is to become of that page.

use super::{PROTECTION, Rights, intersection, pages_around, protect, refresh};
use crate::process::{c_library, lock};
use crate::startup::is_traced;
use crate::virtual_device::state::describe_call_site;
use crate::virtual_device::transport::Transport;
use std::ops::Range;
use warpstep_agent_protocol::protection::{self, HostAccess, HostVerdict, PAGE};
use warpstep_agent_protocol::{AgentQuery, AgentRequest, ApiCallSite};

/// Stepping over a harmless access takes microseconds, so a process gets this many steps.
const MAX_STEPS: u32 = 4 << 20;
/// A store that may let work start counts as this many, since the GPU is asked again after it.
const COST_OF_POLLED: u32 = 16;

/// `fault` is the address of the instruction, if a signal handler calls this.
fn site_of(fault: Option<u64>) -> ApiCallSite {
    let mut stack = c_library::backtrace();
    if let Some(depth) = stack.iter().position(|&address| Some(address) == fault) {
        stack.drain(..depth);
        // The other addresses follow their instructions, so readers look one byte back.
        stack[0] += 1;
    }
    ApiCallSite { name: String::new(), ..describe_call_site(&stack) }
}

fn ask(transport: &Transport, bytes: Range<u64>, is_write: bool, site: ApiCallSite) -> HostVerdict {
    transport.query(AgentQuery::HostAccess(HostAccess { bytes, is_write, site }))
}

/// Checks an access, and opens its pages. Returns those if they are to be protected again afterwards.
pub fn allow(bytes: Range<u64>, is_write: bool, fault: Option<u64>) -> Option<Range<u64>> {
    let pages = pages_around(bytes.clone());
    // A verdict is about the checker's page, which may be only a part of the system's.
    let judged = protection::pages_around(bytes.clone());
    let protection = lock(&PROTECTION);
    let Some(transport) = protection.transport().filter(|_| protection.covers(&pages)) else {
        protect(pages, Rights::All);
        return None;
    };
    let known = protection.racy_words.get(&judged.start).copied();
    let known =
        known.filter(|words| judged.end - judged.start == PAGE && !words[usize::from(is_write)].overlaps(&bytes));
    drop(protection);
    let verdict = match known {
        Some(racy_words) => HostVerdict { racy_words, ..HostVerdict::default() },
        None => ask(&transport, bytes, is_write, site_of(fault)),
    };
    if verdict.is_outdated {
        refresh(&transport);
    }
    let protection = &mut *lock(&PROTECTION);
    protect(pages.clone(), Rights::All);
    let is_polled = protection.polled.iter().any(|polled| intersection(polled, &pages).is_some());
    let has_neighbour = protection.covers(&(pages.start..judged.start)) || protection.covers(&(judged.end..pages.end));
    if verdict.races
        || (verdict.racy_words[1].is_empty() && !is_polled && !has_neighbour)
        || protection.steps > MAX_STEPS
    {
        return None;
    }
    // gdb takes the trap after a step for its own.
    if is_traced() {
        protection.steps = u32::MAX;
        transport.send(AgentRequest::Notice(
            "under gdb, a page is no longer watched after a harmless access by the host, so a race beside that one is \
             found only by `warpstep check`"
                .into(),
        ));
        return None;
    }
    protection.racy_words.insert(judged.start, verdict.racy_words);
    protection.steps += if is_polled { COST_OF_POLLED } else { 1 };
    if protection.steps > MAX_STEPS {
        transport.send(AgentRequest::Unsupported(
            "the host has made millions of harmless accesses in pages that the GPU was using, so a race beside a later \
             one may be missed; keep the host's data and the GPU's in different pages"
                .into(),
        ));
    }
    Some(pages)
}

/// Call this if the pages that [`allow`] has opened must stay open.
pub fn report_unstepped() {
    let text = "the host has used exclusive loads and stores in a page that the GPU was using, so a race beside them may be \
                missed; build it with -march=armv8.1-a";
    let transport = lock(&PROTECTION).transport();
    transport.iter().for_each(|transport| transport.send(AgentRequest::Unsupported(text.into())));
}

/// Call this once the access that [`allow`] has opened these pages for is over.
pub fn protect_again(pages: Range<u64>) {
    let protection = lock(&PROTECTION);
    protection.apply(&pages);
    let is_polled = protection.polled.iter().any(|polled| intersection(polled, &pages).is_some());
    let transport = protection.transport().filter(|_| is_polled);
    drop(protection);
    transport.iter().for_each(refresh);
}

/// Reports the host's writes to the registered bytes that could not be protected. Call this as a CUDA call begins.
pub fn check_shared_pages(transport: &Transport) {
    let changes: Vec<_> = lock(&PROTECTION).shared_pages.iter_mut().flat_map(|page| page.take_changes()).collect();
    if !changes.is_empty() {
        let site = describe_call_site(&c_library::backtrace());
        let _ = changes.into_iter().any(|bytes| ask(transport, bytes, true, site.clone()).races);
    }
}
