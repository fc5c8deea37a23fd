//! Tensor-core products, and the layout of the matrices that a warp holds in its registers.

use crate::{Fp8Format, Reg, Src, Type};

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
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MatrixElement {
    Plain(Type),
    Tf32,
    Fp8(Fp8Format),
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
