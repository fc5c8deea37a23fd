//! What a device reports about itself, as attributes and as `cudaDeviceProp`.
#![allow(unsafe_code)]

use crate::process::{CudaResult, Out, UserString};
use crate::virtual_device::state::{CudaState, with_state};
use warpstep_agent_protocol::CudaError;
use warpstep_agent_protocol::limits::*;

entry_points! {
    cudaDeviceGetAttribute | cuDeviceGetAttribute(out: Out<i32>, attribute: i32, device: i32) =>
        with_state(|state| out.write(attribute_of(state, attribute, device)?)),
    cuDeviceComputeCapability(major: Out<i32>, minor: Out<i32>, device: i32) => with_state(|state| {
        major.write(attribute_of(state, MAJOR, device)?).and(minor.write(attribute_of(state, MINOR, device)?))
    }),
    cudaGetDeviceProperties_v2(out: Out<[u8; 1032]>, device: i32) => get_properties(out, device, CUDA_12_LAYOUT),
    cudaGetDeviceProperties(out: Out<[u8; 1008]>, device: i32) => get_properties(out, device, CUDA_13_LAYOUT),
    cuDeviceGetUuid(out: Out<[u64; 2]>, device: i32) =>
        with_state(|state| out.write([uuid(state.check_device(device)?), 0])),
    cudaDeviceGetByPCIBusId | cuDeviceGetByPCIBusId(out: Out<u32>, id: UserString) => with_state(|state| {
        let id = out.non_null().and(id.read())?;
        let bus = id.rsplit(':').nth(1).and_then(|bus| i32::from_str_radix(bus, 16).ok());
        out.write(state.check_device(bus.ok_or(CudaError::InvalidValue)?)?)
    }),
    // The attributes are the link's rank, and whether it allows access, atomics and CUDA arrays.
    cudaDeviceGetP2PAttribute | cuDeviceGetP2PAttribute(out: Out<i32>, attribute: i32, device: i32, peer: i32) => with_state(|state| {
        out.non_null()?;
        if state.check_device(device)? == state.check_device(peer)? {
            return Err(CudaError::InvalidDevice);
        }
        out.write(*[0, 1, 1, 1, 0].get((attribute as usize).wrapping_sub(1)).ok_or(CudaError::InvalidValue)?)
    }),
    // SAFETY: the program gives the size of its buffer in `room`.
    cuDeviceGetName(out: Out<u8>, room: i32, device: i32) => unsafe { write_text(out, room, device, NAME) },
    cudaDeviceGetPCIBusId | cuDeviceGetPCIBusId(out: Out<u8>, room: i32, device: i32) =>
        unsafe { write_text(out, room, device, &format!("0000:{device:02x}:00.0")) },
}

/// The indices of a [`PropField`]'s offsets.
const CUDA_12_LAYOUT: usize = 0;
const CUDA_13_LAYOUT: usize = 1;

/// `cudaDeviceAttr`.
const LAST_ATTRIBUTE: i32 = 147;
const PCI_BUS: i32 = 33;
const MAJOR: i32 = 75;
const MINOR: i32 = 76;

/// Where a field is in `cudaDeviceProp`: its size, and its offsets in CUDA 12 and in CUDA 13. An offset of 0 means that
/// the version lacks the field.
#[derive(Clone, Copy)]
struct PropField(usize, [usize; 2]);

