//! Lowers the functions of GLSL.std.450 that work on each component by itself.

use crate::emit::{ZERO, float, with_sign, working_type};
use crate::function::{Lowering, Scalars};
use std::f64::consts::{FRAC_PI_2, LN_2, LOG2_E, PI};
use warpstep_ir::Operation::{self, *};
use warpstep_ir::Type::{self, F32, S32, U32};
use warpstep_ir::outcome::{GREATER, LESS};
use warpstep_ir::{Rounding, Src};
use warpstep_spirv::{GlslStd450Op as Glsl, Instruction, Result, unsupported};

impl Lowering<'_, '_> {
    pub fn extended(&mut self, instruction: &Instruction) -> Result<Scalars> {
        let [_, number, first] = instruction.words()?;
        let set = self.shader.instruction_set(instruction).unwrap_or_default();
        let Some(function) = Glsl::from_u32(number).filter(|_| set == "GLSL.std.450") else {
            return unsupported(format!("instruction {number} of {set}"));
        };
        if matches!(function, Glsl::InterpolateAtCentroid | Glsl::InterpolateAtSample) {
            // With one sample for each pixel, both are at its centre.
            return self.pointer(first).and_then(|input| self.load(&input, Default::default()));
        }
        if function == Glsl::InterpolateAtOffset {
            return unsupported("the function InterpolateAtOffset");
        }
        let (ty, operands, values) = (self.shader.type_of(first)?.scalar()?, instruction.rest(2), self.scalars(first)?);
        if let Some(result) = self.packing(function, &values) {
            return Ok(result);
        }
        if let Some(result) = self.geometry(function, ty, operands)? {
            return Ok(result);
        }
        if !ty.is_float() {
            return self.componentwise(operands, |this, values| this.on_integers(function, ty, values));
        }
        let is_word = |&id: &u32| self.shader.type_of(id).and_then(|ty| ty.scalar()).is_ok_and(|ty| ty.bits() == 32);
        if function == Glsl::Ldexp && !operands.iter().all(is_word) {
            return unsupported("the function Ldexp at another width than 32 bits");
        }
        let working = working_type(ty);
        self.componentwise(operands, |this, mut values| {
            values.iter_mut().take(operands.len()).for_each(|value| *value = this.convert(ty, working, *value));
            let result = this.on_floats(function, working, values)?;
            Ok(this.convert(working, ty, result))
        })
    }

    pub fn clamp(&mut self, ty: Type, value: Src, low: Src, high: Src) -> Src {
        let raised = self.apply(Max, ty, &[value, low]);
        self.apply(Min, ty, &[raised, high])
    }

    pub fn round(&mut self, ty: Type, rounding: Rounding, value: Src) -> Src {
        let working = working_type(ty);
        let value = self.convert(ty, working, value);
        let whole = self.compute(RoundToIntegral, working, rounding, &[value]);
        self.convert(working, ty, whole)
    }

    fn on_integers(&mut self, function: Glsl, ty: Type, [a, b, c, _]: [Src; 4]) -> Result<Src> {
        let [unsigned, signed] = [false, true].map(|is_signed| with_sign(ty, is_signed));
        Ok(match function {
            Glsl::SAbs => self.apply(Absolute, signed, &[a]),
            Glsl::SSign => self.clamp(signed, a, Src::Constant(u64::MAX), Src::Constant(1)),
            Glsl::UMin => self.apply(Min, unsigned, &[a, b]),
            Glsl::SMin => self.apply(Min, signed, &[a, b]),
            Glsl::UMax => self.apply(Max, unsigned, &[a, b]),
            Glsl::SMax => self.apply(Max, signed, &[a, b]),
            Glsl::UClamp => self.clamp(unsigned, a, b, c),
            Glsl::SClamp => self.clamp(signed, a, b, c),
            Glsl::FindUMsb if ty.bits() == 32 => self.apply(FindTopBit { as_shift: false }, U32, &[a]),
            Glsl::FindSMsb if ty.bits() == 32 => self.apply(FindTopBit { as_shift: false }, S32, &[a]),
            Glsl::FindILsb if ty.bits() == 32 => self.lowest_bit(a),
            _ => return unsupported(format!("the function {function:?}")),
        })
    }

    /// Returns the position of the lowest bit that is set, or -1.
    pub fn lowest_bit(&mut self, bits: Src) -> Src {
        let negated = self.apply(Negate, S32, &[bits]);
        let lowest = self.apply(And, U32, &[bits, negated]);
        self.apply(FindTopBit { as_shift: false }, U32, &[lowest])
    }

