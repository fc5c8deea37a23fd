//! Relates a kernel's accesses to the operations of other streams: the flags that those set, and the memory that they
//! have yet to allocate.

use super::races::GlobalAccesses;
use crate::access_record::{ALL_BYTES, AccessKind, AccessRecord};
use crate::checker::Checker;
use crate::launch::LaunchState;
use crate::order::vector_clock::VectorClock;
use crate::report::FindingKind;
use crate::shadow::global::PAGE;
use crate::violation::{SecondSide, ThreadAction, ThreadAtSite, Violation};
use std::ops::Range;
use warpstep_gpu_interface::{Mask, lanes};
use warpstep_interpreter::{AccessEvent, WarpSite};

impl Checker {
    /// A stream that has waited for the value of a word follows the operations that have written it.
    pub(crate) fn follow_writers_of(&mut self, address: u64) {
        let page = self.global.used_page(address / PAGE);
        for write in page.into_iter().flat_map(|page| page.writes_to((address % PAGE) as usize / 4, ALL_BYTES)) {
            self.streams.follow(write.actor());
        }
    }

    /// The stream-ordered allocations that the active operation does not follow, each with its actor.
    pub(crate) fn unready_allocations(&mut self) -> Vec<(u64, Range<u64>)> {
        let streams = &self.streams;
        while self.stream_allocations.first_key_value().is_some_and(|(&actor, _)| actor < streams.finished_below) {
            self.stream_allocations.pop_first();
        }
        let later = self.stream_allocations.range(streams.active.ordered_below..);
        let unready = later.filter(|&(&actor, _)| streams.concurrent_operation(actor).is_some());
        unready.map(|(&actor, bytes)| (actor, bytes.clone())).collect()
    }
}

impl LaunchState {
    #[cold]
    pub fn check_unready_allocations(&mut self, first_thread: ThreadAtSite, mask: Mask, access: &AccessEvent<'_>) {
        for lane in lanes(mask) {
            let allocation = self.unready_allocations.iter().find(|(_, bytes)| bytes.contains(&access.address(lane)));
            self.violations.extend(allocation.map(|&(actor, _)| Violation {
                kind: FindingKind::StreamRace,
                thread: first_thread.lane(lane),
                action: ThreadAction::access(access, lane, None),
                second_side: Some(SecondSide::ConflictingAccess(AccessRecord::new(actor, 1, AccessKind::Write, 0))),
            }));
        }
    }

    /// A thread that loads a flag which an operation of another stream has set follows the earlier work of that stream.
    #[cold]
    pub fn acquire_from_streams(
        &mut self,
        mask: Mask,
        site: &WarpSite<'_>,
        access: &AccessEvent<'_>,
        global: &GlobalAccesses<'_>,
    ) {
        for lane in lanes(mask) {
            let address = access.address(lane);
            let page = global.shadow.used_page(address / PAGE);
            let writes = page.into_iter().flat_map(|page| page.writes_to((address % PAGE) as usize / 4, ALL_BYTES));
            let writers = writes.filter_map(|write| global.streams.concurrent_operation(write.actor()));
            let released = VectorClock::join_all(writers.map(|writer| &writer.released));
            self.blocks[site.block.slot].order.acquire(site.index as usize, 1 << lane, site.live, &released);
            self.learnt.join(&released);
        }
    }
}
