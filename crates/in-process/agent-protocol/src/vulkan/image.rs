//! Image views and samplers, as records in the virtual GPU's memory.

use super::{Format, TEXEL_BYTES};
use serde::{Deserialize, Serialize};

/// The address of an encoded record, with its length in the upper 16 bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Handle(pub u64);

impl Handle {
    pub fn new(address: u64, length: usize) -> Handle {
        Handle(address | (length as u64) << 48)
    }

    pub fn address(self) -> u64 {
        self.0 << 16 >> 16
    }

    pub fn length(self) -> usize {
        (self.0 >> 48) as usize
    }
}

/// One mipmap level, without gaps between its rows. Layers and a cube's faces count as depth.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageLevel {
    pub address: u64,
    pub extent: [u32; 3],
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ImageView {
    pub format: Format,
    pub levels: Vec<ImageLevel>,
    /// The address of three texels: transparent black, opaque black and white.
    pub borders: u64,
}

/// These are in the order of `VkSamplerAddressMode`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum EdgeMode {
    Repeat,
    Mirror,
    Clamp,
    Border,
    MirrorOnce,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Sampler {
    pub magnifies_linearly: bool,
    pub minifies_linearly: bool,
    pub blends_levels: bool,
    pub edges: [EdgeMode; 3],
    /// An index into [`ImageView::borders`].
    pub border: u8,
    pub bias: f32,
    pub level_range: [f32; 2],
    pub anisotropy: f32,
    /// A `VkCompareOp`, whose three bits stand for less, equal and greater.
    pub comparison: u8,
    pub is_normalised: bool,
}

impl ImageLevel {
    pub fn texels(&self) -> u64 {
        self.extent.iter().fold(1, |count, &extent| count.saturating_mul(extent.into()))
    }

    /// Returns the address of a texel, if that lies inside.
    #[inline]
    pub fn locate(&self, place: [i64; 3]) -> Option<u64> {
        let [width, height, _] = self.extent.map(u64::from);
        let [x, y, z] = place.map(|at| at as u64);
        let index = z.wrapping_mul(height).wrapping_add(y).wrapping_mul(width).wrapping_add(x);
        let is_inside = (0..3).all(|axis| (place[axis] as u64) < self.extent[axis].into());
        is_inside.then(|| self.address.wrapping_add(index.wrapping_mul(TEXEL_BYTES)))
    }
}