    /// Returns the results of `frexp`. Vulkan lets a subnormal number count as 0.
    pub fn split_exponent(&mut self, value: Src) -> (Src, Src) {
        let field = self.apply(BitFieldExtract, U32, &[value, Src::Constant(23), Src::Constant(8)]);
        let is_normal = self.compare(GREATER, U32, field, ZERO);
        let fraction =
            self.apply(BitFieldInsert, U32, &[Src::Constant(126), value, Src::Constant(23), Src::Constant(8)]);
        let exponent = self.apply(Subtract, S32, &[field, Src::Constant(126)]);
        (self.select(F32, is_normal, fraction, ZERO), self.select(S32, is_normal, exponent, ZERO))
    }

    fn with_constant(&mut self, operation: Operation, ty: Type, value: Src, constant: f64) -> Src {
        self.apply(operation, ty, &[value, float(ty, constant)])
    }

    fn on_floats(&mut self, function: Glsl, ty: Type, [a, b, c, _]: [Src; 4]) -> Result<Src> {
        let one = float(ty, 1.0);
        Ok(match function {
            Glsl::Round | Glsl::RoundEven => self.round(ty, Rounding::Nearest, a),
            Glsl::Trunc => self.round(ty, Rounding::Zero, a),
            Glsl::Floor => self.round(ty, Rounding::Down, a),
            Glsl::Ceil => self.round(ty, Rounding::Up, a),
            Glsl::FAbs => self.apply(Absolute, ty, &[a]),
            Glsl::Sqrt => self.apply(SquareRoot, ty, &[a]),
            Glsl::InverseSqrt => self.apply(ReciprocalSquareRoot, ty, &[a]),
            Glsl::FMin | Glsl::NMin => self.apply(Min, ty, &[a, b]),
            Glsl::FMax | Glsl::NMax => self.apply(Max, ty, &[a, b]),
            Glsl::FClamp | Glsl::NClamp => self.clamp(ty, a, b, c),
            Glsl::Fma => self.apply(MultiplyAdd, ty, &[a, b, c]),
            Glsl::Radians => self.with_constant(Multiply, ty, a, PI / 180.0),
            Glsl::Degrees => self.with_constant(Multiply, ty, a, 180.0 / PI),
            Glsl::Fract => {
                let whole = self.round(ty, Rounding::Down, a);
                self.apply(Subtract, ty, &[a, whole])
            }
            Glsl::FSign => {
                let is_nonzero = self.apply(Compare(LESS | GREATER), ty, &[a, ZERO]);
                let unit = self.apply(CopySign, ty, &[a, one]);
                self.select(ty, is_nonzero, unit, ZERO)
            }
            Glsl::Step => {
                let is_below = self.apply(Compare(LESS), ty, &[b, a]);
                self.select(ty, is_below, ZERO, one)
            }
            Glsl::FMix => {
                let rest = self.apply(Subtract, ty, &[one, c]);
                self.dot(ty, &[a, b], &[rest, c])
            }
            Glsl::SmoothStep => {
                let spans = [c, b].map(|end| self.apply(Subtract, ty, &[end, a]));
                let ratio = self.apply(Divide, ty, &spans);
                let t = self.clamp(ty, ratio, ZERO, one);
                let falling = self.apply(MultiplyAdd, ty, &[t, float(ty, -2.0), float(ty, 3.0)]);
                self.fold(Multiply, ty, &[t, t, falling])
            }
            _ if ty == F32 => return self.transcendental(function, a, b),
            _ => return unsupported(format!("the function {function:?}")),
        })
    }

    fn exp(&mut self, value: Src) -> Src {
        let exponent = self.with_constant(Multiply, F32, value, LOG2_E);
        self.apply(Exp2, F32, &[exponent])
    }

    fn log(&mut self, value: Src) -> Src {
        let binary = self.apply(Log2, F32, &[value]);
        self.with_constant(Multiply, F32, binary, LN_2)
    }

    /// Returns the square root of `sign * value * value + addend`.
    fn root_of_square(&mut self, value: Src, sign: f64, addend: f64) -> Src {
        let signed = self.with_constant(Multiply, F32, value, sign);
        let sum = self.apply(MultiplyAdd, F32, &[signed, value, float(F32, addend)]);
        self.apply(SquareRoot, F32, &[sum])
    }

