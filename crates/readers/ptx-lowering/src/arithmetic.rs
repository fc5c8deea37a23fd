//! Lowers arithmetic, logic, moves, conversions and comparisons. Most opcodes are one row of `operation_of`.

use crate::lowering::{Lowering, Result, exactly};
use crate::modifiers::Modifiers;
use warpstep_ir::Operation::*;
use warpstep_ir::*;
use warpstep_ptx::Operand;

/// The types that an opcode accepts.
#[derive(Clone, Copy, PartialEq)]
enum Domain {
    Any,
    Integers,
    Floats,
}

/// An opcode's operation before modifiers are applied, with its number of source operands.
fn operation_of(opcode: &str) -> Option<(Operation, usize, Domain)> {
    use Domain::*;
    Some(match opcode {
        "add" | "addc" => (Add, 2, Any),
        "sub" | "subc" => (Subtract, 2, Any),
        "mul" | "mul24" => (Multiply, 2, Any),
        "mad" | "madc" | "mad24" | "fma" => (MultiplyAdd, 3, Any),
        "div" => (Divide, 2, Any),
        "abs" => (Absolute, 1, Any),
        "neg" => (Negate, 1, Any),
        "min" => (Min, 2, Any),
        "max" => (Max, 2, Any),
        "selp" | "slct" => (Select, 3, Any),
        "rem" => (Remainder, 2, Integers),
        "sad" => (AbsoluteDifference, 3, Integers),
        "and" => (And, 2, Integers),
        "or" => (Or, 2, Integers),
        "xor" => (Xor, 2, Integers),
        "not" => (Not, 1, Integers),
        "cnot" => (Compare(outcome::EQUAL), 1, Integers),
        "lop3" => (Lookup3, 4, Integers),
        "shl" => (ShiftLeft, 2, Integers),
        "shr" => (ShiftRight, 2, Integers),
        "shf" => (Funnel { left: false, clamp: false }, 3, Integers),
        "popc" => (CountOnes, 1, Integers),
        "clz" => (LeadingZeros, 1, Integers),
        "bfind" => (FindTopBit { as_shift: false }, 1, Integers),
        "fns" => (FindNthBit, 3, Integers),
        "brev" => (Reverse, 1, Integers),
        "bfe" => (BitFieldExtract, 3, Integers),
        "bfi" => (BitFieldInsert, 4, Integers),

        "dp4a" => (DotProduct { parts: 4, first_byte: 0, signed_bytes: false }, 3, Integers),
        "dp2a" => (DotProduct { parts: 2, first_byte: 0, signed_bytes: false }, 3, Integers),
        "testp" => (Classify(0), 1, Floats),
        "copysign" => (CopySign, 2, Floats),
        "rcp" => (Reciprocal, 1, Floats),
        "sqrt" => (SquareRoot, 1, Floats),
        "rsqrt" => (ReciprocalSquareRoot, 1, Floats),
        "sin" => (Sine, 1, Floats),
        "cos" => (Cosine, 1, Floats),
        "lg2" => (Log2, 1, Floats),
        "ex2" => (Exp2, 1, Floats),
        "tanh" => (Tanh, 1, Floats),
        _ => return None,
    })
}

/// Applies the modifiers that choose among an opcode's operations.
fn apply_modifiers(opcode: &str, operation: Operation, ty: Type, modifiers: &mut Modifiers<'_>) -> Result<Operation> {
    use class::*;
    Ok(match operation {
        Multiply | MultiplyAdd if opcode.ends_with("24") && !ty.is_float() => {
            Multiply24 { high: modifiers.require(&[("lo", false), ("hi", true)])? }
        }
        Multiply | MultiplyAdd if !ty.is_float() => {
            modifiers.require(&[("lo", operation), ("hi", MultiplyHigh), ("wide", MultiplyWide)])?
        }
        Divide => {
            modifiers.take("full");
            Divide
        }
        Funnel { .. } => Funnel {
            left: modifiers.require(&[("l", true), ("r", false)])?,
            clamp: modifiers.require(&[("clamp", true), ("wrap", false)])?,
        },
        FindTopBit { .. } => FindTopBit { as_shift: modifiers.take("shiftamt") },
        DotProduct { parts, .. } => DotProduct {
            parts,
            first_byte: modifiers.choose(&[("lo", 0), ("hi", 2)]).filter(|_| parts == 2).unwrap_or(0),
            signed_bytes: modifiers.ty()?.is_signed(),
        },
        Classify(_) => Classify(modifiers.require(&[
            ("finite", NORMAL | SUBNORMAL),
            ("infinite", INFINITE),
            ("number", !NAN),
            ("notanumber", NAN),
            ("normal", NORMAL),
            ("subnormal", SUBNORMAL),
        ])?),
        _ => operation,
    })
}

