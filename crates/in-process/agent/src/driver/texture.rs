//! The driver's descriptions of arrays and textures, put into the runtime's.

use crate::api::Out;
use crate::api::array::{self, Channels};
use crate::api::memory::Triple;
use crate::api::texture::{self, Resource, Sampling};
use crate::runtime::call;
use warpstep_agent_protocol::texture::Channel;

/// `CU_TRSF_*`.
const READS_INTEGERS: u32 = 1;
const NORMALIZED: u32 = 2;
const SRGB: u32 = 0x10;

/// A `CUarray_format`, and the number of channels.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Format(i32, u32);

/// `CUDA_ARRAY_DESCRIPTOR`.
#[repr(C)]
pub struct Plane([u64; 2], Format);

/// `CUDA_ARRAY3D_DESCRIPTOR`, which ends in flags.
#[repr(C)]
pub struct Volume(Triple, Format, u32);

/// `CUDA_RESOURCE_DESC`, with the fields of [`Resource`].
#[repr(C)]
pub struct Source(i32, u64, Format, [u64; 3]);

/// `CUDA_TEXTURE_DESC`.
#[repr(C)]
pub struct Description {
    edges: [u32; 3],
    filter: u32,
    flags: u32,
    anisotropy: u32,
    level_filter: u32,
    level_bias: f32,
    level_range: [f32; 2],
    border: [u32; 4],
}

impl Format {
    /// Other formats keep their number, by which they are refused.
    fn channels(self) -> Channels {
        let (kind, bits) = match self.0 {
            format @ 1..=3 => (1, 4 << format),
            format @ 8..=10 => (0, 8 << (format - 8)),
            format @ (16 | 32) => (2, format),
            format => (format.max(3), 0),
        };
        Channels { bits: [0, 1, 2, 3].map(|channel| if channel < self.1 { bits } else { 0 }), kind }
    }
}

impl Source {
    fn resource(&self) -> Resource {
        Resource { kind: self.0, handle: self.1, channels: self.2.channels(), sizes: self.3 }
    }
}

pub fn allocate(out: Out<u64>, &Plane([width, height], format): &Plane) -> i32 {
    array::allocate(out, Some(&format.channels()), width, height, 0)
}

pub fn allocate_3d(out: Out<u64>, &Volume(extent, format, flags): &Volume) -> i32 {
    array::allocate_3d(out, Some(&format.channels()), extent, flags)
}

pub fn create_surface(out: Out<u64>, source: &Source) -> i32 {
    texture::create_surface(out, Some(&source.resource()))
}

/// Unless told otherwise, the driver reads small integers as fractions.
pub fn create(out: Out<u64>, source: &Source, description: &Description, view: u64) -> i32 {
    let &Description { edges, filter, flags, anisotropy, level_filter, level_bias, level_range, border } = description;
    let resource = source.resource();
    let mut is_small = false;
    call(|runtime| {
        let format = runtime.resource(Some(&resource))?.format;
        is_small = format.kind != Channel::Float && format.bytes < 4;
        Ok(())
    });
    let sampling = Sampling {
        edges,
        filter,
        read_mode: (is_small && flags & READS_INTEGERS == 0).into(),
        is_srgb: flags & SRGB,
        border,
        is_normalized: flags & NORMALIZED,
        anisotropy,
        level_filter,
        level_bias,
        level_range,
    };
    texture::create(out, Some(&resource), Some(&sampling), view)
}
