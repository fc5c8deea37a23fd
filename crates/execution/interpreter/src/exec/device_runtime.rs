//! Kernels that launch kernels (dynamic parallelism), and the rest of the device runtime.
//!
//! Children run once their parent has ended, in the order in which they were launched, each with all its descendants
//! before the next. That satisfies every order that streams and events can ask for.

use super::{Env, Grid, LaunchedKernel};
use std::collections::BTreeMap;
use std::sync::Arc;
use warpstep_agent_protocol::{CudaError, LaunchCommand, limits};
use warpstep_gpu_interface::{Dim3, FaultCause};
use warpstep_ir::{RuntimeCall, Symbol};

/// The handle of `cudaStreamTailLaunch`.
const TAIL_STREAM: u64 = 3;
/// The most children that one launch may have. By default, hardware has room for 2,048.
const MAX_CHILDREN: usize = 1 << 20;

/// What one launch has asked of the runtime. Checkpoints share the launches.
#[derive(Clone, Default)]
pub struct ChildLaunches {
    /// The launches that wait for their arguments, by the address of the argument buffer.
    awaiting_arguments: BTreeMap<u64, LaunchCommand>,
    children: Vec<Arc<LaunchCommand>>,
    tails: Vec<Arc<LaunchCommand>>,
    /// The last error of each thread.
    errors: BTreeMap<CallingThread, CudaError>,
}

/// The launches in the tail stream run after all the other children.
#[derive(Clone, Copy, PartialEq)]
pub enum ChildQueue {
    Children,
    Tail,
}

/// The positions of a block in its grid, and of a thread in that block.
pub type CallingThread = (u64, u64);

/// The first 16 bytes of an argument to the runtime.
pub type RuntimeArgument = [u32; 4];

/// Reads an argument as a pointer or a 64-bit integer.
fn wide([low, high, ..]: RuntimeArgument) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn child(
    parent: &LaunchedKernel,
    kernel: usize,
    grid: [u32; 3],
    block: [u32; 3],
    dynamic_shared: u32,
) -> LaunchCommand {
    let cluster = parent.module_instance.module.functions[kernel].cluster;
    let arguments = Default::default();
    let module = parent.module;
    let device = parent.launch.device;
    let kernel = kernel as u32;
    LaunchCommand { module, device, kernel, grid, block, cluster, workspace: 0, dynamic_shared, arguments }
}

fn verify(launch: &LaunchCommand, parent: &LaunchedKernel) -> Result<(), CudaError> {
    let max_threads = parent.module_instance.module.functions[launch.kernel as usize].max_threads.unwrap_or(u64::MAX);
    match () {
        () if !limits::is_valid_launch_shape(launch.grid, launch.block) || Dim3(launch.block).count() > max_threads => {
            Err(CudaError::InvalidConfiguration)
        }
        () if u64::from(launch.dynamic_shared) > limits::SHARED_PER_BLOCK_OPT_IN => Err(CudaError::InvalidValue),
        () if launch.cluster.is_some_and(|cluster| !limits::is_valid_cluster(cluster, launch.grid)) => {
            Err(CudaError::InvalidClusterSize)
        }
        () => Ok(()),
    }
}

