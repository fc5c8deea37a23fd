//! The description of a texture or surface object. On the virtual GPU, a CUDA array is plain pitched memory.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Texture {
    /// The mipmap levels, largest first.
    pub levels: Vec<Image>,
    pub format: Format,
    pub edges: [Edge; 3],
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
// rename: MipLevel
pub struct Image {
    pub address: u64,
    /// The size in texels, at least 1 on each axis. Layers and a cube's faces count as depth.
    pub extent: [u64; 3],
    pub pitch: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
// rename: TexelFormat
pub struct Format {
    pub kind: Channel,
    pub channels: u8,
    /// The size of one channel, which is 1, 2 or 4.
    pub bytes: u8,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
// rename: ChannelKind
pub enum Channel {
    #[default]
    Signed,
    Unsigned,
    Float,
}

/// What a read beyond the edge returns, as in `cudaTextureAddressMode`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
// rename: TextureAddressMode
pub enum Edge {
    Wrap,
    #[default]
    Clamp,
    Mirror,
    Border,
}

impl Texture {
    pub fn is_valid(&self) -> bool {
        let fits = |image: &Image| image.extent.iter().all(|extent| (1..1 << 32).contains(extent));
        !self.levels.is_empty()
            && self.levels.iter().all(fits)
            && self.format.channels <= 4
            && [1, 2, 4].contains(&self.format.bytes)
    }
}

impl Format {
    #[inline]
    pub fn texel_size(self) -> u64 {
        u64::from(self.channels) * u64::from(self.bytes)
    }
}

impl Image {
    /// Returns the address of row `y` in slice `z`.
    #[inline]
    pub fn row(&self, y: u64, z: u64) -> u64 {
        self.address.wrapping_add(z.wrapping_mul(self.extent[1]).wrapping_add(y).wrapping_mul(self.pitch))
    }
}
