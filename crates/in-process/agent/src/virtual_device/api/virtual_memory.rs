//! The driver's functions for virtual memory management.
#![allow(unsafe_code)]

use super::memory::{MemoryLocation, ON_DEVICE, require};
use super::pool::{MemAccessDesc, PINNED, READ_WRITE};
use super::sharing::POSIX_DESCRIPTOR;
use crate::process::{CudaResult, Out, UserPtr};
use crate::virtual_device::state::virtual_memory::{GRANULARITY, PhysicalOptions};
use crate::virtual_device::state::{CudaState, with_device};

entry_points! {
    cuMemGetAllocationGranularity(out: Out<u64>, properties: UserPtr<AllocationProperties>, kind: u32) =>
        with_device(|state| properties.read()?.device(state).and(require(kind <= 1)).and_then(|()| out.write(GRANULARITY))),
    // The address that the program would like is only a hint.
    cuMemAddressReserve(out: Out<u64>, size: u64, alignment: u64, _wanted: u64, flags: u64) =>
        with_device(|state| require(flags == 0).and(out.non_null())?.write(state.reserve_addresses(size, alignment)?)),
    cuMemAddressFree(address: u64, size: u64) => with_device(|state| state.free_addresses(address, size)),

    cuMemCreate(out: Out<u64>, size: u64, properties: UserPtr<AllocationProperties>, flags: u64) => with_device(|state| {
        let properties @ AllocationProperties { handle_types, hints, .. } = properties.read()?;
        let device = properties.device(state)?;
        if handle_types & !POSIX_DESCRIPTOR != 0 {
            // A GPU without a fabric refuses these too, and programs try them to find that out.
            return Err(warpstep_agent_protocol::CudaError::NotPermitted);
        }
        require(flags == 0).and(out.non_null())?.write(state.create_physical(size, device, PhysicalOptions { handle_types, hints })?)
    }),
    cuMemRelease(handle: u64) => with_device(|state| state.release_physical(handle)),
    cuMemRetainAllocationHandle(out: Out<u64>, address: u64) =>
        with_device(|state| out.non_null()?.write(state.virtual_memory.retain(address)?)),
    cuMemGetAllocationPropertiesFromHandle(out: Out<AllocationProperties>, handle: u64) => with_device(|state| {
        let (device, PhysicalOptions { handle_types, hints }) = state.virtual_memory.describe(handle)?;
        let location = MemoryLocation { kind: ON_DEVICE, id: device as i32 };
        out.write(AllocationProperties { allocation_type: PINNED, handle_types, location, hints })
    }),

    cuMemMap(address: u64, size: u64, offset: u64, handle: u64, flags: u64) =>
        with_device(|state| require(flags == 0).and_then(|()| state.map(address, size, offset, handle))),
    cuMemUnmap(address: u64, size: u64) => with_device(|state| state.unmap(address, size)),
    // SAFETY: the program passes `count` descriptions.
    cuMemSetAccess(address: u64, size: u64, accesses: UserPtr<MemAccessDesc>, count: u64) =>
        set_access(address, size, unsafe { accesses.read_array(count) }),
    cuMemGetAccess(out: Out<u64>, location: UserPtr<MemoryLocation>, address: u64) => with_device(|state| {
        let device = device_at(state, location.read()?)?;
        out.write(if state.virtual_memory.may_access(address, device)? { READ_WRITE as u64 } else { 0 })
    }),
}

/// `CUmemAllocationProp`.
#[repr(C)]
#[derive(Clone, Copy)]
struct AllocationProperties {
    allocation_type: i32,
    handle_types: i32,
    location: MemoryLocation,
    hints: [u64; 2],
}

impl AllocationProperties {
    fn device(self, state: &mut CudaState) -> CudaResult<u32> {
        require(self.allocation_type == PINNED).and_then(|()| device_at(state, self.location))
    }
}

fn device_at(state: &mut CudaState, location: MemoryLocation) -> CudaResult<u32> {
    require(location.kind != 0)?;
    if location.kind == ON_DEVICE {
        state.check_device(location.id)
    } else {
        Err(state.unsupported("virtual memory on the host"))
    }
}

fn set_access(address: u64, size: u64, accesses: CudaResult<Vec<MemAccessDesc>>) -> CudaResult {
    with_device(|state| {
        require(size > 0 && accesses.as_ref().is_ok_and(|accesses| !accesses.is_empty()))?;
        accesses?.into_iter().try_for_each(|access| {
            let device = device_at(state, access.location)?;
            if access.flags != READ_WRITE {
                return Err(state.unsupported("mappings that a device may only read, or no longer access"));
            }
            state.grant_access(address, size, device)
        })
    })
}
