//! Reads the texels of Vulkan's formats. A format's name spells out its layout, so there is no table of them here.

use super::Refusal;
use ash::vk::{self, ImageAspectFlags as Aspect};
use half::f16;
use std::sync::LazyLock;
use warpstep_agent_protocol::vulkan::{Format, Numbers, Texel, from_srgb};

/// A compressed block is this many texels wide and high.
const BLOCK: usize = 4;

static SRGB: LazyLock<[f32; 256]> = LazyLock::new(|| std::array::from_fn(|byte| from_srgb(byte as f32 / 255.0)));

#[derive(Debug, Clone, Copy, PartialEq)]
enum Storage {
    Plain,
    /// The channels are integers, which a shader sees as floats.
    Scaled {
        is_signed: bool,
    },
    SharedExponent,
    /// The number is that of BC1 to BC7.
    Compressed(u8),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TexelLayout {
    pub format: Format,
    /// The size of a texel, or of a compressed block.
    pub bytes: usize,
    /// The position of each channel's lowest bit.
    shifts: [u32; 4],
    storage: Storage,
}

pub fn aspects_of(format: vk::Format) -> Aspect {
    use vk::Format as F;
    match format {
        F::D16_UNORM | F::X8_D24_UNORM_PACK32 | F::D32_SFLOAT => Aspect::DEPTH,
        F::S8_UINT => Aspect::STENCIL,
        F::D16_UNORM_S8_UINT | F::D24_UNORM_S8_UINT | F::D32_SFLOAT_S8_UINT => Aspect::DEPTH | Aspect::STENCIL,
        _ => Aspect::COLOR,
    }
}

/// Returns the name of a format in which one aspect of this one is copied to a buffer.
fn name_of_copy(format: vk::Format, aspect: Aspect) -> String {
    let name = format!("{format:?}");
    match aspect {
        Aspect::STENCIL => "R8_UINT".into(),
        Aspect::DEPTH if name.contains("D16") => "R16_UNORM".into(),
        Aspect::DEPTH if name.contains("D24") => "X8R24_UNORM_PACK32".into(),
        Aspect::DEPTH => "R32_SFLOAT".into(),
        _ => name,
    }
}

fn parse(name: &str) -> Option<TexelLayout> {
    let words: Vec<_> = name.split('_').collect();
    let is_block = words.last() == Some(&"BLOCK");
    let (numbers, mut storage) = match *words.get(if is_block { words.len() - 2 } else { 1 })? {
        "UNORM" => (Numbers::Unorm, Storage::Plain),
        "SNORM" => (Numbers::Snorm, Storage::Plain),
        "SRGB" => (Numbers::Srgb, Storage::Plain),
        "UINT" => (Numbers::Uint, Storage::Plain),
        "SINT" => (Numbers::Sint, Storage::Plain),
        "SFLOAT" | "UFLOAT" => (Numbers::Float, Storage::Plain),
        kind @ ("USCALED" | "SSCALED") => (Numbers::Float, Storage::Scaled { is_signed: kind == "SSCALED" }),
        _ => return None,
    };
    if is_block {
        let number = words[0].strip_prefix("BC")?.trim_end_matches('H').parse().ok()?;
        let bits = match number {
            4 => [8, 0, 0, 0],
            5 => [8, 8, 0, 0],
            6 => [16, 16, 16, 0],
            _ => [8, 8, 8, if words[1] == "RGB" { 0 } else { 8 }],
        };
        // The first shift of such a block says whether its numbers have a sign.
        let shifts = [u32::from(name.contains("SNORM") || name.contains("SFLOAT")), 0, 0, 0];
        let bytes = if matches!(number, 1 | 4) { 8 } else { 16 };
        return Some(TexelLayout {
            format: Format { numbers, bits },
            bytes,
            shifts,
            storage: Storage::Compressed(number),
        });
    }
    let widths =
        words[0].split(char::is_alphabetic).skip(1).map(|width| width.parse::<u8>().ok().filter(|&it| it <= 32));
    let mut channels: Vec<_> =
        words[0].chars().filter(char::is_ascii_alphabetic).zip(widths.collect::<Option<Vec<_>>>()?).collect();
    // A packed format names its highest bits first.
    if words.get(2).is_some_and(|word| word.starts_with("PACK")) {
        channels.reverse();
    }
    let (mut bits, mut shifts, mut end) = ([0; 4], [0; 4], 0);
    for (letter, width) in channels {
        match "RGBA".find(letter) {
            Some(channel) if bits[channel] == 0 => (bits[channel], shifts[channel]) = (width, end),
            None if letter == 'E' => storage = Storage::SharedExponent,
            None if letter == 'X' => {}
            _ => return None,
        }
        end += u32::from(width);
    }
    Some(TexelLayout { format: Format { numbers, bits }, bytes: end as usize / 8, shifts, storage })
        .filter(|it| (1..=16).contains(&it.bytes))
}

impl TexelLayout {
    pub fn new(format: vk::Format, aspect: Aspect) -> Result<TexelLayout, Refusal> {
        parse(&name_of_copy(format, aspect)).ok_or_else(|| format!("the format {format:?}"))
    }

