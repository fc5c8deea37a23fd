//! A launch as the interpreter sees it: the code, the arguments, the shape of the grid and how to run it.

use crate::memory::distance;
use crate::plan::{Compilation, ExecutionPlan};
use std::sync::Arc;
use warpstep_agent_protocol::{arena, limits};
use warpstep_gpu_interface::{ActiveLaunch, Dim3, Extent, Owner, WARP_SIZE};
use warpstep_ir::{DeviceLayout, ModuleInstance, Program, SharedVariable};

/// The device that kernels must be lowered for, to run here.
pub static DEVICE_LAYOUT: DeviceLayout = DeviceLayout {
    sms: limits::SMS,
    warps_per_sm: limits::THREADS_PER_SM / WARP_SIZE as u32,
    constants: arena::CONSTANTS,
    shared_start: limits::SHARED_RESERVED,
    local_per_thread: limits::LOCAL_PER_THREAD,
};

/// A kernel that has been launched, with everything that stays the same until it ends.
#[derive(Clone)]
pub struct LaunchedKernel {
    pub program: Arc<Program>,
    /// The plan that was made of that program.
    pub plan: Arc<ExecutionPlan>,
    pub module_instance: Arc<ModuleInstance>,
    /// The number that the program gave to the module.
    pub module: u32,
    pub launch: ActiveLaunch,
    /// The nearest of the launches that this one descends from, parent first.
    pub ancestors: Arc<[warpstep_gpu_interface::RelatedLaunch]>,
    pub arguments: Vec<u8>,
    /// The bytes of dynamic shared memory that each block has.
    pub dynamic_shared: u32,
    /// The extent of a cluster in blocks, if the launch names one.
    pub cluster: Option<Dim3>,
    /// The address of the grid barrier in a cooperative launch, and 0 otherwise.
    pub workspace: u64,
    /// The number of CPU threads that may run its blocks.
    pub threads: usize,
    /// This has a bit for each device whose memory the kernel may use.
    pub devices: u32,
    pub stack_limit: u64,
    pub heap_limit: u64,
    /// Whether assignments are tracked from the start, so that a debugger can tell unassigned values.
    pub is_debugged: bool,
    /// Whether to run the slower loop, which can stop at any instruction. A debugger that attaches sets it late.
    pub is_traced: bool,
    /// Whether lanes skip the accesses that would fault, so that a checker can find more.
    pub skips_bad_accesses: bool,
    /// A seed shuffles the order of blocks and warps, and preempts warps at random.
    pub seed: Option<u64>,
    pub compilation: Compilation,
}

impl LaunchedKernel {
    /// The shared variables, in the order of their shared addresses. Those that alias the dynamic part are listed once.
    pub fn shared_variables(&self) -> Vec<Extent> {
        let extent = |(&index, variable): (&usize, &SharedVariable)| Extent {
            start: variable.start,
            size: if variable.size == 0 { self.dynamic_shared.into() } else { variable.size },
            owner: Owner::Variable(self.module_instance.module.variables[index].name.clone()),
        };
        let mut variables: Vec<_> = self.program.shared.iter().map(extent).collect();
        variables.sort_by_key(|extent| extent.start);
        variables.dedup_by_key(|extent| extent.start);
        variables
    }

    /// The shared variable that a shared address is in, or is closest to.
    pub fn nearest_shared(&self, address: u64) -> Option<Extent> {
        // A negative index wraps around in 32 bits.
        let address = (address as i32).max(0) as u64;
        self.shared_variables().into_iter().min_by_key(|extent| distance(address, extent.start, extent.size))
    }

    /// Where the block's shared memory ends.
    pub fn shared_end(&self) -> u64 {
        match self.dynamic_shared {
            0 => self.program.static_shared_end,
            size => self.program.dynamic_shared_start + u64::from(size),
        }
    }

    pub(crate) fn cluster_extent(&self) -> Dim3 {
        self.cluster.unwrap_or(Dim3([1; 3]))
    }

    pub fn cluster_size(&self) -> usize {
        self.cluster_extent().count() as usize
    }

    /// The grid, counted in clusters.
    pub(crate) fn clusters(&self) -> Dim3 {
        Dim3([0, 1, 2].map(|axis| self.launch.grid.0[axis] / self.cluster_extent().0[axis]))
    }

    /// The index of the block at this position in the order in which blocks start.
    pub fn block_at(&self, position: u64) -> Dim3 {
        let size = self.cluster_size() as u64;
        self.block_index(position / size, (position % size) as u32)
    }

    /// The index of the block that has this rank in the cluster of this number.
    pub(crate) fn block_index(&self, cluster: u64, rank: u32) -> Dim3 {
        let Some(extent) = self.cluster else { return self.launch.grid.index(cluster) };
        let outer = self.clusters().index(cluster);
        let inner = extent.index(rank.into());
        Dim3([0, 1, 2].map(|axis| outer.0[axis] * extent.0[axis] + inner.0[axis]))
    }
}
