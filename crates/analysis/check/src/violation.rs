//! What a check raises when one thread does something wrong. Violations are cheap data: only the first of each sort is
//! put into words as a finding, and the others are counted.

use crate::access_record::{AccessKind, AccessRecord};
use crate::checks::Storage;
use crate::code::SiteId;
use crate::order::block::WeakOrder;
use crate::report::FindingKind;
use warpstep_gpu_interface::{AccessDirection, BadAccess, Extent, Space};
use warpstep_interpreter::AccessEvent;

/// A thread at a place in its kernel's code.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ThreadAtSite {
    /// The thread's number among all threads and copies of the process.
    pub actor: u64,
    pub site: SiteId,
}

#[derive(Clone)]
pub struct Violation {
    pub kind: FindingKind,
    pub thread: ThreadAtSite,
    pub action: ThreadAction,
    pub second_side: Option<SecondSide>,
}

/// What the thread of a violation did.
#[derive(Clone)]
pub enum ThreadAction {
    /// An access that the GPU carries out.
    Access {
        kind: AccessKind,
        space: Space,
        /// A generic address.
        address: u64,
        size: u32,
        /// The array or region that the thread meant to reach, if the check knows it.
        meant_for: Option<Box<Extent>>,
    },
    /// An access on which the GPU faults.
    FaultingAccess(Box<BadAccess>),
    Other {
        title: &'static str,
        description: String,
    },
}

/// The second place that a violation involves.
#[derive(Clone, Copy)]
pub enum SecondSide {
    /// The earlier access of a race.
    ConflictingAccess(AccessRecord),
    /// The same, if it is that of an asynchronous operation.
    AsyncAccess(AccessRecord),
    /// The write that a read follows by less than the memory model asks for.
    WeaklyOrdered(AccessRecord, WeakOrder),
    /// The write that an access follows only by a barrier which is not for its kind of memory.
    UnfencedWrite(AccessRecord, Storage),
    /// Where an uninitialised value or a NaN is used.
    Use(ThreadAtSite),
    /// A thread of the block that waits at another barrier.
    OtherBarrier(ThreadAtSite),
    /// A thread that skipped a barrier or a `*_sync` operation, at a store that it made afterwards.
    SkippedSync(ThreadAtSite),
}

impl ThreadAtSite {
    /// Given lane 0 of a warp, returns another of its lanes at the same site.
    pub fn lane(self, lane: usize) -> ThreadAtSite {
        ThreadAtSite { actor: self.actor + lane as u64, ..self }
    }
}

impl From<AccessRecord> for ThreadAtSite {
    fn from(record: AccessRecord) -> ThreadAtSite {
        ThreadAtSite { actor: record.actor(), site: record.site }
    }
}

impl From<AccessDirection> for AccessKind {
    fn from(direction: AccessDirection) -> AccessKind {
        match direction {
            AccessDirection::Read => AccessKind::Read,
            AccessDirection::Write => AccessKind::Write,
            AccessDirection::Atomic => AccessKind::AtomicWrite,
        }
    }
}

impl ThreadAction {
    /// One lane's part of a warp's access.
    pub fn access(access: &AccessEvent<'_>, lane: usize, meant_for: Option<Extent>) -> ThreadAction {
        ThreadAction::Access {
            kind: access.direction.into(),
            space: access.space,
            address: access.address(lane),
            size: access.size,
            meant_for: meant_for.map(Box::new),
        }
    }
}

impl SecondSide {
    pub fn thread(self) -> ThreadAtSite {
        match self {
            SecondSide::ConflictingAccess(record)
            | SecondSide::AsyncAccess(record)
            | SecondSide::UnfencedWrite(record, _)
            | SecondSide::WeaklyOrdered(record, _) => record.into(),
            SecondSide::Use(thread) | SecondSide::OtherBarrier(thread) | SecondSide::SkippedSync(thread) => thread,
        }
    }
}