impl Env<'_, '_> {
    /// Returns the function's result, and the queue that a launch was added to, if any.
    pub(super) fn call_runtime(
        &mut self,
        call: RuntimeCall,
        caller: CallingThread,
        given: &[RuntimeArgument],
    ) -> Result<(u64, Option<ChildQueue>), FaultCause> {
        let errors = &mut self.worker.child_launches.errors;
        let code = |status: Option<CudaError>| status.map_or(0, |s| s as u64);
        let (launch, stream) = match call {
            RuntimeCall::Succeed => return Ok((0, None)),
            RuntimeCall::Device => return Ok((self.kernel.launch.device.into(), None)),
            RuntimeCall::PeekAtError => return Ok((code(errors.get(&caller).copied()), None)),
            RuntimeCall::TakeError => return Ok((code(errors.remove(&caller)), None)),
            RuntimeCall::ParameterBuffer => return Ok((self.begin_child(given)?, None)),
            RuntimeCall::Launch => (self.complete_child(wide(given[0])), given[1]),
            RuntimeCall::Copy => (self.copy(given, false), given[4]),
            RuntimeCall::Fill => (self.copy(given, true), given[3]),
        };
        let queue = if wide(stream) == TAIL_STREAM { ChildQueue::Tail } else { ChildQueue::Children };
        let child_launches = &mut self.worker.child_launches;
        match launch.and_then(|launch| verify(&launch, self.kernel).map(|()| Arc::new(launch))) {
            Ok(_) if child_launches.children.len() + child_launches.tails.len() == MAX_CHILDREN => {
                return Err(FaultCause::Unsupported(format!("more than {MAX_CHILDREN} launches from one launch")));
            }
            Ok(launch) if queue == ChildQueue::Tail => child_launches.tails.push(launch),
            Ok(launch) => child_launches.children.push(launch),
            Err(status) => {
                child_launches.errors.insert(caller, status);
                return Ok((status as u64, None));
            }
        }
        Ok((0, Some(queue)))
    }

    /// Prepares a launch, and returns a buffer into which the kernel writes its arguments.
    fn begin_child(&mut self, given: &[RuntimeArgument]) -> Result<u64, FaultCause> {
        let instance = &self.kernel.module_instance;
        let entry = wide(given[0]);
        let three = |[x, y, z, _]: RuntimeArgument| [x, y, z];
        let functions = &instance.module.functions;
        let index = (0..functions.len()).find(|&index| functions[index].is_kernel && instance.entry(index).0 == entry);
        let index = index.ok_or(FaultCause::BadTarget(entry))?;
        let mut launch = child(self.kernel, index, three(given[1]), three(given[2]), given[3][0]);
        let size = functions[index].argument_bytes();
        launch.arguments.resize(size as usize, 0);
        let buffer = (self.context.memory.malloc(size.max(1), launch.device, u64::MAX))
            .ok_or_else(|| FaultCause::Unsupported("so many launches whose arguments are never completed".into()))?;
        self.context.notify(|observer| observer.allocated(buffer, size.max(1)));
        self.worker.child_launches.awaiting_arguments.insert(buffer, launch);
        Ok(buffer)
    }

    fn complete_child(&mut self, buffer: u64) -> Result<LaunchCommand, CudaError> {
        let mut launch =
            self.worker.child_launches.awaiting_arguments.remove(&buffer).ok_or(CudaError::InvalidValue)?;
        self.context.memory.read(buffer, &mut launch.arguments);
        let memory = self.context.memory;
        self.context.notify(|observer| observer.freeing(buffer, memory));
        memory.free(buffer);
        self.worker.recent_allocations = Default::default();
        Ok(launch)
    }

    /// Makes a copy or a fill into a launch of the kernel that the reader has added to the module for that.
    fn copy(&self, given: &[RuntimeArgument], fills: bool) -> Result<LaunchCommand, CudaError> {
        let Some(Symbol::Function(index)) = self.kernel.module_instance.module.find("warpstep_copy") else {
            return Err(CudaError::InvalidDeviceFunction);
        };
        let arguments = [wide(given[0]), wide(given[1]), wide(given[2]), fills.into()].map(u64::to_le_bytes);
        Ok(LaunchCommand { arguments: arguments.concat().into(), ..child(self.kernel, index, [1; 3], [32, 1, 1], 0) })
    }
}

impl Grid {
    /// Takes the launches that this one has made, in the order in which they are to run.
    pub fn take_children(&mut self) -> impl DoubleEndedIterator<Item = Arc<LaunchCommand>> + use<> {
        let ChildLaunches { children, tails, .. } = std::mem::take(&mut self.worker.child_launches);
        children.into_iter().chain(tails)
    }

    /// The launches that the kernel has made so far.
    pub fn children(&self) -> impl Iterator<Item = &LaunchCommand> {
        let ChildLaunches { children, tails, .. } = &self.worker.child_launches;
        children.iter().chain(tails).map(|launch| &**launch)
    }
}
