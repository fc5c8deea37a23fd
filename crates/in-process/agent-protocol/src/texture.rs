//! The description of a texture or surface object. On the virtual GPU, a CUDA array is plain pitched memory.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Texture {
    /// The mipmap levels, largest first.
    pub levels: Vec<MipLevel>,
    pub format: TexelFormat,
    pub edges: [TextureAddressMode; 3],
    pub border: [u32; 4],
    /// Whether coordinates run from 0 to 1.
    pub is_normalized: bool,
    /// Whether integers are read as fractions of their range, as with `cudaReadModeNormalizedFloat`.
    pub reads_fractions: bool,
    pub is_filtered: bool,
    pub blends_levels: bool,
    pub level_bias: f32,
    pub level_range: [f32; 2],
}

/// The memory of one mipmap level.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MipLevel {
    pub address: u64,
    /// The size in texels, at least 1 on each axis. Layers and a cube's faces count as depth.
    pub extent: [u64; 3],
    pub pitch: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TexelFormat {
    pub kind: ChannelKind,
    pub channels: u8,
    /// The size of one channel, which is 1, 2 or 4.
    pub bytes: u8,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChannelKind {
    #[default]
    Signed,
    Unsigned,
    Float,
}

/// What a read beyond the edge returns, as in `cudaTextureAddressMode`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum TextureAddressMode {
    Wrap,
    #[default]
    Clamp,
    Mirror,
    Border,
}

impl Texture {
    pub fn is_valid(&self) -> bool {
        let fits = |image: &MipLevel| image.extent.iter().all(|extent| (1..1 << 32).contains(extent));
        !self.levels.is_empty()
            && self.levels.iter().all(fits)
            && self.format.channels <= 4
            && [1, 2, 4].contains(&self.format.bytes)
    }
}

impl TexelFormat {
    #[inline]
    pub fn texel_size(self) -> u64 {
        u64::from(self.channels) * u64::from(self.bytes)
    }
}

impl MipLevel {
    /// Returns the address of row `y` in slice `z`.
    #[inline]
    pub fn row(&self, y: u64, z: u64) -> u64 {
        self.address.wrapping_add(z.wrapping_mul(self.extent[1]).wrapping_add(y).wrapping_mul(self.pitch))
    }
}
