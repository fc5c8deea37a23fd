//! Products and sums of general matrices, alone and in batches.

use super::super::call::{Failure, Outcome};
use super::super::element::{Number, times};
use super::super::matrix::Matrix;
use super::super::product::{Product, scalar_type};
use super::{ALL, Blas, COMPLEX, Family, UNTYPED};

pub const FAMILIES: &[Family] = &[
    ("H S D C Z", "gemm gemmBatched gemmStridedBatched", product),
    (COMPLEX, "gemm3m", product),
    ("S C", "gemmEx", product),
    (UNTYPED, "GemmEx GemmBatchedEx GemmStridedBatchedEx", product),
    (ALL, "geam", sum),
    (ALL, "dgmm", scale_by_diagonal),
];

impl Blas<'_> {
    /// Takes a matrix of a product, with its type in the `Ex` routines and its distance in the strided ones.
    fn factor_matrix(&mut self, name: &str, shape: (usize, usize)) -> Outcome<(Matrix, Option<i64>)> {
        let address = self.word();
        let element = if self.stem.ends_with("Ex") { self.call.element()? } else { self.element };
        let leading = self.at_least(&format!("ld{name}"), shape.0.max(1))?;
        Ok((Matrix::full(address, element, shape, leading), self.distance()))
    }
}

fn product(call: &mut Blas<'_>) -> Outcome {
    let transforms = [call.transform()?, call.transform()?];
    let [m, n, k] = [call.size("m")?, call.size("n")?, call.size("k")?];
    let alpha = call.word();
    let a = call.factor_matrix("a", transforms[0].order(m, k))?;
    let b = call.factor_matrix("b", transforms[1].order(k, n))?;
    let beta = call.word();
    let c = call.factor_matrix("c", (m, n))?;
    let count = call.batch_count()?;
    let elements = [a, b, c].map(|(matrix, _)| matrix.element);
    let scalar = match call.stem {
        "gemmEx" => scalar_type(0, elements)?,
        stem if stem.ends_with("Ex") => scalar_type(call.enumerator(), elements)?,
        _ => call.element,
    };
    if elements[0].size() == 1 && elements[0] != super::Element::I8 {
        return Err(super::super::product::NOT_SUPPORTED);
    }
    let [a, b, c] =
        [a, b, c].map(|(first, distance)| call.members(first, distance, if m.min(n) == 0 { 0 } else { count }));
    let [alpha, beta] = [call.scalar_at(alpha, scalar)?, call.scalar_at(beta, scalar)?];
    let batch: Vec<_> = a?.into_iter().zip(b?).zip(c?).collect();
    for &((a, b), c) in &batch {
        call.reads_scaled(a, alpha);
        call.reads_scaled(b, alpha);
        call.reads_scaled(c, beta);
        call.writes(c);
    }
    call.submit(move |arena| {
        let [alpha, beta] = [alpha, beta].map(|scalar| scalar.get(arena));
        for &((a, b), c) in &batch {
            if alpha == Number::ZERO {
                c.accumulate(arena, beta, |_, _| alpha);
                continue;
            }
            let product = Product::of(arena, [(a, transforms[0]), (b, transforms[1])]);
            c.accumulate(arena, beta, |row, column| product.scaled(alpha, row, column));
        }
    })
}

fn sum(call: &mut Blas<'_>) -> Outcome {
    let transforms = [call.transform()?, call.transform()?];
    let shape = (call.size("m")?, call.size("n")?);
    let mut terms = Vec::new();
    for (name, transform) in ["a", "b"].into_iter().zip(transforms) {
        let factor = call.factor()?;
        let matrix = call.matrix(name, transform.order(shape.0, shape.1))?;
        call.reads_scaled(matrix, factor);
        terms.push((factor, matrix, transform));
    }
    let c = call.matrix("c", shape).map(|c| call.writes(c))?;
    if terms
        .iter()
        .any(|(_, term, transform)| term.address == c.address && (transform.transposes || term.leading != c.leading))
    {
        return Err(Failure::Argument(
            "C is also an input, which is transposed or has another leading dimension".into(),
        ));
    }
    call.submit(move |arena| {
        let mut sums = vec![Number::ZERO; c.rows * c.columns];
        for &(factor, matrix, transform) in terms.iter().filter(|(factor, ..)| factor.get(arena) != Number::ZERO) {
            let factor = factor.get(arena);
            for (index, value) in matrix.load(arena).into_iter().enumerate() {
                let (row, column) = transform.order(index % matrix.rows, index / matrix.rows);
                sums[column * c.rows + row] += times(factor, transform.entry(value));
            }
        }
        c.store(arena, &sums);
    })
}

fn scale_by_diagonal(call: &mut Blas<'_>) -> Outcome {
    let is_right = call.is_right()?;
    let shape = (call.size("m")?, call.size("n")?);
    let a = call.matrix("a", shape).map(|a| call.reads(a))?;
    let x = Matrix::vector(call.word(), a.element, if is_right { shape.1 } else { shape.0 }, call.integer());
    call.reads(x);
    let c = call.matrix("c", shape).map(|c| call.writes(c))?;
    call.submit(move |arena| {
        let [a, x] = [a, x].map(|matrix| matrix.load(arena));
        c.accumulate(arena, Number::ZERO, |row, column| {
            times(a[column * c.rows + row], x[if is_right { column } else { row }])
        });
    })
}
