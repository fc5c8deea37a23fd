//! Floating-point operations on one lane, in every format and rounding mode.
//!
//! Every format widens exactly to `f64`, which serves wherever nothing is rounded. The processor rounds to nearest in
//! its own two formats; the rest goes through a software float.

use super::nan::GpuNan;
use super::{clamp_to, number, outcome_of};
use rustc_apfloat::ieee::{BFloat, Double, Half, Single};
use rustc_apfloat::{Float, FloatConvert, Round};
use warpstep_ir::{ArithmeticMode, LaneFunction, Operation, Rounding, Type, class};

/// Evaluates `$body` with `$format` as the software float of a type.
macro_rules! in_format {
    ($ty:expr, $format:ident => $body:expr) => {
        match $ty {
            Type::F16 => {
                type $format = Half;
                $body
            }
            Type::Bf16 => {
                type $format = BFloat;
                $body
            }
            Type::F32 => {
                type $format = Single;
                $body
            }
            _ => {
                type $format = Double;
                $body
            }
        }
    };
}

/// Converts the bits of any float type to `f64`, which is exact.
pub fn widen(ty: Type, bits: u64) -> f64 {
    match ty {
        Type::F16 => half::f16::from_bits(bits as u16).to_f64(),
        Type::Bf16 => half::bf16::from_bits(bits as u16).to_f64(),
        Type::F32 => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    }
}

/// Rounds a value to a float type, and returns its bits.
pub fn narrow(ty: Type, value: f64, rounding: Rounding) -> u64 {
    match (ty, rounding) {
        (Type::F64, _) => value.to_bits(),
        (Type::F32, Rounding::Nearest) => (value as f32).to_bits().into(),
        _ => in_format!(ty, F => {
            let narrowed: F = Double::from_bits(value.to_bits().into()).convert_r(round(rounding), &mut false).value;
            narrowed.to_bits() as u64
        }),
    }
}

fn round(rounding: Rounding) -> Round {
    match rounding {
        Rounding::Nearest => Round::NearestTiesToEven,
        Rounding::Zero => Round::TowardZero,
        Rounding::Down => Round::TowardNegative,
        Rounding::Up => Round::TowardPositive,
    }
}

fn sign_bit(ty: Type) -> u64 {
    1 << (ty.bits() - 1)
}

fn is_subnormal(ty: Type, bits: u64) -> bool {
    let fraction_bits = in_format!(ty, F => F::PRECISION - 1);
    (1..1 << fraction_bits).contains(&(bits & (sign_bit(ty) - 1)))
}

/// With `flush`, a subnormal number becomes a zero of the same sign.
fn flushed(ty: Type, bits: u64, flush: bool) -> u64 {
    if flush && is_subnormal(ty, bits) { bits & sign_bit(ty) } else { ty.extend(bits) }
}

/// Applies the mode to a result. Below 64 bits, the GPU has a single NaN, with all bits but the sign set.
pub(super) fn finish(ty: Type, mode: ArithmeticMode, bits: u64) -> u64 {
    let value = widen(ty, bits);
    match () {
        () if mode.saturate && (value.is_nan() || value <= 0.0) => 0,
        () if mode.saturate && value > 1.0 => narrow(ty, 1.0, Rounding::Nearest),
        () if mode.relu && value <= 0.0 => 0,
        () if mode.finite && value.is_infinite() => bits - 1,
        () if value.is_nan() && ty != Type::F64 => sign_bit(ty) - 1,
        () => flushed(ty, bits, mode.flush_to_zero),
    }
}

pub fn evaluate(function: LaneFunction, operands: [u64; 3]) -> u64 {
    let result = evaluate_on_host(function, operands);
    if function.ty != Type::F64 {
        return result;
    }
    f64::from_bits(result).with_gpu_nan(operands.map(f64::from_bits)).to_bits()
}

