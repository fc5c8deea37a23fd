//! Series for the transcendental functions, without branches, so that a row of them is vectorised. Outside the range that
//! a series covers, the result is NaN.

use std::f64::consts::{FRAC_1_PI, LN_2, LOG2_E, PI, SQRT_2};
use std::hint::select_unpredictable as pick;

/// No result is further than this fraction from the true value.
pub const ERROR: f64 = 1.0 / (1u64 << 38) as f64;

/// Adding this rounds a number to an integer, and puts that in the low bits.
const SHIFT: f64 = (3u64 << 51) as f64;

/// The reciprocals of the factorials of `first`, `first + step` and so on.
const fn taylor_terms<const N: usize>(first: usize, step: usize) -> [f64; N] {
    let mut terms = [0.0; N];
    let mut factorial = 1.0;
    let mut number = 1;
    while number < first + step * (N - 1) + 1 {
        factorial *= number as f64;
        if number >= first && (number - first).is_multiple_of(step) {
            terms[(number - first) / step] = 1.0 / factorial;
        }
        number += 1;
    }
    terms
}

#[inline(always)]
fn polynomial<const N: usize>(x: f64, terms: [f64; N]) -> f64 {
    const { assert!(N.is_multiple_of(2)) };
    // The even and the odd terms are summed apart, so that the processor can work on both at once.
    let mut sums = [terms[N - 2], terms[N - 1]];
    for pair in (0..N / 2 - 1).rev() {
        sums = [sums[0].mul_add(x * x, terms[2 * pair]), sums[1].mul_add(x * x, terms[2 * pair + 1])];
    }
    sums[1].mul_add(x, sums[0])
}

/// Splits 2 to the power of `x` into a power of two, and one less than the other factor.
#[inline(always)]
fn exp2_parts(x: f64) -> (f64, f64) {
    // Beyond these bounds, every format has overflowed or underflowed.
    let x = pick(x > 200.0, 200.0, pick(x < -200.0, -200.0, x));
    let shifted = x + SHIFT;
    let rest = (x - (shifted - SHIFT)) * LN_2;
    (
        f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52),
        rest * polynomial(rest, const { taylor_terms::<10>(1, 1) }),
    )
}

#[inline(always)]
pub fn exp2(x: f64) -> f64 {
    let (power, excess) = exp2_parts(x);
    pick(x.is_infinite(), pick(x > 0.0, x, 0.0), power.mul_add(excess, power))
}

#[inline(always)]
pub fn tanh(x: f64) -> f64 {
    let (power, excess) = exp2_parts(2.0 * LOG2_E * x.abs());
    let growth = power.mul_add(excess, power - 1.0);
    (growth / (growth + 2.0)).copysign(x)
}

#[inline(always)]
pub fn log2(x: f64) -> f64 {
    let exponent = (x * SQRT_2).to_bits() >> 52;
    let fraction = f64::from_bits(x.to_bits().wrapping_sub(exponent.wrapping_sub(1023) << 52));
    let ratio = (fraction - 1.0) / (fraction + 1.0);
    let series =
        polynomial(ratio * ratio, [1.0, 3.0, 5.0, 7.0, 9.0, 11.0, 13.0, 15.0].map(|odd: f64| 2.0 * LOG2_E / odd));
    let whole = f64::from_bits(SHIFT.to_bits() | exponent) - (SHIFT + 1023.0);
    pick((x > 0.0) & (x < f64::INFINITY), ratio.mul_add(series, whole), f64::NAN)
}

#[inline(always)]
pub fn sine(x: f64, is_cosine: bool) -> f64 {
    /// How much the true number is more than [`PI`].
    const REST_OF_PI: f64 = 1.224_646_799_147_353_2e-16;
    let phase = if is_cosine { 0.5 } else { 0.0 };
    let shifted = x.mul_add(FRAC_1_PI, phase) + SHIFT;
    let turns = shifted - SHIFT - phase;
    let rest = (-turns).mul_add(REST_OF_PI, (-turns).mul_add(PI, x));
    let value = rest * polynomial(-rest * rest, const { taylor_terms::<10>(1, 2) });
    pick(x.abs() < 1e6, f64::from_bits(value.to_bits() ^ shifted.to_bits() << 63), f64::NAN)
}
