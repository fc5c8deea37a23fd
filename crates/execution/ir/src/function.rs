//! The IR's scalar types, and the pure operations that compute one lane's result from its operands.

use crate::{Reg, Src};

/// What a double-precision operation gives for a NaN if none of its operands is one.
pub const NEW_NAN: u64 = 0xFFF8 << 48;
/// Whether this processor makes that NaN by itself. The others leave the sign clear.
pub const HAS_GPU_NAN: bool = cfg!(target_arch = "x86_64");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Bool,
    U8,
    S8,
    U16,
    S16,
    U32,
    S32,
    U64,
    S64,
    F16,
    Bf16,
    F32,
    F64,
}

/// A pure function of up to four operands, applied to each lane.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Compute {
    pub function: LaneFunction,
    pub to: Reg,
    pub from: [Src; 4],
}

/// An operation with its operand type and modifiers, such as `add.rz.f32`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LaneFunction {
    pub operation: Operation,
    pub ty: Type,
    pub mode: ArithmeticMode,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ArithmeticMode {
    pub rounding: Rounding,
    /// Subnormal operands and results become zero.
    pub flush_to_zero: bool,
    /// Floats are clamped to [0, 1], integers to their range.
    pub saturate: bool,
    /// Negative results become zero.
    pub relu: bool,
    /// `Min` and `Max` return NaN if either operand is one.
    pub keep_nan: bool,
    pub approximate: bool,
    /// Results beyond the largest finite number become that number.
    pub finite: bool,
    /// `Min` and `Max` take magnitudes, and give the sign of the operands' product.
    pub xor_sign: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Rounding {
    #[default]
    Nearest,
    Zero,
    Down,
    Up,
}

/// The outcomes for which a comparison is true.
pub mod outcome {
    pub const LESS: u8 = 1;
    pub const EQUAL: u8 = 2;
    pub const GREATER: u8 = 4;
    pub const UNORDERED: u8 = 8;
}

/// The classes of float for which a test is true.
pub mod class {
    pub const NAN: u8 = 1;
    pub const INFINITE: u8 = 2;
    pub const SUBNORMAL: u8 = 4;
    /// Zero counts as normal.
    pub const NORMAL: u8 = 8;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Move,
    /// The third operand picks the first or the second.
    Select,
    /// The operand's bits from this position up.
    Extract(u8),
    /// The low bits of the first operand, this many, with the second above them.
    Pack(u8),
    Add,
    Subtract,
    Multiply,
    MultiplyAdd,
    /// The upper half of the product, plus the third operand.
    MultiplyHigh,
    /// The whole product, plus the third operand, in twice the width.
    MultiplyWide,
    Multiply24 {
        high: bool,
    },
    Divide,
    Remainder,
    Absolute,
    Negate,
    Min,
    Max,
    AbsoluteDifference,
    AddWithCarry,
    CarryOut,
    SubtractWithBorrow,
    BorrowOut,
    And,
    Or,
    Xor,
    Not,
    /// The fourth operand is the truth table.
    Lookup3,
    ShiftLeft,
    ShiftRight,
    Funnel {
        left: bool,
        clamp: bool,
    },
    CountOnes,
    LeadingZeros,
    FindTopBit {
        as_shift: bool,
    },
    FindNthBit,
    Reverse,
    BitFieldExtract,
    BitFieldInsert,
    PermuteBytes,
    /// `ty` gives the first operand's sign; it has `parts` parts, which meet the second's bytes from `first_byte` on.
    DotProduct {
        parts: u8,
        first_byte: u8,
        signed_bytes: bool,
    },
    /// The result is true for these [`outcome`] bits.
    Compare(u8),
    /// The result is true for these [`class`] bits.
    Classify(u8),
    /// Converts from this type to the function's type.
    Convert(Type),
    /// These two convert from the function's type to a float of at most 8 bits, and back.
    ToSmallFloat(SmallFloat),
    FromSmallFloat(SmallFloat),
    ToTf32 {
        ties_away: bool,
    },
    RoundToIntegral,
    CopySign,
    Reciprocal,
    SquareRoot,
    ReciprocalSquareRoot,
    Sine,
    Cosine,
    Log2,
    Exp2,
    Tanh,
    Exchange,
    CompareAndSwap,
    WrappingIncrement,
    WrappingDecrement,
    /// The next state of an mbarrier. The operands are its state, a number of arrivals, and more bytes to expect.
    MbarrierArrive {
        drops: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SmallFloat {
    E4m3,
    E5m2,
    E2m3,
    E3m2,
    E2m1,
    /// A power of two without a sign, which scales a block of the others.
    Ue8m0,
}

/// Where an mbarrier keeps its counts. The lowest field is the arrivals that each phase expects.
pub mod mbarrier {
    pub const COUNT_BITS: u32 = 20;
    pub const PENDING: u32 = 20;
    pub const BYTES: u32 = 40;
    pub const PHASE: u32 = 63;
}

impl Type {
    #[inline]
    pub fn bits(self) -> u32 {
        match self {
            Type::Bool => 1,
            Type::U8 | Type::S8 => 8,
            Type::U16 | Type::S16 | Type::F16 | Type::Bf16 => 16,
            Type::U32 | Type::S32 | Type::F32 => 32,
            Type::U64 | Type::S64 | Type::F64 => 64,
        }
    }

    #[inline]
    pub fn size(self) -> u32 {
        self.bits().div_ceil(8)
    }

    #[inline]
    pub fn is_signed(self) -> bool {
        matches!(self, Type::S8 | Type::S16 | Type::S32 | Type::S64)
    }

    #[inline]
    pub fn is_float(self) -> bool {
        matches!(self, Type::F16 | Type::Bf16 | Type::F32 | Type::F64)
    }

    /// Extends the type's own bits to 64, by sign if it has one. Registers may hold anything above those bits.
    #[inline]
    pub fn extend(self, value: u64) -> u64 {
        let spare = 64 - self.bits();
        if self.is_signed() { ((value << spare) as i64 >> spare) as u64 } else { value << spare >> spare }
    }
}

impl LaneFunction {
    #[inline]
    pub fn plain(operation: Operation, ty: Type) -> LaneFunction {
        LaneFunction { operation, ty, mode: ArithmeticMode::default() }
    }
}
