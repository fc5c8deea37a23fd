//! The routines on vectors. Unlike the other levels, they take a negative length for 0, and an increment of 0.

use super::super::call::{Failure, Outcome, Scalar};
use super::super::element::{Element, Number, times};
use super::super::matrix::Matrix;
use super::{ALL, Blas, COMPLEX, Family, REAL, UNTYPED};
use warpstep_agent_protocol::OperandUse;

pub const FAMILIES: &[Family] = &[
    (ALL, "axpy", axpy),
    ("S D C Z Cs Zd", "scal", scale),
    (ALL, "copy swap", copy),
    (REAL, "dot", dot),
    (COMPLEX, "dotu dotc", dot),
    ("S D Sc Dz", "nrm2 asum", norm),
    ("Is Id Ic Iz", "amax amin", extreme),
    ("S D C Z Cs Zd", "rot", rotate),
    (REAL, "rotm", rotate_modified),
    (UNTYPED, "AxpyEx", axpy),
    (UNTYPED, "ScalEx", scale),
    (UNTYPED, "DotEx DotcEx", dot),
    (UNTYPED, "Nrm2Ex", norm),
];

impl Blas<'_> {
    fn length(&mut self) -> usize {
        self.integer().max(0) as usize
    }

    /// Takes an address, which in the `Ex` routines is followed by its type.
    fn typed_address(&mut self, otherwise: Element) -> Outcome<(u64, Element)> {
        let address = self.word();
        let element = if self.stem.ends_with("Ex") { self.call.element()? } else { otherwise };
        if element.size() > 1 { Ok((address, element)) } else { Err(super::super::product::NOT_SUPPORTED) }
    }

    fn alpha(&mut self) -> Outcome<Scalar> {
        let (address, element) =
            self.typed_address(if self.has_real_scalar { self.element.real() } else { self.element })?;
        self.scalar_at(address, element)
    }

    fn any_vector(&mut self, length: usize) -> Outcome<Matrix> {
        let (address, element) = self.typed_address(self.element)?;
        Ok(Matrix::vector(address, element, length, self.integer()))
    }

    /// For these routines, a vector whose increment is not positive is empty.
    fn forward_vector(&mut self, length: usize) -> Outcome<Matrix> {
        self.any_vector(length).map(|vector| Matrix { rows: if vector.step > 0 { length } else { 0 }, ..vector })
    }
}

fn axpy(call: &mut Blas<'_>) -> Outcome {
    let length = call.length();
    let alpha = call.alpha()?;
    let x = call.any_vector(length).map(|x| call.reads(x))?;
    let y = call.any_vector(length).map(|y| call.updates(y))?;
    call.submit(move |arena| {
        let alpha = alpha.get(arena);
        let x = x.load(arena);
        y.accumulate(arena, Number::ONE, |row, _| times(alpha, x[row]));
    })
}

fn scale(call: &mut Blas<'_>) -> Outcome {
    let length = call.length();
    let alpha = call.alpha()?;
    let x = call.forward_vector(length).map(|x| call.updates(x))?;
    call.submit(move |arena| {
        let alpha = alpha.get(arena);
        x.store(arena, &x.load(arena).into_iter().map(|value| times(alpha, value)).collect::<Vec<_>>())
    })
}

fn copy(call: &mut Blas<'_>) -> Outcome {
    let length = call.length();
    let x = call.any_vector(length)?;
    let y = call.any_vector(length).map(|y| call.writes(y))?;
    let swaps = call.stem == "swap";
    call.uses(x.operand(if swaps { OperandUse::Write } else { OperandUse::Move }));
    call.submit(move |arena| {
        let old = swaps.then(|| y.load(arena));
        y.store(arena, &x.load(arena));
        old.into_iter().for_each(|old| x.store(arena, &old));
    })
}

fn dot(call: &mut Blas<'_>) -> Outcome {
    let length = call.length();
    let x = call.any_vector(length).map(|x| call.reads(x))?;
    let y = call.any_vector(length).map(|y| call.reads(y))?;
    let (result, element) = call.typed_address(x.element)?;
    let conjugates = matches!(call.stem, "dotc" | "DotcEx");
    call.submit_scalar(result, element, move |arena| {
        x.load(arena).into_iter().zip(y.load(arena)).map(|(x, y)| times(if conjugates { x.conj() } else { x }, y)).sum()
    })
}

fn norm(call: &mut Blas<'_>) -> Outcome {
    let length = call.length();
    let x = call.forward_vector(length).map(|x| call.reads(x))?;
    let (result, element) = call.typed_address(x.element.real())?;
    let is_sum = call.stem == "asum";
    call.submit_scalar(result, element, move |arena| {
        let add = |sum: f64, value: Number| if is_sum { sum + value.l1_norm() } else { sum.hypot(value.norm()) };
        x.load(arena).into_iter().fold(0.0, add).into()
    })
}

/// Finds the first position, counted from 1, of the largest or the smallest magnitude.
fn extreme(call: &mut Blas<'_>) -> Outcome {
    let length = call.length();
    let x = call.forward_vector(length).map(|x| call.reads(x))?;
    let sign = if call.stem == "amax" { -1.0 } else { 1.0 };
    let result = call.word();
    let element = if call.has_long_sizes { Element::I64 } else { Element::I32 };
    call.submit_scalar(result, element, move |arena| {
        let ranks = x.load(arena).into_iter().map(|value| sign * value.l1_norm()).zip(1u32..);
        ranks.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(0.0, |(_, position)| position.into()).into()
    })
}

fn rotated(call: &mut Blas<'_>) -> Outcome<[Matrix; 2]> {
    let length = call.length();
    Ok([call.any_vector(length)?, call.any_vector(length)?].map(|vector| call.updates(vector)))
}

/// Multiplies each pair of elements by a matrix of two rows.
fn mix(arena: &warpstep_agent_protocol::arena::Arena, vectors: [Matrix; 2], matrix: [[Number; 2]; 2]) {
    let [x, y] = vectors.map(|vector| vector.load(arena));
    for (vector, [of_x, of_y]) in vectors.into_iter().zip(matrix) {
        vector.write_column(arena, 0, |row| times(of_x, x[row]) + times(of_y, y[row]));
    }
}

fn rotate(call: &mut Blas<'_>) -> Outcome {
    let vectors = rotated(call)?;
    let cosine = call.scalar(vectors[0].element.real())?;
    let sine = call.factor()?;
    call.submit(move |arena| {
        let [cosine, sine] = [cosine, sine].map(|scalar| scalar.get(arena));
        mix(arena, vectors, [[cosine, sine], [-sine.conj(), cosine]]);
    })
}

fn rotate_modified(call: &mut Blas<'_>) -> Outcome {
    let vectors = rotated(call)?;
    let element = call.element;
    let address = call.word();
    let parameter = |index: u64| call.scalar_at(address + index * element.size() as u64, element);
    let parameters = (0..5).map(parameter).collect::<Result<Vec<_>, Failure>>()?;
    call.submit(move |arena| {
        let [flag, h11, h21, h12, h22] = std::array::from_fn(|index| parameters[index].get(arena));
        let one = Number::ONE;
        match flag.re as i32 {
            -1 => mix(arena, vectors, [[h11, h12], [h21, h22]]),
            0 => mix(arena, vectors, [[one, h12], [h21, one]]),
            1 => mix(arena, vectors, [[h11, one], [-one, h22]]),
            _ => {}
        }
    })
}
