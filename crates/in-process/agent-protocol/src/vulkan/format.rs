//! The values that an image's format can hold.
//!
//! On the virtual GPU, every texel is four words as a shader sees them, so a format only says how writes are rounded.

use half::f16;
use serde::{Deserialize, Serialize};

/// Red, green, blue and alpha, as floats or as integers. Depth and stencil count as red.
pub type Texel = [u32; 4];
pub const TEXEL_BYTES: u64 = 16;
/// This NaN fills an attachment whose contents Vulkan leaves undefined.
pub const UNDEFINED: u32 = 0x7FC0_DEAD;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Numbers {
    Unorm,
    Snorm,
    /// Alpha is as in `Unorm`. The colours are held as linear values.
    Srgb,
    Uint,
    Sint,
    Float,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Format {
    pub numbers: Numbers,
    /// The width of each channel, or 0 if the format lacks it.
    pub bits: [u8; 4],
}

pub fn to_srgb(linear: f32) -> f32 {
    if linear <= 0.003_130_8 { linear * 12.92 } else { 1.055 * linear.powf(1.0 / 2.4) - 0.055 }
}

pub fn from_srgb(encoded: f32) -> f32 {
    if encoded <= 0.04045 { encoded / 12.92 } else { ((encoded + 0.055) / 1.055).powf(2.4) }
}

/// Drivers round otherwise, so two floats count as the same if they differ by no more than a thousandth of the larger,
/// or of 1 if both are smaller.
pub fn is_rounding(a: f32, b: f32) -> bool {
    (a - b).abs() <= 1e-3 * a.abs().max(b.abs()).max(1.0) && a.is_finite() && b.is_finite()
}

impl Format {
    /// The format as one word, which is how it passes through a shader's registers.
    pub fn to_word(self) -> u64 {
        u64::from(u32::from_le_bytes(self.bits)) | (self.numbers as u64) << 32
    }

    pub fn from_word(word: u64) -> Option<Format> {
        use Numbers::*;
        let numbers = *[Unorm, Snorm, Srgb, Uint, Sint, Float].get((word >> 32) as usize)?;
        Some(Format { numbers, bits: (word as u32).to_le_bytes().map(|bits| bits.min(32)) })
    }

    pub fn is_integer(self) -> bool {
        matches!(self.numbers, Numbers::Uint | Numbers::Sint)
    }

    pub fn one(self) -> u32 {
        if self.is_integer() { 1 } else { 1f32.to_bits() }
    }

    /// The largest value that a channel stores as an integer.
    #[inline]
    pub fn largest(self, channel: usize) -> u32 {
        let bits = self.bits[channel].clamp(1, 32) - u8::from(matches!(self.numbers, Numbers::Snorm | Numbers::Sint));
        ((1u64 << bits) - 1) as u32
    }

    /// Returns the nearest value that a channel can hold.
    #[inline]
    pub fn round_channel(self, channel: usize, word: u32) -> u32 {
        let (value, largest) = (f32::from_bits(word), self.largest(channel));
        let fraction = |value: f32, lowest: f32| {
            let within = if value.is_nan() { 0.0 } else { value.clamp(lowest, 1.0) };
            let steps = f64::from(within) * f64::from(largest);
            ((steps + 0.5f64.copysign(steps)) as i64 as f64 / f64::from(largest)) as f32
        };
        match (self.numbers, self.bits[channel]) {
            (_, 0) => u32::from(channel == 3) * self.one(),
            (Numbers::Uint, _) => word.min(largest),
            (Numbers::Sint, _) => (word as i32).clamp(!largest as i32, largest as i32) as u32,
            (Numbers::Srgb, _) if channel < 3 => from_srgb(fraction(to_srgb(value), 0.0)).to_bits(),
            (Numbers::Unorm | Numbers::Srgb, _) => fraction(value, 0.0).to_bits(),
            (Numbers::Snorm, _) => fraction(value, -1.0).to_bits(),
            (Numbers::Float, 16) => f16::from_f32(value).to_f32().to_bits(),
            // The smaller floats are halves without a sign, and without their last bits.
            (Numbers::Float, bits @ ..16) => {
                let half = f16::from_f32(if value < 0.0 { 0.0 } else { value.abs() }).to_bits();
                f16::from_bits(half >> (15 - bits) << (15 - bits)).to_f32().to_bits()
            }
            (Numbers::Float, _) => word,
        }
    }

    pub fn round(self, texel: Texel) -> Texel {
        std::array::from_fn(|channel| self.round_channel(channel, texel[channel]))
    }

    /// Whether two texels differ by no more than rounding, which for a small format is two of its steps.
    pub fn is_close(self, a: Texel, b: Texel) -> bool {
        (0..4).all(|channel| {
            let [x, y] = [a, b].map(|texel| f32::from_bits(texel[channel]));
            let steps = |x: f32, y: f32| (x - y).abs() * self.largest(channel) as f32;
            a[channel] == b[channel]
                || match (self.numbers, self.bits[channel]) {
                    (Numbers::Uint | Numbers::Sint, _) => false,
                    (Numbers::Srgb, _) if channel < 3 => steps(to_srgb(x), to_srgb(y)) < 2.5,
                    (Numbers::Float, bits @ ..32) => {
                        let mantissa = i32::from(bits.min(15)) - 5;
                        (x - y).abs() <= 2.5 * 0.5f32.powi(mantissa) * x.abs().max(y.abs()).max(1.0)
                            || (x.is_nan() && y.is_nan())
                    }
                    (Numbers::Float, _) => is_rounding(x, y) || (x.is_nan() && y.is_nan()),
                    _ => steps(x, y) < 2.5 || is_rounding(x, y),
                }
        })
    }

    /// Writes the channels that the format has.
    pub fn text(self, texel: Texel) -> String {
        let channel = |channel: usize| match self.numbers {
            _ if texel[channel] == UNDEFINED => "undefined".into(),
            Numbers::Uint => texel[channel].to_string(),
            Numbers::Sint => (texel[channel] as i32).to_string(),
            _ => f32::from_bits(texel[channel]).to_string(),
        };
        format!("({})", (0..4).filter(|&index| self.bits[index] > 0).map(channel).collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_is_clamped_and_rounded_and_missing_channels_are_filled_in() {
        let round = |numbers, bits, texel: [f32; 4]| Format { numbers, bits }.round(texel.map(f32::to_bits));
        let floats = |texel: [f32; 4]| texel.map(f32::to_bits);
        assert_eq!(round(Numbers::Unorm, [8, 8, 2, 0], [2.0, f32::NAN, 0.4, 0.0]), floats([1.0, 0.0, 1.0 / 3.0, 1.0]));
        assert_eq!(
            round(Numbers::Snorm, [8, 8, 0, 0], [-3.0, -0.1, 9.0, 9.0]),
            floats([-1.0, -13.0 / 127.0, 0.0, 1.0])
        );
        assert_eq!(round(Numbers::Float, [11, 11, 10, 0], [-1.0, 1.02, 1.02, 0.0]), floats([0.0, 1.015625, 1.0, 1.0]));
        let signed = Format { numbers: Numbers::Sint, bits: [8, 8, 0, 0] };
        assert_eq!(signed.round([300, -300i32 as u32, 5, 5]), [127, -128i32 as u32, 0, 1]);
        assert_eq!(Format::from_word(signed.to_word()), Some(signed));
    }
}