fn evaluate_on_host(LaneFunction { operation, ty, mode }: LaneFunction, operands: [u64; 3]) -> u64 {
    let operands = operands.map(|bits| flushed(ty, bits, mode.flush_to_zero));
    let [a, b, _] = operands;
    let x = widen(ty, a);
    let y = widen(ty, b);
    let value = match operation {
        Operation::Compare(wanted) => return (outcome_of(x.partial_cmp(&y)) & wanted != 0).into(),
        Operation::Classify(wanted) => return (classify(ty, a) & wanted != 0).into(),
        Operation::CopySign => return a & sign_bit(ty) | b & !sign_bit(ty),
        Operation::Min | Operation::Max if mode.xor_sign => {
            let plain = LaneFunction { operation, ty, mode: ArithmeticMode { xor_sign: false, ..mode } };
            let magnitude = evaluate(plain, operands.map(|bits| bits & !sign_bit(ty)));
            return finish(ty, mode, magnitude | (a ^ b) & sign_bit(ty));
        }
        // Hardware does these by an addition, which makes a NaN quiet and leaves its sign.
        Operation::Absolute | Operation::Negate if x.is_nan() => x + x,
        Operation::Absolute => x.abs(),
        Operation::Negate => -x,
        Operation::Min | Operation::Max if x.is_nan() || y.is_nan() => [x, y][usize::from(x.is_nan() != mode.keep_nan)],
        Operation::Min => std::cmp::min_by(x, y, f64::total_cmp),
        Operation::Max => std::cmp::max_by(x, y, f64::total_cmp),
        Operation::RoundToIntegral => integral(x, mode.rounding),
        Operation::SquareRoot => square_root(ty, x, mode.rounding),
        // The double-precision estimates come from the upper word alone.
        Operation::Reciprocal if ty == Type::F64 && mode.approximate => upper_word(1.0 / upper_word(x)),
        Operation::ReciprocalSquareRoot if ty == Type::F64 && mode.flush_to_zero => {
            upper_word(1.0 / upper_word(x).sqrt())
        }
        Operation::ReciprocalSquareRoot => 1.0 / x.sqrt(),
        Operation::Sine => x.sin(),
        Operation::Cosine => x.cos(),
        Operation::Log2 => x.log2(),
        Operation::Exp2 => x.exp2(),
        Operation::Tanh => x.tanh(),
        // The fast division multiplies by a reciprocal, which underflows to zero here.
        Operation::Divide if mode.approximate && y.abs() > 2f64.powi(126) => x * 0f64.copysign(y),
        Operation::Reciprocal => {
            let one = narrow(ty, 1.0, Rounding::Nearest);
            return finish(ty, mode, arithmetic(Operation::Divide, ty, mode.rounding, [one, a, 0]));
        }
        _ => {
            let result = arithmetic(operation, ty, mode.rounding, operands);
            let is_flushed = mode.flush_to_zero && rounded_up_to_normal(operation, ty, mode.rounding, operands, result);
            return finish(ty, mode, if is_flushed { result & sign_bit(ty) } else { result });
        }
    };
    finish(ty, mode, narrow(ty, value, mode.rounding))
}

/// Hardware flushes a result that would be subnormal at full precision. Doubling it shows that missing bit.
fn rounded_up_to_normal(operation: Operation, ty: Type, rounding: Rounding, [a, b, c]: [u64; 3], result: u64) -> bool {
    let magnitude = |bits: u64| bits & (sign_bit(ty) - 1);
    let doubled = |bits| narrow(ty, 2.0 * widen(ty, bits), Rounding::Nearest);
    !matches!(operation, Operation::Add | Operation::Subtract)
        && is_subnormal(ty, magnitude(result).wrapping_sub(1))
        && magnitude(arithmetic(operation, ty, rounding, [doubled(a), b, doubled(c)])) < magnitude(doubled(result))
}

fn upper_word(value: f64) -> f64 {
    f64::from_bits(value.to_bits() >> 32 << 32)
}

