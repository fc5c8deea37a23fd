//! The formats that only conversions and tensor cores know: floats of 4 to 8 bits, and TensorFloat-32.

use rustc_apfloat::ieee::{Double, Float8E4M3FN, Float8E5M2};
use rustc_apfloat::{Float, FloatConvert};
use warpstep_ir::{ArithmeticMode, Rounding, SmallFloat};

/// The bits of a single-precision number that TensorFloat-32 keeps.
pub const TF32: u32 = !0x1FFF;

/// Rounds to nearest, and saturates.
pub fn to_byte(format: SmallFloat, value: f64, mode: ArithmeticMode) -> u64 {
    fn narrow<F: Float>(value: f64, largest: f64) -> u64
    where
        Double: FloatConvert<F>,
    {
        let narrowed: F = Double::from_bits(value.clamp(-largest, largest).to_bits().into()).convert(&mut false).value;
        narrowed.to_bits() as u64
    }
    match (format, finite_fields(format)) {
        (SmallFloat::Ue8m0, _) => to_scale(value as f32, mode),
        _ if mode.relu && value <= 0.0 => 0,
        (_, Some(fields)) => to_finite(fields, value),
        _ if value.is_nan() => 0x7F,
        (SmallFloat::E4m3, _) => narrow::<Float8E4M3FN>(value, 448.0),
        _ => narrow::<Float8E5M2>(value, 57344.0),
    }
}

/// The bits of the exponent and of the fraction, for the formats that have neither infinities nor NaNs.
fn finite_fields(format: SmallFloat) -> Option<[u32; 2]> {
    match format {
        SmallFloat::E2m1 => Some([2, 1]),
        SmallFloat::E2m3 => Some([2, 3]),
        SmallFloat::E3m2 => Some([3, 2]),
        SmallFloat::E4m3 | SmallFloat::E5m2 | SmallFloat::Ue8m0 => None,
    }
}

fn from_finite([exponent_bits, fraction_bits]: [u32; 2], bits: u64) -> f64 {
    let exponent = (bits >> fraction_bits) as i32 % (1 << exponent_bits);
    let significand = bits % (1 << fraction_bits) + (u64::from(exponent > 0) << fraction_bits);
    let magnitude =
        significand as f64 * 2f64.powi(exponent.max(1) + 1 - (1 << (exponent_bits - 1)) - fraction_bits as i32);
    if bits >> (exponent_bits + fraction_bits) & 1 == 1 { -magnitude } else { magnitude }
}

/// A tie goes to the even code, and a NaN becomes the largest positive number.
fn to_finite(fields: [u32; 2], value: f64) -> u64 {
    let sign = 1 << (fields[0] + fields[1]);
    let stays_below_next = |&code: &u64| {
        let middle = from_finite(fields, code).midpoint(from_finite(fields, code + 1));
        value.abs() < middle || (value.abs() == middle && code % 2 == 0)
    };
    (0..sign - 1).find(stays_below_next).unwrap_or(sign - 1)
        | if value.is_sign_negative() && !value.is_nan() { sign } else { 0 }
}

/// The code of a power of two is the exponent field of a single-precision number.
fn to_scale(value: f32, mode: ArithmeticMode) -> u64 {
    const SMALLEST: f32 = f32::MIN_POSITIVE / 2.0;
    let bits = value.abs().to_bits();
    let rounds_up = mode.rounding == Rounding::Up && !bits.is_multiple_of(1 << 23) && value.abs() > SMALLEST;
    let largest = if mode.finite && !value.is_nan() { 0xFE } else { 0xFF };
    ((bits >> 23) + u32::from(rounds_up)).min(largest).into()
}

pub fn from_byte(format: SmallFloat, bits: u64) -> f64 {
    let byte = bits as u8;
    let wide: Double = match (format, finite_fields(format)) {
        (_, Some(fields)) => return from_finite(fields, bits),
        (SmallFloat::Ue8m0, _) => return if byte == 0xFF { f64::NAN } else { 2f64.powi(i32::from(byte) - 127) },
        (SmallFloat::E4m3, _) => Float8E4M3FN::from_bits(byte.into()).convert(&mut false).value,
        _ => Float8E5M2::from_bits(byte.into()).convert(&mut false).value,
    };
    f64::from_bits(wide.to_bits() as u64)
}

pub fn to_tf32(bits: u32, mode: ArithmeticMode, ties_away: bool) -> u32 {
    const HALF: u32 = 0x1000;
    let value = f32::from_bits(bits);
    let rounded = TF32
        & match mode.rounding {
            // Hardware only drops the low bits here, which makes infinities of some NaNs.
            _ if ties_away && !value.is_finite() => bits,
            _ if ties_away => bits + HALF,
            _ if value.is_nan() => i32::MAX as u32,
            _ if mode.relu && value <= 0.0 => 0,
            Rounding::Nearest => bits + HALF - 1 + (bits >> 13 & 1),
            _ => bits,
        };
    if mode.finite && f32::from_bits(rounded).is_infinite() { (rounded - 1) & TF32 } else { rounded }
}
