//! Lowers the instructions that pack several numbers into one, and unpack them.

use crate::emit::{ZERO, float, with_sign};
use crate::function::{Lowering, Scalars};
use warpstep_ir::Operation::*;
use warpstep_ir::Src;
use warpstep_ir::Src::Constant;
use warpstep_ir::Type::{self, *};
use warpstep_spirv::GlslStd450Op;

/// The range of a normalised integer: the lowest float, and the integer that stands for 1.
fn normalised_range(ty: Type) -> [Src; 2] {
    let highest = (1u32 << (ty.bits() - u32::from(ty.is_signed()))) - 1;
    [if ty.is_signed() { -1.0 } else { 0.0 }, f64::from(highest)].map(|value| float(F32, value))
}

impl Lowering<'_, '_> {
    /// Reads the same bits as numbers of another type. Earlier numbers have the lower bits.
    pub fn regroup(&mut self, from: Type, to: Type, values: &[Src]) -> Scalars {
        let (from, to) = (with_sign(from, false), with_sign(to, false));
        let shift = |index: usize, ty: Type| Constant(index as u64 * u64::from(ty.bits()));
        if from.bits() > to.bits() {
            let parts = values.iter().flat_map(|&value| (0..from.bits() / to.bits()).map(move |index| (value, index)));
            let part = |(value, index)| {
                let shifted = self.apply(ShiftRight, from, &[value, shift(index as usize, to)]);
                self.convert(from, to, shifted)
            };
            return parts.map(part).collect();
        }
        if from == to {
            return values.to_vec();
        }
        let join = |parts: &[Src]| {
            parts.iter().enumerate().fold(ZERO, |joined, (index, &part)| {
                let widened = self.convert(from, to, part);
                let shifted = self.apply(ShiftLeft, to, &[widened, shift(index, from)]);
                self.apply(Or, to, &[joined, shifted])
            })
        };
        values.chunks((to.bits() / from.bits()) as usize).map(join).collect()
    }

    fn pack(&mut self, ty: Type, values: &[Src]) -> Scalars {
        let narrow = |&value: &Src| {
            if ty == F16 {
                return self.convert(F32, F16, value);
            }
            let [lowest, scale] = normalised_range(ty);
            let clamped = self.clamp(F32, value, lowest, float(F32, 1.0));
            let scaled = self.apply(Multiply, F32, &[clamped, scale]);
            let rounded = self.apply(RoundToIntegral, F32, &[scaled]);
            self.convert(F32, S32, rounded)
        };
        let parts: Vec<_> = values.iter().map(narrow).collect();
        self.regroup(ty, U32, &parts)
    }

    fn unpack(&mut self, ty: Type, values: &[Src]) -> Scalars {
        let parts = self.regroup(U32, ty, values);
        let widen = |part| {
            let value = self.convert(ty, F32, part);
            if ty == F16 {
                return value;
            }
            let [lowest, scale] = normalised_range(ty);
            let fraction = self.apply(Divide, F32, &[value, scale]);
            self.apply(Max, F32, &[fraction, lowest])
        };
        parts.into_iter().map(widen).collect()
    }

    pub fn packing(&mut self, function: GlslStd450Op, values: &[Src]) -> Option<Scalars> {
        use GlslStd450Op::*;
        Some(match function {
            PackSnorm4x8 => self.pack(S8, values),
            PackUnorm4x8 => self.pack(U8, values),
            PackSnorm2x16 => self.pack(S16, values),
            PackUnorm2x16 => self.pack(U16, values),
            PackHalf2x16 => self.pack(F16, values),
            PackDouble2x32 => self.regroup(U32, F64, values),
            UnpackSnorm4x8 => self.unpack(S8, values),
            UnpackUnorm4x8 => self.unpack(U8, values),
            UnpackSnorm2x16 => self.unpack(S16, values),
            UnpackUnorm2x16 => self.unpack(U16, values),
            UnpackHalf2x16 => self.unpack(F16, values),
            UnpackDouble2x32 => self.regroup(F64, U32, values),
            _ => return None,
        })
    }
}
