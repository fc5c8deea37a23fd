//! Tensor-core products, and the layout of the matrices that a warp holds in its registers.

use crate::{Reg, SmallFloat, Src, Type};

/// `to = a * transpose(b) + c`.
#[derive(Debug, Clone, PartialEq)]
pub struct MatrixProduct {
    /// The layout and the registers of `a`, `b` and `c`.
    pub from: [(Fragment, Vec<Src>); 3],
    pub result: Fragment,
    pub to: Vec<Reg>,
    /// Single bits are combined with exclusive or, instead of multiplied.
    pub is_xor: bool,
    pub saturates: bool,
    /// With this, `a` holds only the half of its elements that are not zero.
    pub sparsity: Option<Sparsity>,
    pub warpgroup: Option<WarpgroupOperands>,
}

/// Says where in their rows the elements of a sparse matrix belong.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sparsity {
    pub metadata: Src,
    /// Which lanes of each four hold the metadata, if not all do.
    pub selector: u8,
}

pub const WARPGROUP_WARPS: u32 = 4;

/// What a product has if four warps compute it together, each for 16 rows.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct WarpgroupOperands {
    /// A factor that is in shared memory has no registers.
    pub a: Option<SharedMatrix>,
    pub b: SharedMatrix,
    /// Unless this is true, `c` counts as zero.
    pub accumulates: Src,
    pub negates: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct SharedMatrix {
    /// A [`MatrixDescriptor`].
    pub descriptor: Src,
    /// Adjacent elements belong to adjacent rows, and not to one row.
    pub is_transposed: bool,
}

/// The start, strides and swizzle of a matrix in shared memory, packed as `wgmma` takes them.
#[derive(Clone, Copy)]
pub struct MatrixDescriptor(pub u64);

/// Matrices in shared memory are laid out, and swizzled, in units of this many bytes.
pub const CHUNK_BYTES: u32 = 16;

/// Moves a chunk within its `span` of 16 to 128 bytes, by the number of its 128-byte line counted from `first_line`.
#[inline(always)]
pub fn swizzle(address: u32, span: u32, first_line: u32) -> u32 {
    address ^ ((address >> 7).wrapping_sub(first_line) * CHUNK_BYTES) & (span - CHUNK_BYTES)
}

impl MatrixDescriptor {
    /// The shared address of a byte of a row. Only matrices of 16-bit elements can be transposed.
    #[inline(always)]
    pub fn address(self, is_transposed: bool, row: u32, byte: u32) -> u32 {
        let [start, leading, stride] =
            [0, 16, 32].map(|position| (self.0 >> position) as u32 % (1 << 14) * CHUNK_BYTES);
        let span = [CHUNK_BYTES, 128, 64, 32][(self.0 >> 62) as usize];
        // An atom is eight lines of `span` bytes.
        let (line, along) = if is_transposed { (byte / 2, row * 2 + byte % 2) } else { (row, byte) };
        let [across_step, along_step] =
            if is_transposed && span == CHUNK_BYTES { [leading, stride] } else { [stride, leading] };
        let offset = line / 8 * across_step + line % 8 * span + along / span * along_step + along % span;
        swizzle(start + offset, span, (self.0 >> 49) as u32 % 8)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MatrixElement {
    Plain(Type),
    Tf32,
    Fp8(SmallFloat),
    Int4 { is_signed: bool },
    Bit,
}

/// The layout of a matrix across a warp. The matrix is cut into tiles of 8 rows, numbered downwards first. Four lanes
/// share a row of a tile, and each holds a run of adjacent elements.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Fragment {
    pub element: MatrixElement,
    pub rows: usize,
    pub columns: usize,
    pub run_length: usize,
}

impl MatrixElement {
    #[inline]
    pub fn bits(self) -> usize {
        match self {
            MatrixElement::Plain(ty) => ty.bits() as usize,
            MatrixElement::Tf32 => 32,
            MatrixElement::Fp8(_) => 8,
            MatrixElement::Int4 { .. } => 4,
            MatrixElement::Bit => 1,
        }
    }

    #[inline]
    pub fn per_register(self) -> usize {
        (32 / self.bits()).max(1)
    }
}

impl Fragment {
    /// How many elements each lane needs to hold all tiles; 0 unless the tiles are whole.
    #[inline]
    pub fn per_lane(self) -> usize {
        let is_whole = self.rows.is_multiple_of(8) && self.columns.is_multiple_of(4 * self.run_length);
        if is_whole { self.rows * self.columns / 32 } else { 0 }
    }

    /// The row and column of a lane's element. Elements past the last tile repeat the first.
    #[inline]
    pub fn position(self, lane: usize, index: usize) -> (usize, usize) {
        let tile = index % self.per_lane() / self.run_length;
        let tiles_down = self.rows / 8;
        (
            lane / 4 + tile % tiles_down * 8,
            (lane % 4 + tile / tiles_down * 4) * self.run_length + index % self.run_length,
        )
    }
}
