//! Finds the allocations that the program never frees, if the user has asked for that.

use crate::allocations::{AllocationHistory, region_kind};
use crate::checker::Checker;
use crate::report::FindingKind;

impl Checker {
    /// Reports all that is still allocated when the process ends.
    pub(crate) fn report_leaks(&mut self) {
        std::mem::take(&mut self.allocations.live).into_values().for_each(|history| self.report_leak(history));
    }

    /// `cudaDeviceReset` and its relatives free what the program has left behind, which is a leak all the same.
    pub(super) fn check_free_by_reset(&mut self, history: AllocationHistory) {
        if self.host.name(self.host.current).contains("Reset") {
            self.report_leak(history);
        }
    }

    fn report_leak(&mut self, AllocationHistory { allocation, allocated_by, .. }: AllocationHistory) {
        // Every API function that allocates for the program has "alloc" in its name. In others, the runtime allocates for
        // itself.
        let is_programs_own = self.host.name(allocated_by).to_lowercase().contains("alloc");
        if self.report.borrow().options.finds_leaks && is_programs_own && !self.has_faulted {
            let detail = format!("the first is a {}-byte {}", allocation.size, region_kind(allocation.kind));
            self.report_call(FindingKind::Leak, "memory that is never freed".into(), allocated_by, None, detail);
        }
    }
}
