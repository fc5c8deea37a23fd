//! The routines on a matrix and vectors. The second letter of a stem says how the matrix is stored.

use super::super::call::{Outcome, Scalar};
use super::super::element::{Number, times};
use super::super::matrix::{Matrix, Storage, Transform};
use super::structured::{Structure, StructuredMatrix};
use super::{ALL, Blas, COMPLEX, Family, REAL};

pub const FAMILIES: &[Family] = &[
    (ALL, "gemv gbmv gemvBatched gemvStridedBatched", general_product),
    (ALL, "symv", symmetric_product),
    (REAL, "sbmv spmv", symmetric_product),
    (COMPLEX, "hemv hbmv hpmv", symmetric_product),
    (ALL, "trmv tbmv tpmv trsv tbsv tpsv", triangular),
    (REAL, "ger", general_update),
    (COMPLEX, "geru gerc", general_update),
    (ALL, "syr syr2", symmetric_update),
    (REAL, "spr spr2", symmetric_update),
    (COMPLEX, "her her2 hpr hpr2", symmetric_update),
];

impl Blas<'_> {
    fn storage(&self) -> Storage {
        match self.stem.as_bytes()[1] {
            b'b' => Storage::Band,
            b'p' => Storage::Packed,
            _ => Storage::Full,
        }
    }

    pub(super) fn symmetry(&self) -> Structure {
        if self.stem.starts_with('h') { Structure::Hermitian } else { Structure::Symmetric }
    }

    pub(super) fn diagonal(&mut self) -> Outcome<Structure> {
        self.choice("the kind of diagonal", &[Structure::Plain, Structure::UnitDiagonal])
    }

    /// Takes the order of a square matrix, and returns it with the number of stored diagonals beside the main one.
    fn order(&mut self) -> Outcome<(usize, usize)> {
        let order = self.size("n")?;
        Ok((order, if self.storage() == Storage::Band { self.size("k")? } else { order }))
    }

    /// Submits `y = alpha * a * x + beta * y` for each member of a batch.
    fn multiply(
        &mut self,
        batch: Vec<[Matrix; 3]>,
        structure: Structure,
        transform: Transform,
        [alpha, beta]: [Scalar; 2],
    ) -> Outcome {
        for &[a, x, y] in &batch {
            self.reads(a);
            self.reads(x);
            self.reads_scaled(y, beta);
            self.writes(y);
        }
        self.submit(move |arena| {
            let [alpha, beta] = [alpha, beta].map(|scalar| scalar.get(arena));
            for &[a, x, y] in &batch {
                let product = StructuredMatrix::load(arena, a, structure, transform).times(&x.load(arena));
                y.accumulate(
                    arena,
                    beta,
                    |row, _| if alpha == Number::ZERO { alpha } else { times(alpha, product[row]) },
                );
            }
        })
    }
}

fn general_product(call: &mut Blas<'_>) -> Outcome {
    let transform = call.transform()?;
    let shape = (call.size("m")?, call.size("n")?);
    let diagonals = if call.storage() == Storage::Band { Some((call.size("kl")?, call.size("ku")?)) } else { None };
    let alpha = call.factor()?;
    let (outputs, inputs) = transform.order(shape.0, shape.1);
    let a = match diagonals {
        Some((below, above)) => call.band(shape, below, above)?,
        None => call.matrix("a", shape)?,
    };
    let a = (a, call.distance());
    let x = (call.vector("x", inputs)?, call.distance());
    let beta = call.factor()?;
    let y = (call.vector("y", outputs)?, call.distance());
    let count = if outputs.min(inputs) == 0 { 0 } else { call.batch_count()? };
    let [a, x, y] = [a, x, y].map(|(first, distance)| call.members(first, distance, count));
    let batch = a?.into_iter().zip(x?).zip(y?).map(|((a, x), y)| [a, x, y]).collect();
    call.multiply(batch, Structure::Plain, transform, [alpha, beta])
}

fn symmetric_product(call: &mut Blas<'_>) -> Outcome {
    let is_upper = call.is_upper()?;
    let (order, diagonals) = call.order()?;
    let alpha = call.factor()?;
    let a = call.triangle("a", order, is_upper, call.storage(), diagonals)?;
    let x = call.vector("x", order)?;
    let beta = call.factor()?;
    let y = call.vector("y", order)?;
    call.multiply(vec![[a, x, y]], call.symmetry(), Transform::ALL[0], [alpha, beta])
}

fn triangular(call: &mut Blas<'_>) -> Outcome {
    let is_upper = call.is_upper()?;
    let transform = call.transform()?;
    let structure = call.diagonal()?;
    let (order, diagonals) = call.order()?;
    let a = call.triangle("a", order, is_upper, call.storage(), diagonals).map(|a| call.reads(a))?;
    let x = call.vector("x", order).map(|x| call.updates(x))?;
    let apply = if call.stem.ends_with("sv") { StructuredMatrix::solve } else { StructuredMatrix::times };
    call.submit(move |arena| {
        x.store(arena, &apply(&StructuredMatrix::load(arena, a, structure, transform), &x.load(arena)))
    })
}

fn general_update(call: &mut Blas<'_>) -> Outcome {
    let shape = (call.size("m")?, call.size("n")?);
    let alpha = call.factor()?;
    let x = call.vector("x", shape.0).map(|x| call.reads(x))?;
    let y = call.vector("y", shape.1).map(|y| call.reads(y))?;
    let a = call.matrix("a", shape).map(|a| call.updates(a))?;
    let transform = Transform { transposes: true, conjugates: call.stem == "gerc" };
    call.submit(move |arena| {
        let alpha = alpha.get(arena);
        let [x, y] = [x, y].map(|vector| vector.load(arena));
        a.accumulate(arena, Number::ONE, |row, column| times(times(alpha, x[row]), transform.entry(y[column])));
    })
}

fn symmetric_update(call: &mut Blas<'_>) -> Outcome {
    let is_hermitian = call.symmetry() == Structure::Hermitian;
    let has_two = call.stem.ends_with('2');
    call.has_real_scalar = is_hermitian && !has_two;
    let is_upper = call.is_upper()?;
    let order = call.size("n")?;
    let alpha = call.factor()?;
    let x = call.vector("x", order).map(|x| call.reads(x))?;
    let y = if has_two { call.vector("y", order).map(|y| call.reads(y))? } else { x };
    let a = call.triangle("a", order, is_upper, call.storage(), order).map(|a| call.updates(a))?;
    let mirror = Transform { transposes: true, conjugates: is_hermitian };
    call.submit(move |arena| {
        let alpha = alpha.get(arena);
        let [x, y] = [x, y].map(|vector| vector.load(arena));
        let term = |row: usize, column: usize| times(times(alpha, x[row]), mirror.entry(y[column]));
        a.accumulate(arena, Number::ONE, |row, column| {
            if has_two { term(row, column) + mirror.entry(term(column, row)) } else { term(row, column) }
        });
        super::level3::make_diagonal_real(arena, a, is_hermitian);
    })
}
