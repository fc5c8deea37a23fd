//! What each pure operation computes. [`evaluate`] is the definition, for one lane; [`compile`] picks code for a whole
//! row, which for the common operations is SIMD.

mod cpu;
mod float;
mod integer;
mod rows;

pub use cpu::Cpu;
pub use rows::{RowFunction, compile};

use crate::ir::{Function, Operation, Type};

pub fn evaluate(function: Function, operands: [u64; 4]) -> u64 {
    let [a, b, c, _] = operands;
    match function.operation {
        Operation::Move => function.ty.extend(a),
        Operation::Exchange => b,
        Operation::Select => [b, a][c as usize & 1],
        Operation::Extract(position) => function.ty.extend(a >> position),
        Operation::Pack(position) => a & !(u64::MAX << position) | b << position,
        Operation::Convert(from) if from.is_float() || function.ty.is_float() => float::convert(function, from, a),
        _ if function.ty.is_float() => float::evaluate(function, [a, b, c]),
        _ => integer::evaluate(function, operands),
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

/// The [`crate::ir::outcome`] bit of a comparison.
fn outcome_of(ordering: Option<std::cmp::Ordering>) -> u8 {
    ordering.map_or(crate::ir::outcome::UNORDERED, |ordering| 1 << (ordering as i8 + 1))
}
