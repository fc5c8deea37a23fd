//! Numbers, and the conversions between their types.

use crate::types::{Kind, Number};

/// A number, whatever its width. The order of the first two variants is that of their values.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Scalar {
    Integer(i128),
    /// An `unsigned __int128` above `i128::MAX`.
    Huge(u128),
    Float(f64),
}

/// All ones, in a number of this many bytes.
pub fn mask(size: u64) -> u128 {
    u128::MAX >> (128 - size * 8)
}

impl Scalar {
    pub fn decode(number: Number, bits: u128) -> Scalar {
        let spare = 128 - u32::from(number.size) * 8;
        match (number.kind, number.size) {
            (Kind::Signed, _) => Scalar::Integer((bits << spare) as i128 >> spare),
            (Kind::Unsigned | Kind::Bool, _) => {
                i128::try_from(bits << spare >> spare).map_or(Scalar::Huge(bits), Scalar::Integer)
            }
            (Kind::BrainFloat, _) => Scalar::Float(half::bf16::from_bits(bits as u16).to_f64()),
            (Kind::Float, 2) => Scalar::Float(half::f16::from_bits(bits as u16).to_f64()),
            (Kind::Float, 4) => Scalar::Float(f32::from_bits(bits as u32).into()),
            (Kind::Float, _) => Scalar::Float(f64::from_bits(bits as u64)),
        }
    }

    /// The bits of this value as a `number`. See [`Scalar::convert`] for a float that does not fit.
    pub fn encode(self, number: Number) -> u128 {
        match (number.kind, number.size, self) {
            (Kind::Bool, ..) => self.is_true().into(),
            (Kind::Signed | Kind::Unsigned, size, _) => self.integer() as u128 & mask(size.into()),
            (Kind::BrainFloat, ..) => half::bf16::from_f64(self.float()).to_bits().into(),
            (Kind::Float, 2, _) => half::f16::from_f64(self.float()).to_bits().into(),
            (Kind::Float, 4, Scalar::Integer(integer)) => (integer as f32).to_bits().into(),
            (Kind::Float, 4, Scalar::Huge(integer)) => (integer as f32).to_bits().into(),
            (Kind::Float, 4, _) => (self.float() as f32).to_bits().into(),
            (Kind::Float, ..) => self.float().to_bits().into(),
        }
    }

    /// Converts as a cast in device code does. C++ leaves open what becomes of a float that no integer of the type can
    /// hold; PTX's `cvt` clamps it.
    pub fn convert(self, from: Number, to: Number) -> u128 {
        let (Scalar::Float(float), Kind::Signed | Kind::Unsigned) = (self, to.kind) else { return self.encode(to) };
        // A float or double reaches `char` and `short` by way of 32 bits.
        let size = if from.size >= 4 { to.size.max(4) } else { to.size };
        let highest = mask(size.into());
        let bits = match to.kind {
            _ if float.is_nan() && (from.size == 8 || size >= 8) => highest / 2 + 1,
            Kind::Signed => (float as i128).clamp(!(highest / 2) as i128, (highest / 2) as i128) as u128,
            _ => (float as u128).min(highest),
        };
        bits & mask(to.size.into())
    }

    /// A huge one keeps its bits.
    pub fn integer(self) -> i128 {
        match self {
            Scalar::Integer(integer) => integer,
            Scalar::Huge(integer) => integer as i128,
            Scalar::Float(float) => float as i128,
        }
    }

    pub fn float(self) -> f64 {
        match self {
            Scalar::Integer(integer) => integer as f64,
            Scalar::Huge(integer) => integer as f64,
            Scalar::Float(float) => float,
        }
    }

    pub fn is_true(self) -> bool {
        self != Scalar::Integer(0) && self != Scalar::Float(0.0)
    }
}
