//! Defines what each pure operation computes, for one lane. Every faster form is tested against [`evaluate`].

mod factors;
pub mod filtering;
mod float;
mod integer;
mod matrix;
pub mod nan;
mod narrow_floats;

pub use factors::SharedFactor;
pub use matrix::{multiply, widen_half};

use warpstep_ir::{LaneFunction, Operation, Type};

/// Computes one lane's result from the bits of its operands. Operands that the function lacks are ignored.
pub fn evaluate(function: LaneFunction, operands: [u64; 4]) -> u64 {
    let [a, b, c, _] = operands;
    match function.operation {
        Operation::Move => function.ty.extend(a),
        Operation::Exchange => b,
        Operation::Select => [b, a][c as usize & 1],
        Operation::Extract(position) => function.ty.extend(a >> position),
        Operation::Pack(position) => a & !(u64::MAX << position) | b << position,
        Operation::ToSmallFloat(format) => narrow_floats::to_byte(format, float::widen(function.ty, a), function.mode),
        Operation::FromSmallFloat(format) => {
            float::convert(function, Type::F64, narrow_floats::from_byte(format, a).to_bits())
        }
        Operation::ToTf32 { ties_away } => narrow_floats::to_tf32(a as u32, function.mode, ties_away).into(),
        Operation::MbarrierArrive { drops } => arrive(a, b as u32, c as u32, drops),
        Operation::Convert(from) if from.is_float() || function.ty.is_float() => float::convert(function, from, a),
        _ if function.ty.is_float() => float::evaluate(function, [a, b, c]),
        _ => integer::evaluate(function, operands),
    }
}

/// The next state of an mbarrier. A phase ends when neither arrivals nor bytes are outstanding.
fn arrive(state: u64, arrivals: u32, bytes: u32, drops: bool) -> u64 {
    use warpstep_ir::mbarrier::*;
    let field =
        |position: u32, change: u32, bits: u32| (state >> position).wrapping_add(change.into()) & ((1 << bits) - 1);
    let expected = field(0, if drops { arrivals.wrapping_neg() } else { 0 }, COUNT_BITS);
    let pending = field(PENDING, arrivals.wrapping_neg(), COUNT_BITS);
    let bytes = field(BYTES, bytes, PHASE - BYTES);
    match (pending, bytes) {
        (0, 0) => !state & 1 << PHASE | expected << PENDING | expected,
        _ => state & 1 << PHASE | bytes << BYTES | pending << PENDING | expected,
    }
}

/// Limits a value to what an integer type can hold.
fn clamp_to(ty: Type, value: i128) -> u64 {
    let magnitude = ty.bits() - u32::from(ty.is_signed());
    value.clamp(if ty.is_signed() { -1 << magnitude } else { 0 }, (1 << magnitude) - 1) as u64
}

/// The number that an integer type's bits stand for.
fn number(ty: Type, bits: u64) -> i128 {
    if ty.is_signed() { (ty.extend(bits) as i64).into() } else { ty.extend(bits).into() }
}

/// The [`warpstep_ir::outcome`] bit of a comparison.
fn outcome_of(ordering: Option<std::cmp::Ordering>) -> u8 {
    ordering.map_or(warpstep_ir::outcome::UNORDERED, |ordering| 1 << (ordering as i8 + 1))
}

/// The bits of a single-precision result. The GPU produces only one NaN.
#[inline(always)]
pub fn single_bits(value: f32) -> u32 {
    if value.is_nan() { 0x7FFF_FFFF } else { value.to_bits() }
}
