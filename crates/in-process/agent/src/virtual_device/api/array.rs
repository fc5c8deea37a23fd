//! Allocating and describing CUDA arrays. Copies to and from them are with the other copies.

use super::types::Extent3;
use crate::process::{CudaResult, Out, UserPtr};
use crate::virtual_device::state::array::{ChannelFormatDesc, CudaArray};
use crate::virtual_device::state::with_device;

entry_points! {
    cudaMallocArray(out: Out<u64>, channels: UserPtr<ChannelFormatDesc>, width: u64, height: u64, flags: u32) =>
        allocate(out, channels.read(), [width, height, 0], 1, flags),
    cudaMalloc3DArray(out: Out<u64>, channels: UserPtr<ChannelFormatDesc>, extent: Extent3, flags: u32) =>
        allocate(out, channels.read(), extent.0, 1, flags),
    cudaMallocMipmappedArray(
        out: Out<u64>, channels: UserPtr<ChannelFormatDesc>, extent: Extent3, levels: u32, flags: u32,
    ) => allocate(out, channels.read(), extent.0, levels, flags),
    cuArrayCreate(out: Out<u64>, descriptor: UserPtr<ArrayDescriptor>) => {
        let ArrayDescriptor { width, height, format } = descriptor.read()?;
        allocate(out, Ok(format.channels()), [width, height, 0], 1, 0)
    },
    cuArray3DCreate(out: Out<u64>, descriptor: UserPtr<Array3DDescriptor>) => {
        let Array3DDescriptor { extent, format, flags } = descriptor.read()?;
        allocate(out, Ok(format.channels()), extent, 1, flags)
    },
    cuMipmappedArrayCreate(out: Out<u64>, descriptor: UserPtr<Array3DDescriptor>, levels: u32) => {
        let Array3DDescriptor { extent, format, flags } = descriptor.read()?;
        allocate(out, Ok(format.channels()), extent, levels, flags)
    },
    cuArrayGetDescriptor(out: Out<ArrayDescriptor>, array: u64) => with_device(|state| {
        let &CudaArray { extent: [width, height, _], channels, .. } = state.array(array)?;
        out.write(ArrayDescriptor { width, height, format: DriverArrayFormat::of(channels) })
    }),
    cuArray3DGetDescriptor(out: Out<Array3DDescriptor>, array: u64) => with_device(|state| {
        let &CudaArray { extent, channels, flags, .. } = state.array(array)?;
        out.write(Array3DDescriptor { extent, format: DriverArrayFormat::of(channels), flags })
    }),
    cuArrayDestroy | cuMipmappedArrayDestroy(array: u64) =>
        with_device(|state| state.array(array).map(drop).and_then(|()| state.free_array(array))),
    cudaFreeArray | cudaFreeMipmappedArray(array: u64) => with_device(|state| state.free_array(array)),

    cudaGetMipmappedArrayLevel | cuMipmappedArrayGetLevel(out: Out<u64>, array: u64, level: u32) =>
        with_device(|state| out.write(state.array_level(array, level)?)),
    cudaArrayGetInfo(channels: Out<ChannelFormatDesc>, extent: Out<[u64; 3]>, flags: Out<u32>, array: u64) =>
        get_info(channels, extent, flags, array),
    cudaGetChannelDesc(channels: Out<ChannelFormatDesc>, array: u64) => get_info(channels.non_null()?, Out::NULL, Out::NULL, array),
}

/// A `CUarray_format` and a number of channels, which the driver API uses in place of a `cudaChannelFormatDesc`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DriverArrayFormat {
    format: i32,
    channel_count: u32,
}

/// `CUDA_ARRAY_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy)]
struct ArrayDescriptor {
    width: u64,
    height: u64,
    format: DriverArrayFormat,
}

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Array3DDescriptor {
    extent: [u64; 3],
    format: DriverArrayFormat,
    flags: u32,
}

impl DriverArrayFormat {
    /// The channels must be those of an array.
    fn of(channels: ChannelFormatDesc) -> DriverArrayFormat {
        let channel_count = channels.bits.iter().filter(|&&bits| bits != 0).count() as u32;
        let candidates = (1..=32).map(|format| DriverArrayFormat { format, channel_count });
        let mut matches = candidates.filter(|format| format.channels() == channels);
        matches.next().unwrap_or(DriverArrayFormat { format: 0, channel_count })
    }

    /// Converts to the runtime's description. An unknown format keeps its number as the kind, and is refused by that.
    pub fn channels(self) -> ChannelFormatDesc {
        const SIGNED: i32 = 0;
        const UNSIGNED: i32 = 1;
        const FLOAT: i32 = 2;
        let (kind, bits) = match self.format {
            format @ 1..=3 => (UNSIGNED, 4 << format),
            format @ 8..=10 => (SIGNED, 8 << (format - 8)),
            format @ (16 | 32) => (FLOAT, format),
            format => (format.max(FLOAT + 1), 0),
        };
        let bits = [0, 1, 2, 3].map(|channel| if channel < self.channel_count { bits } else { 0 });
        ChannelFormatDesc { bits, kind }
    }
}

fn allocate(
    out: Out<u64>,
    channels: CudaResult<ChannelFormatDesc>,
    extent: [u64; 3],
    levels: u32,
    flags: u32,
) -> CudaResult {
    with_device(|state| out.write(state.allocate_array(channels?, extent, levels, flags)?))
}

fn get_info(channels: Out<ChannelFormatDesc>, extent: Out<[u64; 3]>, flags: Out<u32>, array: u64) -> CudaResult {
    with_device(|state| {
        let array = state.array(array)?;
        channels.write_optional(array.channels);
        extent.write_optional(array.extent);
        flags.write_optional(array.flags);
        Ok(())
    })
}
