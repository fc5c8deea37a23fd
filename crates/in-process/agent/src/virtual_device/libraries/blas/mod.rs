//! cuBLAS: its handles, and what its three levels of routines share.

mod general;
mod level1;
mod level2;
mod level3;
mod structured;

use super::call::{Call, Failure, Outcome, Scalar};
use super::element::Element;
use super::matrix::{Matrix, Storage, Transform};
use super::{Routines, find, objects};
use crate::virtual_device::api::copy_rows;
use std::ops::{Deref, DerefMut};
use warpstep_agent_protocol::Rows;

/// The version that is reported, 13.0.0.
const VERSION: i32 = 130_000;

#[derive(Clone, Default)]
pub struct Handle {
    stream: u64,
    pointer_mode: u32,
    /// The mode of the arithmetic and of atomics, and the number of SMs to use. They change nothing here.
    hints: [u32; 3],
}

fn set_hint<const INDEX: usize>(call: &mut Call) -> Outcome {
    objects::change(call.word(), |handle: &mut Handle| handle.hints[INDEX] = call.enumerator())
}

fn get_hint<const INDEX: usize>(call: &mut Call) -> Outcome {
    objects::get::<Handle>(call.word()).and_then(|handle| call.give(handle.hints[INDEX]))
}

pub const MANAGEMENT: &Routines<Call> = &[
    ("Create", |call| call.give(objects::create(Handle::default()))),
    ("Destroy", |call| objects::destroy::<Handle>(call.word())),
    ("GetVersion", |call| {
        call.skip(1);
        call.give(VERSION)
    }),
    ("SetStream", |call| objects::change(call.word(), |handle: &mut Handle| handle.stream = call.word())),
    ("GetStream", |call| objects::get::<Handle>(call.word()).and_then(|handle| call.give(handle.stream))),
    ("SetPointerMode", |call| {
        let handle = call.word();
        let mode = call.choice("the pointer mode", &[0, 1])?;
        objects::change(handle, |handle: &mut Handle| handle.pointer_mode = mode)
    }),
    ("GetPointerMode", |call| objects::get::<Handle>(call.word()).and_then(|handle| call.give(handle.pointer_mode))),
    ("SetMathMode", set_hint::<0>),
    ("GetMathMode", get_hint::<0>),
    ("SetAtomicsMode", set_hint::<1>),
    ("GetAtomicsMode", get_hint::<1>),
    ("SetSmCountTarget", set_hint::<2>),
    ("GetSmCountTarget", get_hint::<2>),
    ("SetWorkspace", |call| objects::get::<Handle>(call.word()).map(drop)),
    ("SetVector GetVector SetVectorAsync GetVectorAsync", |call| copy(call, false)),
    ("SetMatrix GetMatrix SetMatrixAsync GetMatrixAsync", |call| copy(call, true)),
];

/// A vector is copied as a matrix of one row.
fn copy(call: &mut Call, is_matrix: bool) -> Outcome {
    let rows = if is_matrix { call.size("rows")? } else { 1 };
    let count = call.size("the number of columns or elements")? as u64;
    let size = call.at_least("elemSize", 1)?;
    let mut end = || -> Outcome<Rows> {
        let address = call.word();
        let pitch = call.at_least("a leading dimension or an increment", rows.max(1))?;
        Ok(Rows { address, width: (rows * size) as u64, pitch: (pitch * size) as u64, count })
    };
    let from = end()?;
    let to = end()?;
    let stream = call.name.contains("Async").then(|| call.word());
    // SAFETY: the program has passed these as the two ends of a copy.
    #[allow(unsafe_code)]
    Ok(unsafe { copy_rows(to, from, stream) }?)
}

/// A call of a routine that computes, after its handle.
pub struct Blas<'a> {
    call: &'a mut Call,
    /// The name without the letters for its types.
    stem: &'static str,
    element: Element,
    /// Whether the name, as `Csscal` does, says that a scalar is real although the data is complex.
    has_real_scalar: bool,
}

impl Deref for Blas<'_> {
    type Target = Call;

    fn deref(&self) -> &Call {
        self.call
    }
}

impl DerefMut for Blas<'_> {
    fn deref_mut(&mut self) -> &mut Call {
        self.call
    }
}

/// The letters for the types that the routines have, the stems of their names, and the function that serves them.
type Family = (&'static str, &'static str, fn(&mut Blas<'_>) -> Outcome);

const ALL: &str = "S D C Z";
const REAL: &str = "S D";
const COMPLEX: &str = "C Z";
/// For routines whose arguments give their types.
const UNTYPED: &str = "";

fn families() -> impl Iterator<Item = &'static Family> {
    [level1::FAMILIES, level2::FAMILIES, general::FAMILIES, level3::FAMILIES].into_iter().flatten()
}

#[cfg(test)]
pub fn names() -> Vec<&'static str> {
    let describe = |&(letters, stems, _): &Family| {
        let letters = if letters.is_empty() { String::new() } else { format!("{{{}}}", letters.replace(' ', ",")) };
        stems.split(' ').map(move |stem| &*format!("{letters}{stem}").leak())
    };
    families().flat_map(describe).collect()
}

