//! Hears what a program's own allocator says of its pools, through the memory extension of NVTX (`nvToolsExtMem.h`).
//! The handle of a pool or region is its address.

use crate::runtime::call;
use crate::{calls, foreign};
use warpstep_agent_protocol::{HostEvent, PoolEvent};

const MEMORY_MODULE: u16 = 1;
const VIRTUAL_ADDRESS: u32 = 1;
const SUB_ALLOCATOR: u32 = 1;

/// `nvtxExtModuleInfo_t`, as far as its segments.
#[repr(C)]
struct Module {
    version_and_size: [u16; 2],
    id: u16,
    compatibility: u16,
    segment_count: u64,
    /// The number, the count of slots and their address, of each segment.
    segments: u64,
}

/// `nvtxMemHeapDesc_t`, as far as its range.
#[repr(C)]
struct Heap {
    header: [u32; 2],
    usage: u32,
    kind: u32,
    range_size: u64,
    range: u64,
}

/// `nvtxMemRegionsResizeBatch_t` and `nvtxMemRegionsUnregisterBatch_t`.
#[repr(C)]
struct Batch {
    header: u32,
    kind: u32,
    elements: Elements,
}

/// `nvtxMemRegionsRegisterBatch_t`.
#[repr(C)]
struct NewBatch {
    header: u32,
    kind: u32,
    heap: u64,
    elements: Elements,
    handles: u64,
}

#[repr(C)]
struct Elements {
    count: u64,
    size: u64,
    first: u64,
}

impl Elements {
    fn each(&self) -> impl Iterator<Item = u64> {
        (0..self.count).map(|index| self.first + index * self.size)
    }
}

fn tell(event: PoolEvent) {
    calls::enter(c"an NVTX call".as_ptr() as u64);
    call(|runtime| {
        runtime.note(|_| HostEvent::Pool(event));
        Ok(())
    });
}

/// Takes a `nvtxMemVirtualRangeDesc_t`, and returns its address.
fn tell_region(range: u64) -> u64 {
    let [size, address] = foreign::read(range);
    tell(PoolEvent::Region { address, size });
    address
}

extern "C" fn register_heap(_domain: u64, heap: &Heap) -> u64 {
    if (heap.usage, heap.kind) != (SUB_ALLOCATOR, VIRTUAL_ADDRESS) {
        return u64::MAX;
    }
    let [size, pool] = foreign::read(heap.range);
    tell(PoolEvent::Begin { pool, size });
    pool
}

extern "C" fn unregister_heap(_domain: u64, heap: u64) {
    tell(PoolEvent::End(heap));
}

extern "C" fn reset_heap(_domain: u64, heap: u64) {
    tell(PoolEvent::Reset(heap));
}

extern "C" fn register_regions(_domain: u64, batch: &NewBatch) {
    for (range, index) in batch.elements.each().zip(0..).filter(|_| batch.kind == VIRTUAL_ADDRESS) {
        let address = tell_region(range);
        if batch.handles != 0 {
            foreign::write(batch.handles + 8 * index, address);
        }
    }
}

extern "C" fn resize_regions(_domain: u64, batch: &Batch) {
    for range in batch.elements.each().filter(|_| batch.kind == VIRTUAL_ADDRESS) {
        tell_region(range);
    }
}

extern "C" fn unregister_regions(_domain: u64, batch: &Batch) {
    batch.elements.each().for_each(|reference| tell(PoolEvent::Release(foreign::read(reference))));
}

/// NVTX calls this in the library that `NVTX_INJECTION64_PATH` names.
#[allow(unsafe_code)]
#[unsafe(export_name = "InitializeInjectionNvtxExtension")]
extern "C" fn initialize(module: &Module) -> i32 {
    if module.id != MEMORY_MODULE || module.segment_count == 0 {
        return 0;
    }
    let [_, count, slots] = foreign::read::<[u64; 3]>(module.segments);
    let functions = [
        register_heap as *const (),
        unregister_heap as _,
        reset_heap as _,
        register_regions as _,
        resize_regions as _,
        unregister_regions as _,
    ];
    functions.into_iter().zip(0..count).for_each(|(function, index)| foreign::write(slots + 8 * index, function));
    1
}
