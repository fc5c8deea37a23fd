//! Runs a launch: a [`Grid`] keeps a wave of blocks resident, a block takes turns among its warps, and a warp runs one
//! group of lanes at a time. The order is fixed, so a launch always takes the same course.

mod access;
mod block;
mod call;
mod cluster;
mod collective;
mod compound;
mod grid;
mod inspect;
mod interpret;
mod parallel;
mod printf;
mod stall;
mod storage;
mod texture;
mod warp;

pub use grid::Grid;
#[cfg(test)]
pub use storage::Storage;
pub use storage::{Registers, Row, Word, blend};

use crate::instance::Instance;
use crate::ir::Program;
use crate::math::Cpu;
use crate::memory::Memory;
use crate::observer::Observer;
use std::sync::Arc;
use warpstep_commands::Outcome;
use warpstep_gpu::{Cause, Dim3, Fault, Hit, Lane, Launch};

/// Why a launch stopped running.
#[derive(Debug)]
pub enum Stop {
    Finished,
    Breakpoints(Vec<Hit>),
    Stepped,
    ThreadExited,
    Fault(Box<Fault>),
}

/// What stays the same throughout a launch.
pub struct Kernel {
    pub program: Arc<Program>,
    pub instance: Arc<Instance>,
    pub launch: Launch,
    pub arguments: Vec<u8>,
    pub dynamic_shared: u32,
    pub cluster: Option<Dim3>,
    pub workspace: u64,
    /// How many threads of the host may run its blocks.
    pub threads: usize,
    /// A bit for each device whose memory it may use.
    pub devices: u32,
    pub stack_limit: u64,
    pub heap_limit: u64,
    /// Whether what has been assigned is noted from the start, for a debugger.
    pub is_debugged: bool,
    /// Whether to run the slower loop, which can stop at any instruction. A debugger that attaches sets it late.
    pub is_traced: bool,
}

/// What a launch works on, beyond its own threads.
pub struct World<'a> {
    pub memory: &'a Memory,
    pub outcome: &'a mut Outcome,
    pub observer: Option<&'a mut (dyn Observer + 'static)>,
    /// True if the host cannot write to memory before the launch ends.
    pub host_is_idle: bool,
}

/// State that the warps on one thread of the host use in turn.
// Aligned so that two never share a cache line.
#[repr(align(128))]
struct Worker {
    cpu: Cpu,
    /// The kernel's arguments, aligned.
    arguments: Vec<u64>,
    /// `threadIdx`, by warp and axis.
    thread_indexes: Vec<[[u32; warpstep_gpu::WARP_SIZE]; 3]>,
    /// The start and size of the allocations used last.
    recent: [(u64, u64); 4],
    /// Counts instructions.
    clock: u64,
    activity: Activity,
    /// Left by warps that have ended, and still warm in the cache.
    spare: Vec<storage::Storage>,
    step: Option<Step>,
    /// Lent by the running block's cluster, by rank.
    neighbours: Vec<block::Shared>,
    /// How often every live thread of that cluster has arrived at its barrier.
    cluster_phase: u32,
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

impl Kernel {
    /// Where the block's shared memory ends.
    fn shared_end(&self) -> u64 {
        match self.dynamic_shared {
            0 => self.program.static_shared_end,
            size => self.program.dynamic_shared_start + u64::from(size),
        }
    }
}