fn classify(ty: Type, bits: u64) -> u8 {
    match widen(ty, bits) {
        value if value.is_nan() => class::NAN,
        value if value.is_infinite() => class::INFINITE,
        _ if is_subnormal(ty, bits) => class::SUBNORMAL,
        _ => class::NORMAL,
    }
}

fn integral(value: f64, rounding: Rounding) -> f64 {
    match rounding {
        Rounding::Nearest => value.round_ties_even(),
        Rounding::Zero => value.trunc(),
        Rounding::Down => value.floor(),
        Rounding::Up => value.ceil(),
    }
}

fn arithmetic(operation: Operation, ty: Type, rounding: Rounding, operands: [u64; 3]) -> u64 {
    macro_rules! native {
        ($operands:expr) => {{
            let [x, y, z] = $operands;
            match operation {
                Operation::Add => x + y,
                Operation::Subtract => x - y,
                Operation::Multiply => x * y,
                Operation::Divide => x / y,
                _ => x.mul_add(y, z),
            }
        }};
    }
    match (ty, rounding) {
        (Type::F32, Rounding::Nearest) => native!(operands.map(|bits| f32::from_bits(bits as u32))).to_bits().into(),
        (Type::F64, Rounding::Nearest) => native!(operands.map(f64::from_bits)).to_bits(),
        _ => in_format!(ty, F => {
            let [x, y, z] = operands.map(|bits| F::from_bits(bits.into()));
            let round = round(rounding);
            let result = match operation {
                Operation::Add => x.add_r(y, round),
                Operation::Subtract => x.sub_r(y, round),
                Operation::Multiply => x.mul_r(y, round),
                Operation::Divide => x.div_r(y, round),
                _ => x.mul_add_r(y, z, round),
            };
            // A NaN that an operation makes has its sign set.
            let is_new_nan = result.value.is_nan() && !(x.is_nan() || y.is_nan() || z.is_nan());
            (if is_new_nan { -F::NAN } else { result.value }).to_bits() as u64
        }),
    }
}

/// Computes the root in `f64`. A narrower format's root is never so close to one of its numbers that rounding twice
/// could go wrong.
fn square_root(ty: Type, value: f64, rounding: Rounding) -> f64 {
    if ty != Type::F64 {
        return value.sqrt();
    }
    // Scaling keeps the residue from underflowing.
    let scale = if value < 1e-200 { 2f64.powi(200) } else { 1.0 };
    let scaled = value * scale * scale;
    let root = scaled.sqrt();
    let excess = root.mul_add(root, -scaled);
    let root = match rounding {
        Rounding::Zero | Rounding::Down if excess > 0.0 => root.next_down(),
        Rounding::Up if excess < 0.0 => root.next_up(),
        _ => root,
    };
    root / scale
}

/// Converts to or from a float type. The mode's `flush` concerns only single precision, on either side.
pub fn convert(LaneFunction { ty: to, mode, .. }: LaneFunction, from: Type, bits: u64) -> u64 {
    let result_mode = ArithmeticMode { flush_to_zero: mode.flush_to_zero && to == Type::F32, ..mode };
    if !from.is_float() {
        let integer = number(from, bits);
        let converted = match integer.unsigned_abs() >> f64::MANTISSA_DIGITS {
            0 => narrow(to, integer as f64, mode.rounding),
            _ => in_format!(to, F => F::from_i128_r(integer, round(mode.rounding)).value.to_bits() as u64),
        };
        return finish(to, result_mode, converted);
    }
    let value = widen(from, flushed(from, bits, mode.flush_to_zero && from == Type::F32));
    match to.is_float() {
        true if value.is_nan() && (from, to) == (Type::F64, Type::F32) && !mode.saturate => {
            (value as f32).to_bits().into()
        }
        true => finish(to, result_mode, narrow(to, value, mode.rounding)),
        false if value.is_nan() && (from == Type::F64 || to.bits() == 64) => to.extend(sign_bit(to)),
        false => clamp_to(to, integral(value, mode.rounding) as i128),
    }
}
