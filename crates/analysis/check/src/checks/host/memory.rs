//! Finds the host's own accesses to pinned and managed memory that race with work it has not waited for.
//!
//! The agent protects the pages that such work has used, and asks about each access that faults.

use crate::access_record::{AccessKind, AccessRecord, OrderedAccesses};
use crate::checker::Checker;
use crate::findings::locate_address;
use crate::order::streams::Streams;
use crate::report::{DraftFinding, FindingKind};
use crate::shadow::global::{PAGE, pages};
use crate::shadow::overflow::OverflowAccess;
use rustc_hash::FxBuildHasher;
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;
use warpstep_agent_protocol::{HostAccess, ProtectedPages, Rows, arena};
use warpstep_gpu_interface::{AccessDirection, Mask, lanes};
use warpstep_interpreter::{AccessEvent, CopyPiece, Memory, Place};
use warpstep_ir::{MemoryScope, Strength};

/// Whole pages, and whether they have been written.
type PageRun = (Range<u64>, bool);

/// The pages of the host's that one launch has used.
#[derive(Default)]
pub struct HostPages {
    /// Whether each page has been written, by its number.
    pages: BTreeMap<u64, bool>,
    /// Whether the kernel uses flags or atomics that the host may use too. The host's side of those cannot be seen.
    synchronises_with_host: bool,
}

#[derive(Default)]
pub struct HostMemoryUse {
    /// The pages of each operation, by its first actor.
    by_operation: BTreeMap<u64, Vec<PageRun>>,
    /// The pages that the agent has yet to hear of.
    added: Vec<PageRun>,
    has_waited: bool,
}

impl HostPages {
    #[inline(never)]
    pub fn add_access(&mut self, mask: Mask, access: &AccessEvent<'_>, has_fenced: bool) {
        let order = access.op.memory_order();
        self.synchronises_with_host |= order.is_strong()
            && (order.strength == Strength::Volatile || order.scope == MemoryScope::System || has_fenced);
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
}

impl HostMemoryUse {
    fn add(&mut self, first_actor: u64, runs: Vec<PageRun>) {
        if !runs.is_empty() {
            self.added.extend(runs.iter().cloned());
            self.by_operation.insert(first_actor, runs);
        }
    }

    pub fn add_launch(&mut self, first_actor: u64, used: HostPages) {
        let mut runs: Vec<PageRun> = Vec::new();
        for (page, is_written) in used.pages.into_iter().filter(|_| !used.synchronises_with_host) {
            match runs.last_mut() {
                Some((run, was_written)) if (run.end, *was_written) == (page * PAGE, is_written) => run.end += PAGE,
                _ => runs.push((page * PAGE..(page + 1) * PAGE, is_written)),
            }
        }
        self.add(first_actor, runs);
    }

    /// Each range comes with whether it is written.
    pub fn add_ranges(&mut self, actor: u64, ranges: impl IntoIterator<Item = (Option<Rows>, bool)>) {
        let run = |(rows, is_written): (Option<Rows>, bool)| {
            let rows = rows.filter(|rows| arena::HOST_VISIBLE.contains(&rows.address))?;
            Some((rows.address / PAGE * PAGE..(rows.address + rows.span()?).next_multiple_of(PAGE), is_written))
        };
        self.add(actor, ranges.into_iter().filter_map(run).collect());
    }

    pub fn note_wait(&mut self) {
        self.has_waited = true;
    }

    pub fn take_changes(&mut self, streams: &Streams) -> ProtectedPages {
        let added = std::mem::take(&mut self.added);
        if !std::mem::take(&mut self.has_waited) {
            return ProtectedPages { runs: added, replaces_all: false };
        }
        self.by_operation.retain(|&actor, _| streams.pending_operation(actor).is_some());
        ProtectedPages { runs: self.by_operation.values().flatten().cloned().collect(), replaces_all: true }
    }
}

impl Checker {
    /// Returns whether the access races.
    pub(crate) fn check_host_access(&mut self, access: &HostAccess, memory: &Memory) -> bool {
        let kind = if access.is_write { AccessKind::Write } else { AccessKind::Read };
        let racing_operation = |old: AccessRecord| {
            let operation = self.streams.pending_operation(old.actor());
            operation.filter(|operation| self.host_memory.by_operation.contains_key(&operation.first_actor))
        };
        let overflow = &mut OverflowAccess {
            table: &mut self.global_overflow,
            budget: &mut self.copies_budget,
            finished: OrderedAccesses::below(self.streams.finished_below),
            tracks_evictions: false,
        };
        let race = pages(access.bytes.clone()).find_map(|(page, bytes)| {
            let region = self.global.used_page(page)?;
            let (offset, old) = region.find_race(bytes, kind, overflow, |old| racing_operation(old).is_none())?;
            Some(((page * PAGE + offset as u64).max(access.bytes.start), old, racing_operation(old)?.clone()))
        });
        let Some((address, old, earlier)) = race else { return false };
        // The place is no CUDA call, so it has a number only for this moment.
        self.host.sites.push(access.site.clone());
        let own_side =
            self.call_side(Some(self.host.sites.len() as u32 - 1), format!("{} by the host", kind.noun()), None);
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
        true
    }
}
