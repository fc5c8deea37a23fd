//! CUPTI's activity records, from `cupti_activity.h`. Each is declared only as far as the part that all its versions
//! since CUDA 12.0 share.

use crate::foreign;
use warpstep_agent_protocol::activity::{self, Batch, End, Label, Place, Record, Shape};

const COPY: u32 = 1;
const FILL: u32 = 2;
pub const DRIVER_CALL: u32 = 4;
const RUNTIME_CALL: u32 = 5;
const DEVICE: u32 = 8;
const CONCURRENT_KERNEL: u32 = 10;
const PEER_COPY: u32 = 22;
pub const KINDS: [u32; 7] = [DEVICE, CONCURRENT_KERNEL, COPY, PEER_COPY, FILL, RUNTIME_CALL, DRIVER_CALL];

/// `CUpti_ActivityKernel9`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Kernel {
    kind: u32,
    configuration: u16,
    registers: u16,
    global_cache: [u32; 2],
    times: [u64; 2],
    completed: u64,
    queue: Queue,
    grid: [u32; 3],
    block: [u32; 3],
    shared: [u32; 2],
    local: [u32; 2],
    correlation: u32,
    grid_id: u64,
    name: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Queue {
    device: u32,
    context: u32,
    stream: u32,
}

/// `CUpti_ActivityMemcpy5` and `CUpti_ActivityMemset4`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Transfer {
    kind: u32,
    direction: u8,
    ends: [u8; 2],
    flags: u8,
    bytes: u64,
    times: [u64; 2],
    queue: Queue,
    correlation: u32,
}

/// In `CUpti_ActivityMemcpyPtoP4`, two devices and their contexts come before the correlation id.
const PEER_CORRELATION: u64 = std::mem::offset_of!(Transfer, correlation) as u64 + 16;

/// `CUpti_ActivityAPI`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Call {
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
struct Device {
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
    name: u64,
}

impl Queue {
    fn place(self) -> Place {
        Place::Stream { device: self.device, stream: self.stream }
    }
}

/// From a `CUpti_ActivityMemoryKind`.
fn end(kind: u8) -> End {
    match kind {
        1 => End::Pageable,
        2 => End::Pinned,
        3 | 4 | 6 => End::Device,
        5 | 7 => End::Managed,
        _ => End::Unknown,
    }
}

fn text(address: u64) -> String {
    if address == 0 { "(no name)".into() } else { foreign::text(address) }
}

/// `name_of` gives a function's name, from the kind of record and the function's number.
pub fn add(address: u64, batch: &mut Batch, name_of: impl FnOnce(u32, u32) -> String) {
    match foreign::read::<u32>(address) {
        CONCURRENT_KERNEL => {
            let Kernel { registers, times, queue, grid, block, shared, correlation, name, .. } = foreign::read(address);
            let shared_bytes = shared[0] + shared[1];
            let registers = Some(registers.into());
            let shape = Shape { mangled_name: text(name), grid, block, shared_bytes, registers, module: None };
            batch.add(Label::Kernel(shape), queue.place(), times, correlation);
        }
        kind @ (COPY | PEER_COPY | FILL) => {
            let Transfer { ends: [from, to], bytes, times, queue, correlation, .. } = foreign::read(address);
            let label =
                if kind == FILL { Label::Fill { bytes } } else { Label::Copy { from: end(from), to: end(to), bytes } };
            let link = if kind == PEER_COPY { foreign::read(address + PEER_CORRELATION) } else { correlation };
            batch.add(label, queue.place(), times, link);
        }
        kind @ (DRIVER_CALL | RUNTIME_CALL) => {
            let Call { function, times, thread, correlation, .. } = foreign::read(address);
            batch.add(Label::Call(name_of(kind, function)), Place::Thread(thread), times, correlation);
        }
        DEVICE => {
            let device: Device = foreign::read(address);
            batch.records.push(Record::Device(activity::Device {
                id: device.id,
                name: text(device.name),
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
}
