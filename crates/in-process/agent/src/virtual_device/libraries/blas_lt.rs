//! cuBLASLt's products. Each of its descriptors is a set of attributes, which are read when a product is asked for.

use super::call::{Call, Failure, Outcome, Scalar};
use super::element::{Element, Number, times};
use super::matrix::{Matrix, Transform};
use super::product::{NOT_SUPPORTED, Product, scalar_type};
use super::{Routines, find, objects};
use std::collections::BTreeMap;
use warpstep_agent_protocol::arena::Arena;

/// `cublasLtMatrixLayoutAttribute_t`.
const TYPE: u32 = 0;
const ORDER: u32 = 1;
const ROWS: u32 = 2;
const COLUMNS: u32 = 3;
const LEADING: u32 = 4;
const BATCH_COUNT: u32 = 5;
const BATCH_DISTANCE: u32 = 6;

/// `cublasLtMatmulDescAttributes_t`.
const COMPUTE_TYPE: u32 = 0;
const SCALE_TYPE: u32 = 1;
const POINTER_MODE: u32 = 2;
const TRANSFORM_A: u32 = 3;
const TRANSFORM_B: u32 = 4;
const EPILOGUE: u32 = 7;
const BIAS: u32 = 8;
const BIAS_DISTANCE: u32 = 10;
const AUX: u32 = 11;
const AUX_LEADING: u32 = 12;
const AUX_DISTANCE: u32 = 13;
const SCALE_A: u32 = 17;
const SCALE_B: u32 = 18;
const BIAS_TYPE: u32 = 26;
/// The attributes that are read, and the two that only tune performance. Any other must be zero.
const KNOWN: [u32; 16] = [0, 1, 2, 3, 4, 7, 8, 10, 11, 12, 13, 17, 18, 26, 15, 25];

/// The bits of a `cublasLtEpilogue_t`.
const RELU: u64 = 2;
const ADDS_BIAS: u64 = 4;
const SUMS_RESULT: u64 = 16;
const GELU: u64 = 32;
const GELU_GRADIENT: u64 = 64;
const USES_AUX: u64 = 128;
const SUMS_A: u64 = 256;
const SUMS_B: u64 = 512;
const EPILOGUES: [u64; 12] = [1, 2, 4, 6, 32, 36, 160, 164, 192, 208, 256, 512];

#[derive(Clone, Default)]
struct Attributes(BTreeMap<u32, Vec<u8>>);

impl Attributes {
    fn with<const N: usize>(values: [(u32, u64, usize); N]) -> Attributes {
        Attributes(values.into_iter().map(|(key, value, size)| (key, value.to_le_bytes()[..size].to_vec())).collect())
    }