pub fn serve(name: &str, call: &mut Call) -> Option<Outcome> {
    if let Some(routine) = find(MANAGEMENT, name) {
        return Some(routine(call));
    }
    let (letters, stem, routine) = families().find_map(|&(letters, stems, routine)| {
        let stem_after = |letters| {
            Some((letters, stems.split(' ').find(|&stem| name.strip_prefix(letters) == Some(stem))?, routine))
        };
        letters.split(' ').find_map(stem_after)
    })?;
    let element = match letters {
        "H" => Element::F16,
        "D" | "Id" => Element::F64,
        "C" | "Ic" | "Sc" | "Cs" => Element::C32,
        "Z" | "Iz" | "Dz" | "Zd" => Element::C64,
        _ => Element::F32,
    };
    Some(objects::get::<Handle>(call.word()).and_then(|handle| {
        call.stream = handle.stream;
        call.has_scalars_on_device = handle.pointer_mode == 1;
        routine(&mut Blas { call, stem, element, has_real_scalar: matches!(letters, "Cs" | "Zd") })
    }))
}

impl Blas<'_> {
    fn factor(&mut self) -> Outcome<Scalar> {
        let element = if self.has_real_scalar { self.element.real() } else { self.element };
        self.scalar(element)
    }

    fn transform(&mut self) -> Outcome<Transform> {
        self.choice("an operation", &Transform::ALL)
    }

    fn is_upper(&mut self) -> Outcome<bool> {
        self.choice("the fill mode", &[false, true])
    }

    fn is_right(&mut self) -> Outcome<bool> {
        self.choice("the side", &[false, true])
    }

    /// Takes an address and an increment, which must not be 0.
    fn vector(&mut self, name: &str, length: usize) -> Outcome<Matrix> {
        match Matrix::vector(self.word(), self.element, length, self.integer()) {
            Matrix { step: 0, .. } => Err(Failure::Argument(format!("inc{name} is 0"))),
            vector => Ok(vector),
        }
    }

    /// Takes an address and a leading dimension.
    fn matrix(&mut self, name: &str, shape: (usize, usize)) -> Outcome<Matrix> {
        let address = self.word();
        Ok(Matrix::full(address, self.element, shape, self.at_least(&format!("ld{name}"), shape.0.max(1))?))
    }

    fn band(&mut self, shape: (usize, usize), below: usize, above: usize) -> Outcome<Matrix> {
        let stored = self.matrix("a", (below + above + 1, shape.1))?;
        Ok(Matrix { rows: shape.0, storage: Storage::Band, below, above, ..stored })
    }

    /// Takes one triangle of a square matrix. A band has `diagonals` beside the main one.
    fn triangle(
        &mut self,
        name: &str,
        order: usize,
        is_upper: bool,
        storage: Storage,
        diagonals: usize,
    ) -> Outcome<Matrix> {
        let (below, above) = if is_upper { (0, diagonals) } else { (diagonals, 0) };
        let square = match storage {
            Storage::Full => self.matrix(name, (order, order))?,
            Storage::Band => self.band((order, order), below, above)?,
            Storage::Packed => Matrix::full(self.word(), self.element, (order, order), 0),
        };
        Ok(Matrix { storage, below, above, ..square })
    }

    /// Takes the members of a batch: `first` repeated at a distance, or with `None` at the addresses in the array at `first`.
    fn members(&mut self, first: Matrix, distance: Option<i64>, count: usize) -> Outcome<Vec<Matrix>> {
        if let Some(distance) = distance {
            return Ok((0..count as i64).map(|index| first.shifted(index.wrapping_mul(distance))).collect());
        }
        if self.is_captured()? {
            return Err(Failure::Unsupported(format!("{} during a capture", self.name)));
        }
        let array = self.reads(Matrix::vector(first.address, Element::I64, count, 1));
        let addresses = self.fetch(move |arena| array.load(arena))?;
        Ok(addresses.into_iter().map(|address| Matrix { address: address.re as u64, ..first }).collect())
    }

    /// Takes the distance between a batch's members, if the routine has one. A plain routine is a batch of one.
    fn distance(&mut self) -> Option<i64> {
        match self.stem.contains("Batched") {
            true => self.stem.contains("Strided").then(|| self.word() as i64),
            false => Some(0),
        }
    }

    fn batch_count(&mut self) -> Outcome<usize> {
        if self.stem.contains("Batched") { self.size("batchCount") } else { Ok(1) }
    }
}
