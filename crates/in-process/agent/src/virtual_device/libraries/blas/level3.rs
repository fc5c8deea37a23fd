//! Products of matrices of which one is symmetric, Hermitian or triangular.

use super::super::call::Outcome;
use super::super::element::{Number, times};
use super::super::matrix::{Matrix, Storage, Transform};
use super::super::product::Product;
use super::structured::{Structure, StructuredMatrix};
use super::{ALL, Blas, COMPLEX, Family};
use warpstep_agent_protocol::arena::Arena;

pub const FAMILIES: &[Family] = &[
    (ALL, "symm", symmetric_product),
    (COMPLEX, "hemm", symmetric_product),
    (ALL, "trmm trsm trsmBatched", triangular),
    (ALL, "syrk syr2k syrkx", update),
    (COMPLEX, "herk her2k herkx", update),
];

type Apply = fn(&StructuredMatrix, &[Number]) -> Vec<Number>;

/// A square matrix that is applied to another from the left or from the right.
#[derive(Clone, Copy)]
struct Application {
    structure: Structure,
    transform: Transform,
    is_right: bool,
    apply: Apply,
}

impl Application {
    /// Sets `c` to `alpha` times what `a` makes of `b`, plus `beta` times `c`.
    fn run(self, arena: &Arena, [a, b, c]: [Matrix; 3], [alpha, beta]: [Number; 2]) {
        if alpha == Number::ZERO {
            return c.accumulate(arena, beta, |_, _| alpha);
        }
        // From the right, the transposed matrix works on each row.
        let side = Transform { transposes: self.is_right, conjugates: false };
        let transform = Transform { transposes: self.transform.transposes != self.is_right, ..self.transform };
        let square = StructuredMatrix::load(arena, a, self.structure, transform);
        let entries = b.load(arena);
        let (length, count) = side.order(b.rows, b.columns);
        let line = |line| {
            (0..length)
                .map(|at| side.order(at, line))
                .map(|(row, column)| entries[column * b.rows + row])
                .collect::<Vec<_>>()
        };
        let results: Vec<_> = (0..count).map(|index| (self.apply)(&square, &line(index))).collect();
        c.accumulate(arena, beta, |row, column| {
            let (at, line) = side.order(row, column);
            times(alpha, results[line][at])
        });
    }
}

impl Blas<'_> {
    /// Takes the square matrix for another of this shape.
    fn square(&mut self, shape: (usize, usize), is_right: bool, is_upper: bool) -> Outcome<Matrix> {
        let order = if is_right { shape.1 } else { shape.0 };
        self.triangle("a", order, is_upper, Storage::Full, order)
    }
}

fn symmetric_product(call: &mut Blas<'_>) -> Outcome {
    let is_right = call.is_right()?;
    let is_upper = call.is_upper()?;
    let shape = (call.size("m")?, call.size("n")?);
    let alpha = call.factor()?;
    let a = call.square(shape, is_right, is_upper).map(|a| call.reads(a))?;
    let b = call.matrix("b", shape).map(|b| call.reads(b))?;
    let beta = call.factor()?;
    let c = call.matrix("c", shape).map(|c| call.writes(c))?;
    call.reads_scaled(c, beta);
    let application = Application {
        structure: call.symmetry(),
        transform: Transform::ALL[0],
        is_right,
        apply: StructuredMatrix::times,
    };
    call.submit(move |arena| application.run(arena, [a, b, c], [alpha, beta].map(|scalar| scalar.get(arena))))
}

fn triangular(call: &mut Blas<'_>) -> Outcome {
    let is_right = call.is_right()?;
    let is_upper = call.is_upper()?;
    let transform = call.transform()?;
    let structure = call.diagonal()?;
    let shape = (call.size("m")?, call.size("n")?);
    let alpha = call.factor()?;
    let a = call.square(shape, is_right, is_upper)?;
    let b = call.matrix("b", shape)?;
    let multiplies = call.stem == "trmm";
    let c = if multiplies { Some(call.matrix("c", shape)?) } else { None };
    let distance = call.distance();
    let count = call.batch_count()?;
    let [a, b] = [a, b].map(|first| call.members(first, distance, count));
    let batch: Vec<_> =
        a?.into_iter().zip(b?).map(|(a, b)| [call.reads(a), call.reads(b), call.writes(c.unwrap_or(b))]).collect();
    let apply: Apply = if multiplies { StructuredMatrix::times } else { StructuredMatrix::solve };
    let application = Application { structure, transform, is_right, apply };
    call.submit(move |arena| {
        batch.iter().for_each(|&member| application.run(arena, member, [alpha.get(arena), Number::ZERO]))
    })
}

pub fn make_diagonal_real(arena: &Arena, matrix: Matrix, is_hermitian: bool) {
    for column in (0..matrix.columns).filter(|_| is_hermitian) {
        let entries = matrix.column(arena, column);
        let first = matrix.rows_in(column).start;
        matrix.write_column(arena, column, |row| {
            if row == column { entries[row - first].re.into() } else { entries[row - first] }
        });
    }
}

fn update(call: &mut Blas<'_>) -> Outcome {
    let is_hermitian = call.symmetry() == Structure::Hermitian;
    let adds_mirror = call.stem.ends_with("2k");
    let has_two = !call.stem.ends_with("rk");
    let is_upper = call.is_upper()?;
    let transposes = call.transform()?.transposes;
    let [n, k] = [call.size("n")?, call.size("k")?];
    let first = Transform { transposes, conjugates: is_hermitian && transposes };
    let second = Transform { transposes: !transposes, conjugates: is_hermitian && !transposes };
    call.has_real_scalar = is_hermitian && !has_two;
    let alpha = call.factor()?;
    let a = call.matrix("a", first.order(n, k)).map(|a| call.reads(a))?;
    let b = if has_two { call.matrix("b", first.order(n, k)).map(|b| call.reads(b))? } else { a };
    call.has_real_scalar = is_hermitian;
    let beta = call.factor()?;
    let c = call.triangle("c", n, is_upper, Storage::Full, n).map(|c| call.writes(c))?;
    call.reads_scaled(c, beta);
    let mirror = Transform { transposes: true, conjugates: is_hermitian };
    call.submit(move |arena| {
        let alpha = alpha.get(arena);
        let product = Product::of(arena, [(a, first), (b, second)]);
        let term = |row, column| product.scaled(alpha, row, column);
        c.accumulate(arena, beta.get(arena), |row, column| {
            if adds_mirror { term(row, column) + mirror.entry(term(column, row)) } else { term(row, column) }
        });
        make_diagonal_real(arena, c, is_hermitian);
    })
}
