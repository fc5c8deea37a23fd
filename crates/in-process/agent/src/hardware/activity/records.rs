//! Converts CUPTI's activity records into timeline records. The structures are those of `cupti_activity.h`, each
//! declared only as far as the part that all its versions since CUDA 12.0 share.
#![allow(unsafe_code)]

use crate::hardware::cupti::{DRIVER_DOMAIN, RUNTIME_DOMAIN};
use crate::process::{CudaResult, UserPtr, UserString};
use warpstep_agent_protocol::activity::{
    self, ActivityBatch, ActivityLabel, ActivityRecord, ActivityTrack, CopyMemoryKind, KernelActivity,
};

/// `CUpti_ActivityKind`.
const COPY: u32 = 1;
const FILL: u32 = 2;
const DRIVER_CALL: u32 = 4;
const RUNTIME_CALL: u32 = 5;
const DEVICE: u32 = 8;
const CONCURRENT_KERNEL: u32 = 10;
const PEER_COPY: u32 = 22;
pub const KINDS: [u32; 7] = [DEVICE, CONCURRENT_KERNEL, COPY, PEER_COPY, FILL, RUNTIME_CALL, DRIVER_CALL];

/// `CUpti_ActivityKernel9`.
#[repr(C)]
#[derive(Clone, Copy)]
struct KernelRecord {
    kind: u32,
    configuration: u16,
    registers: u16,
    global_cache: [u32; 2],
    times: [u64; 2],
    completed: u64,
    ids: StreamIds,
    grid: [u32; 3],
    block: [u32; 3],
    shared: [u32; 2],
    local: [u32; 2],
    correlation: u32,
    grid_id: u64,
    name: UserString,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct StreamIds {
    device: u32,
    context: u32,
    stream: u32,
}

/// `CUpti_ActivityMemcpy5` and `CUpti_ActivityMemset4`.
#[repr(C)]
#[derive(Clone, Copy)]
struct TransferRecord {
    kind: u32,
    direction: u8,
    ends: [u8; 2],
    flags: u8,
    bytes: u64,
    times: [u64; 2],
    ids: StreamIds,
    correlation: u32,
}

/// In `CUpti_ActivityMemcpyPtoP4`, two devices and their contexts come before the correlation id.
const PEER_CORRELATION: u64 = std::mem::offset_of!(TransferRecord, correlation) as u64 + 16;

/// `CUpti_ActivityAPI`.
#[repr(C)]
#[derive(Clone, Copy)]
struct CallRecord {
    kind: u32,
    function: u32,
    times: [u64; 2],
    process: u32,
    thread: u32,
    correlation: u32,
}

/// `CUpti_ActivityDevice4`.
#[repr(C)]
#[derive(Clone, Copy)]
struct DeviceRecord {
    kind: u32,
    flags: u32,
    memory_kb_per_s: u64,
    memory_size: u64,
    constant_l2_and_warp_sizes: [u32; 3],
    clock_khz: u32,
    copy_engines: u32,
    sms: u32,
    max_ipc: u32,
    warps_per_sm: u32,
    blocks_per_sm: u32,
    shared_bytes_per_sm: u32,
    registers_per_sm: u32,
    block_and_grid_limits: [u32; 9],
    capability: [u32; 2],
    id: u32,
    has_ecc: u32,
    uuid: [u8; 16],
    name: UserString,
}

impl StreamIds {
    fn track(self) -> ActivityTrack {
        ActivityTrack::Stream { device: self.device, stream: self.stream }
    }
}

/// Converts a `CUpti_ActivityMemoryKind`.
fn memory_kind(kind: u8) -> CopyMemoryKind {
    match kind {
        1 => CopyMemoryKind::Pageable,
        2 => CopyMemoryKind::Pinned,
        3 | 4 | 6 => CopyMemoryKind::Device,
        5 | 7 => CopyMemoryKind::Managed,
        _ => CopyMemoryKind::Unknown,
    }
}

fn name_or_placeholder(name: UserString) -> String {
    name.read().unwrap_or_else(|_| "(no name)".into())
}

/// The start of a whole activity record, which tells its kind.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RecordHeader {
    kind: u32,
}

/// Adds a record to the batch, if it is of a known kind. `name_of` gives an API function's name from its domain and id.
pub fn add(
    record: UserPtr<RecordHeader>,
    batch: &mut ActivityBatch,
    name_of: impl FnOnce(u64, u32) -> String,
) -> CudaResult {
    match record.read()?.kind {
        CONCURRENT_KERNEL => {
            // SAFETY: here and below, the kind tells which structure the record is.
            let KernelRecord { registers, times, ids, grid, block, shared, correlation, name, .. } =
                unsafe { record.field(0) }.read()?;
            let shared_bytes = shared[0] + shared[1];
            let registers = Some(registers.into());
            let shape = KernelActivity {
                mangled_name: name_or_placeholder(name),
                grid,
                block,
                shared_bytes,
                registers,
                module: None,
            };
            batch.add(ActivityLabel::Kernel(shape), ids.track(), times, correlation);
        }
        kind @ (COPY | PEER_COPY | FILL) => {
            let TransferRecord { ends, bytes, times, ids, correlation, .. } = unsafe { record.field(0) }.read()?;
            let [from, to] = ends.map(memory_kind);
            let label =
                if kind == FILL { ActivityLabel::Fill { bytes } } else { ActivityLabel::Copy { from, to, bytes } };
            let correlation =
                if kind == PEER_COPY { unsafe { record.field(PEER_CORRELATION) }.read()? } else { correlation };
            batch.add(label, ids.track(), times, correlation);
        }
        kind @ (DRIVER_CALL | RUNTIME_CALL) => {
            let CallRecord { function, times, thread, correlation, .. } = unsafe { record.field(0) }.read()?;
            let domain = if kind == DRIVER_CALL { DRIVER_DOMAIN } else { RUNTIME_DOMAIN };
            batch.add(
                ActivityLabel::Call(name_of(domain, function)),
                ActivityTrack::Thread(thread),
                times,
                correlation,
            );
        }
        DEVICE => {
            let device: DeviceRecord = unsafe { record.field(0) }.read()?;
            batch.records.push(ActivityRecord::Device(activity::DeviceActivity {
                id: device.id,
                name: name_or_placeholder(device.name),
                capability: device.capability,
                sms: device.sms,
                clock_khz: device.clock_khz,
                memory_bytes_per_s: device.memory_kb_per_s * 1000,
                warps_per_sm: device.warps_per_sm,
                blocks_per_sm: device.blocks_per_sm,
                registers_per_sm: device.registers_per_sm,
                shared_bytes_per_sm: device.shared_bytes_per_sm,
            }));
        }
        _ => {}
    }
    Ok(())
}
