//! The driver's functions for virtual memory management.
#![allow(unsafe_code)]

use super::memory::{MemoryLocation, ON_DEVICE, require};
use super::pool::{MemAccessDesc, PINNED};
use crate::process::{CudaResult, Out, UserPtr};
use crate::virtual_device::state::virtual_memory::GRANULARITY;
use crate::virtual_device::state::{CudaState, with_device};

entry_points! {
    cuMemGetAllocationGranularity(out: Out<u64>, properties: UserPtr<AllocationProperties>, kind: u32) =>
        with_device(|state| properties.read()?.device(state).and(require(kind <= 1)).and_then(|()| out.write(GRANULARITY))),
    // The address that the program would like is only a hint.
    cuMemAddressReserve(out: Out<u64>, size: u64, alignment: u64, _wanted: u64, flags: u64) =>
        with_device(|state| require(flags == 0).and(out.non_null())?.write(state.reserve_addresses(size, alignment)?)),
    cuMemAddressFree(address: u64, size: u64) => with_device(|state| state.free_addresses(address, size)),

    cuMemCreate(out: Out<u64>, size: u64, properties: UserPtr<AllocationProperties>, flags: u64) => with_device(|state| {
        let device = properties.read()?.device(state)?;
        require(flags == 0).and(out.non_null())?.write(state.create_physical(size, device)?)
    }),
    cuMemRelease(handle: u64) => with_device(|state| state.release_physical(handle)),
    cuMemRetainAllocationHandle(out: Out<u64>, address: u64) =>
        with_device(|state| out.non_null()?.write(state.virtual_memory.retain(address)?)),
    cuMemGetAllocationPropertiesFromHandle(out: Out<AllocationProperties>, handle: u64) => with_device(|state| {
        let location = MemoryLocation { kind: ON_DEVICE, id: state.virtual_memory.device_of(handle)? as i32 };
        out.write(AllocationProperties { allocation_type: PINNED, handle_types: 0, location, hints: [0; 2] })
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

/// `CU_MEM_ACCESS_FLAGS_PROT_READWRITE`.
const READ_WRITE: i32 = 3;

/// `CUmemAllocationProp`.
#[repr(C)]
#[derive(Clone, Copy)]
struct AllocationProperties {
    allocation_type: i32,
    /// These matter only once the memory is exported, which is refused then.
    handle_types: i32,
    location: MemoryLocation,
    /// Among these is the wish for compression, which CUDA need not grant.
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
        accesses?.into_iter().try_for_each(|access| {
            let device = device_at(state, access.location)?;
            if access.flags != READ_WRITE {
                return Err(state.unsupported("mappings that a device may only read, or no longer access"));
            }
            state.grant_access(address, size, device)
        })
    })
}
