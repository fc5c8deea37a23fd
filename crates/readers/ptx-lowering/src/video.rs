//! Lowers the video instructions, such as `vadd4`, which work on the bytes and halves of registers. Each part is
//! computed in 64 bits.

use crate::arithmetic::comparison;
use crate::lowering::{Lowering, Result};
use crate::modifiers::Modifiers;
use warpstep_ir::Src::Constant;
use warpstep_ir::{Operation::*, Type::*, *};
use warpstep_ptx::Operand;

#[derive(Clone, Copy)]
enum Step {
    Binary(Operation),
    Shift(Operation, bool),
    Average,
}

/// Splits an operand such as `r1.b20` into its register, the width of its parts, and their numbers from the lowest on.
fn selection<'a>(operand: &Operand<'a>, parts: u8) -> Result<(Operand<'a>, u8, Vec<u8>)> {
    let selected = if let Operand::Name(name, 0) = operand { name.split_once('.') } else { None };
    let Some((register, selector)) = selected else { return Ok((operand.clone(), 32 / parts, Vec::new())) };
    let bits = if selector.starts_with('b') { 8 } else { 16 };
    let number = |digit: char| digit.to_digit(64 / u32::from(bits)).map(|number| number as u8);
    let numbers =
        selector.chars().skip(1).map(number).collect::<Option<Vec<_>>>().ok_or("a selector is out of range")?;
    Ok((Operand::Name(register, 0), bits, numbers.into_iter().rev().collect()))
}

impl<'a> Lowering<'a, '_> {
    pub fn video(&mut self, opcode: &str, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        let stem = opcode.trim_end_matches(['2', '4']);
        let parts = opcode[stem.len()..].parse::<u8>().ok().filter(|&parts| parts <= 4).unwrap_or(1);
        let clamps = modifiers.choose(&[("clamp", true), ("wrap", false)]) == Some(true);
        let step = match stem {
            "vadd" => Step::Binary(Add),
            "vsub" => Step::Binary(Subtract),
            "vabsdiff" => Step::Binary(AbsoluteDifference),
            "vmin" => Step::Binary(Min),
            "vmax" => Step::Binary(Max),
            "vset" => Step::Binary(Compare(comparison(modifiers)?)),
            "vshl" => Step::Shift(ShiftLeft, clamps),
            "vshr" => Step::Shift(ShiftRight, clamps),
            "vavrg" => Step::Average,
            _ => return Err(format!("{opcode} is not supported")),
        };
        let is_signed = stem != "vset" && modifiers.ty()?.is_signed();
        let signs = [modifiers.ty()?.is_signed(), modifiers.ty()?.is_signed()];
        let saturates = modifiers.take("sat");
        let second = modifiers.choose(&[("add", Add), ("min", Min), ("max", Max)]);
        let [to, a, b, rest @ ..] = operands else { return Err("expected 3 operands".into()) };
        let (to, bits, mut written) = selection(to, parts)?;
        let from = [selection(a, parts)?, selection(b, parts)?];
        if written.is_empty() {
            written.extend(0..parts);
        }
        let pair = [self.source(&from[0].0, U32)?, self.source(&from[1].0, U32)?];
        let both = self.temporary(Pack(32), U64, &pair);
        let third = rest.first().map_or(Ok(Constant(0)), |third| self.source(third, U32))?;
        let mut result = self.temporary(Convert(if is_signed { S32 } else { U32 }), S64, &[third]);
        for part in written {
            let [x, y] = [0, 1].map(|side| {
                let (_, bits, numbers) = &from[side];
                let start = match parts {
                    1 => 32 * side as u8 + numbers.first().map_or(0, |number| number * bits),
                    _ => numbers.get(usize::from(part)).map_or(side as u8 * parts + part, |&number| number) * bits,
                };
                let ty = if signs[side] { S64 } else { U64 };
                self.temporary(BitFieldExtract, ty, &[both, Constant(start.into()), Constant((*bits).into())])
            });
            let mut value = self.video_step(step, x, y);
            if saturates {
                value = self.saturate(value, S64, bits.into(), is_signed);
            }
            let field = [value, result, Constant((part * bits).into()), Constant(bits.into())];
            result = match second {
                Some(operation) => self.temporary(operation, S64, &field[..2]),
                None => self.temporary(BitFieldInsert, U64, &field),
            };
        }
        let result = self.temporary(Convert(U64), U32, &[result]);
        self.assign(&to, U32, result)
    }

    fn video_step(&mut self, step: Step, x: Src, y: Src) -> Src {
        match step {
            Step::Binary(operation) => self.temporary_with(LaneFunction::plain(operation, S64), S64, &[x, y]),
            Step::Shift(operation, clamps) => {
                let count = self.bit_count(y, clamps);
                self.temporary(operation, S64, &[x, count])
            }
            // A tie rounds away from zero.
            Step::Average => {
                let sum = self.temporary(Add, S64, &[x, y]);
                let rounding = self.temporary_with(LaneFunction::plain(Compare(outcome::GREATER), S64), S64, &[sum]);
                let sum = self.temporary(Add, S64, &[sum, rounding]);
                self.temporary(ShiftRight, S64, &[sum, Constant(1)])
            }
        }
    }
}
