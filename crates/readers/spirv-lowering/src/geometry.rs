//! Lowers the operations on whole vectors and matrices. A matrix's scalars lie column by column.

use crate::emit::{ZERO, float};
use crate::function::{Lowering, Scalars};
use warpstep_ir::Operation::{self, *};
use warpstep_ir::outcome::LESS;
use warpstep_ir::{MemoryOrder, Rounding, Src, Type};
use warpstep_spirv::{GlslStd450Op as Glsl, Id, Instruction, Opcode, Result, SequenceKind, Shape, malformed};

type Columns = Vec<Scalars>;

fn transposed(columns: &Columns) -> Columns {
    let rows = columns.first().map_or(0, Vec::len);
    (0..rows).map(|row| columns.iter().map(|column| column[row]).collect()).collect()
}

/// The matrix without one column and one row.
fn minor(columns: &Columns, column: usize, row: usize) -> Columns {
    let mut rest = columns.clone();
    rest.remove(column);
    rest.iter_mut().for_each(|column| _ = column.remove(row));
    rest
}

impl Lowering<'_, '_> {
    /// A vector counts as one column.
    fn columns(&mut self, id: Id) -> Result<Columns> {
        let scalars = self.scalars(id)?;
        let count = match self.shader.type_of(id)?.shape {
            Shape::Sequence { kind: SequenceKind::Matrix, length, .. } => length as usize,
            _ => 1,
        };
        match scalars.len() / count {
            rows @ 1..=4 => Ok(scalars.chunks_exact(rows).map(<[Src]>::to_vec).collect()),
            _ => malformed(format!("%{id} is no vector or matrix")),
        }
    }

    fn pairwise(&mut self, operation: Operation, ty: Type, left: &[Src], right: &[Src]) -> Scalars {
        left.iter().zip(right.iter().cycle()).map(|(&a, &b)| self.apply(operation, ty, &[a, b])).collect()
    }

    pub fn dot(&mut self, ty: Type, left: &[Src], right: &[Src]) -> Src {
        let products = self.pairwise(Multiply, ty, left, right);
        self.fold(Add, ty, &products)
    }

    fn length(&mut self, ty: Type, vector: &[Src]) -> Src {
        let square = self.dot(ty, vector, vector);
        self.apply(SquareRoot, ty, &[square])
    }

    pub fn matrix(&mut self, opcode: Opcode, instruction: &Instruction) -> Result<Option<Scalars>> {
        use Opcode::*;
        let (first, second) = match (opcode, &instruction.operands[..]) {
            (Transpose, &[matrix]) => return Ok(Some(transposed(&self.columns(matrix)?).concat())),
            (Dot | OuterProduct | VectorTimesMatrix | MatrixTimesVector | MatrixTimesMatrix, &[a, b]) => (a, b),
            _ => return Ok(None),
        };
        let (ty, left, right) = (self.shader.type_of(first)?.scalar()?, self.columns(first)?, self.columns(second)?);
        let rows = if matches!(opcode, Dot | VectorTimesMatrix) { left } else { transposed(&left) };
        let columns = if opcode == OuterProduct { transposed(&right) } else { right };
        let pairs = columns.iter().flat_map(|column| rows.iter().map(move |row| (row, column)));
        Ok(Some(pairs.map(|(row, column)| self.dot(ty, row, column)).collect()))
    }

    fn cofactor(&mut self, ty: Type, columns: &Columns, column: usize, row: usize) -> Src {
        let value = self.determinant(ty, &minor(columns, column, row));
        if (column + row) % 2 == 1 { self.apply(Negate, ty, &[value]) } else { value }
    }

    fn determinant(&mut self, ty: Type, columns: &Columns) -> Src {
        if let [only] = &columns[..] {
            return only[0];
        }
        let cofactors: Vec<_> = (0..columns.len()).map(|row| self.cofactor(ty, columns, 0, row)).collect();
        self.dot(ty, &columns[0], &cofactors)
    }

