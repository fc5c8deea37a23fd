//! How a register's value varies across the lanes of a group, and which shape each operation gives its result.

use crate::forms;
use warpstep_ir::{Compute, LaneFunction, Operation, Reg};

/// With strides below this, the lanes of a warp span less than half the range of 32 bits.
const MAX_STRIDE: u64 = 1 << 24;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Constant(u64),
    /// Each lane has this much more than the one before, with wrapping.
    Affine(i64),
    Varying,
}

/// How to compute an operation on one scalar for each operand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rule {
    /// The operation on lane 0 gives the result's scalar.
    Exact(Shape),
    /// The result is monotonic, so it has this stride if its first and last lane are that far apart.
    Monotonic(i64),
    /// The result has this stride if the bits in which the lanes differ pass through the operation whole, or not at all.
    Bitwise(i64),
    /// Each lane must be computed.
    Lanes,
}

impl Shape {
    pub const UNIFORM: Shape = Shape::Affine(0);

    pub(crate) fn affine(stride: i64) -> Shape {
        if stride.unsigned_abs() < MAX_STRIDE { Shape::Affine(stride) } else { Shape::Varying }
    }

    #[inline(always)]
    pub fn stride(self) -> Option<i64> {
        match self {
            Shape::Constant(_) => Some(0),
            Shape::Affine(stride) => Some(stride),
            Shape::Varying => None,
        }
    }

    #[inline(always)]
    pub(crate) fn constant(self) -> Option<u64> {
        if let Shape::Constant(bits) = self { Some(bits) } else { None }
    }

    /// The most exact shape that covers both.
    pub(crate) fn meet(self, other: Shape) -> Shape {
        match self.stride() {
            _ if self == other => self,
            Some(stride) if other.stride() == Some(stride) => Shape::Affine(stride),
            _ => Shape::Varying,
        }
    }
}

impl Rule {
    pub fn shape(self) -> Shape {
        match self {
            Rule::Exact(shape) => shape,
            Rule::Monotonic(stride) | Rule::Bitwise(stride) => Shape::Affine(stride),
            Rule::Lanes => Shape::Varying,
        }
    }

    /// The rule for an operation whose result is not a predicate. `guess` is the stride that the result has had so far.
    pub fn of(
        compute: &Compute,
        operands: [Shape; 4],
        guess: Option<i64>,
        evaluate: fn(LaneFunction, [u64; 4]) -> u64,
    ) -> Rule {
        let [Some(a), Some(b), Some(c), Some(d)] = operands.map(Shape::stride) else { return Rule::Lanes };
        let is_wide = matches!(compute.to, Reg::Wide(_));
        let has_scalar_form = forms::has_scalar_form(compute);
        if let [Some(a), Some(b), Some(c), Some(d)] = operands.map(Shape::constant)
            && has_scalar_form
        {
            let bits = evaluate(compute.function, [a, b, c, d]);
            return Rule::Exact(Shape::Constant(if is_wide { bits } else { bits & 0xFFFF_FFFF }));
        }
        if [a, b, c, d] == [0; 4] {
            return Rule::Exact(Shape::UNIFORM);
        }
        if !has_scalar_form {
            return Rule::Lanes;
        }

        let ty = compute.function.ty;
        let factor = |index: usize| operands[index].constant().map(|bits| ty.extend(bits) as i64);
        let product = match (a, b) {
            (0, 0) => Some(0),
            (_, 0) => factor(1).map(|factor| factor.wrapping_mul(a)),
            (0, _) => factor(0).map(|factor| factor.wrapping_mul(b)),
            _ => None,
        };
        let shift = operands[1].constant().map(|amount| amount as u32).filter(|&amount| amount < ty.bits());
        let exact =
            |stride: Option<i64>| match stride.map(|s| Shape::affine(if is_wide { s } else { (s as i32).into() })) {
                Some(shape @ Shape::Affine(_)) => Rule::Exact(shape),
                _ => Rule::Lanes,
            };
        let guessed = |rule: fn(i64) -> Rule, strides: &[i64]| {
            guess.filter(|stride| strides.contains(stride)).map_or(Rule::Lanes, rule)
        };
        use Operation::*;
        match compute.function.operation {
            Move => exact(Some(a)),
            Select if a == b && c == 0 => exact(Some(a)),
            Add => exact(Some(a + b)),
            Subtract => exact(Some(a - b)),
            Negate | Not => exact(Some(-a)),
            Multiply => exact(product),
            MultiplyAdd => exact(product.map(|product| product.wrapping_add(c))),
            ShiftLeft => exact(shift.map(|amount| a << amount)),
            Convert(from) if from.bits() >= ty.bits() => exact(Some(a)),
            Convert(_) => guessed(Rule::Monotonic, &[a]),
            MultiplyWide if (a, b) == (0, 0) => exact(Some(c)),
            MultiplyWide if b == 0 => guessed(Rule::Monotonic, product.map(|own| own.wrapping_add(c)).as_slice()),
            ShiftRight if b == 0 => {
                let whole = shift.filter(|&amount| a.trailing_zeros() >= amount).map_or(0, |amount| a >> amount);
                guessed(Rule::Monotonic, &[0, whole])
            }
            Divide if b == 0 => guessed(Rule::Monotonic, &[0]),
            Remainder if b == 0 => guessed(Rule::Monotonic, &[a]),
            Min | Max if a == 0 || b == 0 => guessed(Rule::Monotonic, &[0, a + b]),
            And if a == 0 || b == 0 => guessed(Rule::Bitwise, &[0, a + b]),
            Or | Xor if a == 0 || b == 0 => guessed(Rule::Bitwise, &[a + b]),
            _ => Rule::Lanes,
        }
    }
}
