//! Finds the elements of the factors that are not simply in registers: those in shared memory, and sparse ones.

use crate::storage::Registers;
use warpstep_gpu_interface::WARP_SIZE;
use warpstep_ir::{CHUNK_BYTES, Fragment, MatrixDescriptor, MatrixProduct, WARPGROUP_WARPS};

/// The rows of a matrix in shared memory that one warp multiplies.
#[derive(Clone, Copy)]
pub struct SharedFactor {
    descriptor: MatrixDescriptor,
    pub is_transposed: bool,
    first_row: u32,
    pub fragment: Fragment,
}

impl SharedFactor {
    /// Factor 0 or 1 of a product, as the warp of this index sees it, if it is in shared memory.
    pub fn of(product: &MatrixProduct, which: usize, warp: u32, registers: &Registers<'_>) -> Option<SharedFactor> {
        let operands = product.warpgroup?;
        let matrix = [operands.a, Some(operands.b)][which]?;
        let fragment = product.from[which].0;
        Some(SharedFactor {
            descriptor: MatrixDescriptor(registers.get(matrix.descriptor, 0)),
            is_transposed: matrix.is_transposed,
            first_row: if which == 0 { warp % WARPGROUP_WARPS * fragment.rows as u32 } else { 0 },
            fragment,
        })
    }

    /// How many elements a chunk has. They run down a column if the matrix is transposed, and otherwise along a row.
    pub fn chunk_length(&self) -> usize {
        8 * CHUNK_BYTES as usize / self.fragment.element.bits()
    }

    /// The row and column of the first element of each chunk, and the chunk's shared address.
    pub fn chunks(self) -> impl Iterator<Item = (usize, usize, u32)> {
        let [down, along] = if self.is_transposed { [self.chunk_length(), 1] } else { [1, self.chunk_length()] };
        (0..self.fragment.rows).step_by(down).flat_map(move |row| {
            (0..self.fragment.columns).step_by(along).map(move |column| {
                let byte = (column * self.fragment.element.bits() / 8) as u32;
                (row, column, self.descriptor.address(self.is_transposed, self.first_row + row as u32, byte))
            })
        })
    }
}

/// The column of the whole matrix in which an element of a sparse one belongs.
///
/// A row is cut into groups of four units, of which two are kept, and each has a 2-bit index in the metadata. A unit has
/// 16 bits for wide elements and 8 bits for narrow ones, so it may hold half an element or two.
pub fn dense_column(kept: Fragment, metadata: &[u32; WARP_SIZE], selector: u8, row: usize, column: usize) -> usize {
    let bits = kept.element.bits();
    let unit_bits = bits.clamp(8, 16);
    let unit = column * bits / unit_bits;
    let holders = kept.columns * bits / unit_bits / 8;
    let (holder, field) = match unit_bits {
        16 => (unit / 8, row / 8 * 8 + unit % 8),
        _ => (unit / 16 * 2 + row / 8, unit % 16),
    };
    let lane = row % 8 * 4 + (usize::from(selector) * holders + holder) % 4;
    let index = (metadata[lane] >> (2 * field)) as usize % 4;
    ((unit / 2 * 4 + index) * unit_bits + column * bits % unit_bits) / bits
}
