//! The row form of floating-point operations below double precision, in any mode: halves, directed rounding, flushing,
//! conversions and the transcendental functions.
//!
//! The operands are widened to `f64`, and the result is rounded once. A lane whose result is in doubt, because it lies too
//! near the middle of two numbers or the edge of a range, is left to [`evaluate`]. So the bits are always the definition's.

use super::rows::{RowFunction, RowRequest};
use super::transcendental;
use crate::math::{evaluate, widen_half};
use crate::storage::Registers;
use std::hint::select_unpredictable as pick;
use warpstep_gpu_interface::{Mask, WARP_SIZE, lanes};
use warpstep_ir::{ArithmeticMode, Compute, LaneFunction, Operation, Reg, Rounding, Src, Type, outcome};

type Row = [f64; WARP_SIZE];

/// Makes a row, with the expression for each lane.
macro_rules! row {
    (|$lane:ident| $value:expr) => {{
        let mut row = [Default::default(); WARP_SIZE];
        for ($lane, place) in row.iter_mut().enumerate() {
            *place = $value;
        }
        row
    }};
}

#[inline(always)]
fn mask_of(truths: [bool; WARP_SIZE]) -> Mask {
    let mut mask = 0;
    for (lane, truth) in truths.into_iter().enumerate() {
        mask |= Mask::from(truth) << lane;
    }
    mask
}

/// The bits of a format's fraction, its least normal number and its greatest finite one.
#[inline(always)]
fn format_of(ty: Type) -> (u64, f64, f64) {
    match ty {
        Type::F16 => (10, half::f16::MIN_POSITIVE.to_f64_const(), 65504.0),
        Type::Bf16 => (7, f32::MIN_POSITIVE.into(), f32::from_bits(0x7F7F_0000).into()),
        _ => (23, f32::MIN_POSITIVE.into(), f32::MAX.into()),
    }
}

pub fn serves(LaneFunction { operation, ty, mode }: LaneFunction) -> bool {
    use Operation::*;
    let is_narrow_float = |ty: Type| ty.is_float() && ty != Type::F64;
    let is_served = match operation {
        Convert(from) if is_narrow_float(ty) => from.is_float() || from.bits() <= 32,
        Convert(from) => return is_narrow_float(from) && !ty.is_float() && (8..=32).contains(&ty.bits()),
        Add | Subtract | Multiply | MultiplyAdd | Divide | Reciprocal | SquareRoot | ReciprocalSquareRoot => true,
        Negate | Absolute | Min | Max | Compare(_) | RoundToIntegral => true,
        Exp2 | Log2 | Sine | Cosine | Tanh => mode.rounding == Rounding::Nearest,
        _ => false,
    };
    is_served && is_narrow_float(ty) && !mode.keep_nan && !mode.xor_sign
}

pub fn build(RowRequest { compute, cpu }: RowRequest) -> Option<RowFunction> {
    let is_comparison = matches!(compute.function.operation, Operation::Compare(_));
    let fits =
        if is_comparison { matches!(compute.to, Reg::Predicate(_)) } else { matches!(compute.to, Reg::Narrow(_)) };
    (fits && serves(compute.function)).then(|| {
        cpu.boxed(
            #[inline(always)]
            move |registers, mask| run(&compute, registers, mask),
        )
    })
}

