//! The C types that several topics of the API share.

use crate::process::CudaResult;
use warpstep_agent_protocol::{CudaError, Rows};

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
    /// Checks that a box which begins at byte `x` of row `y` stays within the rows and slices, where it has several.
    pub fn check_box(self, [x, y]: [u64; 2], [width, height, depth]: [u64; 3]) -> CudaResult {
        if (width > self.pitch && height > 1) || (depth > 1 && height > self.height) {
            Err(CudaError::InvalidPitchValue)
        } else if (x > 0 && x.saturating_add(width) > self.pitch)
            || (depth > 1 && y.saturating_add(height) > self.height)
        {
            Err(CudaError::InvalidValue)
        } else {
            Ok(())
        }
    }

    /// Returns `count` rows of `width` bytes, from byte `x` of row `y` in slice `z`.
    pub fn rows(self, [x, y, z]: [u64; 3], width: u64, count: u64) -> Rows {
        let row = z.wrapping_mul(self.height).wrapping_add(y);
        let address = self.address.wrapping_add(row.wrapping_mul(self.pitch)).wrapping_add(x);
        Rows { address, width, pitch: self.pitch, count }
    }
}