    fn get(&self, key: u32) -> u64 {
        self.0
            .get(&key)
            .map_or(0, |bytes| bytes.iter().take(8).rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
    }
}

/// `cublasLtMatmulHeuristicResult_t`, where zeros say that the algorithm works and needs no workspace.
type HeuristicResult = [u64; 12];

pub const ROUTINES: &Routines<Call> = &[
    ("Create", |call| call.give(objects::create(super::blas::Handle::default()))),
    ("Destroy", |call| objects::destroy::<super::blas::Handle>(call.word())),
    ("MatrixLayoutCreate MatrixLayoutInit_internal", |call| {
        create(call, |call| {
            let given = [(TYPE, 4), (ROWS, 8), (COLUMNS, 8), (LEADING, 8)].map(|(key, size)| (key, call.word(), size));
            let mut layout = Attributes::with(given);
            layout.0.append(&mut Attributes::with([(ORDER, 0, 4), (BATCH_COUNT, 1, 4), (BATCH_DISTANCE, 0, 8)]).0);
            layout
        })
    }),
    ("MatmulDescCreate MatmulDescInit_internal", |call| {
        create(call, |call| {
            Attributes::with([
                (COMPUTE_TYPE, call.word(), 4),
                (SCALE_TYPE, call.word(), 4),
                (EPILOGUE, 1, 4),
                (BIAS_TYPE, u64::MAX, 4),
            ])
        })
    }),
    ("MatmulPreferenceCreate MatmulPreferenceInit_internal", |call| create(call, |_| Attributes::default())),
    ("MatrixLayoutDestroy MatmulDescDestroy MatmulPreferenceDestroy", |call| {
        objects::destroy::<Attributes>(call.word())
    }),
    ("MatrixLayoutSetAttribute MatmulDescSetAttribute MatmulPreferenceSetAttribute", |call| {
        let [handle, key, address, size] = [(); 4].map(|()| call.word());
        let bytes = call.host_array(address, size as usize)?;
        objects::change(handle, |attributes: &mut Attributes| _ = attributes.0.insert(key as u32, bytes))
    }),
    ("MatrixLayoutGetAttribute MatmulDescGetAttribute MatmulPreferenceGetAttribute", |call| {
        let [handle, key, address, size, written] = [(); 5].map(|()| call.word());
        let bytes =
            objects::get::<Attributes>(handle)?.0.remove(&(key as u32)).unwrap_or_else(|| vec![0; size as usize]);
        (written != 0).then(|| call.write_host_array(written, &[bytes.len()])).transpose()?;
        match size as usize {
            0 => Ok(()),
            size if size == bytes.len() => call.write_host_array(address, &bytes),
            size => Err(Failure::Argument(format!("the attribute has {} bytes, not {size}", bytes.len()))),
        }
    }),
    ("MatmulAlgoGetHeuristic", |call| {
        call.skip(1);
        let description = objects::get(call.word())?;
        let layouts = [(); 4].map(|()| (0, call.word()));
        Problem::new(description, layouts)?;
        call.skip(1);
        call.at_least("requestedAlgoCount", 1)?;
        call.give(HeuristicResult::default()).and_then(|()| call.give(1i32))
    }),
    ("Matmul", multiply),
];

pub fn serve(name: &str, call: &mut Call) -> Option<Outcome> {
    find(ROUTINES, name).map(|routine| routine(call))
}

/// An `Init` function makes the descriptor in the program's own memory, whose address is then its handle.
fn create(call: &mut Call, make: fn(&mut Call) -> Attributes) -> Outcome {
    let place = call.word();
    if call.name.contains("Init") {
        call.skip(1);
        objects::place(place, make(call));
        return Ok(());
    }
    let handle = objects::create(make(call));
    call.write_host_array(place, &[handle])
}

/// A product whose descriptors have been checked. The matrices are A, B, C and D.
struct Problem {
    description: Attributes,
    matrices: [(Matrix, i64); 4],
    transforms: [Transform; 2],
    count: i64,
    scalar: Element,
}

fn read_layout(name: &str, address: u64, layout: &Attributes) -> Outcome<(Matrix, i64)> {
    let element = Element::of_data_type(layout.get(TYPE) as u32)?;
    let [rows, columns, leading] = [ROWS, COLUMNS, LEADING].map(|key| layout.get(key) as usize);
    let (matrix, least) = match layout.get(ORDER) {
        0 => (Matrix::full(address, element, (rows, columns), leading), rows),
        1 => (Matrix::by_rows(address, element, (rows, columns), leading), columns),
        order => return Err(Failure::Unsupported(format!("cuBLASLt's order {order} of a matrix"))),
    };
    if let Some(key) = layout.0.keys().find(|&&key| key > BATCH_DISTANCE && layout.get(key) != 0) {
        return Err(Failure::Unsupported(format!("attribute {key} of a cuBLASLt layout")));
    } else if (leading as i64) < least as i64 {
        return Err(Failure::Argument(format!(
            "the leading dimension of {name} is {}, but must be at least {least}",
            leading as i64
        )));
    }
    Ok((matrix, layout.get(BATCH_DISTANCE) as i64))
}

impl Problem {
    /// `matrices` has the address and the layout of each.
    fn new(description: Attributes, matrices: [(u64, u64); 4]) -> Outcome<Problem> {
        let unknown = description.0.keys().find(|key| !KNOWN.contains(key) && description.get(**key) != 0);
        if let Some(key) = unknown {
            return Err(Failure::Unsupported(format!("attribute {key} of a cuBLASLt product")));
        } else if !EPILOGUES.contains(&description.get(EPILOGUE)) {
            return Err(Failure::Unsupported(format!("cuBLASLt's epilogue {}", description.get(EPILOGUE))));
        } else if description.get(POINTER_MODE) > 1 {
            return Err(Failure::Unsupported("cuBLASLt's vectors of scalars".into()));
        }
        let layouts = matrices.iter().map(|&(_, layout)| objects::get(layout)).collect::<Outcome<Vec<Attributes>>>()?;
        let read = |index: usize| read_layout(&"ABCD"[index..=index], matrices[index].0, &layouts[index]);
        let matrices = [read(0)?, read(1)?, read(2)?, read(3)?];
        let transform = |key| Transform::ALL.get(description.get(key) as usize).copied().ok_or(NOT_SUPPORTED);
        let transforms = [transform(TRANSFORM_A)?, transform(TRANSFORM_B)?];
        let [a, b, c, d] = matrices.map(|(matrix, _)| matrix);
        let [(m, k), (inner, n)] = [transforms[0].order(a.rows, a.columns), transforms[1].order(b.rows, b.columns)];
        let count = layouts[3].get(BATCH_COUNT);
        if k != inner || [c, d].iter().any(|result| (result.rows, result.columns) != (m, n)) {
            return Err(Failure::Argument(format!(
                "{m} x {k} times {inner} x {n} is not C's {} x {} and D's {} x {}",
                c.rows, c.columns, d.rows, d.columns
            )));
        } else if layouts.iter().any(|layout| layout.get(BATCH_COUNT) != count) {
            return Err(Failure::Argument("the matrices have different batch counts".into()));
        }
        scalar_type(description.get(COMPUTE_TYPE) as u32, [a, b, d].map(|matrix| matrix.element))?;
        let scalar = Element::of_data_type(description.get(SCALE_TYPE) as u32)?;
        Ok(Problem { description, matrices, transforms, count: count as i64, scalar })
    }

