//! The kinds of finding. Their names must not change, since users' scripts and suppression files depend on them.

use warpstep_gpu_interface::{BadAccess, Extent, FaultCause, Owner, RegionKind, Severity, Space};

macro_rules! kinds {
    ($($variant:ident $name:literal $summary:literal;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub enum FindingKind { $($variant),* }

        impl FindingKind {
            pub const ALL: &[FindingKind] = &[$(FindingKind::$variant),*];

            /// The name that reports and suppression files use.
            pub fn name(self) -> &'static str {
                match self { $(FindingKind::$variant => $name),* }
            }

            /// The explanation that the manual and SARIF give.
            pub fn summary(self) -> &'static str {
                match self { $(FindingKind::$variant => $summary),* }
            }
        }
    };
}

kinds! {
    OutOfBounds "out-of-bounds" "An access outside an allocation, a pool's region, or a shared or local array.";
    Misaligned "misaligned" "An access at an address that is not a multiple of its size.";
    UseAfterFree "use-after-free" "An access to memory that has been freed.";
    WildPointer "wild-pointer" "An access through a host pointer, a null pointer or a wild one.";
    Uninitialised "uninitialised" "A read of memory that nothing has written, whose value is then used.";
    Race "race" "Two threads use one place, one of them to write, with nothing to order them.";
    StreamRace "stream-race" "Two launches or copies use one place, one of them to write, and neither waits for the other.";
    HostRace "host-race" "Host code uses pinned or managed memory that work it has not waited for uses too, one of them to write.";
    ProxyFence "proxy-fence" "A bulk copy or `wgmma` reads what a thread has stored, with no `fence.proxy.async` between.";
    StaleRead "stale-read" "A read through `__ldg`, a `const __restrict__` pointer or a texture, of what the same kernel has written.";
    EarlyExit "early-exit" "A block may exit while another block, or a bulk copy, uses its shared memory.";
    WeakOrder "weak-order" "A read that the memory model does not order after a write, though today's hardware does. A note.";
    SameValue "same-value" "Threads store one same value in no order. A note, not a failure.";
    Barrier "barrier" "A barrier that only some of a block's threads reach, or an mbarrier that too many do.";
    SyncMask "sync-mask" "A `*_sync` operation whose mask is not the lanes that take part.";
    Deadlock "deadlock" "Threads that wait for each other for good.";
    Nan "nan" "With `--nan`: an operation that makes a NaN or overflows to infinity, and whose result is then used.";
    BadFree "bad-free" "A free of something that is not a live allocation.";
    BadCopy "bad-copy" "A copy, memset or library call outside an allocation.";
    BadArgument "bad-argument" "A library call with a size, leading dimension or index that is not valid.";
    IgnoredError "ignored-error" "A launch or call that failed, whose error the program never looked at.";
    RefusedLaunch "refused-launch" "A launch that failed, whose error the program did look at. A note.";
    Leak "leak" "With `--leaks`: memory that is never freed.";
    Fault "fault" "Any other fault, such as a failed assertion or a stack overflow.";
}

impl FindingKind {
    pub fn from_name(name: &str) -> Option<FindingKind> {
        FindingKind::ALL.iter().copied().find(|kind| kind.name() == name)
    }

    /// Whether two sides of the finding are equally to blame.
    pub fn is_race(self) -> bool {
        matches!(self, FindingKind::Race | FindingKind::StreamRace)
    }

    pub(crate) fn level(self) -> Severity {
        if matches!(self, FindingKind::SameValue | FindingKind::WeakOrder | FindingKind::RefusedLaunch) {
            Severity::Note
        } else {
            Severity::Error
        }
    }

    pub(crate) fn of_fault(cause: &FaultCause) -> FindingKind {
        match cause {
            FaultCause::Misaligned(_) => FindingKind::Misaligned,
            FaultCause::IllegalAddress(access) if is_in_freed_allocation(access) => FindingKind::UseAfterFree,
            FaultCause::IllegalAddress(BadAccess {
                nearest: None,
                space: Space::Global | Space::Generic | Space::Constant,
                ..
            }) => FindingKind::WildPointer,
            FaultCause::IllegalAddress(_) => FindingKind::OutOfBounds,
            FaultCause::ExitedBlock { .. } => FindingKind::EarlyExit,
            FaultCause::Deadlock(_) => FindingKind::Deadlock,
            FaultCause::BadFree(_) => FindingKind::BadFree,
            _ => FindingKind::Fault,
        }
    }
}

fn is_in_freed_allocation(access: &BadAccess) -> bool {
    matches!(
        access.nearest,
        Some(Extent { owner: Owner::Unnamed(RegionKind::Allocation { is_freed: true, .. }), start, size })
            if access.address.wrapping_sub(start) < size
    )
}
