//! Stream-ordered allocation and memory pools.
#![allow(unsafe_code)]

use super::memory::{MemoryLocation, ON_DEVICE, require};
use crate::process::{CudaResult, Out, UserPtr};
use crate::virtual_device::state::pool::RELEASE_THRESHOLD;
use crate::virtual_device::state::with_device;
use crate::virtual_device::state::work::Work;
use warpstep_agent_protocol::{CudaError, DeviceCommand};

entry_points! {
    cudaMallocAsync | cuMemAllocAsync(out: Out<u64>, size: u64, stream: u64) => allocate(out, size, stream, None),
    cudaMallocFromPoolAsync | cuMemAllocFromPoolAsync(out: Out<u64>, size: u64, pool: u64, stream: u64) =>
        allocate(out, size, stream, Some(pool)),
    cudaFreeAsync | cuMemFreeAsync(address: u64, stream: u64) =>
        with_device(|state| state.submit(stream, Work::Free(address))),

    cudaDeviceGetDefaultMemPool | cuDeviceGetDefaultMemPool(out: Out<u64>, device: i32) =>
        with_device(|state| state.check_device(device).and_then(|device| out.write(state.default_pool(device)))),
    cudaDeviceGetMemPool | cuDeviceGetMemPool(out: Out<u64>, device: i32) =>
        with_device(|state| state.check_device(device).and_then(|device| out.write(state.current_pool(device)))),
    cudaDeviceSetMemPool | cuDeviceSetMemPool(device: i32, pool: u64) => with_device(|state| {
        let device = state.check_device(device)?;
        require(state.pool_device(pool)? == device)?;
        state.devices[device as usize].current_pool = Some(pool);
        Ok(())
    }),
    cudaMemPoolCreate | cuMemPoolCreate(out: Out<u64>, properties: UserPtr<PoolProperties>) =>
        with_device(|state| match properties.read()? {
            PoolProperties { allocation_type: PINNED, handle_types: 0, location_type: ON_DEVICE, device } => {
                state.check_device(device).and_then(|device| out.write(state.add_pool(device)))
            }
            _ => Err(state.unsupported("memory pools on the host or shared between processes")),
        }),
    cudaMemPoolDestroy | cuMemPoolDestroy(pool: u64) =>
        with_device(|state| state.pools.remove(&pool).map(drop).ok_or(CudaError::InvalidValue)),

    // SAFETY: the attributes from the release threshold on have 64 bits, and the others have 32.
    cudaMemPoolGetAttribute | cuMemPoolGetAttribute(pool: u64, attribute: i32, out: Out<u32>) => with_device(|state| {
        let value = state.pool_attribute(pool, attribute)?;
        if attribute >= RELEASE_THRESHOLD { unsafe { out.field(0) }.write(value) } else { out.write(value as u32) }
    }),
    cudaMemPoolSetAttribute | cuMemPoolSetAttribute(pool: u64, attribute: i32, new: UserPtr<u32>) => {
        let value = if attribute >= RELEASE_THRESHOLD { unsafe { new.field(0) }.read()? } else { new.read()?.into() };
        with_device(|state| state.set_pool_attribute(pool, attribute, value))
    },
    // SAFETY: the program passes `count` descriptions.
    cudaMemPoolSetAccess | cuMemPoolSetAccess(pool: u64, accesses: UserPtr<MemAccessDesc>, count: u64) =>
        set_access(pool, unsafe { accesses.read_array(count) }),

    // The attributes are the memory in use and its peak, and then the same for reserved memory.
    cudaDeviceGetGraphMemAttribute | cuDeviceGetGraphMemAttribute(device: i32, attribute: u32, out: Out<u64>) => with_device(|state| {
        let device = state.check_device(device)?;
        let usage = state.measure_graph_memory(device);
        match attribute {
            0 | 2 => out.write(usage.current),
            1 | 3 => out.write(usage.peak),
            _ => Err(CudaError::InvalidValue),
        }
    }),
    // Nothing is cached, so there is nothing to trim.
    cudaMemPoolTrimTo | cuMemPoolTrimTo | cudaDeviceGraphMemTrim | cuDeviceGraphMemTrim() => with_device(|_| Ok(())),
}

/// `cudaMemAllocationTypePinned`.
pub const PINNED: i32 = 1;

/// The start of a `cudaMemPoolProps`.
#[repr(C)]
#[derive(Clone, Copy)]
struct PoolProperties {
    allocation_type: i32,
    handle_types: i32,
    location_type: i32,
    device: i32,
}

/// `cudaMemAccessDesc`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MemAccessDesc {
    pub location: MemoryLocation,
    pub flags: i32,
}

fn allocate(out: Out<u64>, size: u64, stream: u64, pool: Option<u64>) -> CudaResult {
    with_device(|state| out.non_null()?.write(state.allocate_in_stream(size, stream, pool)?))
}

/// The virtual GPU grants access to all of a device's memory, and not to one pool.
fn set_access(pool: u64, accesses: CudaResult<Vec<MemAccessDesc>>) -> CudaResult {
    with_device(|state| {
        let peer = state.pool_device(pool)?;
        for access in accesses? {
            if access.location.kind != ON_DEVICE {
                return Err(state.unsupported("the host's access to memory pools"));
            }
            let device = state.check_device(access.location.id)?;
            let enabled = access.flags != 0 || state.devices[device as usize].peers.contains(&peer);
            state.command(DeviceCommand::SetPeerAccess { device, peer, enabled });
        }
        Ok(())
    })
}
