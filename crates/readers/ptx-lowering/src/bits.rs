//! Lowers the instructions that pack and select bits, such as `prmt` and `cvt.pack`, to a few simpler operations each.

use crate::lowering::{Lowering, Result, exactly};
use crate::modifiers::Modifiers;
use warpstep_ir::Src::Constant;
use warpstep_ir::{Operation::*, Type::*, *};
use warpstep_ptx::Operand;

/// For each mode of `prmt`, the four selectors that it chooses among.
const PERMUTATIONS: &[(&str, u64)] = &[
    ("f4e", 0x6543_5432_4321_3210),
    ("b4e", 0x0123_7012_6701_5670),
    ("rc8", 0x3333_2222_1111_0000),
    ("ecl", 0x3333_3222_3211_3210),
    ("ecr", 0x3210_2210_1110_0000),
    ("rc16", 0x3232_1010_3232_1010),
];

pub const SMALL_FLOATS: [(&str, SmallFloat); 6] = [
    ("e4m3x2", SmallFloat::E4m3),
    ("e5m2x2", SmallFloat::E5m2),
    ("e2m3x2", SmallFloat::E2m3),
    ("e3m2x2", SmallFloat::E3m2),
    ("e2m1x2", SmallFloat::E2m1),
    ("ue8m0x2", SmallFloat::Ue8m0),
];

impl<'a> Lowering<'a, '_> {
    pub fn permute(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        let ty = modifiers.require(&[("b32", U32)])?;
        let [to, from @ ..] = exactly::<4>(operands)?;
        let to = self.names.register_in(to)?;
        let mut from = self.sources(from, U32)?;
        if let Some(selectors) = modifiers.choose(PERMUTATIONS) {
            let shift = self.temporary(BitFieldInsert, U32, &[from[2], Constant(0), Constant(4), Constant(2)]);
            from[2] = self.temporary(ShiftRight, U64, &[Constant(selectors), shift]);
        }
        self.emit(LaneFunction::plain(PermuteBytes, ty), to, &from);
        Ok(())
    }

    /// A number of bits, brought into range as `.clamp` or `.wrap` says.
    pub fn bit_count(&mut self, count: Src, clamps: bool) -> Src {
        let (operation, limit) = if clamps { (Min, 32) } else { (And, 31) };
        self.temporary(operation, U32, &[count, Constant(limit)])
    }

    /// Lowers `bmsk` and `szext`.
    pub fn mask_or_extend(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>], is_mask: bool) -> Result {
        let clamps = modifiers.require(&[("clamp", true), ("wrap", false)])?;
        let ty = modifiers.require(&[("b32", U32), ("u32", U32), ("s32", S32)])?;
        let [to, a, b] = exactly(operands)?;
        let a = self.source(a, U32)?;
        let b = self.source(b, U32)?;
        let width = self.bit_count(b, clamps);
        let result = if is_mask {
            let start = self.bit_count(a, clamps);
            self.temporary(BitFieldInsert, ty, &[Constant(!0), Constant(0), start, width])
        } else {
            self.temporary(BitFieldExtract, ty, &[a, Constant(0), width])
        };
        self.assign(to, ty, result)
    }

    /// Lowers the form of `lop3` that also sets a predicate.
    pub fn lookup_and_test(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        let combine = modifiers.require(&[("and", And), ("or", Or)])?;
        modifiers.require(&[("b32", ())])?;
        let [Operand::Pair(to), from @ .., other] = operands else { return Err("expected two destinations".into()) };
        let from = self.sources(from, U32)?;
        let other = self.source(other, Bool)?;
        let result = self.temporary(Lookup3, U32, &from);
        let is_set = self.temporary(Compare(outcome::GREATER), U32, &[result]);
        let answer = self.temporary(combine, Bool, &[is_set, other]);
        self.assign(&to[0], U32, result).and(self.assign(&to[1], Bool, answer))
    }

    /// Limits a signed value to what a field can hold.
    pub fn saturate(&mut self, value: Src, ty: Type, bits: u32, is_signed: bool) -> Src {
        let highest = (1u64 << (bits - u32::from(is_signed))) - 1;
        let capped = self.temporary(Min, ty, &[value, Constant(highest)]);
        self.temporary(Max, ty, &[capped, Constant(if is_signed { !highest } else { 0 })])
    }

    pub fn pack_saturated(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        let field = |name: &str| Some((name.starts_with('s'), name.strip_prefix(['s', 'u'])?.parse::<u32>().ok()?));
        let (is_signed, bits) =
            modifiers.parse(field).filter(|field| (2..=16).contains(&field.1)).ok_or("expected a narrow type")?;
        modifiers.take_where(|name| ["sat", "s32", "b32"].contains(&name));
        let [to, a, b, rest @ ..] = operands else { return Err("expected 3 operands".into()) };
        let mut packed = rest.first().map_or(Ok(Constant(0)), |above| self.source(above, U32))?;
        for value in [self.source(a, S32)?, self.source(b, S32)?] {
            let field = self.saturate(value, S32, bits, is_signed);
            packed = self.temporary(Pack(bits as u8), U32, &[field, packed]);
        }
        self.assign(to, U32, packed)
    }

    /// Lowers conversions to and from pairs of 8-bit floats, and to TensorFloat-32.
    pub fn convert_small_float(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        let mode = modifiers.mode();
        let is_narrowing = modifiers.starts_with(&SMALL_FLOATS.map(|(name, _)| name));
        let (to, from) = operands.split_first().ok_or("expected a destination")?;
        let format = modifiers.choose(&SMALL_FLOATS);
        let ty = modifiers.require(&[("f32", F32), ("f16x2", F16), ("bf16x2", Bf16)])?;
        let from = self.sources(from, ty)?;
        let Some(format) = format else {
            modifiers.take("tf32");
            let operation = ToTf32 { ties_away: modifiers.take("rna") };
            let result = self.temporary_with(LaneFunction { operation, ty, mode }, U32, &from);
            return self.assign(to, U32, result);
        };
        let bits = if format == SmallFloat::E2m1 { 4 } else { 8 };
        let (operation, from_bits, to_bits) =
            if is_narrowing { (ToSmallFloat(format), 16, bits) } else { (FromSmallFloat(format), bits, 16) };
        let parts = match from[..] {
            [high, low] => [low, high],
            [both] => [both, self.temporary(Extract(from_bits), U16, &[both])],
            _ => return Err("wrong number of operands".into()),
        };
        let parts = parts.map(|part| self.temporary_with(LaneFunction { operation, ty, mode }, U16, &[part]));
        let packed = self.temporary(Pack(to_bits), U32, &parts);
        self.assign(to, U32, packed)
    }
}