    fn member(&self, index: i64) -> Outcome<Member> {
        let get = |key| self.description.get(key);
        let [a, b, c, d] = self.matrices.map(|(matrix, distance)| matrix.shifted(index * distance));
        let epilogue = get(EPILOGUE);
        let bias_type = match get(BIAS_TYPE) as u32 {
            u32::MAX if a.element.size() == 1 && d.element == Element::F32 => Element::Bf16,
            u32::MAX => d.element,
            code => Element::of_data_type(code)?,
        };
        let bias = Matrix::vector(get(BIAS), bias_type, if epilogue == SUMS_B { d.columns } else { d.rows }, 1);
        let aux = Matrix::full(get(AUX), d.element, (d.rows, d.columns), get(AUX_LEADING) as usize);
        if epilogue & USES_AUX != 0 && aux.leading < aux.rows {
            return Err(Failure::Argument(format!(
                "the auxiliary leading dimension is {}, but must be at least {}",
                aux.leading, aux.rows
            )));
        }
        if bias.address != 0 && epilogue & (ADDS_BIAS | SUMS_RESULT | SUMS_A | SUMS_B) == 0 {
            return Err(Failure::Argument("there is a pointer to a bias, which the epilogue does not use".into()));
        }
        let [bias, aux] =
            [(bias, BIAS_DISTANCE), (aux, AUX_DISTANCE)].map(|(matrix, key)| matrix.shifted(index * get(key) as i64));
        Ok(Member { factors: [(a, self.transforms[0]), (b, self.transforms[1])], c, d, bias, aux, epilogue })
    }
}

/// One product of a batch.
struct Member {
    factors: [(Matrix, Transform); 2],
    c: Matrix,
    d: Matrix,
    bias: Matrix,
    aux: Matrix,
    epilogue: u64,
}

/// Returns GELU and its derivative, in the approximation with `tanh` that cuBLASLt documents.
fn gelu(x: f64) -> (f64, f64) {
    const CUBIC: f64 = 0.044715;
    let scale = std::f64::consts::FRAC_2_PI.sqrt();
    let tanh = (scale * (x + CUBIC * x.powi(3))).tanh();
    (0.5 * x * (1.0 + tanh), 0.5 * (1.0 + tanh + x * (1.0 - tanh * tanh) * scale * (1.0 + 3.0 * CUBIC * x * x)))
}

/// Sums along the rows of a matrix, or with `by_column` along its columns.
fn sums(entries: &[Number], matrix: Matrix, by_column: bool) -> Vec<Number> {
    let mut sums = vec![Number::ZERO; if by_column { matrix.columns } else { matrix.rows }];
    entries
        .iter()
        .enumerate()
        .for_each(|(index, value)| sums[if by_column { index / matrix.rows } else { index % matrix.rows }] += value);
    sums
}

impl Member {
    fn has(&self, bits: u64) -> bool {
        self.epilogue & bits != 0
    }