    /// Vulkan defines the precision of these by the formulas that are used here.
    fn transcendental(&mut self, function: Glsl, a: Src, b: Src) -> Result<Src> {
        let one = float(F32, 1.0);
        Ok(match function {
            Glsl::Sin => self.apply(Sine, F32, &[a]),
            Glsl::Cos => self.apply(Cosine, F32, &[a]),
            Glsl::Tanh => self.apply(Tanh, F32, &[a]),
            Glsl::Exp2 => self.apply(Exp2, F32, &[a]),
            Glsl::Log2 => self.apply(Log2, F32, &[a]),
            Glsl::Exp => self.exp(a),
            Glsl::Log => self.log(a),
            Glsl::Atan => self.angle(a, one),
            Glsl::Atan2 => self.angle(a, b),
            Glsl::Tan => {
                let sides = [Sine, Cosine].map(|side| self.apply(side, F32, &[a]));
                self.apply(Divide, F32, &sides)
            }
            Glsl::Pow => {
                let logarithm = self.apply(Log2, F32, &[a]);
                let exponent = self.apply(Multiply, F32, &[logarithm, b]);
                self.apply(Exp2, F32, &[exponent])
            }
            Glsl::Asin | Glsl::Acos => {
                let other = self.root_of_square(a, -1.0, 1.0);
                if function == Glsl::Asin { self.angle(a, other) } else { self.angle(other, a) }
            }
            Glsl::Sinh | Glsl::Cosh => {
                let negated = self.apply(Negate, F32, &[a]);
                let powers = [a, negated].map(|value| self.exp(value));
                let twice = self.apply(if function == Glsl::Sinh { Subtract } else { Add }, F32, &powers);
                self.with_constant(Multiply, F32, twice, 0.5)
            }
            Glsl::Asinh => {
                let (size, root) = (self.apply(Absolute, F32, &[a]), self.root_of_square(a, 1.0, 1.0));
                let sum = self.apply(Add, F32, &[size, root]);
                let magnitude = self.log(sum);
                self.apply(CopySign, F32, &[a, magnitude])
            }
            Glsl::Acosh => {
                let root = self.root_of_square(a, 1.0, -1.0);
                let sum = self.apply(Add, F32, &[a, root]);
                self.log(sum)
            }
            Glsl::Atanh => {
                let sides = [Add, Subtract].map(|operation| self.apply(operation, F32, &[one, a]));
                let ratio = self.apply(Divide, F32, &sides);
                let twice = self.log(ratio);
                self.with_constant(Multiply, F32, twice, 0.5)
            }
            Glsl::Ldexp => {
                // The power may be out of range when the result is not, so it is applied in two halves.
                let first = self.apply(ShiftRight, S32, &[b, Src::Constant(1)]);
                let second = self.apply(Subtract, S32, &[b, first]);
                [first, second].into_iter().fold(a, |value, half| {
                    let exponent = self.convert(S32, F32, half);
                    let power = self.apply(Exp2, F32, &[exponent]);
                    self.apply(Multiply, F32, &[value, power])
                })
            }
            _ => return unsupported(format!("the function {function:?}")),
        })
    }

    /// Returns atan2(y, x). The angle is brought into the first octant and halved, where the series converges quickly.
    fn angle(&mut self, y: Src, x: Src) -> Src {
        let sizes = [y, x].map(|value| self.apply(Absolute, F32, &[value]));
        let sorted = [Min, Max].map(|operation| self.apply(operation, F32, &sizes));
        let tangent = self.apply(Divide, F32, &sorted);
        let root = self.root_of_square(tangent, 1.0, 1.0);
        let divisor = self.with_constant(Add, F32, root, 1.0);
        let half = self.apply(Divide, F32, &[tangent, divisor]);
        let square = self.apply(Multiply, F32, &[half, half]);
        let series = (0..8).rev().fold(ZERO, |sum, term: i32| {
            let coefficient = 2.0 * (-1f64).powi(term) / f64::from(2 * term + 1);
            self.apply(MultiplyAdd, F32, &[sum, square, float(F32, coefficient)])
        });
        let mut angle = self.apply(Multiply, F32, &[series, half]);
        for (compared, mirror) in [([sizes[1], sizes[0]], FRAC_PI_2), ([x, ZERO], PI)] {
            let is_mirrored = self.apply(Compare(LESS), F32, &compared);
            let mirrored = self.apply(Subtract, F32, &[float(F32, mirror), angle]);
            angle = self.select(F32, is_mirrored, mirrored, angle);
        }
        self.apply(CopySign, F32, &[y, angle])
    }
}