/// The `cudaDeviceAttr`, field and value of each constant property that is not zero. Missing features are zero.
const PROPERTIES: &[(i32, PropField, u64)] = &[
    (1, PropField(4, [320, 320]), THREADS_PER_BLOCK as u64),
    (2, PropField(4, [324, 324]), BLOCK_EXTENT[0] as u64),
    (3, PropField(4, [328, 328]), BLOCK_EXTENT[1] as u64),
    (4, PropField(4, [332, 332]), BLOCK_EXTENT[2] as u64),
    (5, PropField(4, [336, 336]), GRID_EXTENT[0] as u64),
    (6, PropField(4, [340, 340]), GRID_EXTENT[1] as u64),
    (7, PropField(4, [344, 344]), GRID_EXTENT[2] as u64),
    (8, PropField(8, [296, 296]), SHARED_PER_BLOCK),
    (9, PropField(8, [352, 352]), 64 << 10),         // constant memory
    (10, PropField(4, [308, 308]), 32),              // warp size
    (11, PropField(8, [312, 312]), i32::MAX as u64), // pitch
    (12, PropField(4, [304, 304]), 64 << 10),        // registers per block
    (13, PropField(4, [348, 0]), 1_000_000),         // clock, kHz
    (14, PropField(8, [368, 368]), 512),             // texture alignment
    (15, PropField(4, [384, 0]), 1),                 // overlap
    (16, PropField(4, [388, 384]), SMS as u64),
    (19, PropField(4, [400, 392]), 1),       // can map host memory
    (21, PropField(4, [408, 396]), 1 << 17), // textures: 1D
    (22, PropField(4, [420, 404]), 1 << 17), // 2D
    (23, PropField(4, [424, 408]), 1 << 16),
    (24, PropField(4, [456, 440]), 1 << 14), // 3D
    (25, PropField(4, [460, 444]), 1 << 14),
    (26, PropField(4, [464, 448]), 1 << 14),
    (27, PropField(4, [492, 476]), 1 << 15), // layered 2D
    (28, PropField(4, [496, 480]), 1 << 15),
    (29, PropField(4, [500, 484]), 1 << 11),
    (42, PropField(4, [484, 468]), 1 << 15), // layered 1D
    (43, PropField(4, [488, 472]), 1 << 11),
    (45, PropField(4, [448, 432]), 1 << 15), // gather
    (46, PropField(4, [452, 436]), 1 << 15),
    (52, PropField(4, [480, 464]), 1 << 15), // cubemap
    (53, PropField(4, [504, 488]), 1 << 15), // layered cubemap
    (54, PropField(4, [508, 492]), 2046),
    (69, PropField(4, [416, 0]), 1 << 28),   // linear 1D
    (70, PropField(4, [436, 420]), 1 << 17), // pitched 2D
    (71, PropField(4, [440, 424]), 65_000),
    (72, PropField(4, [444, 428]), (2 << 20) - 32),
    (73, PropField(4, [428, 412]), 1 << 15), // mipmapped 2D
    (74, PropField(4, [432, 416]), 1 << 15),
    (77, PropField(4, [412, 400]), 1 << 15), // mipmapped 1D
    (30, PropField(8, [568, 552]), 512),     // surface alignment
    (55, PropField(4, [512, 496]), 1 << 15), // surfaces: 1D
    (56, PropField(4, [516, 500]), 1 << 17), // 2D
    (57, PropField(4, [520, 504]), 1 << 16),
    (58, PropField(4, [524, 508]), 1 << 14), // 3D
    (59, PropField(4, [528, 512]), 1 << 14),
    (60, PropField(4, [532, 516]), 1 << 14),
    (61, PropField(4, [536, 520]), 1 << 15), // layered 1D
    (62, PropField(4, [540, 524]), 1 << 11),
    (63, PropField(4, [544, 528]), 1 << 15), // layered 2D
    (64, PropField(4, [548, 532]), 1 << 15),
    (65, PropField(4, [552, 536]), 1 << 11),
    (31, PropField(4, [576, 560]), 1), // concurrent kernels
    (79, PropField(4, [632, 612]), 1), // global and local memory in the L1 cache
    (80, PropField(4, [636, 616]), 1),
    (87, PropField(4, [668, 0]), 2),          // ratio of single to double precision
    (90, PropField(4, [680, 660]), 1),        // preemption
    (113, PropField(4, [736, 712]), 1),       // registering read-only memory
    (126, PropField(4, [0, 0]), 4),           // domains of memory synchronisation
    (91, PropField(4, [684, 664]), 1),        // the host's pointer to registered memory
    (102, PropField(4, [0, 0]), 1),           // virtual memory
    (103, PropField(4, [0, 0]), 1),           // which file descriptors can share
    (107, PropField(4, [0, 0]), 1),           // and which can be compressed, as a hint
    (119, PropField(4, [760, 736]), 1),       // pools that file descriptors can share
    (122, PropField(4, [0, 0]), 1),           // waits for 64-bit values
    (123, PropField(4, [0, 0]), 1),           // and with the test NOR
    (125, PropField(4, [768, 744]), 1),       // shared events
    (127, PropField(4, [0, 0]), 1),           // tensor maps
    (95, PropField(4, [688, 668]), 1),        // cooperative launches
    (99, PropField(4, [728, 704]), 1),        // registered memory
    (115, PropField(4, [744, 720]), 1),       // memory pools
    (120, PropField(4, [772, 748]), 1),       // clusters
    (36, PropField(4, [608, 0]), 1_000_000),  // memory clock, kHz
    (37, PropField(4, [612, 592]), 64),       // bus width
    (38, PropField(4, [616, 596]), 1 << 20),  // L2 size
    (108, PropField(4, [620, 600]), 1 << 19), // of which lines may persist, as a hint
    (109, PropField(4, [716, 692]), 1 << 27), // and the window for that
    (39, PropField(4, [624, 604]), THREADS_PER_SM as u64),
    (40, PropField(4, [600, 584]), 1),  // copy engines
    (41, PropField(4, [604, 588]), 1),  // unified addressing
    (51, PropField(8, [376, 376]), 32), // texture pitch alignment
    (78, PropField(4, [628, 608]), 1),  // stream priorities
    (81, PropField(8, [640, 624]), SHARED_PER_SM),
    (82, PropField(4, [648, 632]), 64 << 10), // registers per SM
    (83, PropField(4, [652, 636]), 1),        // managed memory
    (89, PropField(4, [676, 656]), 1),        // concurrent managed access
    (97, PropField(8, [696, 672]), SHARED_PER_BLOCK_OPT_IN),
    (106, PropField(4, [712, 688]), BLOCKS_PER_SM as u64),
    (111, PropField(8, [720, 696]), SHARED_RESERVED),
];

