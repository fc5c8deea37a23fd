//! What the profilers of all of a program's processes share: the plan of what to count, and the counts so far.

use crate::counter::KernelCounter;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use warpstep_agent_protocol::activity::{ActivityBatch, KernelActivity};
use warpstep_gpu_interface::Dim3;

/// How many blocks of each launch are counted.
#[derive(Clone, Copy, PartialEq)]
pub enum Sampling {
    /// Blocks are counted until the kernel's budget of instructions is spent.
    Automatic,
    Blocks(u64),
    Exact,
}

pub struct CountingPlan {
    /// This is called once for each launch, in order, with the kernel's mangled name.
    pub should_count: Box<dyn FnMut(&str) -> bool>,
    pub sampling: Sampling,
    /// Whether blocks that are not counted may be skipped, because no launch needs the results of another.
    pub may_skip: bool,
    /// The architecture of the real GPU that ran the launches, such as 90.
    pub arch: Option<u32>,
    /// The functions and files whose inlined code counts at the line that calls it.
    pub folded: Vec<String>,
}

/// The counts of all launches of one kernel. Several modules may hold the kernel, and other kernels may have its name.
pub(crate) struct KernelCounts {
    pub name: String,
    pub shape: KernelActivity,
    /// The architecture of the machine code that gave the number of registers.
    pub arch: Option<u32>,
    pub counted_launches: u64,
    pub counted_threads: u64,
    /// The profiler takes this out while a launch runs.
    pub counter: Option<Box<KernelCounter>>,
}

pub struct CountStore {
    pub(crate) plan: CountingPlan,
    pub(crate) entries: Vec<KernelCounts>,
    /// The index of each entry, by its mangled name and the fingerprint of its code.
    pub(crate) by_code: FxHashMap<(String, u64), usize>,
    /// The index of each entry, by its mangled name and the digest of each module that holds it.
    pub(crate) by_module: FxHashMap<(String, u64), usize>,
    pub(crate) notes: BTreeSet<String>,
    /// The kernels whose PTX is for a newer architecture than that of the real GPU.
    pub(crate) too_new: BTreeSet<String>,
    /// The virtual GPU's part of the timeline, with a batch for each process that has ended.
    pub(crate) work: Vec<ActivityBatch>,
}

impl CountStore {
    pub fn new(plan: CountingPlan) -> CountStore {
        CountStore {
            plan,
            entries: Vec::new(),
            by_code: FxHashMap::default(),
            by_module: FxHashMap::default(),
            notes: BTreeSet::new(),
            too_new: BTreeSet::new(),
            work: Vec::new(),
        }
    }
}

pub(crate) fn thread_count(shape: &KernelActivity) -> u64 {
    Dim3(shape.grid).count().saturating_mul(Dim3(shape.block).count())
}
