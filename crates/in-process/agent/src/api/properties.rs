//! What a device says about itself, as attributes and as `cudaDeviceProp`.

use super::{Out, put};
use crate::runtime::call;
use warpstep_agent_protocol::limits::*;

const LAST_ATTRIBUTE: i32 = 147;
const PCI_BUS: i32 = 33;
const MAJOR: i32 = 75;
const MINOR: i32 = 76;

/// Where a field is in `cudaDeviceProp`: its size, and its offset in CUDA 12 and in CUDA 13 (0 where it is absent).
struct Field(usize, [usize; 2]);

/// The `cudaDeviceAttr`, field and value of all that is not zero. Features that we lack are zero.
const PROPERTIES: &[(i32, Field, u64)] = &[
    (1, Field(4, [320, 320]), THREADS_PER_BLOCK as u64),
    (2, Field(4, [324, 324]), BLOCK_EXTENT[0] as u64),
    (3, Field(4, [328, 328]), BLOCK_EXTENT[1] as u64),
    (4, Field(4, [332, 332]), BLOCK_EXTENT[2] as u64),
    (5, Field(4, [336, 336]), GRID_EXTENT[0] as u64),
    (6, Field(4, [340, 340]), GRID_EXTENT[1] as u64),
    (7, Field(4, [344, 344]), GRID_EXTENT[2] as u64),
    (8, Field(8, [296, 296]), SHARED_PER_BLOCK),
    (9, Field(8, [352, 352]), 64 << 10),         // constant memory
    (10, Field(4, [308, 308]), 32),              // warp size
    (11, Field(8, [312, 312]), i32::MAX as u64), // pitch
    (12, Field(4, [304, 304]), 64 << 10),        // registers per block
    (13, Field(4, [348, 0]), 1_000_000),         // clock, kHz
    (14, Field(8, [368, 368]), 512),             // texture alignment
    (15, Field(4, [384, 0]), 1),                 // overlap
    (16, Field(4, [388, 384]), SMS as u64),
    (19, Field(4, [400, 392]), 1),       // can map host memory
    (21, Field(4, [408, 396]), 1 << 17), // textures: 1D
    (22, Field(4, [420, 404]), 1 << 17), // 2D
    (23, Field(4, [424, 408]), 1 << 16),
    (24, Field(4, [456, 440]), 1 << 14), // 3D
    (25, Field(4, [460, 444]), 1 << 14),
    (26, Field(4, [464, 448]), 1 << 14),
    (27, Field(4, [492, 476]), 1 << 15), // layered 2D
    (28, Field(4, [496, 480]), 1 << 15),
    (29, Field(4, [500, 484]), 1 << 11),
    (30, Field(8, [568, 552]), 512),     // surface alignment
    (55, Field(4, [512, 496]), 1 << 15), // surfaces: 1D
    (56, Field(4, [516, 500]), 1 << 17), // 2D
    (57, Field(4, [520, 504]), 1 << 16),
    (95, Field(4, [688, 668]), 1),        // cooperative launches
    (99, Field(4, [728, 704]), 1),        // registered memory
    (115, Field(4, [744, 720]), 1),       // memory pools
    (120, Field(4, [772, 748]), 1),       // clusters
    (36, Field(4, [608, 0]), 1_000_000),  // memory clock, kHz
    (37, Field(4, [612, 592]), 64),       // bus width
    (38, Field(4, [616, 596]), 1 << 20),  // L2 size
    (108, Field(4, [620, 600]), 1 << 19), // of which lines may persist, as a hint
    (109, Field(4, [716, 692]), 1 << 27), // and the window for that
    (39, Field(4, [624, 604]), THREADS_PER_SM as u64),
    (40, Field(4, [600, 584]), 1),  // copy engines
    (41, Field(4, [604, 588]), 1),  // unified addressing
    (51, Field(8, [376, 376]), 32), // texture pitch alignment
    (78, Field(4, [628, 608]), 1),  // stream priorities
    (81, Field(8, [640, 624]), SHARED_PER_SM),
    (82, Field(4, [648, 632]), 64 << 10), // registers per SM
    (83, Field(4, [652, 636]), 1),        // managed memory
    (89, Field(4, [676, 656]), 1),        // concurrent managed access
    (97, Field(8, [696, 672]), SHARED_PER_BLOCK_OPT_IN),
    (106, Field(4, [712, 688]), BLOCKS_PER_SM as u64),
    (111, Field(8, [720, 696]), SHARED_RESERVED),
];

pub extern "C" fn attribute(out: Out<i32>, attribute: i32, device: i32) -> i32 {
    call(|runtime| {
        let device = runtime.check_device(device)?;
        let value = match attribute {
            PCI_BUS => device.into(),
            MAJOR => (runtime.reported_arch() / 10).into(),
            MINOR => (runtime.reported_arch() % 10).into(),
            1..=LAST_ATTRIBUTE => PROPERTIES.iter().find(|row| row.0 == attribute).map_or(0, |row| row.2),
            _ => return Err(warpstep_agent_protocol::Status::InvalidValue),
        };
        put(out, value as i32)
    })
}

pub extern "C" fn of_cuda_12(out: Out<[u8; 1032]>, device: i32) -> i32 {
    properties(out, device, 0)
}

pub extern "C" fn of_cuda_13(out: Out<[u8; 1008]>, device: i32) -> i32 {
    properties(out, device, 1)
}

fn properties<const SIZE: usize>(out: Out<[u8; SIZE]>, device: i32, layout: usize) -> i32 {
    call(|runtime| {
        let device = u64::from(runtime.check_device(device)?);
        let mut bytes = [0; SIZE];
        bytes[..NAME.len()].copy_from_slice(NAME.as_bytes());
        let arch = u64::from(runtime.reported_arch());
        let own = [
            (Field(8, [256, 256]), device + 1), // UUID
            (Field(8, [288, 288]), MEMORY),
            (Field(4, [360, 360]), arch / 10),
            (Field(4, [364, 364]), arch % 10),
            (Field(4, [584, 568]), device), // PCI bus
        ];
        let fields = PROPERTIES.iter().map(|(_, field, value)| (field, *value));
        for (Field(size, offsets), value) in fields.chain(own.iter().map(|(field, value)| (field, *value))) {
            if offsets[layout] != 0 {
                bytes[offsets[layout]..][..*size].copy_from_slice(&value.to_le_bytes()[..*size]);
            }
        }
        put(out, bytes)
    })
}