    /// How many texels the unit of storage is wide and high.
    pub fn block(&self) -> usize {
        if let Storage::Compressed(_) = self.storage { BLOCK } else { 1 }
    }

    pub fn slice_bytes(&self, [width, height, _]: [u32; 3]) -> usize {
        (width as usize).div_ceil(self.block()) * (height as usize).div_ceil(self.block()) * self.bytes
    }

    /// Reads a texel that is not compressed.
    #[inline]
    pub fn texel(&self, bytes: &[u8]) -> Texel {
        let all = bytes[..self.bytes].iter().rfold(0u128, |all, &byte| all << 8 | u128::from(byte));
        let format = self.format;
        std::array::from_fn(|channel| {
            let bits = u32::from(format.bits[channel]);
            if bits == 0 {
                return u32::from(channel == 3) * format.one();
            }
            let top = ((all >> self.shifts[channel]) as u32) << (32 - bits);
            let (unsigned, signed) = (top >> (32 - bits), top as i32 >> (32 - bits));
            let fraction = |value: f64| (value / f64::from(format.largest(channel))) as f32;
            f32::to_bits(match (self.storage, format.numbers) {
                (Storage::Scaled { is_signed }, _) => {
                    if is_signed {
                        signed as f32
                    } else {
                        unsigned as f32
                    }
                }
                (Storage::SharedExponent, _) => unsigned as f32 * 2f32.powi((all >> 27) as i32 - 24),
                (_, Numbers::Uint) => return unsigned,
                (_, Numbers::Sint) => return signed as u32,
                (_, Numbers::Float) if bits == 32 => return unsigned,
                (_, Numbers::Float) => f16::from_bits((unsigned << 15u32.saturating_sub(bits)) as u16).to_f32(),
                (_, Numbers::Srgb) if channel < 3 => SRGB[unsigned as usize % 256],
                (_, Numbers::Snorm) => fraction(signed.into()).max(-1.0),
                _ => fraction(unsigned.into()),
            })
        })
    }

