//! CUDA arrays, which on the virtual GPU are plain pitched device memory.
//!
//! An array's handle is the address of its first mipmap level. Each level is also an array of its own, whose handle is
//! its address plus one.

use super::host_memory::CopyRows;
use super::{CudaState, LockedState};
use crate::process::CudaResult;
use warpstep_agent_protocol::texture::{ChannelKind, MipLevel, TexelFormat};
use warpstep_agent_protocol::{CudaError, Rows};

/// `cudaArrayLayered` and `cudaArrayCubemap`.
const LAYERED: u32 = 1;
const CUBEMAP: u32 = 4;

/// `cudaChannelFormatDesc`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub struct ChannelFormatDesc {
    pub bits: [i32; 4],
    pub kind: i32,
}

#[derive(Clone)]
pub struct CudaArray {
    pub levels: Vec<MipLevel>,
    pub format: TexelFormat,
    pub channels: ChannelFormatDesc,
    /// The extent as the program gave it, with 0 for a missing axis.
    pub extent: [u64; 3],
    pub flags: u32,
}

/// The limits are those of an H100's textures.
fn is_valid_shape([width, height, depth]: [u64; 3], flags: u32) -> bool {
    const KNOWN_FLAGS: u32 = 0xEF;
    let limits = match (flags & LAYERED != 0, flags & CUBEMAP != 0) {
        (is_layered, true) if width != height || depth == 0 || depth % 6 != 0 || (depth > 6 && !is_layered) => {
            return false;
        }
        (_, true) => [1 << 15, 1 << 15, 2046 * 6],
        (true, false) if depth == 0 => return false,
        (true, false) => [1 << 15, 1 << 15, 1 << 11],
        (false, false) if depth == 0 => [1 << 17, 1 << 16, 0],
        (false, false) if height == 0 => return false,
        (false, false) => [1 << 14, 1 << 14, 1 << 15],
    };
    width > 0
        && flags & !KNOWN_FLAGS == 0
        && [width, height, depth].iter().zip(limits).all(|(&extent, limit)| extent <= limit)
}

impl CudaArray {
    fn row_size(&self) -> u64 {
        self.levels[0].extent[0] * self.format.texel_size()
    }

    /// Returns a rectangle in one slice of the first level. `x` and `width` count bytes.
    pub fn rectangle(&self, [x, y, z]: [u64; 3], width: u64, count: u64) -> CudaResult<CopyRows> {
        let level @ MipLevel { extent, pitch, .. } = self.levels[0];
        if x.saturating_add(width) > self.row_size() || y.saturating_add(count) > extent[1] || z >= extent[2] {
            return Err(CudaError::InvalidValue);
        }
        CopyRows::in_arena(Rows { address: level.row(y, z) + x, width, pitch, count })
    }

    /// Splits `size` bytes that continue from row to row into one part for each row.
    pub fn consecutive_rows(&self, mut x: u64, mut y: u64, mut size: u64) -> CudaResult<Vec<CopyRows>> {
        let mut parts = Vec::new();
        while size > 0 {
            let width = size.min(self.row_size().saturating_sub(x)).max(1);
            parts.push(self.rectangle([x, y, 0], width, 1)?);
            size -= width;
            x = 0;
            y += 1;
        }
        Ok(parts)
    }

    /// Each level halves the extent, but layers and a cube's faces keep their number.
    fn level_extent(&self, level: u32) -> [u64; 3] {
        let [width, height, depth] = self.extent.map(|extent| if extent == 0 { 0 } else { (extent >> level).max(1) });
        [width, height, if self.flags & (LAYERED | CUBEMAP) == 0 { depth } else { self.extent[2] }]
    }
}

impl CudaState {
    pub fn texel_format(&mut self, ChannelFormatDesc { bits, kind }: ChannelFormatDesc) -> CudaResult<TexelFormat> {
        let kinds = [ChannelKind::Signed, ChannelKind::Unsigned, ChannelKind::Float];
        let kind = *kinds.get(kind as usize).ok_or_else(|| self.unsupported(&format!("channel format kind {kind}")))?;
        let channels = bits.iter().take_while(|&&channel| channel == bits[0]).count();
        let is_valid = [8, 16, 32].contains(&bits[0])
            && channels != 3
            && bits[channels..].iter().all(|&rest| rest == 0)
            && (kind, bits[0]) != (ChannelKind::Float, 8);
        is_valid
            .then_some(TexelFormat { kind, channels: channels as u8, bytes: bits[0] as u8 / 8 })
            .ok_or(CudaError::InvalidChannelDescriptor)
    }

