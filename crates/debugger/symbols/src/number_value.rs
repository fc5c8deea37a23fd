//! The values of numbers, and the conversions between their types.

use crate::types::{NumberKind, NumberType};
use warpstep_interpreter::evaluate;
use warpstep_ir::{LaneFunction, Operation, Type};

/// A number of any width. The derived ordering of the two integer variants is that of their values.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum NumberValue {
    Integer(i128),
    /// An `unsigned __int128` above `i128::MAX`.
    LargeUnsigned(u128),
    Float(f64),
}

/// Returns a number of `size` bytes with all bits set.
pub fn mask(size: u64) -> u128 {
    u128::MAX >> (128 - size * 8)
}

impl NumberValue {
    pub fn decode(number: NumberType, bits: u128) -> NumberValue {
        let unused_bits = 128 - u32::from(number.size) * 8;
        match (number.kind, number.size) {
            (NumberKind::Signed, _) => NumberValue::Integer((bits << unused_bits) as i128 >> unused_bits),
            (NumberKind::Unsigned | NumberKind::Bool, _) => i128::try_from(bits << unused_bits >> unused_bits)
                .map_or(NumberValue::LargeUnsigned(bits), NumberValue::Integer),
            (NumberKind::Small(format), _) => {
                let single =
                    evaluate(LaneFunction::plain(Operation::FromSmallFloat(format), Type::F32), [bits as u64, 0, 0, 0]);
                NumberValue::Float(f32::from_bits(single as u32).into())
            }
            (NumberKind::BrainFloat, _) => NumberValue::Float(half::bf16::from_bits(bits as u16).to_f64()),
            (NumberKind::Float, 2) => NumberValue::Float(half::f16::from_bits(bits as u16).to_f64()),
            (NumberKind::Float, 4) => NumberValue::Float(f32::from_bits(bits as u32).into()),
            (NumberKind::Float, _) => NumberValue::Float(f64::from_bits(bits as u64)),
        }
    }

    /// Returns the bits of this value as a `number`. See [`NumberValue::convert`] for a float that does not fit.
    pub fn encode(self, number: NumberType) -> u128 {
        match (number.kind, number.size, self) {
            (NumberKind::Bool, ..) => self.is_true().into(),
            (NumberKind::Signed | NumberKind::Unsigned, size, _) => self.integer() as u128 & mask(size.into()),
            (NumberKind::Small(format), ..) => {
                let single = (self.float() as f32).to_bits().into();
                evaluate(LaneFunction::plain(Operation::ToSmallFloat(format), Type::F32), [single, 0, 0, 0]).into()
            }
            (NumberKind::BrainFloat, ..) => half::bf16::from_f64(self.float()).to_bits().into(),
            (NumberKind::Float, 2, _) => half::f16::from_f64(self.float()).to_bits().into(),
            (NumberKind::Float, 4, NumberValue::Integer(integer)) => (integer as f32).to_bits().into(),
            (NumberKind::Float, 4, NumberValue::LargeUnsigned(integer)) => (integer as f32).to_bits().into(),
            (NumberKind::Float, 4, _) => (self.float() as f32).to_bits().into(),
            (NumberKind::Float, ..) => self.float().to_bits().into(),
        }
    }

    /// Converts as a cast in device code does. C++ leaves undefined what becomes of a float that the integer type
    /// cannot hold; PTX's `cvt` clamps it.
    pub fn convert(self, from: NumberType, to: NumberType) -> u128 {
        let (NumberValue::Float(float), NumberKind::Signed | NumberKind::Unsigned) = (self, to.kind) else {
            return self.encode(to);
        };
        // A float or double reaches `char` and `short` by way of 32 bits.
        let size = if from.size >= 4 { to.size.max(4) } else { to.size };
        let highest = mask(size.into());
        let bits = match to.kind {
            _ if float.is_nan() && (from.size == 8 || size >= 8) => highest / 2 + 1,
            NumberKind::Signed => (float as i128).clamp(!(highest / 2) as i128, (highest / 2) as i128) as u128,
            _ => (float as u128).min(highest),
        };
        bits & mask(to.size.into())
    }

    /// Returns the value as an integer. A value above `i128::MAX` keeps its bits.
    pub fn integer(self) -> i128 {
        match self {
            NumberValue::Integer(integer) => integer,
            NumberValue::LargeUnsigned(integer) => integer as i128,
            NumberValue::Float(float) => float as i128,
        }
    }

    pub fn float(self) -> f64 {
        match self {
            NumberValue::Integer(integer) => integer as f64,
            NumberValue::LargeUnsigned(integer) => integer as f64,
            NumberValue::Float(float) => float,
        }
    }

    pub fn is_true(self) -> bool {
        self != NumberValue::Integer(0) && self != NumberValue::Float(0.0)
    }
}