    fn decompress(&self, number: u8, block: &[u8]) -> [Texel; BLOCK * BLOCK] {
        let is_signed = self.shifts[0] == 1;
        let (mut bytes, mut floats) = ([0; 4 * BLOCK * BLOCK], [0.0; 3 * BLOCK * BLOCK]);
        match number {
            1 => bcdec_rs::bc1(block, &mut bytes, 4 * BLOCK),
            2 => bcdec_rs::bc2(block, &mut bytes, 4 * BLOCK),
            3 => bcdec_rs::bc3(block, &mut bytes, 4 * BLOCK),
            4 => bcdec_rs::bc4_float(block, &mut floats, BLOCK, is_signed),
            5 => bcdec_rs::bc5_float(block, &mut floats, 2 * BLOCK, is_signed),
            6 => bcdec_rs::bc6h_float(block, &mut floats, 3 * BLOCK, is_signed),
            _ => bcdec_rs::bc7(block, &mut bytes, 4 * BLOCK),
        }
        let plain = TexelLayout { bytes: 4, shifts: [0, 8, 16, 24], storage: Storage::Plain, ..*self };
        std::array::from_fn(|index| match usize::from(number).checked_sub(3).filter(|count| (1..=3).contains(count)) {
            Some(count) => [0, 1, 2, 3]
                .map(|it| if it < count { floats[count * index + it] } else { f32::from(it == 3) }.to_bits()),
            None => plain.texel(&bytes[4 * index..]),
        })
    }

    /// Reads one layer of an image, or one slice of a volume.
    pub fn slice(&self, bytes: &[u8], [width, height, _]: [u32; 3]) -> Vec<Texel> {
        let units = bytes.chunks_exact(self.bytes);
        let Storage::Compressed(number) = self.storage else { return units.map(|it| self.texel(it)).collect() };
        let blocks: Vec<_> = units.map(|block| self.decompress(number, block)).collect();
        let (width, height) = (width as usize, height as usize);
        let texel = |(x, y): (usize, usize)| {
            blocks[y / BLOCK * width.div_ceil(BLOCK) + x / BLOCK][y % BLOCK * BLOCK + x % BLOCK]
        };
        (0..width * height).map(|index| texel((index % width, index / width))).collect()
    }
}

#[test]
fn texels_are_read_as_the_specification_lays_them_out() {
    use vk::Format as F;
    let cases: [(F, Aspect, &[u8], [f32; 4]); 8] = [
        (F::B8G8R8A8_UNORM, Aspect::COLOR, &[255, 0, 51, 255], [0.2, 0.0, 1.0, 1.0]),
        (F::R5G6B5_UNORM_PACK16, Aspect::COLOR, &[0x1F, 0], [0.0, 0.0, 1.0, 1.0]),
        (F::A2B10G10R10_SNORM_PACK32, Aspect::COLOR, &[0, 2, 0, 0x40], [-1.0, 0.0, 0.0, 1.0]),
        (F::R16G16_SSCALED, Aspect::COLOR, &[0xFE, 0xFF, 7, 0], [-2.0, 7.0, 0.0, 1.0]),
        (F::B10G11R11_UFLOAT_PACK32, Aspect::COLOR, &[0xC0, 3, 0, 0x80], [1.0, 0.0, 2.0, 1.0]),
        (F::E5B9G9R9_UFLOAT_PACK32, Aspect::COLOR, &[0, 1, 0, 0x80], [1.0, 0.0, 0.0, 1.0]),
        (F::D24_UNORM_S8_UINT, Aspect::DEPTH, &[255, 255, 255, 9], [1.0, 0.0, 0.0, 1.0]),
        (F::BC1_RGB_UNORM_BLOCK, Aspect::COLOR, &[0, 0xF8, 0, 0, 0, 0, 0, 0], [1.0, 0.0, 0.0, 1.0]),
    ];
    for (format, aspect, bytes, expected) in cases {
        assert_eq!(
            TexelLayout::new(format, aspect).unwrap().slice(bytes, [1; 3]),
            [expected.map(f32::to_bits)],
            "{format:?}"
        );
    }
    for format in
        [F::R64_SFLOAT, F::G8B8G8R8_422_UNORM, F::ASTC_4X4_SRGB_BLOCK, F::G8_B8R8_2PLANE_420_UNORM, F::from_raw(999)]
    {
        assert!(TexelLayout::new(format, Aspect::COLOR).is_err(), "{format:?}");
    }
}
