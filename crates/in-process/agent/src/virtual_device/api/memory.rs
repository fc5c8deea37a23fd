//! Allocating, registering and freeing memory, and hints about managed memory.

use super::types::{Extent3, PitchedPtr};
use crate::process::{CudaResult, Out};
use crate::virtual_device::state::context::current_context;
use crate::virtual_device::state::host_memory::HostRange;
use crate::virtual_device::state::{with_device, with_state};
use warpstep_agent_protocol::{CudaError, MemoryKind, limits};

entry_points! {
    cudaMalloc(out: Out<u64>, size: u64) => allocate(out, size, MemoryKind::Device, 0),
    cuMemAlloc(out: Out<u64>, size: u64) => current_context().and_then(|_| allocate(unless_empty(out, size), size, MemoryKind::Device, 0)),
    cudaMallocHost | cuMemAllocHost(out: Out<u64>, size: u64) => allocate(out, size, MemoryKind::Pinned, 0),
    cudaHostAlloc | cuMemHostAlloc(out: Out<u64>, size: u64, flags: u32) => allocate(out, size, MemoryKind::Pinned, flags),
    cudaMallocManaged(out: Out<u64>, size: u64, flags: u32) => allocate(out, size, MemoryKind::Managed, flags),
    cuMemAllocManaged(out: Out<u64>, size: u64, flags: u32) => allocate(unless_empty(out, size), size, MemoryKind::Managed, flags),
    cudaMallocPitch(out: Out<u64>, pitch: Out<u64>, width: u64, height: u64) => allocate_pitched(out, pitch, width, height),
    cuMemAllocPitch(out: Out<u64>, pitch: Out<u64>, width: u64, height: u64, element_size: u32) =>
        allocate_pitched(if [4, 8, 16].contains(&element_size) { out } else { Out::NULL }, pitch, width, height),
    cudaMalloc3D(out: Out<PitchedPtr>, extent: Extent3) => with_device(|state| {
        let Extent3([width, height, depth]) = extent;
        state.captures.forbid_unsafe_call()?;
        let (address, pitch) = state.allocate_pitched(width, height.saturating_mul(depth))?;
        out.write(PitchedPtr { address, pitch, width, height })
    }),
    cudaFree | cuMemFree(address: u64) => with_device(|state| state.free(address, false)),
    cudaFreeHost | cuMemFreeHost(address: u64) => with_device(|state| state.free(address, true)),

    cudaHostRegister | cuMemHostRegister(address: u64, size: u64, flags: u32) => with_device(|state| {
        require(flags <= ALL_REGISTER_FLAGS)?;
        // SAFETY: the range is this call's, and the state drops it when it is unregistered.
        #[allow(unsafe_code)]
        state.register(unsafe { HostRange::from_program(address, size) }?, flags & MAPPED != 0)
    }),
    cudaHostUnregister | cuMemHostUnregister(address: u64) => with_device(|state| state.unregister(address)),
    cudaHostGetDevicePointer | cuMemHostGetDevicePointer(out: Out<u64>, address: u64, flags: u32) =>
        with_device(|state| require(flags == 0).and_then(|()| out.write(state.device_address(address)?))),
    cudaHostGetFlags | cuMemHostGetFlags(out: Out<u32>, address: u64) => with_device(|state| {
        let pinned = state.allocation_containing(address, 1).filter(|(_, found)| found.kind == MemoryKind::Pinned);
        require(pinned.is_some() || state.registered_range(address).is_some())?;
        out.write(pinned.and_then(|(start, _)| state.memory.host_flags.get(&start)).unwrap_or(&0) | MAPPED)
    }),

    cudaMemGetInfo | cuMemGetInfo(free: Out<u64>, total: Out<u64>) => with_device(|state| {
        free.write_optional(limits::MEMORY.saturating_sub(state.device().used_memory));
        total.write_optional(limits::MEMORY);
        Ok(())
    }),
    cuDeviceTotalMem(total: Out<u64>, device: i32) => with_state(|state| state.check_device(device).and_then(|_| total.write(limits::MEMORY))),
    cudaGetSymbolAddress(out: Out<u64>, shadow: u64) => with_device(|state| out.write(state.variable(shadow)?.address)),
    cudaGetSymbolSize(out: Out<u64>, shadow: u64) => with_device(|state| out.write(state.variable(shadow)?.width)),

    // These only tune performance, so they are only checked.
    cudaMemPrefetchAsync_cuda12 | cuMemPrefetchAsync(address: u64, size: u64, device: i32) => hint(address, size, Some(device)),
    cudaMemPrefetchAsync | cudaMemPrefetchAsync_v2 | cuMemPrefetchAsync_v2(address: u64, size: u64, to: MemoryLocation) =>
        hint(address, size, (to.kind == ON_DEVICE).then_some(to.id)),
    cudaMemAdvise | cudaMemAdvise_v2 | cuMemAdvise(address: u64, size: u64) => hint(address, size, None),
    cudaStreamAttachMemAsync | cuStreamAttachMemAsync(_stream: u64, address: u64, size: u64) => hint(address, size.max(1), None),
}

/// `cudaHostAllocMapped`, which all pinned memory is.
const MAPPED: u32 = 2;
const ALL_ALLOCATION_FLAGS: u32 = 7;
const ALL_REGISTER_FLAGS: u32 = 15;
/// `cudaMemAttachGlobal` and `cudaMemAttachHost`.
const MANAGED_FLAGS: [u32; 2] = [1, 2];
/// `cudaMemLocationTypeDevice` and `cudaCpuDeviceId`.
pub const ON_DEVICE: i32 = 1;
const CPU: i32 = -1;

/// `cudaMemLocation`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MemoryLocation {
    pub kind: i32,
    pub id: i32,
}

pub fn require(is_valid: bool) -> CudaResult {
    if is_valid { Ok(()) } else { Err(CudaError::InvalidValue) }
}

/// Unlike the runtime, the driver refuses a size of 0 as an invalid value.
fn unless_empty(out: Out<u64>, size: u64) -> Out<u64> {
    if size > 0 { out } else { Out::NULL }
}

fn allocate(out: Out<u64>, size: u64, kind: MemoryKind, flags: u32) -> CudaResult {
    with_device(|state| {
        // The pointer is null after a failure.
        out.write(0)?;
        require(if kind == MemoryKind::Managed {
            size == 0 || MANAGED_FLAGS.contains(&flags)
        } else {
            flags <= ALL_ALLOCATION_FLAGS
        })?;
        state.captures.forbid_unsafe_call()?;
        let address = state.allocate(size, kind)?;
        state.memory.host_flags.extend((kind == MemoryKind::Pinned && flags != 0).then_some((address, flags)));
        out.write(address)
    })
}

fn allocate_pitched(out: Out<u64>, out_pitch: Out<u64>, width: u64, height: u64) -> CudaResult {
    with_device(|state| {
        out.non_null().and(out_pitch.non_null()).and(state.captures.forbid_unsafe_call())?;
        let (address, pitch) = state.allocate_pitched(width, height)?;
        out.write(address).and(out_pitch.write(pitch))
    })
}

fn hint(address: u64, size: u64, device: Option<i32>) -> CudaResult {
    with_device(|state| {
        let allocation = state.allocation_containing(address, size);
        require(size > 0 && allocation.is_some_and(|(_, found)| found.kind == MemoryKind::Managed))?;
        device.filter(|&device| device != CPU).map_or(Ok(()), |device| state.check_device(device).map(drop))
    })
}
