//! Runs a launch: a [`Grid`] keeps a wave of blocks resident, a block takes turns among its warps, and a warp runs one
//! group of lanes at a time. The order is fixed, so a launch always takes the same course.

mod access;
mod announce;
mod block;
mod call;
mod cluster;
mod collective;
mod compound;
mod execute;
mod grid;
mod inner_loop;
mod inspect;
mod nested;
mod observe;
mod parallel;
mod printf;
mod sample;
mod saved;
mod schedule;
mod shared_load;
mod special;
mod stall;
mod stop_check;
mod texture;
mod warp;

pub use grid::Grid;
pub use saved::SavedGrid;

use crate::kernel::Kernel;
use crate::memory::Memory;
use crate::observer::{Attention, Observer, Site};
use crate::simd::Cpu;
use crate::storage::{Registers, Storage};
use std::sync::Arc;
use warpstep_agent_protocol::Outcome;
use warpstep_gpu_interface::{Cause, Fault, Hit, Lane};

/// Why a launch stopped running.
#[derive(Debug)]
pub enum Stop {
    Finished,
    /// For a deadline or an observer. Going on from here changes nothing about what follows.
    Halted,
    Breakpoints(Vec<Hit>),
    Stepped,
    ThreadExited,
    Fault(Box<Fault>),
}

/// What a launch works on, beyond its own threads.
pub struct World<'a> {
    pub memory: &'a Memory,
    pub outcome: &'a mut Outcome,
    pub observers: [Option<&'a mut dyn Observer>; 2],
    /// Halts before the operation that would take the clock past this.
    pub deadline: u64,
    /// The same, at the next source instruction.
    pub soft_deadline: u64,
    /// True if the host cannot write to memory before the launch ends.
    pub host_is_idle: bool,
}

/// State that the warps on one thread of the host use in turn.
// Aligned so that two never share a cache line.
#[repr(align(128))]
#[derive(Clone)]
struct Worker {
    cpu: Cpu,
    /// The kernel's arguments, aligned.
    arguments: Vec<u64>,
    /// `threadIdx`, by warp and axis.
    thread_indexes: Vec<[[u32; warpstep_gpu_interface::WARP_SIZE]; 3]>,
    /// The start and size of the allocations used last.
    recent: [(u64, u64); 4],
    /// Counts instructions.
    clock: u64,
    activity: Activity,
    /// Left by warps that have ended, and still warm in the cache.
    spare: Vec<Arc<Storage>>,
    step: Option<Step>,
    /// Lent by the running block's cluster, by rank.
    neighbours: Vec<block::Shared>,
    /// How often every live thread of that cluster has arrived at its barrier.
    cluster_phase: u32,
    /// It holds [`Memory::lock_wide_access`].
    is_exclusive: bool,
    suspended: Option<Suspension>,
    /// With a seed: what shuffles this round, and when the running warp must give way. No salt, no giving way.
    salt: u64,
    preempt_at: u64,
    nested: nested::Nested,
}

/// Where a halt has left each of the loops that schedule warps.
#[derive(Clone, Copy, Default)]
struct Suspension {
    /// Where the group began to run.
    start: u32,
    /// One of its lanes, if it has passed a breakpoint here.
    reported: Option<Lane>,
    announced: Announced,
    /// How many warps have had their turn in this pass over the block; `None` if a stepped warp runs alone.
    warps_done: Option<usize>,
    is_last_pass: bool,
    earlier_hits: usize,
    blocks_done: usize,
}

/// What observers have heard of the next operation.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Announced {
    #[default]
    Nothing,
    Operation,
    Access,
}

#[derive(Default, Clone, Copy)]
struct Activity {
    /// Memory that other threads can see was written, or a thread ended.
    progressed: bool,
    /// The running warp did something that a thread does while it waits.
    polled: bool,
    any_polled: bool,
    read_host_memory: bool,
}

#[derive(Clone, Copy)]
struct Step {
    lane: Lane,
    /// The mark at which the lane stops.
    until: u8,
}

struct Env<'a, 'w> {
    kernel: &'a Kernel,
    world: &'a mut World<'w>,
    worker: &'a mut Worker,
}

/// A lane, and what it did wrong.
type Trouble = Box<(usize, Cause)>;

impl World<'_> {
    #[inline(always)]
    fn is_observed(&self) -> bool {
        self.observers.iter().any(Option::is_some)
    }

    #[inline(always)]
    fn tell(&mut self, mut event: impl FnMut(&mut dyn Observer)) {
        self.observers.iter_mut().flatten().for_each(|observer| event(&mut **observer));
    }

    #[inline(always)]
    fn attention(&self, site: &Site<'_>) -> Attention {
        self.observers.iter().flatten().fold(Attention::default(), |all, observer| all | observer.attention(site))
    }
}

/// SplitMix64's finaliser, over two numbers.
fn mix(salt: u64, value: u64) -> u64 {
    let step = |bits: u64, shift: u32, factor: u64| (bits ^ bits >> shift).wrapping_mul(factor);
    let sum = salt.wrapping_add(value.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    step(step(step(sum, 30, 0xBF58_476D_1CE4_E5B9), 27, 0x94D0_49BB_1331_11EB), 31, 1)
}

/// Which of `count` comes at a turn. A salt rotates the order, and may reverse it.
#[inline(always)]
fn in_turn(turn: usize, count: usize, salt: Option<u64>) -> usize {
    let Some(salt) = salt else { return turn };
    let rotated = (turn + (salt >> 32) as usize) % count;
    if salt & 1 == 1 { count - 1 - rotated } else { rotated }
}
