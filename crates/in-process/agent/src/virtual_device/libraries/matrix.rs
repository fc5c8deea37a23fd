//! Vectors and matrices in device memory, in each of the ways in which BLAS stores them.

use super::element::{Element, Number};
use std::ops::Range;
use warpstep_agent_protocol::arena::Arena;
use warpstep_agent_protocol::{Operand, OperandUse};

#[derive(Clone, Copy, PartialEq)]
pub enum Storage {
    Full,
    /// Each diagonal is a row of the array.
    Band,
    /// The columns of a triangle follow each other without gaps.
    Packed,
}

/// Distances count elements.
#[derive(Clone, Copy)]
pub struct Matrix {
    /// The address of the first row and column.
    pub address: u64,
    pub element: Element,
    pub rows: usize,
    pub columns: usize,
    /// The distances from one row to the next, and from one column to the next.
    pub step: i64,
    pub leading: usize,
    pub storage: Storage,
    /// How many diagonals are stored below the main one, and above it.
    pub below: usize,
    pub above: usize,
}

/// What is done to a matrix before it is used.
#[derive(Clone, Copy, PartialEq)]
pub struct Transform {
    pub transposes: bool,
    pub conjugates: bool,
}

impl Transform {
    /// The values of `cublasOperation_t` and `cusparseOperation_t`.
    pub const ALL: [Transform; 3] = [
        Transform { transposes: false, conjugates: false },
        Transform { transposes: true, conjugates: false },
        Transform { transposes: true, conjugates: true },
    ];

    pub fn order<T>(self, row: T, column: T) -> (T, T) {
        if self.transposes { (column, row) } else { (row, column) }
    }

    pub fn entry(self, value: Number) -> Number {
        if self.conjugates { value.conj() } else { value }
    }
}

impl Matrix {
    pub fn full(address: u64, element: Element, (rows, columns): (usize, usize), leading: usize) -> Matrix {
        Matrix {
            address,
            element,
            rows,
            columns,
            step: 1,
            leading,
            storage: Storage::Full,
            below: rows,
            above: columns,
        }
    }

    /// A matrix whose rows, and not its columns, are contiguous.
    pub fn by_rows(address: u64, element: Element, shape: (usize, usize), leading: usize) -> Matrix {
        Matrix { step: leading as i64, ..Matrix::full(address, element, shape, 1) }
    }

    /// As in BLAS, a vector with a negative step begins at the end of its memory.
    pub fn vector(address: u64, element: Element, length: usize, step: i64) -> Matrix {
        let vector = Matrix { step, ..Matrix::full(address, element, (length, 1), 0) };
        vector.shifted((length as i64 - 1).max(0).wrapping_mul(step.min(0)).wrapping_neg())
    }

    pub fn shifted(self, distance: i64) -> Matrix {
        Matrix { address: self.address.wrapping_add_signed(distance.wrapping_mul(self.element.size() as i64)), ..self }
    }

    pub fn is_whole(self) -> bool {
        self.storage == Storage::Full && self.below >= self.rows && self.above >= self.columns
    }

    pub fn rows_in(self, column: usize) -> Range<usize> {
        column.saturating_sub(self.above).min(self.rows)..(column + self.below + 1).min(self.rows)
    }

    fn address_of(self, row: usize, column: usize) -> u64 {
        let distance = match self.storage {
            Storage::Full => {
                (row as i64).wrapping_mul(self.step).wrapping_add(column.wrapping_mul(self.leading) as i64)
            }
            Storage::Band => (self.above + row - column + column * self.leading) as i64,
            Storage::Packed if self.below == 0 => (row + column * (column + 1) / 2) as i64,
            Storage::Packed => (row + (2 * self.rows - column - 1) * column / 2) as i64,
        };
        self.shifted(distance).address
    }

    pub fn operand(self, usage: OperandUse) -> Option<Operand> {
        let size = self.element.size() as u64;
        let last_column = self.columns.min(self.rows + self.above).checked_sub(1).filter(|_| self.rows > 0)?;
        if self.storage != Storage::Full {
            let start = self.address_of(0, 0);
            let last = self.address_of(self.rows_in(last_column).end - 1, last_column);
            return Operand::strided(usage, start, last.wrapping_sub(start) + size, &[]);
        }
        let axes = [(self.rows, self.step.unsigned_abs()), (self.columns, self.leading as u64)];
        let lowest = self.address_of(if self.step < 0 { self.rows - 1 } else { 0 }, 0);
        Operand::strided(
            usage,
            lowest,
            size,
            &axes.map(|(count, distance)| (count as u64, distance.saturating_mul(size))),
        )
    }

    /// Appends the stored entries of a column.
    pub fn read_column<T>(self, arena: &Arena, column: usize, out: &mut Vec<T>, convert: impl Fn(Number) -> T) {
        let rows = self.rows_in(column);
        let size = self.element.size();
        let mut bytes = vec![0; rows.len() * size];
        if self.step == 1 && !rows.is_empty() {
            arena.read(self.address_of(rows.start, column), &mut bytes);
        } else {
            rows.zip(bytes.chunks_exact_mut(size))
                .for_each(|(row, entry)| arena.read(self.address_of(row, column), entry));
        }
        self.element.specialise(
            #[inline(always)]
            |element| out.extend(bytes.chunks_exact(element.size()).map(|entry| convert(element.decode(entry)))),
        );
    }

    pub fn column(self, arena: &Arena, column: usize) -> Vec<Number> {
        let mut entries = Vec::new();
        self.read_column(arena, column, &mut entries, |value| value);
        entries
    }

    /// Writes the stored entries of a column, given the row of each.
    #[inline(always)]
    pub fn write_column(self, arena: &Arena, column: usize, value: impl Fn(usize) -> Number) {
        let rows = self.rows_in(column);
        let size = self.element.size();
        let mut bytes = vec![0; rows.len() * size];
        self.element.specialise(
            #[inline(always)]
            |element| {
                rows.clone()
                    .zip(bytes.chunks_exact_mut(element.size()))
                    .for_each(|(row, entry)| element.encode(value(row), entry))
            },
        );
        if self.step == 1 && !rows.is_empty() {
            arena.write(self.address_of(rows.start, column), &bytes);
        } else {
            rows.zip(bytes.chunks_exact(size))
                .for_each(|(row, entry)| arena.write(self.address_of(row, column), entry));
        }
    }

    /// Returns the stored entries, column after column.
    pub fn load(self, arena: &Arena) -> Vec<Number> {
        (0..self.columns).flat_map(|column| self.column(arena, column)).collect()
    }

    /// Writes a whole matrix or a vector, given column after column.
    pub fn store(self, arena: &Arena, values: &[Number]) {
        (0..self.columns).for_each(|column| self.write_column(arena, column, |row| values[column * self.rows + row]));
    }

    /// Sets each stored entry to `beta` times itself plus a value. If `beta` is zero, the old entries are not read.
    pub fn accumulate(self, arena: &Arena, beta: Number, value: impl Fn(usize, usize) -> Number) {
        for column in 0..self.columns {
            if beta == Number::ZERO {
                self.write_column(arena, column, |row| value(row, column));
                continue;
            }
            let old = self.column(arena, column);
            let first = self.rows_in(column).start;
            self.write_column(arena, column, |row| value(row, column) + super::element::times(beta, old[row - first]));
        }
    }
}