/// Returns the first half of a device's UUID. The second half is zero.
pub fn uuid(device: u32) -> u64 {
    u64::from(device) + 1
}

fn attribute_of(state: &mut CudaState, attribute: i32, device: i32) -> CudaResult<i32> {
    let device = state.check_device(device)?;
    Ok(match attribute {
        PCI_BUS => device as i32,
        MAJOR => state.reported_arch() as i32 / 10,
        MINOR => state.reported_arch() as i32 % 10,
        1..=LAST_ATTRIBUTE => PROPERTIES.iter().find(|row| row.0 == attribute).map_or(0, |row| row.2 as i32),
        _ => return Err(CudaError::InvalidValue),
    })
}

fn get_properties<const SIZE: usize>(out: Out<[u8; SIZE]>, device: i32, layout: usize) -> CudaResult {
    with_state(|state| {
        let device = state.check_device(device)?;
        let arch = u64::from(state.reported_arch());
        let others = [
            (PropField(8, [256, 256]), uuid(device)),
            (PropField(8, [288, 288]), MEMORY),
            (PropField(4, [360, 360]), arch / 10),
            (PropField(4, [364, 364]), arch % 10),
            (PropField(4, [584, 568]), device.into()), // PCI bus
        ];
        let mut bytes = [0; SIZE];
        bytes[..NAME.len()].copy_from_slice(NAME.as_bytes());
        for (PropField(size, offsets), value) in
            PROPERTIES.iter().map(|&(_, field, value)| (field, value)).chain(others)
        {
            if offsets[layout] != 0 {
                bytes[offsets[layout]..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
            }
        }
        out.write(bytes)
    })
}

/// Writes as much of a text about a device as fits, and a NUL.
///
/// # Safety
/// `out` must have `room` bytes.
unsafe fn write_text(out: Out<u8>, room: i32, device: i32, text: &str) -> CudaResult {
    if room < 1 || out.is_null() {
        return Err(CudaError::InvalidValue);
    }
    // SAFETY: the function's contract.
    with_state(|state| state.check_device(device).and_then(|_| unsafe { write_truncated(out, room as usize, text) }))
}

/// # Safety
/// `out` must have `room` bytes, which is at least 1.
pub unsafe fn write_truncated(out: Out<u8>, room: usize, text: &str) -> CudaResult {
    // SAFETY: the function's contract.
    unsafe { out.write_array(&[&text.as_bytes()[..text.len().min(room - 1)], &[0]].concat()) }
}
