//! Stream-ordered allocation and memory pools.
#![allow(unsafe_code)]

use crate::process::{CudaResult, Out, UserPtr};
use crate::virtual_device::state::pool::RELEASE_THRESHOLD;
use crate::virtual_device::state::thread::CURRENT_DEVICE;
use crate::virtual_device::state::with_device;
use crate::virtual_device::state::work::Work;
use warpstep_agent_protocol::{CudaError, DeviceCommand};

entry_points! {
    cudaMallocAsync | cuMemAllocAsync(out: Out<u64>, size: u64, stream: u64) => allocate(out, size, stream),
    cudaMallocFromPoolAsync | cuMemAllocFromPoolAsync(out: Out<u64>, size: u64, pool: u64, stream: u64) => {
        let previous = CURRENT_DEVICE.replace(with_device(|state| state.pool_device(pool))?);
        let result = allocate(out, size, stream);
        CURRENT_DEVICE.set(previous);
        result
    },
    cudaFreeAsync | cuMemFreeAsync(address: u64, stream: u64) =>
        with_device(|state| state.submit(stream, Work::Free(address))),

    cudaDeviceGetDefaultMemPool | cudaDeviceGetMemPool | cuDeviceGetDefaultMemPool | cuDeviceGetMemPool(
        out: Out<u64>, device: i32,
    ) => with_device(|state| out.write(state.default_pool(state.check_device(device)?))),
    cudaMemPoolCreate | cuMemPoolCreate(out: Out<u64>, properties: UserPtr<PoolProperties>) =>
        with_device(|state| match properties.read()? {
            PoolProperties { allocation_type: PINNED, handle_types: 0, location_type: ON_DEVICE, device } => {
                out.write(state.add_pool(state.check_device(device)?))
            }
            _ => Err(state.unsupported("memory pools on the host or shared between processes")),
        }),
    cudaMemPoolDestroy | cuMemPoolDestroy(pool: u64) =>
        with_device(|state| state.pools.remove(&pool).map(drop).ok_or(CudaError::InvalidValue)),

    // SAFETY: the release threshold has 64 bits, and the other attributes have 32.
    cudaMemPoolGetAttribute | cuMemPoolGetAttribute(pool: u64, attribute: i32, out: Out<u32>) => with_device(|state| {
        let value = *state.pool_attribute(pool, attribute)?;
        if attribute == RELEASE_THRESHOLD { unsafe { out.field(0) }.write(value) } else { out.write(value as u32) }
    }),
    cudaMemPoolSetAttribute | cuMemPoolSetAttribute(pool: u64, attribute: i32, new: UserPtr<u32>) =>
        with_device(|state| {
            let value = state.pool_attribute(pool, attribute)?;
            *value = if attribute == RELEASE_THRESHOLD { unsafe { new.field(0) }.read()? } else { new.read()?.into() };
            Ok(())
        }),
    // SAFETY: the program passes `count` descriptions.
    cudaMemPoolSetAccess | cuMemPoolSetAccess(pool: u64, accesses: UserPtr<MemAccessDesc>, count: u64) =>
        set_access(pool, unsafe { accesses.read_array(count) }),

    // The attributes are the memory in use and its peak, and then the same for reserved memory.
    cudaDeviceGetGraphMemAttribute(device: i32, attribute: u32, out: Out<u64>) => with_device(|state| {
        let usage = state.measure_graph_memory(state.check_device(device)?);
        match attribute {
            0 | 2 => out.write(usage.current),
            1 | 3 => out.write(usage.peak),
            _ => Err(CudaError::InvalidValue),
        }
    }),
    // Nothing is cached, so there is nothing to trim.
    cudaMemPoolTrimTo | cudaDeviceGraphMemTrim() => with_device(|_| Ok(())),
}

/// `cudaMemAllocationTypePinned` and `cudaMemLocationTypeDevice`.
const PINNED: i32 = 1;
const ON_DEVICE: i32 = 1;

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
struct MemAccessDesc {
    location_type: i32,
    device: i32,
    flags: i32,
}

fn allocate(out: Out<u64>, size: u64, stream: u64) -> CudaResult {
    with_device(|state| out.write(state.allocate_in_stream(size, stream)?))
}

/// The virtual GPU grants access to all of a device's memory, and not to one pool.
fn set_access(pool: u64, accesses: CudaResult<Vec<MemAccessDesc>>) -> CudaResult {
    with_device(|state| {
        let peer = state.pool_device(pool)?;
        for access in accesses? {
            if access.location_type != ON_DEVICE {
                return Err(state.unsupported("the host's access to memory pools"));
            }
            let device = state.check_device(access.device)?;
            let enabled = access.flags != 0 || state.devices[device as usize].peers.contains(&peer);
            state.command(DeviceCommand::SetPeerAccess { device, peer, enabled });
        }
        Ok(())
    })
}
