//! The structures of `cudadebugger.h` and `cudacoredump.h`, as far as we read them. Each has its name in the header.

use bytemuck::{Pod, Zeroable};

macro_rules! layouts {
    ($($name:ident = $c_name:literal { $($field:ident: $ty:ty $(= $c_field:literal)?,)* })*) => {
        $(
            #[repr(C, packed)]
            #[derive(Clone, Copy, Pod, Zeroable)]
            pub struct $name { $(pub $field: $ty,)* }
        )*

        /// Returns C++ that compiles after the two headers only if they agree with these structures and our table.
        pub fn assertions() -> String {
            let mut assertions = crate::api::slot_assertions();
            $($($(assertions.extend(field_assertions($c_name, $c_field, std::mem::offset_of!($name, $field), size_of::<$ty>()));)?)*)*
            assertions.extend([
                format!("sizeof(CUDBGEvent) <= {}", size_of::<ApiEvent>()),
                format!("sizeof(CUDBGGridInfo120) == {}", size_of::<GridInfo>()),
                format!("sizeof(CUDBGWarpState120) == {}", size_of::<ApiWarpState>()),
                format!("sizeof(CUDBGDeviceInfoSizes) == {}", size_of::<InfoSizes>()),
            ]);
            assertions.iter().map(|fact| format!("static_assert({fact});\n")).collect()
        }
    };
}

/// `owner` is a structure, or the path to a case of an event. A case begins after the event's 4-byte kind.
fn field_assertions(owner: &str, field: &str, offset: usize, size: usize) -> [String; 2] {
    let (owner, field, offset) = match owner.split_once('.') {
        Some((event, case)) => (event, format!("{case}.{field}"), offset + 4),
        None => (owner, field.into(), offset),
    };
    [format!("offsetof({owner}, {field}) == {offset}"), format!("sizeof({owner}{{}}.{field}) <= {size}")]
}

/// Reads a structure. NVIDIA's structures grow at their ends, so missing bytes count as zeros and extra ones are
/// ignored.
pub fn read<T: Pod>(bytes: &[u8]) -> T {
    let mut value = T::zeroed();
    let length = bytes.len().min(size_of::<T>());
    bytemuck::bytes_of_mut(&mut value)[..length].copy_from_slice(&bytes[..length]);
    value
}

layouts! {
    ApiEvent = "CUDBGEvent" { kind: u32 = "kind", body: [u8; 128] = "cases", }
    ImageEvent = "CUDBGEvent.cases.elfImageLoaded" {
        device: u32 = "dev", context: u64 = "context", module: u64 = "module", size: u64 = "size",
        handle: u64 = "handle", properties: u32 = "properties",
    }
    FunctionsEvent = "CUDBGEvent.cases.functionsLoaded" {
        device: u32 = "dev", _count: u32, _context: u64, module: u64 = "module",
    }
    ContextEvent = "CUDBGEvent.cases.contextCreate" { device: u32 = "dev", _thread: u32, context: u64 = "context", }
    KernelEvent = "CUDBGEvent.cases.kernelReady" {
        device: u32 = "dev", thread: u32 = "tid", grid_id: u64 = "gridId", _handles: [u64; 3], entry: u64 = "functionEntry",
        _extents: [u32; 6], kind: u32 = "type",
    }
    GridInfo = "CUDBGGridInfo120" {
        _identity: [u32; 4], _handles: [u64; 3], entry: u64 = "functionEntry", grid: [u32; 3] = "gridDim",
        block: [u32; 3] = "blockDim", kind: u32 = "type", _parent: [u32; 3], cluster: [u32; 3] = "clusterDim",
    }
    LaneState = "CUDBGLaneState" { pc: u64 = "virtualPC", thread: [u32; 3] = "threadIdx", exception: u32 = "exception", }
    ApiWarpState = "CUDBGWarpState120" {
        grid_id: u64 = "gridId", error_pc: u64 = "errorPC", block: [u32; 3] = "blockIdx", valid: u32 = "validLanes",
        active: u32 = "activeLanes", has_error_pc: u32 = "errorPCValid", lanes: [LaneState; 32] = "lane",
        _cluster: [u32; 3],
    }
    LevelSizes = "CUDBGDeviceInfoSizes" { size: u32, attributes: [u32; 32], }
    InfoSizes = "CUDBGDeviceInfoSizes" {
        buffer: u32 = "requiredBufferSize", device: LevelSizes = "deviceInfoSize", sm: LevelSizes = "smInfoSize",
        warp: LevelSizes = "warpInfoSize", lane: LevelSizes = "laneInfoSize",
    }
    DeviceInfo = "CUDBGDeviceInfo" { _kind: u32, flags: u32 = "deviceAttributeFlags", }
    SmInfo = "CUDBGSMInfo" { valid: u64 = "warpValidMask", broken: u64 = "warpBrokenMask", flags: u32 = "smAttributeFlags", }
    WarpInfo = "CUDBGWarpInfo" {
        grid_id: u64 = "gridId", block: [u32; 3] = "blockIdx", first_thread: [u32; 3] = "baseThreadIdx",
        valid: u32 = "validLanes", active: u32 = "activeLanes", flags: u32 = "warpAttributeFlags",
    }

    DumpedDevice = "CudbgDeviceTableEntry" {
        name: u64 = "devName", _types: [u64; 2], _ids: [u32; 3], sms: u32 = "numSMs", warps_per_sm: u32 = "numWarpsPerSM",
        _counts: [u32; 3], major: u32 = "smMajor", minor: u32 = "smMinor",
    }
    DumpedContext = "CudbgContextTableEntry" {
        id: u64 = "contextId", shared_window: u64 = "sharedWindowBase", local_window: u64 = "localWindowBase",
    }
    DumpedGrid = "CudbgGridTableEntry" {
        id: u64 = "gridId64", context: u64 = "contextId", _function: u64, entry: u64 = "functionEntry", _handles: [u64; 2],
        parameters: u64 = "paramsOffset", _state: [u32; 4], grid: [u32; 3] = "gridDimX", block: [u32; 3] = "blockDimX",
    }
    DumpedSm = "CudbgSmTableEntry" {
        id: u32 = "smId", _padding: u32, exception: u32 = "exception", has_error_pc: u32 = "errorPCValid",
        error_pc: u64 = "errorPC",
    }
    DumpedBlock = "CudbgCTATableEntry" { grid_id: u64 = "gridId64", index: [u32; 3] = "blockIdxX", }
    DumpedWarp = "CudbgWarpTableEntry" {
        error_pc: u64 = "errorPC", id: u32 = "warpId", valid: u32 = "validLanesMask", active: u32 = "activeLanesMask",
        is_broken: u32 = "isWarpBroken", has_error_pc: u32 = "errorPCValid",
    }
    DumpedLane = "CudbgThreadTableEntry" {
        pc: u64 = "virtualPC", _physical_pc: u64, index: u32 = "ln", thread: [u32; 3] = "threadIdxX",
        exception: u32 = "exception", _depth: u32, driver_depth: u32 = "syscallCallDepth",
    }
    DumpedCall = "CudbgBacktraceTableEntry" { _physical: u64, return_address: u64 = "virtualReturnAddress", level: u32 = "level", }
}
