//! Finds the host's own accesses to pinned and managed memory that race with work it has not waited for.
//!
//! The agent protects the pages that such work has used, and asks about each access that faults. A host that reads a
//! flag of a kernel or a stream is taken to have waited for what came before that flag.

use crate::access_record::{AccessKind, AccessRecord, OrderedAccesses};
use crate::checker::Checker;
use crate::findings::locate_address;
use crate::order::streams::{StreamOperation, Streams};
use crate::report::{DraftFinding, FindingKind};
use crate::shadow::global::{PAGE, pages};
use crate::shadow::overflow::OverflowAccess;
use rustc_hash::FxBuildHasher;
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;
use warpstep_agent_protocol::protection::{HostAccess, HostVerdict, PageRun, ProtectedPages, host_pages};
use warpstep_agent_protocol::{Rows, arena};
use warpstep_gpu_interface::{AccessDirection, Mask, lanes};
use warpstep_interpreter::{AccessEvent, CopyPiece, Memory, Place};
use warpstep_ir::{MemoryScope, Strength};

/// The pages of the host's that one launch has used.
#[derive(Default)]
pub struct HostPages {
    /// Whether each page has been written, by its number.
    pages: BTreeMap<u64, bool>,
    /// Whether the kernel uses flags or atomics that the host may use too, and whether it writes any.
    has_flags: bool,
    sets_flags: bool,
    /// Whether the host has gone on while the kernel ran. Its side of the flags was not seen then.
    ran_beside_host: bool,
}

struct OperationPages {
    runs: Vec<PageRun>,
    stream_key: u64,
    has_flags: bool,
}

#[derive(Default)]
pub struct HostMemoryUse {
    /// The pages of each operation, by its first actor.
    by_operation: BTreeMap<u64, OperationPages>,
    /// The pages that the agent has yet to hear of.
    added: Vec<PageRun>,
    has_waited: bool,
}

impl HostPages {
    #[inline(never)]
    pub fn add_access(&mut self, mask: Mask, access: &AccessEvent<'_>, has_fenced: bool) {
        let order = access.op.memory_order();
        let is_flag = order.is_strong()
            && (order.strength == Strength::Volatile || order.scope == MemoryScope::System || has_fenced);
        self.has_flags |= is_flag;
        self.sets_flags |= is_flag && access.direction != AccessDirection::Read;
        let mut last = None;
        for page in lanes(mask).map(|lane| access.address(lane) / PAGE).filter(|&page| last.replace(page) != Some(page))
        {
            *self.pages.entry(page).or_default() |= access.direction != AccessDirection::Read;
        }
    }

    pub fn add_pieces(&mut self, pieces: &[CopyPiece]) {
        for piece in pieces {
            for (place, is_written) in [(piece.from, false), (piece.to, true)] {
                let Some(Place::Global(start)) = place else { continue };
                let size = if arena::HOST_VISIBLE.contains(&start) { piece.size } else { continue };
                pages(start..start + u64::from(size))
                    .for_each(|(page, _)| *self.pages.entry(page).or_default() |= is_written);
            }
        }
    }

    fn runs(&self) -> Vec<PageRun> {
        let mut runs: Vec<PageRun> = Vec::new();
        for (&page, &is_written) in &self.pages {
            match runs.last_mut() {
                Some((run, was_written)) if (run.end, *was_written) == (page * PAGE, is_written) => run.end += PAGE,
                _ => runs.push((page * PAGE..(page + 1) * PAGE, is_written)),
            }
        }
        runs
    }
}

impl HostMemoryUse {
    fn add(&mut self, operation: &StreamOperation, runs: Vec<PageRun>, has_flags: bool) {
        if !runs.is_empty() {
            self.added.extend(runs.iter().cloned());
            let pages = OperationPages { runs, stream_key: operation.stream_key, has_flags };
            self.by_operation.insert(operation.first_actor, pages);
        }
    }

    pub fn add_launch(&mut self, operation: &StreamOperation, used: HostPages) {
        if !(used.has_flags && used.ran_beside_host) {
            self.add(operation, used.runs(), used.has_flags);
        } else if used.sets_flags {
            self.note_flag_seen(operation);
        }
    }

    /// Each range comes with whether it is written.
    pub fn add_ranges(&mut self, operation: &StreamOperation, ranges: impl IntoIterator<Item = (Option<Rows>, bool)>) {
        let run = |(rows, is_written): (Option<Rows>, bool)| Some((host_pages(rows?)?, is_written));
        self.add(operation, ranges.into_iter().filter_map(run).collect(), false);
    }

    /// Lets the host use the memory of an operation, and of all that it follows.
    fn note_flag_seen(&mut self, operation: &StreamOperation) {
        self.by_operation.retain(|&actor, pages| {
            actor != operation.first_actor && actor >= operation.released.get(pages.stream_key)
        });
        self.has_waited = true;
    }

