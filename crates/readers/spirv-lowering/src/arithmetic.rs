//! Lowers the core instructions that work on each component by itself.

use crate::emit::{ZERO, with_sign, working_type};
use crate::function::{Lowering, Scalars, unknown_instruction};
use warpstep_ir::Operation::{self, *};
use warpstep_ir::Type::{self, Bool, S32, U32, U64};
use warpstep_ir::outcome::{EQUAL, GREATER, LESS, UNORDERED};
use warpstep_ir::{Rounding, Src, class};
use warpstep_spirv::{Instruction, Opcode, Result, unsupported};

/// How an instruction reads its operands.
#[derive(Clone, Copy, PartialEq)]
enum Reading {
    AsDeclared,
    Unsigned,
    Signed,
}

/// The instructions that are one operation of the IR.
fn direct(opcode: Opcode) -> Option<(Operation, Reading)> {
    use Opcode as O;
    use Reading::*;
    Some(match opcode {
        O::IAdd | O::FAdd => (Add, AsDeclared),
        O::ISub | O::FSub => (Subtract, AsDeclared),
        O::IMul | O::FMul | O::VectorTimesScalar | O::MatrixTimesScalar => (Multiply, AsDeclared),
        O::FDiv => (Divide, AsDeclared),
        O::UDiv => (Divide, Unsigned),
        O::SDiv => (Divide, Signed),
        O::UMod => (Remainder, Unsigned),
        O::SRem => (Remainder, Signed),
        O::FNegate => (Negate, AsDeclared),
        O::SNegate => (Negate, Signed),
        O::BitwiseAnd | O::LogicalAnd => (And, Unsigned),
        O::BitwiseOr | O::LogicalOr => (Or, Unsigned),
        O::BitwiseXor | O::LogicalNotEqual => (Xor, Unsigned),
        O::Not | O::LogicalNot => (Not, Unsigned),
        O::IsNan => (Classify(class::NAN), AsDeclared),
        O::IsInf => (Classify(class::INFINITE), AsDeclared),
        O::IEqual | O::FOrdEqual => (Compare(EQUAL), AsDeclared),
        O::INotEqual | O::FOrdNotEqual => (Compare(LESS | GREATER), AsDeclared),
        O::ULessThan => (Compare(LESS), Unsigned),
        O::ULessThanEqual => (Compare(LESS | EQUAL), Unsigned),
        O::UGreaterThan => (Compare(GREATER), Unsigned),
        O::UGreaterThanEqual => (Compare(GREATER | EQUAL), Unsigned),
        O::SLessThan => (Compare(LESS), Signed),
        O::SLessThanEqual => (Compare(LESS | EQUAL), Signed),
        O::SGreaterThan => (Compare(GREATER), Signed),
        O::SGreaterThanEqual => (Compare(GREATER | EQUAL), Signed),
        O::FOrdLessThan => (Compare(LESS), AsDeclared),
        O::FOrdLessThanEqual => (Compare(LESS | EQUAL), AsDeclared),
        O::FOrdGreaterThan => (Compare(GREATER), AsDeclared),
        O::FOrdGreaterThanEqual => (Compare(GREATER | EQUAL), AsDeclared),
        O::FUnordEqual => (Compare(UNORDERED | EQUAL), AsDeclared),
        O::FUnordNotEqual => (Compare(UNORDERED | LESS | GREATER), AsDeclared),
        O::FUnordLessThan => (Compare(UNORDERED | LESS), AsDeclared),
        O::FUnordLessThanEqual => (Compare(UNORDERED | LESS | EQUAL), AsDeclared),
        O::FUnordGreaterThan => (Compare(UNORDERED | GREATER), AsDeclared),
        O::FUnordGreaterThanEqual => (Compare(UNORDERED | GREATER | EQUAL), AsDeclared),
        _ => return None,
    })
}

impl Lowering<'_, '_> {
    pub fn arithmetic(&mut self, opcode: Opcode, instruction: &Instruction) -> Result<Scalars> {
        use Opcode as O;
        let operands = &instruction.operands[..];
        if matches!(opcode, O::IAddCarry | O::ISubBorrow | O::UMulExtended | O::SMulExtended) {
            return self.with_upper_part(opcode, instruction.words()?);
        }
        if matches!(opcode, O::SDot | O::UDot | O::SUDot) {
            return self.integer_dot(opcode, instruction);
        }
        let types: Result<Vec<_>> = operands.iter().map(|&id| self.shader.type_of(id)?.scalar()).collect();
        let (Ok(types @ [_, ..]), Ok(to)) =
            (types.as_deref(), self.result_type(instruction).and_then(|ty| ty.scalar()))
        else {
            return unknown_instruction();
        };
        self.componentwise(operands, |this, values| match direct(opcode) {
            Some((operation, reading)) => {
                let ty = if reading == Reading::AsDeclared {
                    types[0]
                } else {
                    with_sign(types[0], reading == Reading::Signed)
                };
                Ok(this.apply(operation, ty, &values[..types.len().min(4)]))
            }
            None => this.compound(opcode, types, to, values),
        })
    }

