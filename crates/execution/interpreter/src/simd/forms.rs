//! The table of fast forms: for each common operation, code that computes it for all 32 lanes at once.
//!
//! [`find`] selects a form from this table alone, and a property test compares every entry of the same table with
//! [`crate::evaluate`]. So a new form is tested as soon as it is added.

use super::rows::{RowFunction, RowRequest, compare, logic, map1, map2, map3, select};
use crate::math::nan::GpuNan;
use std::mem::discriminant;
use warpstep_ir::{ArithmeticMode, LaneFunction, Operation, Rounding, Src, Type};
use {Operation::*, Type::*};

/// Makes the code for one instruction, unless its registers have other widths than the form expects.
pub type Build = fn(RowRequest) -> Option<RowFunction>;

/// Serves every combination of one of its operations, one of its modes and one of its types.
pub struct FastForm {
    /// These differ only in their parameter.
    pub operations: &'static [Operation],
    pub modes: &'static [ArithmeticMode],
    pub by_type: &'static [(&'static [Type], Build)],
}

pub fn find(function: LaneFunction) -> Option<Build> {
    let serves = |form: &&FastForm| {
        discriminant(&form.operations[0]) == discriminant(&function.operation)
            && form.operations.contains(&function.operation)
            && form.modes.contains(&function.mode)
    };
    let mut candidates = FORMS.iter().filter(serves).flat_map(|form| form.by_type);
    candidates.find(|(types, _)| types.contains(&function.ty)).map(|&(_, build)| build)
}

const DEFAULT: ArithmeticMode = ArithmeticMode {
    rounding: Rounding::Nearest,
    flush_to_zero: false,
    saturate: false,
    relu: false,
    keep_nan: false,
    approximate: false,
    finite: false,
    xor_sign: false,
};
const PLAIN: &[ArithmeticMode] = &[DEFAULT];
/// A correctly rounded result serves as an approximate one.
const PLAIN_OR_APPROXIMATE: &[ArithmeticMode] = &[DEFAULT, ArithmeticMode { approximate: true, ..DEFAULT }];
const TRUNCATING: ArithmeticMode = ArithmeticMode { rounding: Rounding::Zero, ..DEFAULT };
/// These are for conversions that never round.
const ANY_ROUNDING: &[ArithmeticMode] = &[
    DEFAULT,
    TRUNCATING,
    ArithmeticMode { rounding: Rounding::Down, ..DEFAULT },
    ArithmeticMode { rounding: Rounding::Up, ..DEFAULT },
];

const NARROW: &[Type] = &[U8, S8, U16, S16, U32, S32, F16, Bf16, F32];
const WIDE: &[Type] = &[U64, S64, F64];

/// An operation with each parameter from 0 up to a limit.
macro_rules! below {
    ($limit:literal, $operation:ident) => {
        &const {
            let mut all = [Move; $limit];
            let mut position = 0;
            while position < $limit {
                all[position] = $operation(position as u8);
                position += 1;
            }
            all
        }
    };
}

/// One expression for several Rust types, which it calls `T`.
macro_rules! typed {
    ($($types:tt => $rust:ty),+; |$request:ident| $body:expr) => {
        &[$((&$types, |$request| { type T = $rust; $body })),+]
    };
}

/// For operations in which the low bits of the result depend only on the low bits of the operands.
macro_rules! any_width {
    ($($closure:tt)+) => { typed!([U16, S16, U32, S32] => u32, [U64, S64] => u64; $($closure)+) };
}

macro_rules! integers {
    ($($closure:tt)+) => { typed!([U32] => u32, [S32] => i32, [U64] => u64, [S64] => i64; $($closure)+) };
}

macro_rules! floats {
    ($($closure:tt)+) => { typed!([F32] => f32, [F64] => f64; $($closure)+) };
}

