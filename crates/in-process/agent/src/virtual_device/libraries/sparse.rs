//! cuSPARSE's generic products of a sparse matrix with a dense vector or matrix.

use super::call::{Call, Failure, Outcome};
use super::element::{Element, Number, times};
use super::matrix::{Matrix, Transform};
use super::{Routines, find, objects};
use warpstep_agent_protocol::arena::Arena;

/// The version that is reported, 12.6.0.
const VERSION: i32 = 12_600;
/// `CUSPARSE_STATUS_NOT_SUPPORTED`.
const NOT_SUPPORTED: Failure = Failure::Status(10);

#[derive(Clone, Default)]
struct Handle {
    stream: u64,
    pointer_mode: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Coordinates,
    CompressedRows,
    CompressedColumns,
}

#[derive(Clone, Copy)]
struct SparseMatrix {
    format: Format,
    shape: (usize, usize),
    /// The rows' indices or the compressed offsets, the other indices, and the values.
    arrays: [Matrix; 3],
    base: usize,
}

pub const ROUTINES: &Routines<Call> = &[
    ("Create", |call| call.give(objects::create(Handle::default()))),
    ("Destroy", |call| objects::destroy::<Handle>(call.word())),
    ("GetVersion", |call| objects::get::<Handle>(call.word()).and_then(|_| call.give(VERSION))),
    ("SetStream", |call| objects::change(call.word(), |handle: &mut Handle| handle.stream = call.word())),
    ("GetStream", |call| objects::get::<Handle>(call.word()).and_then(|handle| call.give(handle.stream))),
    ("SetPointerMode", |call| {
        objects::change(call.word(), |handle: &mut Handle| handle.pointer_mode = call.enumerator())
    }),
    ("GetPointerMode", |call| objects::get::<Handle>(call.word()).and_then(|handle| call.give(handle.pointer_mode))),
    ("CreateCoo CreateConstCoo", |call| create_sparse(call, Format::Coordinates)),
    ("CreateCsr CreateConstCsr", |call| create_sparse(call, Format::CompressedRows)),
    ("CreateCsc CreateConstCsc", |call| create_sparse(call, Format::CompressedColumns)),
    ("CooSetPointers CsrSetPointers CscSetPointers", |call| {
        objects::change(call.word(), |matrix: &mut SparseMatrix| {
            matrix.arrays.iter_mut().for_each(|array| array.address = call.word())
        })
    }),
    ("SpMatSetValues", |call| {
        objects::change(call.word(), |matrix: &mut SparseMatrix| matrix.arrays[2].address = call.word())
    }),
    ("DestroySpMat", |call| objects::destroy::<SparseMatrix>(call.word())),
    ("CreateDnVec CreateConstDnVec", |call| {
        let out = call.word();
        let length = call.size("the size")?;
        let vector = Matrix::vector(call.word(), call.element()?, length, 1);
        call.write_host_array(out, &[objects::create(vector)])
    }),
    ("CreateDnMat CreateConstDnMat", create_dense),
    ("DnVecSetValues DnMatSetValues", |call| {
        objects::change(call.word(), |dense: &mut Matrix| dense.address = call.word())
    }),
    ("DestroyDnVec DestroyDnMat", |call| objects::destroy::<Matrix>(call.word())),
    ("SpMV SpMV_bufferSize SpMV_preprocess SpMM SpMM_bufferSize SpMM_preprocess", multiply),
    // Many programs make this descriptor of the older interface, and never use it.
    ("CreateMatDescr", |call| call.give(objects::create(()))),
    ("SetMatType SetMatIndexBase", |call| objects::get::<()>(call.word())),
    ("DestroyMatDescr", |call| objects::destroy::<()>(call.word())),
];

pub fn serve(name: &str, call: &mut Call) -> Option<Outcome> {
    call.has_long_sizes = true;
    find(ROUTINES, name).map(|routine| routine(call))
}

fn create_sparse(call: &mut Call, format: Format) -> Outcome {
    let out = call.word();
    let shape = (call.size("rows")?, call.size("cols")?);
    let count = call.size("nnz")?;
    let addresses = [(); 3].map(|()| call.word());
    let mut index_type =
        || call.choice("an index type", &[None, None, Some(Element::I32), Some(Element::I64)])?.ok_or(NOT_SUPPORTED);
    let first = index_type()?;
    let second = if format == Format::Coordinates { first } else { index_type()? };
    let base = call.choice("the index base", &[0, 1])?;
    let elements = [first, second, call.element()?];
    let lengths = match format {
        Format::Coordinates => [count; 3],
        Format::CompressedRows => [shape.0 + 1, count, count],
        Format::CompressedColumns => [shape.1 + 1, count, count],
    };
    let arrays = std::array::from_fn(|index| Matrix::vector(addresses[index], elements[index], lengths[index], 1));
    call.write_host_array(out, &[objects::create(SparseMatrix { format, shape, arrays, base })])
}

