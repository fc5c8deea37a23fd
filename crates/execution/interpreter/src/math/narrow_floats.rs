//! The formats that only conversions and tensor cores know: 8-bit floats and TensorFloat-32.

use rustc_apfloat::ieee::{Double, Float8E4M3FN, Float8E5M2};
use rustc_apfloat::{Float, FloatConvert};
use warpstep_ir::{ArithmeticMode, Fp8Format, Rounding};

/// The bits of a single-precision number that TensorFloat-32 keeps.
pub const TF32: u32 = !0x1FFF;

/// Rounds to nearest, and saturates.
pub fn to_byte(format: Fp8Format, value: f64, mode: ArithmeticMode) -> u64 {
    fn narrow<F: Float>(value: f64, largest: f64) -> u64
    where
        Double: FloatConvert<F>,
    {
        let narrowed: F = Double::from_bits(value.clamp(-largest, largest).to_bits().into()).convert(&mut false).value;
        narrowed.to_bits() as u64
    }
    match format {
        _ if value.is_nan() => 0x7F,
        _ if mode.relu && value <= 0.0 => 0,
        Fp8Format::E4m3 => narrow::<Float8E4M3FN>(value, 448.0),
        Fp8Format::E5m2 => narrow::<Float8E5M2>(value, 57344.0),
    }
}

pub fn from_byte(format: Fp8Format, bits: u64) -> f64 {
    let bits = (bits as u8).into();
    let wide: Double = match format {
        Fp8Format::E4m3 => Float8E4M3FN::from_bits(bits).convert(&mut false).value,
        Fp8Format::E5m2 => Float8E5M2::from_bits(bits).convert(&mut false).value,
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
