//! Finds reads that come after a write, and yet need not see it: those through the non-coherent cache, and those whose
//! order falls short of the memory model.

use crate::access_record::{AccessKind, AccessRecord};
use crate::launch::LaunchState;
use crate::order::block::{WarpView, WordId};
use crate::report::FindingKind;
use crate::shadow::global::GlobalShadow;
use crate::shadow::region::RegionShadow;
use crate::shadow::words_of;
use crate::violation::{SecondSide, ThreadAction, Violation};
use std::ops::Range;
use warpstep_gpu_interface::Mask;
use warpstep_interpreter::AccessEvent;

/// If a lane's plain read follows a plain write by less than the memory model asks for, returns the second side.
#[inline(always)]
pub fn weakly_ordered_write(
    region: &RegionShadow,
    word: usize,
    read: AccessRecord,
    view: &WarpView<'_>,
    word_id: WordId,
) -> Option<SecondSide> {
    let (_, lane) = read.split_lane();
    let is_candidate = |write: &AccessRecord| {
        write.kind() == AccessKind::Write
            && view.is_in_launch(write.actor())
            && !view.ordered_accesses().contains(*write)
    };
    let write = region.writes_to(word, read.bytes()).find(is_candidate)?;
    view.weak_order(write, lane, word_id).map(|weakness| SecondSide::WeaklyOrdered(write, weakness))
}

impl LaunchState {
    /// Checks a read through `__ldg` or a texture. `record` is that of lane 0, and `launch` has the launch's actors.
    #[inline(always)]
    pub fn check_non_coherent_read(
        &mut self,
        record: AccessRecord,
        mask: Mask,
        access: &AccessEvent<'_>,
        global: &mut GlobalShadow,
        launch: &Range<u64>,
    ) {
        let is_written = |page: &RegionShadow| page.last_writer >= launch.start;
        global.for_each_lane(access, mask, is_written, |page, start, lane| {
            let offset = (access.address(lane) - start) as usize;
            let mut writes =
                words_of(offset..offset + access.size as usize).flat_map(|(word, bytes)| page.writes_to(word, bytes));
            self.violations.extend(writes.find(|write| launch.contains(&write.actor())).map(|write| Violation {
                kind: FindingKind::StaleRead,
                thread: record.for_lane(lane, 0).into(),
                action: ThreadAction::access(access, lane, None),
                second_side: Some(SecondSide::ConflictingAccess(write)),
            }));
        });
    }
}