pub fn comparison(modifiers: &mut Modifiers<'_>) -> Result<u8> {
    use outcome::{EQUAL as E, GREATER as G, LESS as L, UNORDERED as U};
    modifiers.require(&[
        ("eq", E),
        ("ne", L | G),
        ("lt", L),
        ("le", L | E),
        ("gt", G),
        ("ge", G | E),
        ("lo", L),
        ("ls", L | E),
        ("hi", G),
        ("hs", G | E),
        ("equ", E | U),
        ("neu", L | G | U),
        ("ltu", L | U),
        ("leu", L | E | U),
        ("gtu", G | U),
        ("geu", G | E | U),
        ("num", L | E | G),
        ("nan", U),
    ])
}

impl<'a> Lowering<'a, '_> {
    pub fn arithmetic(&mut self, opcode: &str, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        let (operation, count, domain) = operation_of(opcode).ok_or_else(|| format!("{opcode} is not supported"))?;
        let (ty, is_packed) = modifiers.packed_type()?;
        if domain == if ty.is_float() { Domain::Integers } else { Domain::Floats } {
            return Err(format!("{opcode} does not take this type"));
        }
        let function =
            LaneFunction { operation: apply_modifiers(opcode, operation, ty, modifiers)?, ty, mode: modifiers.mode() };
        let (to, from) =
            operands.split_first().filter(|_| operands.len() == count + 1).ok_or("wrong number of operands")?;
        let to = self.names.register_in(to)?;
        if operation == Select {
            return self.select(function, to, exactly(from)?, opcode == "slct", modifiers);
        }
        let mut from = self.sources(from, if is_packed && ty == Type::F32 { Type::U64 } else { ty })?;
        // In mixed precision, all operands but the last are of a second, narrower type.
        if let Some(narrow) = modifiers.choose(&[("f16", Type::F16), ("bf16", Type::Bf16)]) {
            from[..count - 1].iter_mut().for_each(|source| *source = self.temporary(Convert(narrow), ty, &[*source]));
        }
        let skips_out_of_bounds = modifiers.take("oob");
        let carries_in = ["addc", "subc", "madc"].contains(&opcode);
        let carries_out = modifiers.take("cc");
        if (carries_in || carries_out) && !ty.is_float() && count > 1 {
            self.with_carry(function, to, &from, carries_in, carries_out);
        } else if is_packed || skips_out_of_bounds {
            let bits = ty.bits() as u8;
            let halves = [0, bits].map(|position| {
                let half = self.apply_to_half(function, &from, position);
                if skips_out_of_bounds { self.zero_if_out_of_bounds(half, &from[..2], position) } else { half }
            });
            self.emit(LaneFunction::plain(Pack(bits), if bits == 32 { Type::U64 } else { Type::U32 }), to, &halves);
        } else {
            self.emit(function, to, &from);
        }
        Ok(())
    }

    /// With `.oob`, the result is zero if a factor is the NaN that a tensor copy gives for an element outside the tensor.
    fn zero_if_out_of_bounds(&mut self, result: Src, factors: &[Src], position: u8) -> Src {
        factors.iter().fold(result, |result, &factor| {
            let field = [factor, Src::Constant(position.into()), Src::Constant(15)];
            let magnitude = self.temporary(BitFieldExtract, Type::U32, &field);
            let fill = Src::Constant(warpstep_agent_protocol::tensor_map::NAN_FILL.into());
            let is_outside = self.temporary(Compare(outcome::EQUAL), Type::U32, &[magnitude, fill]);
            self.temporary(Select, Type::U16, &[Src::Constant(0), result, is_outside])
        })
    }

    pub fn extreme_of_three(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers<'a>,
        operands: &[Operand<'a>],
    ) -> Result {
        let ty = modifiers.require(&[("f32", Type::F32)])?;
        let function = LaneFunction { operation: if opcode == "min" { Min } else { Max }, ty, mode: modifiers.mode() };
        let mut from = self.sources(&operands[1..], ty)?;
        if modifiers.take("abs") {
            from.iter_mut().for_each(|source| *source = self.temporary(Absolute, ty, &[*source]));
        }
        let of_two = self.temporary_with(function, ty, &from[..2]);
        let to = self.names.register_in(&operands[0])?;
        self.emit(function, to, &[of_two, from[2]]);
        Ok(())
    }

    /// Applies a function to the half at `position` of each source.
    fn apply_to_half(&mut self, function: LaneFunction, from: &[Src], position: u8) -> Src {
        let half = if function.ty.bits() == 32 { Type::U32 } else { Type::U16 };
        let from: Vec<_> = from.iter().map(|&source| self.temporary(Extract(position), half, &[source])).collect();
        let to = self.names.scratch(if let Compare(_) = function.operation { Type::Bool } else { half });
        self.emit(function, to, &from);
        Src::Reg(to)
    }

    fn select(
        &mut self,
        function: LaneFunction,
        to: Reg,
        [a, b, by]: &[Operand<'a>; 3],
        by_sign: bool,
        modifiers: &mut Modifiers<'a>,
    ) -> Result {
        let by_type = if by_sign { modifiers.ty()? } else { Type::Bool };
        let mut from = [self.source(a, function.ty)?, self.source(b, function.ty)?, self.source(by, by_type)?];
        if by_sign {
            let test = LaneFunction {
                operation: Compare(outcome::GREATER | outcome::EQUAL),
                ty: by_type,
                mode: function.mode,
            };
            let holds = self.names.scratch(Type::Bool);
            self.emit(test, holds, &[from[2]]);
            from[2] = Src::Reg(holds);
        }
        self.emit(LaneFunction::plain(Select, function.ty), to, &from);
        Ok(())
    }

    fn with_carry(
        &mut self,
        LaneFunction { operation, ty, .. }: LaneFunction,
        to: Reg,
        from: &[Src],
        carries_in: bool,
        carries_out: bool,
    ) {
        let carry = self.names.carry();
        // A subtraction adds the complement, so the flag is clear after a borrow. nvcc's 128-bit division reads the flag
        // with `addc`.
        let carry_in = if carries_in { Src::Reg(carry) } else { Src::Constant((operation == Subtract).into()) };
        let terms = match *from {
            [a, b, addend] => [self.temporary(operation, ty, &[a, b]), addend, carry_in],
            _ => [from[0], from[1], carry_in],
        };
        let (sum, overflow) =
            if operation == Subtract { (SubtractWithBorrow, BorrowOut) } else { (AddWithCarry, CarryOut) };
        // The destination may be one of the terms, so it is written last.
        let result = self.temporary(sum, ty, &terms);
        if carries_out {
            self.emit(LaneFunction::plain(overflow, ty), carry, &terms);
        }
        self.emit(LaneFunction::plain(Move, ty), to, &[result]);
    }

    pub fn mov(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        let ty = modifiers.ty()?;
        let part_type = |parts: &[Operand<'_>]| match ty.bits() as usize / parts.len() {
            8 => Ok(Type::U8),
            16 => Ok(Type::U16),
            32 => Ok(Type::U32),
            _ => Err("this vector does not divide the register"),
        };
        match exactly(operands)? {
            [Operand::Vector(parts), whole] if parts.len() > 1 => {
                let whole = self.source(whole, ty)?;
                let part_type = part_type(parts)?;
                for (part, position) in parts.iter().zip((0..).step_by(part_type.bits() as usize)) {
                    if let Some(part) = self.names.destination(part)? {
                        self.emit(LaneFunction::plain(Extract(position as u8), part_type), part, &[whole]);
                    }
                }
            }
            [whole, Operand::Vector(parts)] if parts.len() > 1 => {
                let part_type = part_type(parts)?;
                let bits = part_type.bits() as u8;
                let halves = match self.sources(parts, part_type)?[..] {
                    [a, b] => [a, b],
                    [a, b, c, d] => [[a, b], [c, d]].map(|pair| self.temporary(Pack(bits), Type::U32, &pair)),
                    _ => return Err("expected two or four parts".into()),
                };
                let whole = self.names.register_in(whole)?;
                self.emit(LaneFunction::plain(Pack(ty.bits() as u8 / 2), ty), whole, &halves);
            }
            [to, from] => {
                let to = self.names.register_in(to)?;
                let from = self.source(from, ty)?;
                match &mut self.ops[..] {
                    [Op::ReadSpecial(scratch, _)] => *scratch = to,
                    _ => self.emit(LaneFunction::plain(Move, ty), to, &[from]),
                }
            }
        }
        Ok(())
    }

    pub fn convert(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        let (ty, is_packed) = modifiers.packed_type()?;
        let from_type = modifiers.ty()?;
        let integral = modifiers.integral_rounding();
        let mut mode = modifiers.mode();
        mode.rounding = integral.unwrap_or(mode.rounding);
        let is_rounding = integral.is_some() && ty.is_float() && ty == from_type;
        let function =
            LaneFunction { operation: if is_rounding { RoundToIntegral } else { Convert(from_type) }, ty, mode };
        if is_packed {
            let [to, high, low] = exactly(operands)?;
            let mut halves = [self.source(low, from_type)?, self.source(high, from_type)?];
            for half in &mut halves {
                let converted = self.names.scratch(ty);
                self.emit(function, converted, &[*half]);
                *half = Src::Reg(converted);
            }
            let to = self.names.register_in(to)?;
            self.emit(LaneFunction::plain(Pack(16), Type::U32), to, &halves);
        } else {
            let [to, from] = exactly(operands)?;
            let to = self.names.register_in(to)?;
            let from = self.source(from, from_type)?;
            self.emit(function, to, &[from]);
        }
        Ok(())
    }

    /// Lowers `setp`, and `set`, which gives its answer as a number.
    pub fn compare(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>], as_number: bool) -> Result {
        let wanted = comparison(modifiers)?;
        let combine = modifiers.choose(&[("and", And), ("or", Or), ("xor", Xor)]);
        let number_type = as_number.then(|| modifiers.packed_type()).transpose()?.map(|(ty, _)| ty);
        let (ty, is_packed) = modifiers.packed_type()?;
        if number_type.is_some_and(|number| number.is_float() && number.bits() == 16 && number != ty) {
            return Err("an H100 departs from the manual when it answers in 16 bits about another type".into());
        }
        let function = LaneFunction { operation: Compare(wanted), ty, mode: modifiers.mode() };
        let (main, extra) = operands.split_at_checked(3).ok_or("expected 3 operands")?;
        let to = self.names.destinations(&main[0])?;
        let from = self.sources(&main[1..], ty)?;
        if let ([Some(to), None], None, None, false) = (to, combine, number_type, is_packed) {
            self.emit(function, to, &from);
            return Ok(());
        }

        let mut answers = if is_packed {
            [0, 16].map(|position| self.apply_to_half(function, &from, position))
        } else {
            let holds = self.names.scratch(Type::Bool);
            self.emit(function, holds, &from);
            [Src::Reg(holds), self.temporary(Not, Type::Bool, &[Src::Reg(holds)])]
        };
        if let Some(operation) = combine {
            let other = self.source(&exactly::<1>(extra)?[0], Type::Bool)?;
            answers = answers.map(|answer| self.temporary(operation, Type::Bool, &[answer, other]));
        }
        let mut result_type = Type::Bool;
        if let Some(ty) = number_type {
            let yes = match ty {
                // A float result is 1.0.
                Type::F16 => 0x3C00,
                Type::Bf16 => 0x3F80,
                Type::F32 => 1f32.to_bits().into(),
                Type::F64 => 1f64.to_bits(),
                _ => !0,
            };
            answers = answers.map(|answer| self.temporary(Select, ty, &[Src::Constant(yes), Src::Constant(0), answer]));
            result_type = ty;
        }
        if as_number && is_packed {
            (answers[0], result_type) = (self.temporary(Pack(16), Type::U32, &answers), Type::U32);
        }
        for (to, answer) in to.into_iter().zip(answers) {
            to.into_iter().for_each(|to| self.emit(LaneFunction::plain(Move, result_type), to, &[answer]));
        }
        Ok(())
    }
}