const fn plain(operations: &'static [Operation], by_type: &'static [(&'static [Type], Build)]) -> FastForm {
    FastForm { operations, modes: PLAIN, by_type }
}

/// The parameter of an operation such as [`Extract`].
fn parameter(request: RowRequest) -> u8 {
    match request.compute.function.operation {
        Extract(parameter) | Pack(parameter) | Compare(parameter) => parameter,
        operation => unreachable!("{operation:?} has no parameter"),
    }
}

fn extract_word(request: RowRequest) -> Option<RowFunction> {
    let position = parameter(request);
    map1(request, move |a: u64| (a >> position) as u32)
}

fn extract_half(request: RowRequest) -> Option<RowFunction> {
    // A constant may have more than the 32 bits that this form reads.
    if let Src::Constant(_) = request.compute.from[0] {
        return None;
    }
    let position = parameter(request).into();
    map1(request, move |a: u32| a.unbounded_shr(position) & 0xFFFF)
}

fn pack_narrow(request: RowRequest) -> Option<RowFunction> {
    let position = parameter(request);
    map2(request, move |low: u32, high: u32| low & !(u32::MAX << position) | high << position)
}

/// The low word of a quotient of 32-bit integers. Processors divide vectors only as floats, and `f64` has bits enough.
#[inline(always)]
fn quotient(a: f64, b: f64) -> u32 {
    ((a / b).trunc() + (3u64 << 51) as f64).to_bits() as u32
}

#[inline(always)]
fn permute_bytes(low: u32, high: u32, selectors: u32) -> u32 {
    let mut result = 0;
    for index in 0..4 {
        let selector = selectors >> (4 * index);
        let byte = (if selector & 4 == 0 { low } else { high }) >> (selector % 4 * 8) & 0xFF;
        result |= (if selector & 8 == 0 { byte } else { (byte >> 7) * 0xFF }) << (8 * index);
    }
    result
}

/// The commonest come first, since the search is linear. The parameter of `Compare` is a set of outcome bits.
#[rustfmt::skip]
pub static FORMS: &[FastForm] = &[
    plain(&[Move], &[(NARROW, |r| map1(r, |a: u32| a)), (WIDE, |r| map1(r, |a: u64| a)), (&[Bool], |r| logic(r, |a, _| a))]),
    plain(&[Add], any_width!(|r| map2(r, T::wrapping_add))),
    plain(&[Add], floats!(|r| map2(r, |a: T, b: T| (a + b).with_gpu_nan([a, b])))),
    plain(&[MultiplyAdd], floats!(|r| map3(r, #[inline(always)] |a: T, b: T, c: T| a.mul_add(b, c).with_gpu_nan([a, b, c])))),
    plain(&[MultiplyAdd], any_width!(|r| map3(r, |a: T, b: T, c: T| a.wrapping_mul(b).wrapping_add(c)))),
    plain(&[Multiply], any_width!(|r| map2(r, T::wrapping_mul))),
    plain(&[Multiply], floats!(|r| map2(r, |a: T, b: T| (a * b).with_gpu_nan([a, b])))),
    plain(&[Subtract], any_width!(|r| map2(r, T::wrapping_sub))),
    plain(&[Subtract], floats!(|r| map2(r, |a: T, b: T| (a - b).with_gpu_nan([a, b])))),
    plain(&[Compare(1), Compare(2), Compare(3), Compare(4), Compare(5), Compare(6)], integers!(|r| compare::<T>(r, parameter(r)))),
    plain(&[Compare(1), Compare(2), Compare(3), Compare(4), Compare(6), Compare(9), Compare(11), Compare(12), Compare(13), Compare(14)],
        floats!(|r| compare::<T>(r, parameter(r)))),
    plain(&[Select], &[(NARROW, select::<u32>), (WIDE, select::<u64>)]),
    plain(&[ShiftLeft], any_width!(|r| map2(r, T::unbounded_shl))),
    plain(&[ShiftRight], integers!(|r| map2(r, T::unbounded_shr))),
    plain(&[And], any_width!(|r| map2(r, |a: T, b: T| a & b))),
    plain(&[Or], any_width!(|r| map2(r, |a: T, b: T| a | b))),
    plain(&[Xor], any_width!(|r| map2(r, |a: T, b: T| a ^ b))),
    plain(&[Not], any_width!(|r| map1(r, |a: T| !a))),
    plain(&[And], &[(&[Bool], |r| logic(r, |a, b| a & b))]),
    plain(&[Or], &[(&[Bool], |r| logic(r, |a, b| a | b))]),
    plain(&[Xor], &[(&[Bool], |r| logic(r, |a, b| a ^ b))]),
    plain(&[Not], &[(&[Bool], |r| logic(r, |a, _| !a))]),
    plain(&[MultiplyWide], typed!([U32] => u32, [S32] => i32; |r| map3(r, |a: T, b: T, c: i64| {
        i64::from(a).wrapping_mul(b.into()).wrapping_add(c)
    }))),
    plain(&[MultiplyHigh], typed!([U32] => u32, [S32] => i32; |r| map3(r, |a: T, b: T, c: u32| {
        ((i64::from(a).wrapping_mul(b.into()) >> 32) as u32).wrapping_add(c)
    }))),

    FastForm { operations: &[Convert(S32)], modes: ANY_ROUNDING,
        by_type: &[(&[U64, S64], |r| map1::<i32, i64>(r, i64::from)), (&[F64], |r| map1::<i32, f64>(r, f64::from))] },
    FastForm { operations: &[Convert(U32)], modes: ANY_ROUNDING, by_type: &[(&[U64, S64], |r| map1::<u32, u64>(r, u64::from))] },
    FastForm { operations: &[Convert(U64), Convert(S64)], modes: ANY_ROUNDING, by_type: &[(&[U32, S32], |r| map1(r, |a: u64| a as u32))] },
    FastForm { operations: &[Convert(F32)], modes: ANY_ROUNDING, by_type: &[(&[F64], |r| map1::<f32, f64>(r, f64::from))] },
    FastForm { operations: &[Convert(F32)], modes: &[TRUNCATING], by_type: &[(&[S32], |r| map1(r, |a: f32| a as i32))] },
    plain(&[Convert(S32)], &[(&[F32], |r| map1(r, |a: i32| a as f32))]),
    plain(&[Convert(U32)], &[(&[F32], |r| map1(r, |a: u32| a as f32))]),
    plain(&[Convert(F64)], &[(&[F32], |r| map1(r, |a: f64| (a as f32).to_bits()))]),
    plain(below!(64, Extract), &[(&[U32, S32, F32], extract_word), (&[U16], extract_half)]),
    plain(below!(32, Pack), &[(NARROW, pack_narrow)]),
    plain(&[Pack(32)], &[(WIDE, |r| map2(r, |low: u32, high: u32| u64::from(high) << 32 | u64::from(low)))]),

    plain(&[Negate], any_width!(|r| map1(r, T::wrapping_neg))),
    plain(&[Negate], floats!(|r| map1(r, |a: T| if a.is_nan() { a + a } else { -a }))),
    plain(&[Absolute], floats!(|r| map1(r, |a: T| if a.is_nan() { a + a } else { a.abs() }))),
    plain(&[Min], integers!(|r| map2(r, |a: T, b: T| a.min(b)))),
    plain(&[Max], integers!(|r| map2(r, |a: T, b: T| a.max(b)))),
    plain(&[Min], floats!(|r| map2(r, |a: T, b: T| if a.is_nan() || b < a || (a == b && b.is_sign_negative()) { b } else { a }))),
    plain(&[Max], floats!(|r| map2(r, |a: T, b: T| if a.is_nan() || b > a || (a == b && a.is_sign_negative()) { b } else { a }))),
    plain(&[Divide], floats!(|r| map2(r, |a: T, b: T| (a / b).with_gpu_nan([a, b])))),
    plain(&[Divide], typed!([U32] => u32, [S32] => i32; |r| map2(r, |a: T, b: T| if b == 0 { !0 } else { quotient(a.into(), b.into()) }))),
    plain(&[Remainder], typed!([U32] => u32, [S32] => i32; |r| map2(r, |a: T, b: T| {
        if b == 0 { !0 } else { a.wrapping_sub(b.wrapping_mul(quotient(a.into(), b.into()) as _)) }
    }))),
    plain(&[Divide], typed!([U64] => u64, [S64] => i64; |r| map2(r, |a: T, b: T| if b == 0 { !0 } else { a.wrapping_div(b) }))),
    plain(&[Remainder], typed!([U64] => u64, [S64] => i64; |r| map2(r, |a: T, b: T| if b == 0 { !0 } else { a.wrapping_rem(b) }))),
    plain(&[MultiplyHigh], typed!([U64] => u64, [S64] => i64; |r| map3(r, |a: T, b: T, c: u64| {
        ((i128::from(a).wrapping_mul(b.into()) >> 64) as u64).wrapping_add(c)
    }))),
    plain(&[Absolute], typed!([S32] => i32, [S64] => i64; |r| map1(r, T::wrapping_abs))),
    plain(&[BitFieldExtract], typed!([U32] => u32, [S32] => i32; |r| map3(r, |a: T, position: u32, length: u32| {
        let spare = 32u32.saturating_sub(length & 0xFF);
        if spare == 32 { 0 } else { a.unbounded_shr(position & 0xFF) << spare >> spare }
    }))),
    plain(&[PermuteBytes], &[(&[U32], |r| map3(r, #[inline(always)] |a: u32, b: u32, c: u32| permute_bytes(a, b, c)))]),
    plain(&[Funnel { left: true, clamp: false }], &[(&[U32], |r| map3(r, |a: u32, b: u32, c: u32| b << (c & 31) | a.unbounded_shr(32 - (c & 31))))]),
    plain(&[Funnel { left: false, clamp: false }], &[(&[U32], |r| map3(r, |a: u32, b: u32, c: u32| a >> (c & 31) | b.unbounded_shl(32 - (c & 31))))]),
    plain(&[LeadingZeros], &[(&[U32], |r| map1(r, u32::leading_zeros))]),
    plain(&[Reverse], &[(&[U32], |r| map1(r, u32::reverse_bits))]),
    plain(&[CountOnes], &[(&[U32], |r| map1(r, u32::count_ones))]),
    FastForm { operations: &[SquareRoot], modes: PLAIN_OR_APPROXIMATE, by_type: &[(&[F32], |r| map1(r, |a: f32| a.sqrt()))] },
    FastForm { operations: &[Reciprocal], modes: PLAIN_OR_APPROXIMATE, by_type: &[(&[F32], |r| map1(r, |a: f32| 1.0 / a))] },
    plain(&[SquareRoot], &[(&[F64], |r| map1(r, |a: f64| a.sqrt().with_gpu_nan([a])))]),
    plain(&[Reciprocal], &[(&[F64], |r| map1(r, |a: f64| 1.0 / a))]),
];
