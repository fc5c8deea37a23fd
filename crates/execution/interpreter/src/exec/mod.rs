//! Runs a launch. A [`Grid`] keeps a wave of blocks resident, a block gives turns to its warps, and a warp runs one
//! group of lanes at a time. On one CPU thread the order is fixed, so a launch always takes the same course.
//!
//! This file has the state that those three levels share.

mod access;
mod access_events;
mod async_copy;
mod block;
mod call;
mod checkpoint;
mod cluster;
mod collective;
mod compound;
mod device_runtime;
mod execute;
mod grid;
mod image;
mod inner_loop;
mod inspect;
mod late_product;
mod livelock;
mod native;
mod native_host;
mod observe;
mod parallel;
mod pending;
mod printf;
mod product;
mod sampling;
mod schedule;
mod special;
mod stop_check;
mod tensor_copy;
mod texture;
mod warp;

pub use checkpoint::SavedGrid;
pub use grid::Grid;
pub use pending::{CopyPiece, PendingCopy, Place};

use crate::kernel::LaunchedKernel;
use crate::memory::Memory;
use crate::observer::{Observer, ObserverInterest, WarpSite};
use crate::simd::Cpu;
use crate::storage::{LaneRow, Registers, SpareStorage};
use warpstep_agent_protocol::SyncReply;
use warpstep_gpu_interface::{BreakpointHit, Fault, FaultCause, Lane};

/// Why a launch stopped running.
#[derive(Debug)]
pub enum LaunchStop {
    Finished,
    /// A deadline or an observer has halted it. Resuming from here changes nothing about what follows.
    Halted,
    Breakpoints(Vec<BreakpointHit>),
    Stepped,
    ThreadExited,
    Fault(Box<Fault>),
}

/// What a launch works on beyond its own threads, and when it must halt.
pub struct LaunchContext<'a> {
    pub memory: &'a Memory,
    /// This collects what kernels print.
    pub outcome: &'a mut SyncReply,
    /// These are the process's own observer and the debugger's probe.
    pub observers: [Option<&'a mut dyn Observer>; 2],
    /// The launch halts before the operation that would take the clock past this.
    pub deadline: u64,
    /// Once the clock has reached this, the launch halts before the next source instruction.
    pub soft_deadline: u64,
    pub other_writers: OtherWriters,
}

/// Who else may still write to the memory that a spinning kernel reads. Only without any is the spin a deadlock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OtherWriters {
    /// Host code, in pinned and managed memory.
    pub host: bool,
    /// The work of other streams, in all global memory.
    pub streams: bool,
}

impl OtherWriters {
    pub const ANY: OtherWriters = OtherWriters { host: true, streams: true };
    pub const NONE: OtherWriters = OtherWriters { host: false, streams: false };
}

/// The state of one CPU thread, which the warps that it runs use in turn.
// The alignment keeps two workers from sharing a cache line.
#[repr(align(128))]
#[derive(Clone)]
struct Worker {
    cpu: Cpu,
    /// The kernel's arguments, aligned.
    arguments: Vec<u64>,
    /// The values of `threadIdx`, by warp and axis.
    thread_indexes: Vec<[LaneRow<u32>; 3]>,
    /// The start and size of the allocations used last.
    recent_allocations: [(u64, u64); 4],
    /// This counts the operations that have run.
    clock: u64,
    activity: RoundActivity,
    spare_storage: SpareStorage,
    step: Option<SteppedLane>,
    /// The shared memory of the other blocks of the running block's cluster, by rank. They lend it for the turn.
    cluster_shared: Vec<block::SharedMemory>,
    /// How many times every live thread of that cluster has arrived at the cluster's barrier.
    cluster_phase: u32,
    /// Whether this worker holds [`Memory::lock_wide_access`].
    holds_wide_lock: bool,
    /// Whether the launch has used an atomic or volatile access on memory that the host can write to.
    shares_with_host: bool,
    /// This is set while the launch is halted.
    resume_point: Option<ResumePoint>,
    /// The random number that shuffles this round. It is 0 without a seed, which turns preemption off.
    round_seed: u64,
    /// The clock at which the running warp is preempted.
    preempt_at: u64,
    child_launches: device_runtime::ChildLaunches,
    native: native::NativeState,
    /// The clusters that this worker has taken for itself in a parallel run, and has yet to start.
    reserved_clusters: std::ops::Range<u64>,
}