    fn declare(&self, call: &mut Call, beta: Scalar) {
        self.factors.iter().for_each(|&(factor, _)| _ = call.reads(factor));
        call.reads_scaled(self.c, beta);
        self.has(ADDS_BIAS).then(|| call.reads(self.bias));
        self.has(GELU_GRADIENT).then(|| call.reads(self.aux));
        self.has(SUMS_RESULT | SUMS_A | SUMS_B).then(|| call.writes(self.bias));
        (self.has(GELU) && self.has(USES_AUX)).then(|| call.writes(self.aux));
        call.writes(self.d);
    }

    fn compute(&self, arena: &Arena, alpha: Number, beta: Number) {
        let product = Product::of(arena, self.factors);
        let bias = self.has(ADDS_BIAS).then(|| self.bias.load(arena));
        let mut row_sums = vec![Number::ZERO; self.d.rows];
        for column in 0..self.d.columns {
            let mut values: Vec<_> = (0..self.d.rows).map(|row| product.scaled(alpha, row, column)).collect();
            if beta != Number::ZERO {
                values.iter_mut().zip(self.c.column(arena, column)).for_each(|(value, old)| *value += times(beta, old));
            }
            values.iter_mut().zip(bias.iter().flatten()).for_each(|(value, bias)| *value += bias);
            if self.has(GELU_GRADIENT) {
                values
                    .iter_mut()
                    .zip(self.aux.column(arena, column))
                    .for_each(|(value, input)| value.re *= gelu(input.re).1);
            } else if self.has(USES_AUX) {
                self.aux.write_column(arena, column, |row| values[row]);
            }
            row_sums.iter_mut().zip(&values).for_each(|(sum, value)| *sum += value);
            self.d.write_column(arena, column, |row| match values[row] {
                value if self.has(GELU) => gelu(value.re).0.into(),
                value if self.has(RELU) && value.re < 0.0 => Number::ZERO,
                value => value,
            });
        }
        if self.has(SUMS_RESULT) {
            self.bias.store(arena, &row_sums);
        } else if self.has(SUMS_A | SUMS_B) {
            let (factor, transform) = self.factors[usize::from(self.has(SUMS_B))];
            self.bias.store(arena, &sums(&factor.load(arena), factor, self.has(SUMS_B) != transform.transposes));
        }
    }
}

fn multiply(call: &mut Call) -> Outcome {
    objects::get::<super::blas::Handle>(call.word())?;
    let description = objects::get(call.word())?;
    let alpha = call.word();
    let [a, b] = [(); 2].map(|()| (call.word(), call.word()));
    let beta = call.word();
    let [c, d] = [(); 2].map(|()| (call.word(), call.word()));
    call.skip(3);
    call.stream = call.word();
    let problem = Problem::new(description, [a, b, c, d])?;
    call.has_scalars_on_device = problem.description.get(POINTER_MODE) == 1;
    let [alpha, beta] = [call.scalar_at(alpha, problem.scalar)?, call.scalar_at(beta, problem.scalar)?];
    let addresses =
        [SCALE_A, SCALE_B].map(|key| problem.description.get(key)).into_iter().filter(|&address| address != 0);
    let scales: Vec<_> =
        addresses.map(|address| Scalar::OnDevice(call.reads(Matrix::vector(address, Element::F32, 1, 1)))).collect();
    let batch = (0..problem.count).map(|index| problem.member(index)).collect::<Outcome<Vec<_>>>()?;
    batch.iter().for_each(|member| member.declare(call, beta));
    call.submit(move |arena| {
        let alpha = scales.iter().fold(alpha.get(arena), |alpha, scale| times(alpha, scale.get(arena)));
        batch.iter().for_each(|member| member.compute(arena, alpha, beta.get(arena)));
    })
}
