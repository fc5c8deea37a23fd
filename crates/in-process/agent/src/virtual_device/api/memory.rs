//! Allocating, registering and freeing memory.

use super::types::{Extent3, PitchedPtr};
use crate::process::{CudaResult, Out};
use crate::virtual_device::state::host_memory::HostRange;
use crate::virtual_device::state::{CudaState, with_device};
use warpstep_agent_protocol::{MemoryKind, limits};

entry_points! {
    cudaMalloc(out: Out<u64>, size: u64) => allocate(out, size, MemoryKind::Device),
    // Unlike the runtime, the driver refuses a size of 0 as an invalid value.
    cuMemAlloc(out: Out<u64>, size: u64) => allocate(if size > 0 { out } else { Out::NULL }, size, MemoryKind::Device),
    cudaMallocHost | cudaHostAlloc | cuMemAllocHost | cuMemHostAlloc(out: Out<u64>, size: u64) =>
        allocate(out, size, MemoryKind::Pinned),
    cudaMallocManaged | cuMemAllocManaged(out: Out<u64>, size: u64) => allocate(out, size, MemoryKind::Managed),
    cudaMallocPitch | cuMemAllocPitch(out: Out<u64>, out_pitch: Out<u64>, width: u64, height: u64) =>
        with_device(|state| {
            let (address, pitch) = state.allocate_pitched(width, height)?;
            out.write(address).and(out_pitch.write(pitch))
        }),
    cudaMalloc3D(out: Out<PitchedPtr>, extent: Extent3) => with_device(|state| {
        let Extent3([width, height, depth]) = extent;
        let (address, pitch) = state.allocate_pitched(width, height.saturating_mul(depth))?;
        out.write(PitchedPtr { address, pitch, width, height })
    }),
    cudaFree | cuMemFree(address: u64) => with_device(|state| state.free(address, false, CudaState::wait_for_device)),
    cudaFreeHost | cuMemFreeHost(address: u64) =>
        with_device(|state| state.free(address, true, CudaState::wait_for_device)),

    cudaHostRegister | cuMemHostRegister(address: u64, size: u64) => with_device(|state| {
        // SAFETY: the range is this call's, and the state drops it when it is unregistered.
        #[allow(unsafe_code)]
        state.register(unsafe { HostRange::from_program(address, size) }?)
    }),
    cudaHostUnregister | cuMemHostUnregister(address: u64) => with_device(|state| state.unregister(address)),
    cudaHostGetDevicePointer | cuMemHostGetDevicePointer(out: Out<u64>, address: u64) =>
        with_device(|state| out.write(state.device_address(address)?)),

    cudaMemGetInfo | cuMemGetInfo(free: Out<u64>, total: Out<u64>) => get_info(free, total),
    cuDeviceTotalMem(total: Out<u64>) => get_info(Out::NULL, total),
    cudaGetSymbolAddress(out: Out<u64>, shadow: u64) => with_device(|state| out.write(state.variable(shadow)?.address)),
    cudaGetSymbolSize(out: Out<u64>, shadow: u64) => with_device(|state| out.write(state.variable(shadow)?.width)),

    // These only tune performance.
    cudaMemAdvise | cudaMemAdvise_v2 | cudaMemPrefetchAsync | cudaMemPrefetchAsync_v2 | cudaStreamAttachMemAsync() =>
        with_device(|_| Ok(())),
    cuMemAdvise | cuMemPrefetchAsync | cuStreamAttachMemAsync() => Ok(()),
}

fn allocate(out: Out<u64>, size: u64, kind: MemoryKind) -> CudaResult {
    with_device(|state| {
        // The pointer is null after a failure.
        out.write(0)?;
        out.write(state.allocate(size, kind)?)
    })
}

fn get_info(free: Out<u64>, total: Out<u64>) -> CudaResult {
    with_device(|state| {
        free.write_optional(limits::MEMORY.saturating_sub(state.device().used_memory));
        total.write_optional(limits::MEMORY);
        Ok(())
    })
}
