//! Multiplies matrices on all of the CPU's cores.

use super::call::{Failure, Outcome};
use super::element::{Element, Number};
use super::matrix::{Matrix, Transform};
use matrixmultiply::{CGemmOption, dgemm, sgemm, zgemm};
use warpstep_agent_protocol::arena::Arena;

/// A thread is worth starting for this many multiplications.
const WORK_PER_THREAD: usize = 1 << 22;
/// `CUBLAS_STATUS_NOT_SUPPORTED`.
pub const NOT_SUPPORTED: Failure = Failure::Status(15);

pub type Factor = (Matrix, Transform);

/// A product, column after column.
pub struct Product {
    rows: usize,
    entries: Entries,
}

enum Entries {
    Single(Vec<f32>),
    Double(Vec<f64>),
    Complex(Vec<Number>),
}

/// The sizes `m`, `k` and `n`, and each factor with its steps between rows and between columns.
type Kernel<T> = unsafe fn([usize; 3], (*const T, [isize; 2]), (*const T, [isize; 2]), *mut T);

#[allow(unsafe_code)]
fn multiply_as<T: Copy + Default + Send + Sync>(
    arena: &Arena,
    factors: [Factor; 2],
    convert: impl Fn(Number) -> T + Sync,
    kernel: Kernel<T>,
) -> Vec<T> {
    let [(m, k), (inner, n)] = factors.map(|(matrix, transform)| transform.order(matrix.rows, matrix.columns));
    let [a, b] = factors.map(|(matrix, transform)| {
        let mut entries = Vec::with_capacity(matrix.rows * matrix.columns);
        (0..matrix.columns).for_each(|column| {
            matrix.read_column(arena, column, &mut entries, |value| convert(transform.entry(value)))
        });
        (entries, <[isize; 2]>::from(transform.order(1, matrix.rows as isize)))
    });
    assert!(k == inner && a.0.len() == m * k && b.0.len() == k * n, "the factors are whole matrices that fit");
    let mut product = vec![T::default(); m * n];
    if m * n * k == 0 {
        return product;
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let columns_each = n.div_ceil(cores.min((m * n * k).div_ceil(WORK_PER_THREAD)));
    let compute = |(index, part): (usize, &mut [T])| {
        let first = b.0[index * columns_each * b.1[1] as usize..].as_ptr();
        // SAFETY: the sizes and steps are those of the three arrays.
        unsafe { kernel([m, k, part.len() / m], (a.0.as_ptr(), a.1), (first, b.1), part.as_mut_ptr()) }
    };
    std::thread::scope(|scope| {
        let mut parts = product.chunks_mut(m * columns_each).enumerate();
        let own = parts.next();
        parts.for_each(|part| _ = scope.spawn(|| compute(part)));
        own.map(compute);
    });
    product
}

impl Product {
    /// Real factors are multiplied in single precision, unless they are doubles or integers.
    #[allow(unsafe_code)]
    pub fn of(arena: &Arena, factors: [Factor; 2]) -> Product {
        let [(a, transform), _] = factors;
        // SAFETY: each kernel passes on what it is given. A complex number is two doubles.
        let entries = unsafe {
            match a.element {
                element if element.is_complex() => Entries::Complex(multiply_as(
                    arena,
                    factors,
                    |value| value,
                    |[m, k, n], (a, at), (b, bt), c| {
                        let plain = CGemmOption::Standard;
                        zgemm(
                            plain,
                            plain,
                            m,
                            k,
                            n,
                            [1.0, 0.0],
                            a.cast(),
                            at[0],
                            at[1],
                            b.cast(),
                            bt[0],
                            bt[1],
                            [0.0; 2],
                            c.cast(),
                            1,
                            m as isize,
                        )
                    },
                )),
                Element::F64 | Element::I8 => Entries::Double(multiply_as(
                    arena,
                    factors,
                    |value| value.re,
                    |[m, k, n], (a, at), (b, bt), c| {
                        dgemm(m, k, n, 1.0, a, at[0], at[1], b, bt[0], bt[1], 0.0, c, 1, m as isize)
                    },
                )),
                _ => Entries::Single(multiply_as(
                    arena,
                    factors,
                    |value| value.re as f32,
                    |[m, k, n], (a, at), (b, bt), c| {
                        sgemm(m, k, n, 1.0, a, at[0], at[1], b, bt[0], bt[1], 0.0, c, 1, m as isize)
                    },
                )),
            }
        };
        Product { rows: transform.order(a.rows, a.columns).0, entries }
    }

    /// Returns an entry times a factor. If that is zero, so is the result, whatever the matrices hold.
    #[inline(always)]
    pub fn scaled(&self, factor: Number, row: usize, column: usize) -> Number {
        let index = column * self.rows + row;
        match &self.entries {
            _ if factor == Number::ZERO => factor,
            Entries::Single(entries) => (factor.re * f64::from(entries[index])).into(),
            Entries::Double(entries) => (factor.re * entries[index]).into(),
            Entries::Complex(entries) => factor * entries[index],
        }
    }
}

/// Checks the types of a product's factors and result against its `cublasComputeType_t`, and returns its scalars' type.
pub fn scalar_type(compute: u32, [a, b, c]: [Element; 3]) -> Outcome<Element> {
    use Element::*;
    // Older programs pass a `cudaDataType`, whose values are below 64.
    let precision = match compute {
        2 | 64 | 65 => F16,
        0 | 4 | 68 | 69 | 74 | 75 | 77 | 78 => F32,
        1 | 5 | 70 | 71 | 79 => F64,
        10 | 72 | 73 => I32,
        _ => return Err(Failure::Argument(format!("the compute type is {compute}, which stands for nothing"))),
    };
    match (precision, a, c) {
        (F32, F8E4M3 | F8E5M2, F16 | Bf16 | F32) if matches!(b, F8E4M3 | F8E5M2) => Ok(F32),
        (_, _, F8E4M3 | F8E5M2 | I8) => Err(Failure::Unsupported("products whose results have 8 bits".into())),
        _ if a != b => Err(NOT_SUPPORTED),
        (F16, F16, F16) | (I32, I8, I32) | (F64, F64, F64) => Ok(precision),
        (F32, F16, F16) | (F32, Bf16, Bf16) | (F32, F16 | Bf16 | I8 | F32, F32) => Ok(F32),
        (F32, C32, C32) | (F64, C64, C64) => Ok(c),
        _ => Err(NOT_SUPPORTED),
    }
}