    pub fn note_wait(&mut self) {
        self.has_waited = true;
    }

    fn take_changes(&mut self, streams: &Streams) -> ProtectedPages {
        let mut used = std::mem::take(&mut self.added);
        let replaces_all = std::mem::take(&mut self.has_waited);
        if replaces_all {
            self.by_operation.retain(|&actor, _| streams.pending_operation(actor).is_some());
            used = self.by_operation.values().flat_map(|pages| &pages.runs).cloned().collect();
        }
        ProtectedPages { used, replaces_all, ..ProtectedPages::default() }
    }
}

impl Checker {
    pub(crate) fn protected_pages(&mut self) -> ProtectedPages {
        let mut protected = self.host_memory.take_changes(&self.streams);
        for launch in self.launch.iter_mut().chain(self.suspended.iter_mut().map(|(launch, ..)| launch)) {
            launch.host_pages.ran_beside_host = true;
            protected.polled.extend(launch.host_pages.runs().into_iter().map(|(pages, _)| pages));
        }
        protected
    }

    /// Finds an earlier access that a host's access to these bytes of one page races with, and its offset.
    fn find_host_race(&mut self, page: u64, bytes: Range<usize>, kind: AccessKind) -> Option<(usize, AccessRecord)> {
        let is_watched = |old: AccessRecord| {
            let operation = self.streams.pending_operation(old.actor());
            operation.is_some_and(|operation| self.host_memory.by_operation.contains_key(&operation.first_actor))
        };
        let overflow = &mut OverflowAccess {
            table: &mut self.global_overflow,
            budget: &mut self.copies_budget,
            finished: OrderedAccesses::below(self.streams.finished_below),
            tracks_evictions: false,
        };
        self.global.used_page(page)?.find_race(bytes, kind, overflow, |old| !is_watched(old))
    }

    pub(crate) fn check_host_access(&mut self, access: &HostAccess, memory: &Memory) -> HostVerdict {
        let kind = if access.is_write { AccessKind::Write } else { AccessKind::Read };
        let mut verdict = HostVerdict::default();
        let race = pages(access.bytes.clone()).find_map(|(page, bytes)| {
            let (offset, old) = self.find_host_race(page, bytes, kind)?;
            let earlier = self.streams.pending_operation(old.actor())?.clone();
            Some(((page * PAGE + offset as u64).max(access.bytes.start), old, earlier))
        });
        if let Some((address, old, earlier)) = race {
            let has_flags = self.host_memory.by_operation[&earlier.first_actor].has_flags;
            // Of a stream's own writes, only those of cuStreamWriteValue and its relatives are meant as flags.
            let is_flag = (has_flags && old.kind().is_strong()) || self.host.name(earlier.call).starts_with("cuStream");
            if !is_flag {
                self.report_host_race(access, address, (old, earlier), memory);
                return HostVerdict { races: true, ..verdict };
            }
            if old.kind().writes() {
                self.host_memory.note_flag_seen(&earlier);
                verdict.is_outdated = true;
            }
        }
        for (words, kind) in verdict.racy_words.iter_mut().zip([AccessKind::Read, AccessKind::Write]) {
            let page = access.bytes.start / PAGE;
            let is_racy = |word: &usize| self.find_host_race(page, word * 4..word * 4 + 4, kind).is_some();
            (0..PAGE as usize / 4).filter(is_racy).for_each(|word| words.insert(word));
        }
        verdict
    }

    fn report_host_race(
        &mut self,
        access: &HostAccess,
        address: u64,
        (old, earlier): (AccessRecord, StreamOperation),
        memory: &Memory,
    ) {
        let noun = if access.is_write { "write" } else { "read" };
        let when = if access.site.name.is_empty() { "" } else { ", since its last CUDA call" };
        // The place may be no CUDA call, so it has a number only for this moment.
        self.host.sites.push(access.site.clone());
        let own_side =
            self.call_side(Some(self.host.sites.len() as u32 - 1), format!("{noun} by the host{when}"), None);
        self.host.sites.pop();
        let (other_side, other_id) = self.side_of(&earlier, old.into(), format!("earlier {}", old.kind().noun()));
        let own_id = FxBuildHasher.hash_one(access.site.return_addresses().collect::<Vec<_>>());
        let mut sides = vec![own_side, other_side];
        sides.extend(self.launch_sides([&earlier; 2]).into_iter().take(1));
        let (position, _) = locate_address(address, memory);
        let draft = DraftFinding {
            kind: FindingKind::HostRace,
            title: "race between the host and work that it has not waited for".into(),
            kernel: earlier.launch.map(|launch| launch.name.clone()),
            sides,
            details: vec![
                format!("memory at {address:#x}: {position}"),
                "wait for that stream, or for an event after that work, first".into(),
            ],
            position_ids: vec![own_id, other_id],
        };
        self.add_host_finding(draft, 1);
    }
}
