//! The packed description of one thread's access to one word of memory, which the race check remembers.
//!
//! Every thread of every launch, and every copy, is an *actor* with a number of its own. Actors are numbered in the order
//! in which they begin, and the threads of one block differ only in the low `thread_bits` of their numbers.
//! An access also has a *time*, from a counter of its block that advances whenever a thread of the block synchronises.

use crate::code::SiteId;
use warpstep_gpu_interface::WARP_SIZE;

pub const MAX_ACTOR: u64 = 1 << 36;
pub const MAX_TIME: u32 = (1 << 21) - 1;
/// A mask with a bit for each byte of a word.
pub const ALL_BYTES: u8 = 15;

const BYTES_SHIFT: u32 = 3;
const TIME_SHIFT: u32 = 7;
const ACTOR_SHIFT: u32 = 28;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AccessKind {
    Read,
    Write,
    VolatileRead,
    VolatileWrite,
    AtomicRead,
    AtomicWrite,
    CompareAndSwap,
    /// A write that is atomic only among the threads of its block, or of its cluster.
    BlockAtomicWrite,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct AccessRecord {
    /// From the top, these hold the actor, the time, a mask of the bytes, and the kind.
    pub bits: u64,
    pub site: SiteId,
}

/// The accesses that one comparison shows to happen before the current one: those of earlier launches, and those that
/// the current block made before its last barrier.
#[derive(Clone, Copy)]
pub struct OrderedAccesses {
    pub actors_below: u64,
    /// Any actor of the current block.
    pub block_actor: u64,
    pub thread_bits: u32,
    pub barrier_time: u32,
}

impl AccessKind {
    #[inline(always)]
    pub fn writes(self) -> bool {
        // A bit for each variant is faster than a match, and vectorises.
        0b1110_1010u64 >> self as u64 & 1 == 1
    }

    /// Whether the access is volatile or atomic, which PTX's memory model calls strong.
    #[inline(always)]
    pub fn is_strong(self) -> bool {
        !matches!(self, AccessKind::Read | AccessKind::Write)
    }

    pub fn noun(self) -> &'static str {
        match self {
            AccessKind::Read => "read",
            AccessKind::Write => "write",
            AccessKind::VolatileRead => "volatile read",
            AccessKind::VolatileWrite => "volatile write",
            AccessKind::AtomicRead => "atomic read",
            AccessKind::AtomicWrite | AccessKind::CompareAndSwap => "atomic",
            AccessKind::BlockAtomicWrite => "atomic for one block or cluster",
        }
    }
}

impl AccessRecord {
    /// A record that covers no bytes yet. [`AccessRecord::for_lane`] adds them.
    #[inline(always)]
    pub fn new(actor: u64, time: u32, kind: AccessKind, site: SiteId) -> AccessRecord {
        AccessRecord { bits: actor << ACTOR_SHIFT | u64::from(time) << TIME_SHIFT | kind as u64, site }
    }

    #[inline(always)]
    pub fn from_bits(bits: u64) -> AccessRecord {
        AccessRecord { bits, site: 0 }
    }

    /// The same access by the actor that comes `lane` places later, with `bytes` added to a record that has none.
    #[inline(always)]
    pub fn for_lane(self, lane: usize, bytes: u8) -> AccessRecord {
        AccessRecord { bits: self.bits + ((lane as u64) << ACTOR_SHIFT | u64::from(bytes) << BYTES_SHIFT), ..self }
    }

    /// Returns the same access by lane 0 of the actor's warp, and the actor's lane.
    pub fn split_lane(self) -> (AccessRecord, usize) {
        let lane = self.actor() % WARP_SIZE as u64;
        (AccessRecord { bits: self.bits - (lane << ACTOR_SHIFT), ..self }, lane as usize)
    }

    pub fn with_kind(self, kind: AccessKind) -> AccessRecord {
        AccessRecord { bits: self.bits & !7 | kind as u64, ..self }
    }

    #[inline(always)]
    pub fn actor(self) -> u64 {
        self.bits >> ACTOR_SHIFT
    }

    #[inline(always)]
    pub fn time(self) -> u32 {
        (self.bits >> TIME_SHIFT) as u32 & MAX_TIME
    }

    #[inline(always)]
    pub fn bytes(self) -> u8 {
        (self.bits >> BYTES_SHIFT) as u8 & ALL_BYTES
    }

    #[inline(always)]
    pub fn kind(self) -> AccessKind {
        use AccessKind::*;
        match self.bits & 7 {
            0 => Read,
            1 => Write,
            2 => VolatileRead,
            3 => VolatileWrite,
            4 => AtomicRead,
            5 => AtomicWrite,
            6 => CompareAndSwap,
            _ => BlockAtomicWrite,
        }
    }
}

impl OrderedAccesses {
    /// Only the accesses of the actors below a number.
    #[inline(always)]
    pub fn below(actor: u64) -> OrderedAccesses {
        OrderedAccesses { actors_below: actor, block_actor: 0, thread_bits: 0, barrier_time: 0 }
    }

    /// This has no branches, so that loops over it vectorise.
    #[inline(always)]
    pub fn contains(self, record: AccessRecord) -> bool {
        let is_in_block = (record.actor() ^ self.block_actor) >> self.thread_bits == 0;
        (record.actor() < self.actors_below) | (is_in_block & (record.time() < self.barrier_time))
    }
}
