//! Finds a block that may exit while its shared memory is in use, by a bulk copy of its own or by another block.

use crate::access_record::{AccessKind, AccessRecord};
use crate::launch::LaunchState;
use crate::order::block::WordId;
use crate::order::streams::Streams;
use crate::report::FindingKind;
use crate::violation::{ThreadAction, ThreadAtSite, Violation};
use rustc_hash::FxHashMap;
use warpstep_gpu_interface::WARP_SIZE;
use warpstep_interpreter::{AccessEvent, WarpSite};

/// What other blocks have done in a block's shared memory.
#[derive(Default)]
pub struct RemoteUse {
    /// By warp, its last access, the word, and how often the warp had arrived at the cluster's barrier.
    last_accesses: FxHashMap<u64, (AccessRecord, WordId, u32)>,
    /// The latest phase of the cluster's barrier that a thread of this block has waited for, counted from 1.
    pub awaited_phase: u32,
}

fn early_exit(thread: ThreadAtSite, title: &'static str, description: &str) -> Violation {
    let action = ThreadAction::Other { title, description: description.into() };
    Violation { kind: FindingKind::EarlyExit, thread, action, second_side: None }
}

impl LaunchState {
    /// `record` is that of lane 0.
    #[cold]
    pub fn note_remote_access(&mut self, record: AccessRecord, site: &WarpSite<'_>, access: &AccessEvent<'_>) {
        let lane = site.lanes.trailing_zeros() as usize;
        let arrivals = self.warp(site).cluster_arrivals;
        let owner = &mut self.blocks[access.owner];
        let word = WordId { owner: owner.order.first_actor, number: access.address(lane) / 4 };
        owner
            .remote_use
            .last_accesses
            .insert(record.actor() / WARP_SIZE as u64, (record.for_lane(lane, 0), word, arrivals));
    }

    pub fn check_exit(&mut self, slot: usize, streams: &Streams) {
        self.drop_unawaited_reads(slot);
        let block = &mut self.blocks[slot];
        let reads = block.asynchronous.in_shared.accesses().filter(|access| access.record.kind() == AccessKind::Read);
        let unawaited = reads.filter(|read| read.is_awaited_in_group && !read.has_ended());
        if let Some(read) = unawaited.min_by_key(|read| read.record.bits) {
            let title = "a block exits while a bulk copy may still read its shared memory";
            self.violations.push_back(early_exit(read.record.into(), title, "never waits for this copy"));
        }
        if block.remote_use.last_accesses.is_empty() {
            return;
        }
        // The block lasts as long as its last thread, so it follows whatever any of them follows.
        block.order.sync_block();
        let view = block.order.view(0, &self.info, streams);
        let mut accesses: Vec<_> = block.remote_use.last_accesses.values().collect();
        accesses.sort_by_key(|(record, ..)| record.bits);
        for &(record, word, arrivals) in accesses {
            if arrivals >= block.remote_use.awaited_phase && !view.follows(record, 0, word) {
                let title = "an access to the shared memory of a block that may have exited";
                self.violations.push_back(early_exit(
                    record.into(),
                    title,
                    "no cluster.sync() comes before that block's end",
                ));
            }
        }
    }
}
