//! Matrix products. PTX leaves the order and rounding of the sums open; we sum in double precision and round once.

use super::factors::{SharedFactor, dense_column};
use super::nan::GpuNan;
use super::{clamp_to, float, narrow_floats, number, single_bits};
use crate::storage::Registers;
use warpstep_agent_protocol::limits::SHARED_RESERVED;
use warpstep_gpu_interface::WARP_SIZE;
use warpstep_ir::{
    ArithmeticMode, CHUNK_BYTES, Fragment, HAS_GPU_NAN, MatrixElement, MatrixProduct, Rounding, Src, Type,
};

/// Every shape consists of whole tiles of this many rows and columns.
const TILE: usize = 8;
type Tile = [[f64; TILE]; TILE];

#[inline(always)]
fn decode(element: MatrixElement, bits: u64) -> f64 {
    match element {
        MatrixElement::Plain(ty) if ty.is_float() => float::widen(ty, bits),
        MatrixElement::Plain(ty) => number(ty, bits) as i64 as f64,
        MatrixElement::Tf32 => f32::from_bits(bits as u32 & narrow_floats::TF32).into(),
        MatrixElement::Fp8(format) => narrow_floats::from_byte(format, bits),
        MatrixElement::Int4 { is_signed: true } => ((bits as i8) << 4 >> 4).into(),
        MatrixElement::Int4 { is_signed: false } => (bits as u8 & 15).into(),
        MatrixElement::Bit => (bits as u8 & 1).into(),
    }
}

/// Converts half precision without branches, so that a whole row is vectorised.
#[inline(always)]
pub fn widen_half(bits: u32) -> f64 {
    const REBIAS: f32 = f32::from_bits((127 + 127 - 15) << 23);
    let magnitude = (bits & 0x7FFF) << 13;
    let sign = (bits & 0x8000) << 16;
    let is_special = bits & 0x7C00 == 0x7C00;
    let scaled = if is_special { magnitude | 0x7F80_0000 } else { (f32::from_bits(magnitude) * REBIAS).to_bits() };
    f32::from_bits(scaled | sign).into()
}

#[inline(always)]
fn decode_row(element: MatrixElement, words: &[u64; WARP_SIZE], shift: usize) -> [f64; WARP_SIZE] {
    let mut row = [0.0; WARP_SIZE];
    macro_rules! each {
        ($value:expr) => {
            for lane in 0..WARP_SIZE {
                row[lane] = $value(words[lane] >> shift);
            }
        };
    }
    match element {
        MatrixElement::Plain(Type::F16) => each!(|bits| widen_half(bits as u32)),
        MatrixElement::Plain(Type::Bf16) => each!(|bits| f32::from_bits((bits as u32) << 16).into()),
        MatrixElement::Plain(Type::F32) => each!(|bits| f32::from_bits(bits as u32).into()),
        MatrixElement::Plain(Type::F64) => each!(f64::from_bits),
        MatrixElement::Plain(Type::S32) => each!(|bits| (bits as i32).into()),
        MatrixElement::Plain(Type::S8) => each!(|bits| (bits as i8).into()),
        MatrixElement::Plain(Type::U8) => each!(|bits| (bits as u8).into()),
        MatrixElement::Tf32 => each!(|bits| decode(MatrixElement::Tf32, bits)),
        _ => each!(|bits| decode(element, bits)),
    }
    row
}

/// Collects a whole matrix from the lanes' registers. `steps` are the distances in the result from one row to the next,
/// and from one column to the next.
#[inline(always)]
fn assemble((fragment, sources): &(Fragment, Vec<Src>), steps: [usize; 2], registers: &Registers<'_>) -> Vec<f64> {
    let element = fragment.element;
    let mut matrix = vec![0.0; fragment.rows * fragment.columns];
    let places = places_of_lanes(*fragment, steps);
    let parts = element.per_register();
    for (number, &source) in sources.iter().enumerate().take(fragment.per_lane().div_ceil(parts)) {
        let words = registers.row::<u64>(source);
        for part in 0..parts.min(fragment.per_lane() - number * parts) {
            let (top, left) = fragment.position(0, number * parts + part);
            let corner = top * steps[0] + left * steps[1];
            let values = decode_row(element, &words, part * element.bits());
            for lane in 0..WARP_SIZE {
                matrix[corner + places[lane]] = values[lane];
            }
        }
    }
    matrix
}

/// Like [`assemble`], from a block's shared memory. A chunk out of bounds has been reported, and counts as zeros.
#[inline(always)]
fn assemble_shared(factor: SharedFactor, steps: [usize; 2], shared: &[u8]) -> Vec<f64> {
    let Fragment { element, rows, columns, .. } = factor.fragment;
    let mut matrix = vec![0.0; rows * columns];
    let step = steps[usize::from(!factor.is_transposed)];
    for (row, column, address) in factor.chunks() {
        let offset = address.wrapping_sub(SHARED_RESERVED as u32) as usize;
        let Some(&chunk) = shared.get(offset..).and_then(<[u8]>::first_chunk::<{ CHUNK_BYTES as usize }>) else {
            continue;
        };
        let chunk = u128::from_le_bytes(chunk);
        for index in 0..factor.chunk_length() {
            let bits = (chunk >> (index * element.bits())) as u64;
            matrix[row * steps[0] + column * steps[1] + index * step] = match element {
                MatrixElement::Plain(Type::F16) => widen_half(bits as u32),
                _ => decode(element, bits),
            };
        }
    }
    matrix
}

