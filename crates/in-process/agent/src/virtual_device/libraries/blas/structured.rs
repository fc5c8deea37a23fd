//! Multiplies a vector by a matrix of which only a part is stored, and solves triangular systems.

use super::super::element::{Number, over, times};
use super::super::matrix::{Matrix, Transform};
use warpstep_agent_protocol::arena::Arena;

/// What the entries that are not stored are.
#[derive(Clone, Copy, PartialEq)]
pub enum Structure {
    /// They are zero.
    Plain,
    /// They are zero, and the diagonal is taken for ones.
    UnitDiagonal,
    Symmetric,
    Hermitian,
}

pub struct StructuredMatrix {
    matrix: Matrix,
    /// The stored entries of each column, after any conjugation.
    columns: Vec<Vec<Number>>,
    structure: Structure,
    transposes: bool,
}

impl StructuredMatrix {
    pub fn load(arena: &Arena, matrix: Matrix, structure: Structure, transform: Transform) -> StructuredMatrix {
        let load_column = |column| {
            let entry = |(value, row): (Number, usize)| match structure {
                Structure::UnitDiagonal if row == column => Number::ONE,
                Structure::Hermitian if row == column => value.re.into(),
                _ => transform.entry(value),
            };
            matrix.column(arena, column).into_iter().zip(matrix.rows_in(column)).map(entry).collect()
        };
        let columns = (0..matrix.columns).map(load_column).collect();
        StructuredMatrix { matrix, columns, structure, transposes: transform.transposes }
    }

    fn entries(&self, column: usize) -> impl Iterator<Item = (usize, Number)> {
        self.matrix.rows_in(column).zip(self.columns[column].iter().copied())
    }

    pub fn times(&self, x: &[Number]) -> Vec<Number> {
        let mut y = vec![Number::ZERO; if self.transposes { self.matrix.columns } else { self.matrix.rows }];
        for column in 0..self.matrix.columns {
            for (row, value) in self.entries(column) {
                let (to, from) = if self.transposes { (column, row) } else { (row, column) };
                y[to] += times(value, x[from]);
                match self.structure {
                    Structure::Symmetric if to != from => y[from] += times(value, x[to]),
                    Structure::Hermitian if to != from => y[from] += times(value.conj(), x[to]),
                    _ => {}
                }
            }
        }
        y
    }

    /// Returns the vector that this triangle turns into `x`.
    pub fn solve(&self, x: &[Number]) -> Vec<Number> {
        let mut x = x.to_vec();
        let goes_forward = (self.matrix.above == 0) != self.transposes;
        for step in 0..x.len() {
            let column = if goes_forward { step } else { x.len() - 1 - step };
            let diagonal = self.columns[column][column - self.matrix.rows_in(column).start];
            let others = self.entries(column).filter(|&(row, _)| row != column);
            if self.transposes {
                x[column] = over(x[column] - others.map(|(row, value)| times(value, x[row])).sum::<Number>(), diagonal);
            } else {
                let solved = over(x[column], diagonal);
                x[column] = solved;
                others.for_each(|(row, value)| x[row] -= times(value, solved));
            }
        }
        x
    }
}