fn create_dense(call: &mut Call) -> Outcome {
    let out = call.word();
    let shape = (call.size("rows")?, call.size("cols")?);
    let leading = call.size("ld")?;
    let address = call.word();
    let element = call.element()?;
    let by_rows = call.choice("the order", &[None, Some(false), Some(true)])?.ok_or(NOT_SUPPORTED)?;
    let least = if by_rows { shape.1 } else { shape.0 };
    if leading < least {
        return Err(Failure::Argument(format!("ld is {leading}, but must be at least {least}")));
    }
    let make = if by_rows { Matrix::by_rows } else { Matrix::full };
    call.write_host_array(out, &[objects::create(make(address, element, shape, leading))])
}

impl SparseMatrix {
    /// Returns the row, the column and the value of each entry, or what is wrong with the indices.
    fn entries(self, arena: &Arena) -> Result<Vec<(usize, usize, Number)>, String> {
        let [mut first, second] = [0, 1].map(|array| {
            self.arrays[array]
                .load(arena)
                .into_iter()
                .map(|index| index.re as i64 - self.base as i64)
                .collect::<Vec<_>>()
        });
        if self.format != Format::Coordinates {
            if first[0] != 0 || !first.is_sorted() || first[first.len() - 1] != second.len() as i64 {
                return Err(format!("the offsets do not rise from the index base to nnz, which is {}", second.len()));
            }
            let lines = first.windows(2).zip(0..).flat_map(|(ends, line)| (ends[0]..ends[1]).map(move |_| line));
            first = lines.collect();
        }
        let entry = |((first, second), value)| {
            let (row, column) =
                if self.format == Format::CompressedColumns { (second, first) } else { (first, second) };
            let (rows, columns) = self.shape;
            let is_inside = (0..rows as i64).contains(&row) && (0..columns as i64).contains(&column);
            let outside =
                || format!("an entry is in row {row} and column {column}, counted from 0, of {rows} x {columns}");
            is_inside.then_some((row as usize, column as usize, value)).ok_or_else(outside)
        };
        first.into_iter().zip(second).zip(self.arrays[2].load(arena)).map(entry).collect()
    }
}

fn multiply(call: &mut Call) -> Outcome {
    let handle: Handle = objects::get(call.word())?;
    let of_a = call.choice("opA", &Transform::ALL)?;
    let of_b = if call.name.contains("SpMM") { call.choice("opB", &Transform::ALL)? } else { Transform::ALL[0] };
    let alpha = call.word();
    let a: SparseMatrix = objects::get(call.word())?;
    let b: Matrix = objects::get(call.word())?;
    let beta = call.word();
    let c: Matrix = objects::get(call.word())?;
    let scalar = call.element()?;
    let [(m, k), (inner, n)] = [of_a.order(a.shape.0, a.shape.1), of_b.order(b.rows, b.columns)];
    if k != inner || (c.rows, c.columns) != (m, n) {
        return Err(Failure::Argument(format!(
            "{m} x {k} times {inner} x {n} is not the result's {} x {}",
            c.rows, c.columns
        )));
    } else if c.element.size() == 1 || scalar.is_complex() != c.element.is_complex() {
        return Err(NOT_SUPPORTED);
    }
    call.skip(1);
    if call.name.ends_with("_bufferSize") {
        return call.give(0u64);
    } else if call.name.ends_with("_preprocess") {
        return Ok(());
    }
    call.stream = handle.stream;
    call.has_scalars_on_device = handle.pointer_mode == 1;
    let [alpha, beta] = [call.scalar_at(alpha, scalar)?, call.scalar_at(beta, scalar)?];
    a.arrays.into_iter().chain([b]).for_each(|input| _ = call.reads(input));
    call.reads_scaled(c, beta);
    call.writes(c);
    call.try_submit(move |arena| {
        let dense = b.load(arena);
        let mut product = vec![Number::ZERO; m * n];
        for (row, column, value) in a.entries(arena)? {
            let (row, inner) = of_a.order(row, column);
            for column in 0..n {
                let (dense_row, dense_column) = of_b.order(inner, column);
                product[row * n + column] +=
                    times(of_a.entry(value), of_b.entry(dense[dense_column * b.rows + dense_row]));
            }
        }
        let alpha = alpha.get(arena);
        c.accumulate(arena, beta.get(arena), |row, column| times(alpha, product[row * n + column]));
        Ok(())
    })
}