#[inline(always)]
fn run(compute: &Compute, registers: &mut Registers<'_>, mask: Mask) {
    let LaneFunction { operation, ty, mut mode } = compute.function;
    let from = if let Operation::Convert(from) = operation { from } else { ty };
    // A conversion flushes only single precision.
    let is_conversion = matches!(operation, Operation::Convert(_));
    let flushes_operands = mode.flush_to_zero && (!is_conversion || from == Type::F32);
    mode.flush_to_zero &= !is_conversion || ty == Type::F32;
    macro_rules! operand {
        ($index:literal) => {
            widen(registers, compute.from[$index], from, flushes_operands)
        };
    }
    let a = operand!(0);
    if let (Operation::Compare(wanted), Reg::Predicate(to)) = (operation, compute.to) {
        return registers.set_predicate(to, compare(&a, &operand!(1), wanted), mask);
    }
    if !ty.is_float() {
        let least = if ty.is_signed() { -f64::from(1u32 << (ty.bits() - 1)) } else { 0.0 };
        let most = least + ((1u64 << ty.bits()) - 1) as f64;
        let whole = integral(&a, mode.rounding);
        // Adding this puts an integer in the low bits.
        const SHIFT: f64 = (3u64 << 51) as f64;
        let bits: [u32; WARP_SIZE] =
            row!(|lane| pick(whole[lane].is_nan(), 0, (whole[lane].max(least).min(most) + SHIFT).to_bits() as u32));
        return registers.set_row(compute.to, &bits, mask);
    }

    let mut doubts = 0;
    let exact = match operation {
        Operation::Convert(_) => {
            doubts = mask_of(row!(|lane| from == Type::F64 && a[lane].is_nan()));
            a
        }
        Operation::Add | Operation::Subtract | Operation::MultiplyAdd => {
            let b = operand!(1);
            let (first, second) = match operation {
                Operation::Add => (a, b),
                Operation::Subtract => (a, row!(|lane| -b[lane])),
                _ => (row!(|lane| a[lane] * b[lane]), operand!(2)),
            };
            sum(&first, &second, mode.rounding)
        }
        Operation::Multiply | Operation::Divide | Operation::Min | Operation::Max => {
            let b = operand!(1);
            let takes_second = |lane: usize, is_better: bool, zero: f64| {
                a[lane].is_nan() | is_better | ((a[lane] == b[lane]) & zero.is_sign_negative())
            };
            match operation {
                Operation::Multiply => row!(|lane| a[lane] * b[lane]),
                Operation::Min => row!(|lane| pick(takes_second(lane, b[lane] < a[lane], b[lane]), b[lane], a[lane])),
                Operation::Max => row!(|lane| pick(takes_second(lane, b[lane] > a[lane], a[lane]), b[lane], a[lane])),
                _ => {
                    doubts = mask_of(row!(|lane| mode.approximate & (b[lane].abs() > 1e37)));
                    row!(|lane| a[lane] / b[lane])
                }
            }
        }
        Operation::Reciprocal => row!(|lane| 1.0 / a[lane]),
        Operation::SquareRoot => row!(|lane| a[lane].sqrt()),
        Operation::ReciprocalSquareRoot => row!(|lane| 1.0 / a[lane].sqrt()),
        Operation::Negate => row!(|lane| -a[lane]),
        Operation::Absolute => row!(|lane| a[lane].abs()),
        Operation::RoundToIntegral => integral(&a, mode.rounding),
        _ => {
            let near: Row = match operation {
                Operation::Exp2 => row!(|lane| transcendental::exp2(a[lane])),
                Operation::Log2 => row!(|lane| transcendental::log2(a[lane])),
                Operation::Tanh => row!(|lane| transcendental::tanh(a[lane])),
                _ => row!(|lane| transcendental::sine(a[lane], operation == Operation::Cosine)),
            };
            let [low, high] = [1.0 - transcendental::ERROR, 1.0 + transcendental::ERROR];
            let low = round(&row!(|lane| near[lane] * low), ty, mode.rounding);
            let high = round(&row!(|lane| near[lane] * high), ty, mode.rounding);
            doubts = mask_of(row!(|lane| low[lane] != high[lane]));
            low
        }
    };
    let rounded = round(&exact, ty, mode.rounding);
    if mode.flush_to_zero {
        doubts |= mask_of(row!(|lane| rounded[lane].abs() == format_of(ty).1));
    }
    let mut bits = encode(&finish(rounded, ty, mode), ty);
    for lane in lanes(doubts & mask) {
        bits[lane] = evaluate(compute.function, compute.from.map(|source| registers.get(source, lane))) as u32;
    }
    registers.set_row(compute.to, &bits, mask);
}

#[inline(always)]
fn widen(registers: &Registers<'_>, source: Src, ty: Type, flushes: bool) -> Row {
    if ty == Type::F64 {
        let bits = registers.row::<u64>(source);
        return row!(|lane| f64::from_bits(bits[lane]));
    }
    let bits = registers.row::<u32>(source);
    let spare = 32 - ty.bits();
    let values = match ty {
        Type::F32 => row!(|lane| f32::from_bits(bits[lane]).into()),
        Type::Bf16 => row!(|lane| f32::from_bits(bits[lane] << 16).into()),
        Type::F16 => row!(|lane| widen_half(bits[lane])),
        _ if ty.is_signed() => row!(|lane| ((bits[lane] << spare) as i32 >> spare).into()),
        _ => row!(|lane| (bits[lane] << spare >> spare).into()),
    };
    if flushes { flushed(&values, ty) } else { values }
}

#[inline(always)]
fn flushed(values: &Row, ty: Type) -> Row {
    let least = format_of(ty).1;
    row!(|lane| pick(values[lane].abs() < least, 0f64.copysign(values[lane]), values[lane]))
}

