//! Checks a launch as CUDA does, and packs its arguments.

use super::work::Work;
use crate::foreign;
use crate::registry::registry;
use crate::runtime::{CURRENT_DEVICE, Result, Runtime, call_on_device, report};
use warpstep_agent_protocol::{Attempt, Launch, MemoryKind, Status, limits};

/// `cudaLaunchAttribute`: its size, and the numbers of those that change what a kernel does.
pub const ATTRIBUTE_SIZE: usize = 72;
pub const COOPERATIVE: u32 = 2;
pub const CLUSTER: u32 = 4;
/// Cache policies, priorities, and leave to overlap.
const HINTS: [u32; 10] = [0, 1, 3, 5, 6, 8, 9, 10, 11, 14];

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Dim3(pub [u32; 3]);

/// `cudaLaunchConfig_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Configuration {
    pub grid: Dim3,
    pub block: Dim3,
    pub shared: u64,
    pub stream: u64,
    pub attributes: u64,
    pub attribute_count: u32,
}

#[derive(Clone, Copy, Default)]
pub struct Request {
    pub stub: u64,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u64,
    /// An array of pointers, one to each argument.
    pub arguments: u64,
    /// The driver API's other way to pass them: a list of tags and values.
    pub extra: u64,
    pub cluster: Option<[u32; 3]>,
    pub is_cooperative: bool,
    pub is_cuda_12: bool,
}

/// The arguments that `extra` points to, already packed.
fn packed_in(extra: u64) -> Result<Vec<u8>> {
    const BUFFER: u64 = 1;
    const SIZE: u64 = 2;
    let tags = (extra..).step_by(16).take_while(|&at| foreign::read::<u64>(at) != 0);
    let value = |tag| tags.clone().find(|&at| foreign::read::<u64>(at) == tag).map(|at| foreign::read::<u64>(at + 8));
    let (buffer, size) = value(BUFFER).zip(value(SIZE)).ok_or(Status::InvalidValue)?;
    Ok(foreign::bytes(buffer, foreign::read(size)))
}

/// `layout` has the offset and size of each argument; the others are as in [`Request`].
pub fn pack(layout: &[(u32, u32)], arguments: u64, extra: u64) -> Result<Vec<u8>> {
    let mut packed = if extra != 0 { packed_in(extra)? } else { Vec::new() };
    for (&(offset, size), pointer) in layout.iter().zip((arguments..).step_by(8)).filter(|_| arguments != 0) {
        packed.resize(offset as usize, 0);
        packed.extend(foreign::bytes(foreign::read(pointer), size.into()));
    }
    Ok(packed)
}

impl Runtime {
    pub fn prepare(&mut self, request: Request) -> Result<Work> {
        let Request { grid, block, shared, arguments, is_cuda_12, .. } = request;
        let loaded = match self.kernel(request.stub) {
            Err(Status::InvalidResourceHandle) if is_cuda_12 => Err(Status::InvalidDeviceFunction),
            result => result,
        }?;
        let kernel = &loaded.kernel;
        let threads = block.into_iter().fold(1, u32::saturating_mul);
        if !limits::is_shape(grid, block) {
            return Err(if is_cuda_12 { Status::InvalidConfiguration } else { Status::InvalidValue });
        }
        if threads > kernel.max_threads
            || shared > loaded.max_dynamic_shared
            || (arguments | request.extra == 0 && !kernel.parameters.is_empty())
        {
            return Err(Status::InvalidValue);
        }
        let cluster = kernel.cluster.or(request.cluster);
        if cluster.is_some_and(|cluster| !limits::is_cluster_of(cluster, grid)) {
            return Err(Status::InvalidClusterSize);
        }
        let resident = limits::SMS * limits::blocks_per_sm(threads, kernel.static_shared + shared);
        if request.is_cooperative && grid.into_iter().fold(1, u32::saturating_mul) > resident {
            return Err(Status::CooperativeLaunchTooLarge);
        }
        let packed = pack(&kernel.parameters, arguments, request.extra)?;
        let module = loaded.module;
        let kernel = kernel.index;
        let device = CURRENT_DEVICE.get();
        let workspace = if request.is_cooperative { self.workspace()? } else { 0 };
        let dynamic_shared = shared as u32;
        let arguments = packed.into();
        Ok(Work::Launch(Launch { module, device, kernel, grid, block, cluster, workspace, dynamic_shared, arguments }))
    }

    fn workspace(&mut self) -> Result<u64> {
        let address = self.device().workspace.map_or_else(|| self.allocate(8, MemoryKind::Device), Ok)?;
        Ok(*self.device().workspace.insert(address))
    }
}

/// `attributes` is the address and length of an array of launch attributes.
pub fn submit(mut request: Request, stream: u64, (attributes, count): (u64, u32)) -> i32 {
    call_on_device(|runtime| {
        runtime.check_stream(stream)?;
        for at in (attributes..).step_by(ATTRIBUTE_SIZE).take(count as usize) {
            match foreign::read::<u32>(at) {
                COOPERATIVE => request.is_cooperative = foreign::read::<u32>(at + 8) != 0,
                CLUSTER => request.cluster = Some(foreign::read(at + 8)),
                hint if HINTS.contains(&hint) => {}
                other => return Err(runtime.unsupported(&format!("launch attribute {other}"))),
            }
        }
        let work = runtime.prepare(request).or_else(|status| {
            let Request { grid, block, shared, stub, .. } = request;
            let kernel = registry().kernels.get(&stub).map(|kernel| kernel.name.clone()).unwrap_or_default();
            runtime.refuse(Attempt::Launch { kernel, grid, block, shared }, status)
        })?;
        runtime.submit(stream, work)
    })
}

pub extern "C" fn plain<const IS_CUDA_12: bool, const IS_COOPERATIVE: bool>(
    stub: u64,
    Dim3(grid): Dim3,
    Dim3(block): Dim3,
    arguments: u64,
    shared: u64,
    stream: u64,
) -> i32 {
    let is_cuda_12 = IS_CUDA_12;
    let is_cooperative = IS_COOPERATIVE;
    submit(
        Request { stub, grid, block, shared, arguments, is_cooperative, is_cuda_12, ..Request::default() },
        stream,
        (0, 0),
    )
}

pub extern "C" fn extended(configuration: Option<&Configuration>, stub: u64, arguments: u64) -> i32 {
    let Some(&Configuration { grid: Dim3(grid), block: Dim3(block), shared, stream, attributes, attribute_count }) =
        configuration
    else {
        return report(Err(Status::InvalidValue));
    };
    submit(
        Request { stub, grid, block, shared, arguments, ..Request::default() },
        stream,
        (attributes, attribute_count),
    )
}
