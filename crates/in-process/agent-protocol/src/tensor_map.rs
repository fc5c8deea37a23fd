//! The contents of a `CUtensorMap` on the virtual GPU. CUDA keeps the real layout opaque, so this one is our own.
//!
//! A kernel may build a map from zeroed memory with `tensormap.replace`, so the layout has no signature.

pub const SIZE: usize = 128;
pub const MAX_RANK: usize = 5;

/// Where a field lies, and the bytes of each of its elements.
#[derive(Clone, Copy)]
pub struct MapField {
    pub offset: usize,
    pub size: usize,
}

pub const ADDRESS: MapField = MapField { offset: 0, size: 8 };
/// A real GPU's map has bits set here. Libraries clear some of them, to work around a fault of the driver.
const UNUSED: MapField = MapField { offset: 8, size: 8 };
/// The strides in bytes of all dimensions but the first.
pub const STRIDES: MapField = MapField { offset: 16, size: 8 };
pub const EXTENTS: MapField = MapField { offset: 48, size: 4 };
/// For im2col, these are the channels of a pixel and the pixels of a column.
pub const BOX: MapField = MapField { offset: 68, size: 2 };
pub const STEPS: MapField = MapField { offset: 78, size: 1 };
/// This is one less than the number of dimensions.
pub const RANK: MapField = MapField { offset: 83, size: 1 };
/// The types are numbered as `tensormap.replace` numbers them.
pub const ELEMENT: MapField = MapField { offset: 84, size: 1 };
pub const INTERLEAVE: MapField = MapField { offset: 85, size: 1 };
pub const SWIZZLE: MapField = MapField { offset: 86, size: 1 };
pub const FILLS_NAN: MapField = MapField { offset: 87, size: 1 };
pub const IS_IM2COL: MapField = MapField { offset: 88, size: 1 };
/// How far the corners of im2col's bounding box lie from those of the image, as signed numbers.
pub const LOWER_CORNER: MapField = MapField { offset: 90, size: 2 };
pub const UPPER_CORNER: MapField = MapField { offset: 96, size: 2 };

/// The bytes that are repeated in an element outside the tensor, if the map asks for a NaN there.
pub const NAN_FILL: u16 = 0x7FF7;

/// The bytes of each type of element.
pub const ELEMENT_SIZES: [u64; 13] = [1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2, 4, 4];

#[derive(Clone, Copy)]
pub struct TensorMap(pub [u8; SIZE]);

impl TensorMap {
    pub fn get(&self, field: MapField, index: usize) -> u64 {
        let mut bytes = [0; 8];
        bytes[..field.size].copy_from_slice(&self.0[field.offset + index * field.size..][..field.size]);
        u64::from_le_bytes(bytes)
    }

    pub fn set(&mut self, field: MapField, values: impl IntoIterator<Item = u64>) {
        for (place, value) in self.0[field.offset..].chunks_mut(field.size).zip(values) {
            place.copy_from_slice(&value.to_le_bytes()[..field.size]);
        }
    }

    pub fn rank(&self) -> usize {
        self.get(RANK, 0) as usize + 1
    }

    /// An extent of 2^32 is stored as 0.
    pub fn extent(&self, axis: usize) -> u64 {
        u64::from((self.get(EXTENTS, axis) as u32).wrapping_sub(1)) + 1
    }

    /// Whether every field is in its range, so that a copy through the map has a small and known size.
    pub fn is_well_formed(&self) -> bool {
        let largest_box: &[u64] = if self.get(IS_IM2COL, 0) != 0 { &[256, 1024] } else { &[256; MAX_RANK] };
        self.get(UNUSED, 0) == 0
            && self.rank() <= MAX_RANK
            && self.get(ELEMENT, 0) < ELEMENT_SIZES.len() as u64
            && self.get(SWIZZLE, 0) <= 3
            && (0..self.rank()).all(|axis| (1..=8).contains(&self.get(STEPS, axis)))
            && (0..self.rank()).zip(largest_box).all(|(axis, &largest)| (1..=largest).contains(&self.get(BOX, axis)))
    }
}