#[inline(always)]
fn compare(a: &Row, b: &Row, wanted: u8) -> Mask {
    let less = mask_of(row!(|lane| a[lane] < b[lane]));
    let equal = mask_of(row!(|lane| a[lane] == b[lane]));
    let greater = mask_of(row!(|lane| a[lane] > b[lane]));
    let all = [
        (outcome::LESS, less),
        (outcome::EQUAL, equal),
        (outcome::GREATER, greater),
        (outcome::UNORDERED, !(less | equal | greater)),
    ];
    all.into_iter().fold(0, |truths, (outcome, mask)| truths | if wanted & outcome != 0 { mask } else { 0 })
}

/// A sum that is rounded to an odd number if it is inexact, so that rounding it again to fewer bits gives the right result.
#[inline(always)]
fn sum(a: &Row, b: &Row, rounding: Rounding) -> Row {
    row!(|lane| {
        let (x, y) = (a[lane], b[lane]);
        // A sum of exactly zero is negative when rounding down, unless both terms are positive.
        let total = if rounding == Rounding::Down { -(-x - y) } else { x + y };
        let part = total - x;
        let error = (x - (total - part)) + (y - part);
        let truncated = total.to_bits().wrapping_sub((total.to_bits() ^ error.to_bits()) >> 63);
        pick(error.abs() > 0.0, f64::from_bits(truncated | 1), total)
    })
}

#[inline(always)]
fn integral(values: &Row, rounding: Rounding) -> Row {
    match rounding {
        Rounding::Nearest => row!(|lane| values[lane].round_ties_even()),
        Rounding::Zero => row!(|lane| values[lane].trunc()),
        Rounding::Down => row!(|lane| values[lane].floor()),
        Rounding::Up => row!(|lane| values[lane].ceil()),
    }
}

/// Rounds to the numbers of a format, by scaling each so that its last place is 1.
#[inline(always)]
fn round(values: &Row, ty: Type, rounding: Rounding) -> Row {
    if (ty, rounding) == (Type::F32, Rounding::Nearest) {
        return row!(|lane| f64::from(values[lane] as f32));
    }
    const EXPONENT: u64 = 0x7FF << 52;
    let (fraction_bits, least, most) = format_of(ty);
    let units: [u64; WARP_SIZE] =
        row!(|lane| (values[lane].to_bits() & EXPONENT).max(least.to_bits()) - (fraction_bits << 52));
    let whole = integral(&row!(|lane| values[lane] * f64::from_bits((2046 << 52) - units[lane])), rounding);
    let beyond =
        |direction: Rounding| if [Rounding::Nearest, direction].contains(&rounding) { f64::INFINITY } else { most };
    let (above, below) = (beyond(Rounding::Up), -beyond(Rounding::Down));
    row!(|lane| {
        let value = whole[lane] * f64::from_bits(units[lane]);
        pick(values[lane].is_infinite(), value, pick(value > most, above, pick(value < -most, below, value)))
    })
}

#[inline(always)]
fn finish(mut values: Row, ty: Type, mode: ArithmeticMode) -> Row {
    if mode.saturate {
        values = row!(|lane| pick(values[lane] > 0.0, values[lane].min(1.0), 0.0));
    }
    if mode.relu {
        values = row!(|lane| pick(values[lane] <= 0.0, 0.0, values[lane]));
    }
    if mode.finite {
        values = row!(|lane| pick(values[lane].is_infinite(), format_of(ty).2.copysign(values[lane]), values[lane]));
    }
    if mode.flush_to_zero { flushed(&values, ty) } else { values }
}

/// The bits of numbers that the format has.
#[inline(always)]
fn encode(values: &Row, ty: Type) -> [u32; WARP_SIZE] {
    let single = |lane: usize| crate::math::single_bits(values[lane] as f32);
    match ty {
        Type::F32 => row!(|lane| single(lane)),
        Type::Bf16 => row!(|lane| single(lane) >> 16),
        _ => row!(|lane| {
            let bits = single(lane);
            let magnitude = f32::from_bits(bits & 0x7FFF_FFFF);
            // Adding a half leaves a subnormal number's units in the low bits.
            let subnormal = (magnitude + 0.5).to_bits() & 0x3FF;
            let normal = (magnitude.to_bits() >> 13).wrapping_sub((127 - 15) << 10).min(0x7C00);
            let own = pick(magnitude < half::f16::MIN_POSITIVE.to_f32_const(), subnormal, normal);
            pick(magnitude.is_nan(), 0x7FFF, own | bits >> 16 & 0x8000)
        }),
    }
}
