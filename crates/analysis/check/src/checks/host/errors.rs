//! Checks the CUDA calls that fail. A bad free or a copy out of bounds is always a finding. Any other failure is an error
//! only if the program never looks at it, but a refused launch is always explained.

use super::drops_result;
use crate::allocations::{AllocationHistory, region_kind};
use crate::checker::{Checker, IgnoredFailure};
use crate::findings::locate_address;
use crate::report::{DraftFinding, FindingKind};
use warpstep_agent_protocol::{CudaError, FailedOperation, Rows};
use warpstep_gpu_interface::Dim3;
use warpstep_interpreter::Memory;
use warpstep_symbols::demangle;
use warpstep_symbols::words::counted;

impl Checker {
    pub(super) fn check_failed_call(&mut self, status: CudaError, attempt: Option<&FailedOperation>, memory: &Memory) {
        match attempt {
            Some(&FailedOperation::Free(address)) => self.report_bad_free(address, memory),
            Some(&FailedOperation::Access(rows)) => self.report_bad_copy(rows, memory),
            Some(FailedOperation::Argument(problem)) => {
                let title = format!("{} is given an argument that is not valid", self.host.name(self.host.current));
                self.report_call(FindingKind::BadArgument, title, self.host.current, None, problem.clone());
                self.has_unfinished_kernel = true;
            }
            // What the virtual GPU lacks is a gap in the check, and no error of the program.
            _ if status == CudaError::NotSupported => {}
            _ => self.note_failure(status, attempt),
        }
    }

    fn report_bad_free(&mut self, address: u64, memory: &Memory) {
        let call = self.host.current;
        let (position, allocation) = locate_address(address, memory);
        let target = match self.allocations.history(address) {
            Some(AllocationHistory { freed_by: Some(_), .. }) => "memory that is already free".into(),
            Some(AllocationHistory { allocation, .. }) => format!("a {}", region_kind(allocation.kind)),
            None => "an address at which no allocation begins".into(),
        };
        let title = format!("{} of {target}", self.host.name(call));
        self.report_call(FindingKind::BadFree, title, call, allocation, format!("{address:#x}: {position}"));
    }

    fn report_bad_copy(&mut self, rows: Rows, memory: &Memory) {
        let call = self.host.current;
        let (position, allocation) = locate_address(rows.address, memory);
        self.has_unfinished_kernel |=
            !self.host.name(call).starts_with("cuda") && !self.host.name(call).starts_with("cuMem");
        let size = counted(rows.span().unwrap_or(u64::MAX), "byte");
        let title = format!("{} reaches outside device memory or an allocation", self.host.name(call));
        let detail = format!("it covers {size} from {:#x}: {position}", rows.address);
        self.report_call(FindingKind::BadCopy, title, call, allocation, detail);
    }

    /// The failure is reported only when the process ends, since the program may still call `cudaGetLastError`.
    fn note_failure(&mut self, status: CudaError, attempt: Option<&FailedOperation>) {
        let host = &mut self.host;
        let Some(call) = host.current else { return };
        let first_failure = IgnoredFailure { status, attempt: attempt.cloned(), count: 0 };
        if *host.drops_result.entry(call).or_insert_with(|| drops_result(&host.sites[call as usize])) != Some(false) {
            host.ignored_failures.entry(call).or_insert(first_failure).count += 1;
        } else {
            self.report_failure(call, IgnoredFailure { count: 1, ..first_failure }, true);
        }
        self.has_unfinished_kernel |= attempt.is_some();
    }

    pub(super) fn note_errors_seen(&mut self) {
        std::mem::take(&mut self.host.ignored_failures)
            .into_iter()
            .for_each(|(call, failure)| self.report_failure(call, failure, true));
    }

    pub(crate) fn report_ignored_errors(&mut self) {
        std::mem::take(&mut self.host.ignored_failures)
            .into_iter()
            .for_each(|(call, failure)| self.report_failure(call, failure, false));
    }

    /// A failure that the program has seen is its own affair, but the error code of a launch does not tell the cause.
    fn report_failure(&mut self, call: u32, IgnoredFailure { status, attempt, count }: IgnoredFailure, is_seen: bool) {
        let (subject, kernel, mut details) = match attempt {
            Some(FailedOperation::Launch { kernel, grid, block, shared, reason }) => {
                let shape = format!(
                    "the grid is {} and each block {}, with {} of dynamic shared memory",
                    Dim3(grid),
                    Dim3(block),
                    counted(shared, "byte")
                );
                let detail = reason.map_or(shape.clone(), |reason| format!("{shape}; {reason}"));
                ("a launch", Some(demangle(&kernel)), vec![detail])
            }
            _ if is_seen => return,
            _ => (self.host.name(Some(call)), None, Vec::new()),
        };
        if kernel.as_ref().is_some_and(|kernel| !self.report.borrow().options.selects_kernel(kernel)) {
            return;
        }
        // The reason why a kernel has no code to run is told in another way.
        if is_seen && status == CudaError::NoKernelImageForDevice {
            return;
        }
        if !is_seen && self.host.drops_result.get(&call) == Some(&None) {
            let gap = format!(
                "{subject} fails with cudaError{status:?}, and the machine code after it does not show whether the program \
                 looks at the error"
            );
            return self.report.borrow_mut().add_gap(&gap);
        }
        let (kind, title) = match is_seen {
            true => (FindingKind::RefusedLaunch, "a launch is refused".into()),
            false => (FindingKind::IgnoredError, format!("{subject} fails, and the program never looks at the error")),
        };
        if kernel.is_some() && !is_seen {
            details.push("the kernel never ran; call cudaGetLastError() after each launch".into());
        }
        let sides = vec![self.call_side(Some(call), format!("fails with cudaError{status:?}"), kernel.as_deref())];
        self.add_host_finding(
            DraftFinding { kind, title, kernel, sides, details, position_ids: vec![call.into()] },
            count,
        );
    }
}