    /// An operand that is a single word packs four bytes.
    fn integer_dot(&mut self, opcode: Opcode, instruction: &Instruction) -> Result<Scalars> {
        let to = with_sign(self.result_type(instruction)?.scalar()?, opcode != Opcode::UDot);
        let mut vectors = Vec::new();
        for (id, is_signed) in
            instruction.words::<2>()?.into_iter().zip([opcode != Opcode::UDot, opcode == Opcode::SDot])
        {
            let (ty, values) = (self.shader.type_of(id)?.scalar()?, self.scalars(id)?);
            let (ty, values) =
                if values.len() == 1 { (Type::U8, self.regroup(ty, Type::U8, &values)) } else { (ty, values) };
            vectors
                .push(values.into_iter().map(|it| self.convert(with_sign(ty, is_signed), to, it)).collect::<Scalars>());
        }
        let products: Scalars =
            vectors[0].iter().zip(&vectors[1]).map(|(&a, &b)| self.apply(Multiply, to, &[a, b])).collect();
        Ok(vec![self.fold(Add, to, &products)])
    }

    /// `types` are those of the operands, and `to` is that of the result.
    fn compound(&mut self, opcode: Opcode, types: &[Type], to: Type, values: [Src; 4]) -> Result<Src> {
        use Opcode as O;
        let (from, [a, b, ..]) = (types[0], values);
        let [unsigned, signed] = [false, true].map(|is_signed| with_sign(from, is_signed));
        // Shift amounts and bit positions may have any width.
        let count = |this: &mut Self, index: usize| {
            this.convert(with_sign(types.get(index).copied().unwrap_or(U32), false), U32, values[index])
        };
        let on_bits = |this: &mut Self, operation, ty, rest: &[Src]| {
            let first = this.convert(ty, working_type(ty), a);
            this.compute(operation, working_type(ty), Rounding::Nearest, &[&[first], rest].concat())
        };
        Ok(match opcode {
            O::UConvert | O::ConvertUToF | O::ConvertUToPtr | O::ConvertPtrToU => {
                self.convert(unsigned, if to.is_float() { to } else { with_sign(to, false) }, a)
            }
            O::SConvert | O::ConvertSToF => {
                self.convert(signed, if to.is_float() { to } else { with_sign(to, true) }, a)
            }
            O::FConvert => self.convert(from, to, a),
            O::ConvertFToU | O::ConvertFToS => {
                self.convert(from, working_type(with_sign(to, opcode == O::ConvertFToS)), a)
            }
            O::QuantizeToF16 => {
                let narrow = self.convert(from, Type::F16, a);
                let is_subnormal = self.compute(Classify(class::SUBNORMAL), Type::F16, Rounding::Nearest, &[narrow]);
                let rounded = self.convert(Type::F16, from, narrow);
                self.select(from, is_subnormal, ZERO, rounded)
            }
            O::LogicalEqual => {
                let differs = self.apply(Xor, Bool, &[a, b]);
                self.apply(Not, Bool, &[differs])
            }
            O::ShiftLeftLogical | O::ShiftRightLogical | O::ShiftRightArithmetic => {
                let amount = count(self, 1);
                let operation = if opcode == O::ShiftLeftLogical { ShiftLeft } else { ShiftRight };
                on_bits(self, operation, with_sign(from, opcode == O::ShiftRightArithmetic), &[amount])
            }
            O::BitFieldUExtract | O::BitFieldSExtract => {
                let field = [count(self, 1), count(self, 2)];
                on_bits(self, BitFieldExtract, with_sign(from, opcode == O::BitFieldSExtract), &field)
            }
            O::BitFieldInsert => {
                let [position, length] = [count(self, 2), count(self, 3)];
                self.compute(BitFieldInsert, working_type(unsigned), Rounding::Nearest, &[b, a, position, length])
            }
            O::BitCount if from.bits() <= 32 => {
                let ones = on_bits(self, CountOnes, unsigned, &[]);
                self.convert(U32, with_sign(to, false), ones)
            }
            O::BitReverse if from.bits() >= 32 => on_bits(self, Reverse, unsigned, &[]),
            O::SMod => {
                let remainder = self.apply(Remainder, signed, &[a, b]);
                let signs = self.apply(Xor, signed, &[remainder, b]);
                let tests = [(signs, LESS), (remainder, LESS | GREATER)]
                    .map(|(it, wanted)| self.apply(Compare(wanted), signed, &[it, ZERO]));
                let (has_wrong_sign, sum) = (self.apply(And, Bool, &tests), self.apply(Add, signed, &[remainder, b]));
                self.select(signed, has_wrong_sign, sum, remainder)
            }
            O::FMod | O::FRem => {
                let quotient = self.apply(Divide, from, &[a, b]);
                let whole = self.round(from, if opcode == O::FMod { Rounding::Down } else { Rounding::Zero }, quotient);
                let product = self.apply(Multiply, from, &[whole, b]);
                self.apply(Subtract, from, &[a, product])
            }
            _ => return unknown_instruction(),
        })
    }

    /// Lowers the instructions that give a result's lower words, and then its carries or upper words.
    fn with_upper_part(&mut self, opcode: Opcode, operands: [u32; 2]) -> Result<Scalars> {
        if self.shader.type_of(operands[0])?.scalar()?.bits() != 32 {
            return unsupported("another width than 32 bits");
        }
        let ty = if opcode == Opcode::SMulExtended { S32 } else { U32 };
        let operation = match opcode {
            Opcode::IAddCarry => Add,
            Opcode::ISubBorrow => Subtract,
            _ => Multiply,
        };
        let mut upper = Vec::new();
        let lower = self.componentwise(&operands, |this, [a, b, ..]| {
            let widened = [a, b].map(|value| this.convert(ty, with_sign(U64, ty == S32), value));
            let whole = this.apply(operation, U64, &widened);
            let high =
                this.apply(ShiftRight, U64, &[whole, Src::Constant(if operation == Subtract { 63 } else { 32 })]);
            upper.push(this.convert(U64, U32, high));
            Ok(this.convert(U64, U32, whole))
        })?;
        Ok([lower, upper].concat())
    }
}
