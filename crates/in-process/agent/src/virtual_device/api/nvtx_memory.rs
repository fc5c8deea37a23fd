//! Passes on what a program's own allocator reports about its pools, through NVTX's memory extension. The types are
//! those of `nvToolsExtMem.h`. The handle of a pool or region is its address.
#![allow(unsafe_code)]

use crate::interpose::current_call::{self, CallName};
use crate::process::{Out, UserPtr};
use crate::virtual_device::state::with_state;
use warpstep_agent_protocol::{HostEvent, PoolEvent};

/// `NVTX_EXT_MODULEID_MEM`, `NVTX_MEM_TYPE_VIRTUAL_ADDRESS` and `NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR`.
const MEMORY_MODULE: u16 = 1;
const VIRTUAL_ADDRESS: u32 = 1;
const SUB_ALLOCATOR: u32 = 1;

/// `nvtxExtModuleInfo_t`, as far as its segments.
#[repr(C)]
struct ModuleInfo {
    version_and_size: [u16; 2],
    id: u16,
    compatibility: u16,
    segment_count: u64,
    segments: UserPtr<ModuleSegment>,
}

/// `nvtxExtModuleSegment_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct ModuleSegment {
    id: u64,
    slot_count: u64,
    slots: Out<*const ()>,
}

/// `nvtxMemVirtualRangeDesc_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct VirtualRange {
    size: u64,
    address: u64,
}

/// `nvtxMemHeapDesc_t`, as far as its range.
#[repr(C)]
struct HeapDesc {
    header: [u32; 2],
    usage: u32,
    kind: u32,
    range_size: u64,
    /// This has another type unless the kind is [`VIRTUAL_ADDRESS`]. So have the elements of a batch of regions.
    range: UserPtr<VirtualRange>,
}

/// `nvtxMemRegionsResizeBatch_t` and `nvtxMemRegionsUnregisterBatch_t`.
#[repr(C)]
struct RegionBatch<T> {
    header: u32,
    kind: u32,
    elements: StridedArray<T>,
}

/// `nvtxMemRegionsRegisterBatch_t`.
#[repr(C)]
struct RegisterBatch {
    header: u32,
    kind: u32,
    heap: u64,
    elements: StridedArray<VirtualRange>,
    /// This is null, or has room for a handle for each element.
    handles: Out<u64>,
}

#[repr(C)]
struct StridedArray<T> {
    count: u64,
    stride: u64,
    first: UserPtr<T>,
}

impl<T: Copy> StridedArray<T> {
    fn iter(&self) -> impl Iterator<Item = T> {
        // SAFETY: all three fields come from one structure of the program's.
        (0..self.count).map_while(|index| unsafe { self.first.field(index * self.stride) }.read().ok())
    }
}

fn report(event: PoolEvent) {
    current_call::enter(&CallName("an NVTX call"));
    // NVTX has no way to return an error.
    let _ = with_state(|state| {
        state.report(|_| HostEvent::Pool(event));
        Ok(())
    });
}

fn report_region(VirtualRange { size, address }: VirtualRange) {
    report(PoolEvent::Region { address, size });
}

extern "C" fn register_heap(_domain: u64, heap: &HeapDesc) -> u64 {
    const NO_HEAP: u64 = u64::MAX;
    if (heap.usage, heap.kind) != (SUB_ALLOCATOR, VIRTUAL_ADDRESS) {
        return NO_HEAP;
    }
    let Ok(VirtualRange { size, address }) = heap.range.read() else { return NO_HEAP };
    report(PoolEvent::Begin { pool: address, size });
    address
}

extern "C" fn unregister_heap(_domain: u64, heap: u64) {
    report(PoolEvent::End(heap));
}

extern "C" fn reset_heap(_domain: u64, heap: u64) {
    report(PoolEvent::Reset(heap));
}

extern "C" fn register_regions(_domain: u64, batch: &RegisterBatch) {
    if batch.kind == VIRTUAL_ADDRESS {
        for (range, index) in batch.elements.iter().zip(0..) {
            report_region(range);
            // SAFETY: there is a place for each element's handle.
            unsafe { batch.handles.field(8 * index) }.write_optional(range.address);
        }
    }
}

extern "C" fn resize_regions(_domain: u64, batch: &RegionBatch<VirtualRange>) {
    if batch.kind == VIRTUAL_ADDRESS {
        batch.elements.iter().for_each(report_region);
    }
}

/// Each element is a region's address or its handle, which are the same.
extern "C" fn unregister_regions(_domain: u64, batch: &RegionBatch<u64>) {
    batch.elements.iter().for_each(|address| report(PoolEvent::Release(address)));
}

/// NVTX calls this in the library that `NVTX_INJECTION64_PATH` names.
#[unsafe(export_name = "InitializeInjectionNvtxExtension")]
extern "C" fn initialize(module: &ModuleInfo) -> i32 {
    if module.id != MEMORY_MODULE || module.segment_count == 0 {
        return 0;
    }
    let Ok(ModuleSegment { slot_count, slots, .. }) = module.segments.read() else { return 0 };
    let handlers = [
        register_heap as *const (),
        unregister_heap as _,
        reset_heap as _,
        register_regions as _,
        resize_regions as _,
        unregister_regions as _,
    ];
    // SAFETY: the segment has `slot_count` slots.
    unsafe { slots.write_array(&handlers[..handlers.len().min(slot_count as usize)]) }.is_ok().into()
}