    pub fn array(&self, array: u64) -> CudaResult<&CudaArray> {
        self.arrays.get(&array).ok_or(CudaError::InvalidResourceHandle)
    }

    pub fn array_level(&self, array: u64, level: u32) -> CudaResult<u64> {
        Ok(self.array(array)?.levels.get(level as usize).ok_or(CudaError::InvalidValue)?.address + 1)
    }

    /// The number of levels is limited to what the extent allows.
    pub fn allocate_array(
        &mut self,
        channels: ChannelFormatDesc,
        extent: [u64; 3],
        levels: u32,
        flags: u32,
    ) -> CudaResult<u64> {
        self.captures.forbid_unsafe_call()?;
        if !is_valid_shape(extent, flags) {
            return Err(CudaError::InvalidValue);
        }
        let format = self.texel_format(channels)?;
        let mut array = CudaArray { levels: Vec::new(), format, channels, extent, flags };
        for level in 0..levels.clamp(1, extent.into_iter().fold(1, u64::max).ilog2() + 1) {
            let extent = array.level_extent(level);
            let [width, height, depth] = extent.map(|extent| extent.max(1));
            let (address, pitch) =
                self.allocate_pitched(width.saturating_mul(format.texel_size()), height.saturating_mul(depth))?;
            let level = MipLevel { address, extent: [width, height, depth], pitch };
            self.arrays.insert(address + 1, CudaArray { levels: vec![level], extent, ..array });
            array.levels.push(level);
        }
        let handle = array.levels[0].address;
        self.arrays.insert(handle, array);
        Ok(handle)
    }
}

impl LockedState<'_> {
    pub fn free_array(&mut self, array: u64) -> CudaResult {
        if array == 0 {
            return Ok(());
        }
        for level in self.arrays.remove(&array).ok_or(CudaError::InvalidValue)?.levels {
            self.arrays.remove(&(level.address + 1));
            self.free(level.address, false)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake_gpu::commands_of;
    use super::*;

    const FLOAT: ChannelFormatDesc = ChannelFormatDesc { bits: [32, 0, 0, 0], kind: 2 };

    #[test]
    fn a_texel_has_one_two_or_four_equal_channels() {
        commands_of(|state| {
            let mut size =
                |bits, kind| state.texel_format(ChannelFormatDesc { bits, kind }).map(TexelFormat::texel_size);
            assert_eq!([size([8; 4], 1), size([16, 16, 0, 0], 2)], [Ok(4), Ok(4)]);
            for (bits, kind) in [([8, 8, 8, 0], 0), ([8, 16, 0, 0], 0), ([8, 0, 0, 0], 2), ([0; 4], 0)] {
                assert_eq!(size(bits, kind), Err(CudaError::InvalidChannelDescriptor), "{bits:?}");
            }
        });
    }

    #[test]
    fn mipmap_levels_halve_everything_but_layers() {
        commands_of(|state| {
            for (flags, depths) in [(0, [3, 1, 1]), (LAYERED, [3, 3, 3])] {
                let array = state.allocate_array(FLOAT, [5, 1, 3], 99, flags).unwrap();
                let extent = |level| state.array(state.array_level(array, level).unwrap()).unwrap().extent;
                assert_eq!([0, 1, 2].map(extent), [[5, 1, depths[0]], [2, 1, depths[1]], [1, 1, depths[2]]]);
                assert!(state.array_level(array, 3).is_err());
                state.free_array(array).unwrap();
            }
            assert!(state.arrays.is_empty() && state.device().used_memory == 0);
        });
    }

    #[test]
    fn a_linear_range_continues_in_the_next_row_and_must_fit() {
        commands_of(|state| {
            let handle = state.allocate_array(FLOAT, [4, 3, 0], 1, 0).unwrap();
            let array = state.array(handle).unwrap();
            let pitch = array.levels[0].pitch;
            let parts = array.consecutive_rows(12, 0, 24).unwrap();
            let parts: Vec<_> = parts.iter().map(|part| (part.rows().address - handle, part.rows().width)).collect();
            assert_eq!(parts, [(12, 4), (pitch, 16), (2 * pitch, 4)]);
            assert!(array.consecutive_rows(12, 0, 37).is_err() && array.consecutive_rows(16, 0, 1).is_err());
        });
    }
}
