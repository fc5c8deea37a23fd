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

/// A factor's entries as the kernel takes them: where they lie in the arena, or else a converted copy.
struct Strided<'a, T> {
    arena: &'a Arena,
    in_arena: Option<(u64, u64)>,
    copy: Vec<T>,
    steps: [isize; 2],
}

impl<'a, T> Strided<'a, T> {
    /// `native` is the type whose bytes are those of a `T`. The matrix must not be empty.
    fn new(arena: &'a Arena, (matrix, transform): Factor, native: Element, convert: impl Fn(Number) -> T) -> Self {
        let Matrix { address, element, rows, columns, step, leading, .. } = matrix;
        let is_usable = element == native && !transform.conjugates && address.is_multiple_of(size_of::<T>() as u64);
        if is_usable && matrix.is_whole() && step > 0 {
            let size = ((rows - 1) * step as usize + (columns - 1) * leading + 1) * size_of::<T>();
            let steps = transform.order(step as isize, leading as isize).into();
            return Strided { arena, in_arena: Some((address, size as u64)), copy: Vec::new(), steps };
        }
        let mut copy = Vec::with_capacity(rows * columns);
        (0..columns)
            .for_each(|column| matrix.read_column(arena, column, &mut copy, |value| convert(transform.entry(value))));
        assert!(copy.len() == rows * columns, "a factor is a whole matrix");
        Strided { arena, in_arena: None, copy, steps: transform.order(1, rows as isize).into() }
    }

    fn start(&self) -> *const T {
        self.in_arena.map_or(self.copy.as_ptr(), |(address, size)| self.arena.pointer(address, size).cast())
    }
}

#[allow(unsafe_code)]
fn multiply_as<T: Copy + Default + Send + Sync>(
    arena: &Arena,
    factors: [Factor; 2],
    native: Element,
    convert: impl Fn(Number) -> T + Sync,
    kernel: Kernel<T>,
) -> Vec<T> {
    let [(m, k), (inner, n)] = factors.map(|(matrix, transform)| transform.order(matrix.rows, matrix.columns));
    assert!(k == inner, "the factors fit");
    let mut product = vec![T::default(); m * n];
    if m * n * k == 0 {
        return product;
    }
    let [a, b] = factors.map(|factor| Strided::new(arena, factor, native, &convert));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let columns_each = n.div_ceil(cores.min((m * n * k).div_ceil(WORK_PER_THREAD)));
    let compute = |(index, part): (usize, &mut [T])| {
        let first = b.start().wrapping_offset((index * columns_each) as isize * b.steps[1]);
        // SAFETY: the sizes and steps are those of the three arrays, which `Strided::new` has checked.
        unsafe { kernel([m, k, part.len() / m], (a.start(), a.steps), (first, b.steps), part.as_mut_ptr()) }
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
                    Element::C64,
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
                    Element::F64,
                    |value| value.re,
                    |[m, k, n], (a, at), (b, bt), c| {
                        dgemm(m, k, n, 1.0, a, at[0], at[1], b, bt[0], bt[1], 0.0, c, 1, m as isize)
                    },
                )),
                _ => Entries::Single(multiply_as(
                    arena,
                    factors,
                    Element::F32,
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
