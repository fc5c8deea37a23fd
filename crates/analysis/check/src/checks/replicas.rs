//! Leaves out the harmless races of Triton's replicated tiles.
//!
//! When a tile is smaller than its block, Triton has several threads load each element and only one store it. In a
//! kernel that works in place, those spare loads race with the store. Such a race matters only if the value goes
//! anywhere, so it is reported once the reading warp makes a write that may depend on it.

use crate::code::SiteId;
use crate::launch::LaunchState;
use crate::report::FindingKind;
use crate::violation::{SecondSide, ThreadAction, Violation};
use rustc_hash::FxHashSet;
use warpstep_gpu_interface::{Space, WARP_SIZE};
use warpstep_interpreter::WarpSite;

#[derive(Default)]
pub struct ReplicaState {
    /// The operations by which the warp has written since the last barrier.
    pub writes: FxHashSet<u32>,
    /// Each comes with the site of its load.
    postponed: Vec<(Violation, SiteId)>,
}

impl LaunchState {
    /// Returns the violation if it is to be reported now.
    pub fn unless_of_replica(&mut self, violation: Violation) -> Option<Violation> {
        let (ThreadAction::Access { kind, space: Space::Global, .. }, Some(SecondSide::ConflictingAccess(earlier))) =
            (&violation.action, violation.second_side)
        else {
            return Some(violation);
        };
        let (reader, load, writer) = match (kind.writes(), earlier.kind().writes()) {
            (false, true) => (violation.thread.actor, violation.thread.site, earlier.actor()),
            (true, false) => (earlier.actor(), earlier.site, violation.thread.actor),
            _ => return Some(violation),
        };
        if !self.info.is_tritons || violation.kind != FindingKind::Race || (reader ^ writer) >> self.thread_bits != 0 {
            return Some(violation);
        }
        // Triton's warps never diverge, so a load is over before a later store of its own warp.
        if kind.writes() && reader ^ writer < WARP_SIZE as u64 {
            return None;
        }
        let first_actor = reader >> self.thread_bits << self.thread_bits;
        let block =
            self.blocks.iter_mut().find(|block| block.position != u64::MAX && block.order.first_actor == first_actor);
        match block.map(|block| &mut block.warps[(reader - first_actor) as usize / WARP_SIZE].replica) {
            Some(replica) if !replica.writes.iter().any(|&at| self.code.may_feed(load, at)) => {
                // A warp's worth is enough to tell of each place.
                let is_same_place = |(other, its_load): &&(Violation, SiteId)| {
                    (other.thread.site, *its_load) == (violation.thread.site, load)
                };
                if replica.postponed.iter().filter(is_same_place).count() < WARP_SIZE {
                    replica.postponed.push((violation, load));
                }
                None
            }
            _ => Some(violation),
        }
    }

    pub fn note_write_by_replica(&mut self, site: &WarpSite<'_>) {
        let replica = &mut self.blocks[site.block.slot].warps[site.index as usize].replica;
        replica.writes.insert(site.at);
        let due = replica.postponed.extract_if(.., |(_, load)| self.code.may_feed(*load, site.at));
        self.violations.extend(due.map(|(violation, _)| violation));
    }
}