/// How far each lane's element lies from that of lane 0.
#[inline(always)]
fn places_of_lanes(fragment: Fragment, steps: [usize; 2]) -> [usize; WARP_SIZE] {
    std::array::from_fn(|lane| lane / 4 * steps[0] + lane % 4 * fragment.run_length * steps[1])
}

/// Adds the product of some rows and some columns to a tile, which stays in the processor's registers meanwhile.
#[inline(always)]
fn add_dense_product(mut tile: Tile, rows: [&[f64]; TILE], columns: &[f64], width: usize) -> Tile {
    for k in 0..rows[0].len() {
        let Some(&ys) = columns[k * width..].first_chunk::<TILE>() else { break };
        for row in 0..TILE {
            let x = rows[row][k];
            for column in 0..TILE {
                tile[row][column] = x.mul_add(ys[column], tile[row][column]);
            }
        }
    }
    tile
}

#[inline(always)]
pub fn multiply(
    product: &MatrixProduct,
    factors: &[Option<SharedFactor>; 2],
    shared: &[u8],
    registers: &mut Registers<'_>,
) {
    let result = product.result;
    let ty = if let MatrixElement::Plain(ty) = result.element { ty } else { Type::F32 };
    let depth = product.from[0].0.columns;
    let width = result.columns;
    let mut a = match factors[0] {
        Some(factor) => assemble_shared(factor, [depth, 1], shared),
        None => assemble(&product.from[0], [depth, 1], registers),
    };
    let b = match factors[1] {
        Some(factor) => assemble_shared(factor, [1, width], shared),
        None => assemble(&product.from[1], [1, width], registers),
    };
    let mut sums = match product.warpgroup {
        Some(operands) if registers.get(operands.accumulates, 0) & 1 == 0 => vec![0.0; result.rows * width],
        _ => assemble(&product.from[2], [width, 1], registers),
    };
    if product.warpgroup.is_some_and(|operands| operands.negates) {
        a.iter_mut().for_each(|x| *x = -*x);
    }
    let sparsity = product.sparsity.map(|sparsity| (registers.row::<u32>(sparsity.metadata), sparsity.selector));
    for (top, left) in
        (0..result.rows).step_by(TILE).flat_map(|top| (0..width).step_by(TILE).map(move |left| (top, left)))
    {
        let mut tile = [[0.0; TILE]; TILE];
        (0..TILE).for_each(|row| tile[row].copy_from_slice(&sums[(top + row) * width + left..][..TILE]));
        let rows: [&[f64]; TILE] = std::array::from_fn(|row| &a[(top + row) * depth..][..depth]);
        if sparsity.is_none() && !product.is_xor && (HAS_GPU_NAN || ty != Type::F64) {
            tile = add_dense_product(tile, rows, &b[left..], width);
        } else {
            for (row, k) in (0..TILE).flat_map(|row| (0..depth).map(move |k| (row, k))) {
                let b_row = match &sparsity {
                    Some((metadata, selector)) => dense_column(product.from[0].0, metadata, *selector, top + row, k),
                    None => k,
                };
                let x = rows[row][k];
                for (sum, &y) in tile[row].iter_mut().zip(&b[b_row * width + left..][..TILE]) {
                    *sum = if product.is_xor {
                        *sum + (x - y).abs()
                    } else {
                        x.mul_add(y, *sum).with_gpu_nan([x, y, *sum])
                    };
                }
            }
        }
        (0..TILE).for_each(|row| sums[(top + row) * width + left..][..TILE].copy_from_slice(&tile[row]));
    }

    let places = places_of_lanes(result, [width, 1]);
    let parts = result.element.per_register();
    for (number, &to) in product.to.iter().enumerate() {
        let mut words = [0; WARP_SIZE];
        for part in 0..parts {
            let (top, left) = result.position(0, number * parts + part);
            let corner = &sums[top * width + left..];
            let shift = part * result.element.bits();
            macro_rules! each {
                (|$sum:ident| $bits:expr) => {
                    for lane in 0..WARP_SIZE {
                        let $sum = corner[places[lane]];
                        words[lane] |= $bits << shift;
                    }
                };
            }
            match ty {
                Type::F32 => each!(|sum| u64::from(single_bits(sum as f32))),
                Type::S32 if product.saturates => each!(|sum| clamp_to(ty, sum as i128)),
                Type::S32 => each!(|sum| (sum as i64 as u64)),
                _ => {
                    each!(|sum| float::finish(ty, ArithmeticMode::default(), float::narrow(ty, sum, Rounding::Nearest)))
                }
            }
        }
        registers.set_row::<u64>(to, &words, !0);
    }
}

#[test]
fn every_half_widens_as_the_library_says() {
    for bits in 0..=u16::MAX {
        let ours = widen_half(bits.into());
        let theirs = half::f16::from_bits(bits).to_f64();
        assert!(ours.to_bits() == theirs.to_bits() || (ours.is_nan() && theirs.is_nan()), "{bits:#x}");
    }
}
