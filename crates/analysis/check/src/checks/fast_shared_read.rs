//! All the checks at once for the commonest access: a whole warp reads one word for each lane from a shared tile that was
//! written before the last barrier.

use crate::access_record::{AccessKind, AccessRecord};
use crate::launch::LaunchState;
use crate::shadow::table::RUN;
use std::ops::Range;
use warpstep_gpu_interface::WARP_SIZE;
use warpstep_interpreter::{HalfWarp, WarpSite};

impl LaunchState {
    /// Returns true if the read is obviously in bounds, initialised and free of races. Otherwise it does nothing, and
    /// the GPU announces the read as an ordinary access.
    #[inline(always)]
    pub fn try_fast_shared_read(&mut self, site: &WarpSite<'_>, halves: [HalfWarp; 2]) -> bool {
        let Some(block) = self.blocks.get_mut(site.block.slot).filter(|block| block.position == site.block.position)
        else {
            return !self.checks(site.block);
        };
        let definedness = &block.shared.region.definedness;
        let is_valid = |half: &HalfWarp| {
            let is_inside = |bytes: &Range<u32>| bytes.contains(&half.first) && half.size() <= bytes.end - half.first;
            let unwritten = &definedness.unwritten_bytes;
            let word = half.first as usize / 4;
            let is_written =
                || if half.is_adjacent { unwritten.run(word) == [0; RUN] } else { unwritten.get(word) == 0 };
            self.shared_variables.iter().any(is_inside) && (definedness.unwritten_words == 0 || is_written())
        };
        if !(block.shared.can_defer_read()
            && block.asynchronous.in_shared.is_empty()
            && block.warps[site.index as usize].labels.is_empty()
            && is_valid(&halves[0])
            && is_valid(&halves[1]))
        {
            return false;
        }
        let actor = block.order.first_actor + u64::from(site.index) * WARP_SIZE as u64;
        let record = AccessRecord::new(actor, block.order.time_for_access(), AccessKind::Read, self.code.site_id(site));
        block.shared.defer_regular_read(record, halves);
        true
    }
}