/// Where a halt has left each of the loops over blocks, warps and instructions, so that they can resume exactly there.
#[derive(Clone, Copy, Default)]
struct ResumePoint {
    /// The instruction at which the running group was picked.
    start: u32,
    /// One of the group's lanes, if the group has already reported a breakpoint at this instruction.
    reported: Option<Lane>,
    notified: Notified,
    /// How many warps have had their turn in this pass over the block. It is `None` if a stepped warp runs alone.
    warps_done: Option<usize>,
    is_last_pass: bool,
    /// How many breakpoint hits the round had before this block's turn.
    earlier_hits: usize,
    blocks_done: usize,
}

/// The last event that observers have received for the next operation.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Notified {
    #[default]
    Nothing,
    Operation,
    Access,
}

/// What has happened during a round, from which the grid tells progress from spinning.
#[derive(Default, Clone, Copy)]
struct RoundActivity {
    /// Memory that other threads can see was written, or a thread ended.
    progressed: bool,
    /// The running warp did something that is typical of waiting, such as a volatile load.
    polled: bool,
    /// Some warp went round a loop after polling.
    any_polled: bool,
    /// Some warp used memory that the host can write to.
    read_host_memory: bool,
    read_global_memory: bool,
}

/// The lane that a debugger is stepping.
#[derive(Clone, Copy)]
struct SteppedLane {
    lane: Lane,
    /// The mark at which the lane stops.
    until: u8,
}

/// Everything that a warp needs from outside its block.
struct Env<'a, 'w> {
    kernel: &'a LaunchedKernel,
    context: &'a mut LaunchContext<'w>,
    worker: &'a mut Worker,
}

/// A fault, with the lane that caused it. It is boxed where it is returned, to keep results small.
struct LaneFault {
    lane: usize,
    cause: FaultCause,
}

impl Worker {
    /// Call this when allocations may have changed.
    fn forget_allocations(&mut self) {
        self.recent_allocations = Default::default();
        self.native.forget_windows();
    }
}

impl LaneFault {
    fn new(lane: usize, cause: FaultCause) -> Box<LaneFault> {
        Box::new(LaneFault { lane, cause })
    }
}

impl LaunchContext<'_> {
    #[inline(always)]
    fn is_observed(&self) -> bool {
        self.observers.iter().any(Option::is_some)
    }

    #[inline(always)]
    fn notify(&mut self, mut event: impl FnMut(&mut dyn Observer)) {
        self.observers.iter_mut().flatten().for_each(|observer| event(&mut **observer));
    }

    #[inline(always)]
    fn attention(&self, site: &WarpSite<'_>) -> ObserverInterest {
        self.observers.iter().flatten().fold(ObserverInterest::default(), |all, observer| all | observer.interest(site))
    }
}

/// Hashes two numbers with the finaliser of SplitMix64.
fn hash(seed: u64, value: u64) -> u64 {
    let step = |bits: u64, shift: u32, factor: u64| (bits ^ bits >> shift).wrapping_mul(factor);
    let sum = seed.wrapping_add(value.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    step(step(step(sum, 30, 0xBF58_476D_1CE4_E5B9), 27, 0x94D0_49BB_1331_11EB), 31, 1)
}

/// The index, below `count`, that has this turn. A random `shuffle` rotates the order, and may reverse it.
#[inline(always)]
fn index_at_turn(turn: usize, count: usize, shuffle: Option<u64>) -> usize {
    let Some(random) = shuffle else { return turn };
    let rotated = (turn + (random >> 32) as usize) % count;
    if random & 1 == 1 { count - 1 - rotated } else { rotated }
}
