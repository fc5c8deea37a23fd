//! Stream-ordered allocation and memory pools.
#![allow(unsafe_code)]

use super::memory::{MemoryLocation, ON_DEVICE, require};
use super::sharing::POSIX_DESCRIPTOR;
use crate::process::{CudaResult, Out, UserPtr};
use crate::virtual_device::state::pool::RELEASE_THRESHOLD;
use crate::virtual_device::state::{sharing, with_device};
use warpstep_agent_protocol::sharing::SharedKind;
use warpstep_agent_protocol::{CudaError, DeviceCommand};

entry_points! {
    cudaMallocAsync | cuMemAllocAsync(out: Out<u64>, size: u64, stream: u64) => allocate(out, size, stream, None),
    cudaMallocFromPoolAsync | cuMemAllocFromPoolAsync(out: Out<u64>, size: u64, pool: u64, stream: u64) =>
        allocate(out, size, stream, Some(pool)),
    cudaFreeAsync | cuMemFreeAsync(address: u64, stream: u64) =>
        with_device(|state| state.free_async(address, stream)),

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
            PoolProperties { allocation_type: PINNED, handle_types: types @ (0 | POSIX_DESCRIPTOR), location_type: ON_DEVICE, device } => {
                let device = out.non_null().and(state.check_device(device))?;
                let pool = state.add_pool(device);
                state.pool(pool)?.file = (types != 0).then(|| sharing::create(SharedKind::Pool, device, 0)).transpose()?;
                out.write(pool)
            }
            PoolProperties { allocation_type: 0, .. } | PoolProperties { location_type: 0, .. } => Err(CudaError::InvalidValue),
            _ => Err(state.unsupported("memory pools on the host, or shared in another way than by a file descriptor")),
        }),
    cudaMemPoolDestroy | cuMemPoolDestroy(pool: u64) =>
        with_device(|state| {
            let device = state.pool_device(pool)?;
            require(state.default_pool(device) != pool).map(|()| _ = state.pools.remove(&pool))
        }),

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

    cudaMemPoolGetAccess | cuMemPoolGetAccess(out: Out<i32>, pool: u64, location: UserPtr<MemoryLocation>) => with_device(|state| {
        let MemoryLocation { kind, id } = location.read()?;
        let device = require(kind == ON_DEVICE).and(state.check_device(id))?;
        let pool = state.pool(pool)?;
        out.write(if device == pool.device || pool.peers >> device & 1 == 1 { READ_WRITE } else { 0 })
    }),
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
    cudaDeviceSetGraphMemAttribute | cuDeviceSetGraphMemAttribute(device: i32, attribute: u32, value: UserPtr<u64>) => with_device(|state| {
        let device = state.check_device(device)?;
        require(matches!(attribute, 1 | 3) && value.read()? == 0)?;
        state.devices[device as usize].peak_graph_memory = 0;
        Ok(())
    }),
    // Nothing is cached, so there is nothing to trim.
    cudaMemPoolTrimTo | cuMemPoolTrimTo(pool: u64) => with_device(|state| state.pool(pool).map(drop)),
    cudaDeviceGraphMemTrim | cuDeviceGraphMemTrim(device: i32) => with_device(|state| state.check_device(device).map(drop)),
}

/// `cudaMemAllocationTypePinned`.
pub const PINNED: i32 = 1;
/// `cudaMemAccessFlagsProtReadWrite`.
pub const READ_WRITE: i32 = 3;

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
            let peers = &mut state.pool(pool)?.peers;
            *peers = *peers & !(1 << device) | u32::from(access.flags != 0) << device;
            let enabled = access.flags != 0 || state.devices[device as usize].peers.contains(&peer);
            state.command(DeviceCommand::SetPeerAccess { device, peer, enabled });
        }
        Ok(())
    })
}
