//! The C types that several topics of the API share.

use warpstep_agent_protocol::Rows;

/// `dim3`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CDim3(pub [u32; 3]);

/// `cudaExtent` and `cudaPos`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Extent3(pub [u64; 3]);

/// `cudaPitchedPtr`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PitchedPtr {
    pub address: u64,
    pub pitch: u64,
    pub width: u64,
    pub height: u64,
}

/// `CUmemorytype`.
pub const DRIVER_HOST_MEMORY: u32 = 1;
pub const DRIVER_DEVICE_MEMORY: u32 = 2;
pub const DRIVER_ARRAY_MEMORY: u32 = 3;

impl PitchedPtr {
    /// Returns `count` rows of `width` bytes, from byte `x` of row `y` in slice `z`.
    pub fn rows(self, [x, y, z]: [u64; 3], width: u64, count: u64) -> Rows {
        let row = z.wrapping_mul(self.height).wrapping_add(y);
        let address = self.address.wrapping_add(row.wrapping_mul(self.pitch)).wrapping_add(x);
        Rows { address, width, pitch: self.pitch, count }
    }
}