    /// Lowers the functions of GLSL.std.450 that take or give more than one number at a time.
    pub fn geometry(&mut self, function: Glsl, ty: Type, operands: &[Id]) -> Result<Option<Scalars>> {
        Ok(Some(match (function, operands) {
            (Glsl::Determinant | Glsl::MatrixInverse, &[matrix]) => {
                let columns = self.columns(matrix)?;
                let size = columns.len();
                if size < 2 || columns[0].len() != size {
                    return malformed("a matrix is not square");
                }
                let determinant = self.determinant(ty, &columns);
                if function == Glsl::Determinant {
                    return Ok(Some(vec![determinant]));
                }
                let adjugate: Vec<_> =
                    (0..size * size).map(|at| self.cofactor(ty, &columns, at % size, at / size)).collect();
                self.pairwise(Divide, ty, &adjugate, &[determinant])
            }
            (Glsl::Modf | Glsl::ModfStruct | Glsl::Frexp | Glsl::FrexpStruct, &[value, ref pointer @ ..]) => {
                let values = self.scalars(value)?;
                let (fractions, whole): (Scalars, Scalars) = match function {
                    Glsl::Modf | Glsl::ModfStruct => {
                        let whole: Vec<_> = values.iter().map(|&value| self.round(ty, Rounding::Zero, value)).collect();
                        (self.pairwise(Subtract, ty, &values, &whole), whole)
                    }
                    _ if ty == Type::F32 => values.into_iter().map(|value| self.split_exponent(value)).unzip(),
                    _ => return Ok(None),
                };
                let &[pointer] = pointer else { return Ok(Some([fractions, whole].concat())) };
                let pointer = self.pointer(pointer)?;
                self.store(&pointer, &whole, MemoryOrder::default()).map(|()| fractions)?
            }
            (
                Glsl::Length
                | Glsl::Distance
                | Glsl::Normalize
                | Glsl::Cross
                | Glsl::FaceForward
                | Glsl::Reflect
                | Glsl::Refract,
                _,
            ) => {
                let vectors = operands.iter().map(|&id| self.scalars(id)).collect::<Result<Vec<_>>>()?;
                self.on_vectors(function, ty, &vectors)?
            }
            _ => return Ok(None),
        }))
    }

    fn on_vectors(&mut self, function: Glsl, ty: Type, vectors: &[Scalars]) -> Result<Scalars> {
        Ok(match (function, vectors) {
            (Glsl::Length, [vector]) => vec![self.length(ty, vector)],
            (Glsl::Distance, [from, to]) => {
                let difference = self.pairwise(Subtract, ty, from, to);
                vec![self.length(ty, &difference)]
            }
            (Glsl::Normalize, [vector]) => {
                let length = self.length(ty, vector);
                self.pairwise(Divide, ty, vector, &[length])
            }
            (Glsl::Cross, [a, b]) if a.len() == 3 && b.len() == 3 => {
                let turned = |vector: &Scalars, by: usize| [0, 1, 2].map(|axis| vector[(axis + by) % 3]);
                let [left, right] = [1, 2].map(|by| self.pairwise(Multiply, ty, &turned(a, by), &turned(b, 3 - by)));
                self.pairwise(Subtract, ty, &left, &right)
            }
            (Glsl::FaceForward, [normal, incident, reference]) => {
                let cosine = self.dot(ty, reference, incident);
                let is_facing = self.apply(Compare(LESS), ty, &[cosine, ZERO]);
                let sign = self.select(ty, is_facing, float(ty, 1.0), float(ty, -1.0));
                self.pairwise(Multiply, ty, normal, &[sign])
            }
            (Glsl::Reflect, [incident, normal]) => {
                let cosine = self.dot(ty, normal, incident);
                let twice = self.apply(Add, ty, &[cosine, cosine]);
                let along = self.pairwise(Multiply, ty, normal, &[twice]);
                self.pairwise(Subtract, ty, incident, &along)
            }
            (Glsl::Refract, [incident, normal, ratio]) if let [ratio] = ratio[..] => {
                self.refract(ty, incident, normal, ratio)
            }
            _ => return malformed(format!("{function:?} has the wrong operands")),
        })
    }

    fn refract(&mut self, ty: Type, incident: &[Src], normal: &[Src], ratio: Src) -> Scalars {
        let one = float(ty, 1.0);
        let cosine = self.dot(ty, normal, incident);
        let cosine_squared = self.apply(Multiply, ty, &[cosine, cosine]);
        let sine_squared = self.apply(Subtract, ty, &[one, cosine_squared]);
        let bent = self.fold(Multiply, ty, &[ratio, ratio, sine_squared]);
        let rest = self.apply(Subtract, ty, &[one, bent]);
        let is_reflected = self.apply(Compare(LESS), ty, &[rest, ZERO]);
        // The root of a negative number would be reported as a NaN, though it is not used.
        let positive = self.apply(Max, ty, &[rest, ZERO]);
        let root = self.apply(SquareRoot, ty, &[positive]);
        let factor = self.apply(MultiplyAdd, ty, &[ratio, cosine, root]);
        let (scaled, along) =
            (self.pairwise(Multiply, ty, incident, &[ratio]), self.pairwise(Multiply, ty, normal, &[factor]));
        let refracted = self.pairwise(Subtract, ty, &scaled, &along);
        refracted.into_iter().map(|value| self.select(ty, is_reflected, ZERO, value)).collect()
    }
}
