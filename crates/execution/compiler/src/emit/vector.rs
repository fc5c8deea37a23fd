//! The vector code of the pure operations that [`crate::forms::has_vector_form`] lists.

use super::Emitter;
use super::lanes::{Lanes, vector_type};
use super::scalar::integer_condition;
use super::strip::Operand;
use crate::forms::Width;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32X4, F64X2, I32, I32X4, I64X2};
use cranelift_codegen::ir::{InstBuilder, Value};
use warpstep_ir::{Compute, HAS_GPU_NAN, LaneFunction, NEW_NAN, Operation, Rounding, Type};

impl Emitter<'_, '_> {
    /// `operands` are the same values as `lanes`, for the operations that need one of them as a scalar.
    pub fn vector_operation(&mut self, compute: &Compute, lanes: &[Lanes], operands: [Operand; 4]) -> Lanes {
        let function = compute.function;
        let [a, b, c] = [0, 1, 2].map(|index| lanes[index.min(lanes.len() - 1)]);
        match function.operation {
            Operation::Move => a,
            Operation::Select => self.select(c, a, b),
            Operation::Extract(position) => {
                let moved = match (a.width, position) {
                    (Width::Wide, 0 | 32) => self.word_of(a, position / 32),
                    _ => self.map(a, |this, value| this.cursor.ins().ushr_imm_u(value, i64::from(position))),
                };
                let word = if moved.width == Width::Wide { self.word_of(moved, 0) } else { moved };
                self.extend(word, function.ty)
            }
            Operation::Pack(32) => self.join_words(a, b),
            Operation::Pack(position) => {
                let [low, high] = [a, b].map(|lanes| self.bits(lanes).parts[0]);
                let mask = self.repeated(I32X4, (1 << position) - 1);
                let low = self.cursor.ins().band(low, mask);
                let high = self.cursor.ins().ishl_imm_u(high, i64::from(position));
                Lanes::narrow(self.cursor.ins().bor(low, high))
            }
            Operation::Convert(from) if (from, function.ty) != (Type::F32, Type::F32) => {
                self.convert(function, from, a)
            }
            Operation::CopySign => {
                let [sign, magnitude] = [a, b].map(|lanes| self.bits(lanes));
                let top = self.repeated(vector_type(a.width), 1 << (function.ty.bits() - 1));
                self.each_part(a.width, |this, part| {
                    this.cursor.ins().bitselect(top, sign.parts[part], magnitude.parts[part])
                })
            }
            _ if function.ty.is_float() => self.float_operation(function, [a, b, c]),
            _ => self.integer_operation(function, [a, b, c], operands),
        }
    }

    fn convert(&mut self, LaneFunction { ty: to, mode, .. }: LaneFunction, from: Type, lanes: Lanes) -> Lanes {
        let value = self.bits(lanes).parts[0];
        match (from, to) {
            (Type::F32, Type::S32) => {
                let value = self.cast(lanes.parts[0], F32X4);
                // The conversion itself truncates.
                let rounded = if mode.rounding == Rounding::Zero { value } else { self.integral(value, mode.rounding) };
                Lanes::narrow(self.cursor.ins().fcvt_to_sint_sat(I32X4, rounded))
            }
            (Type::F32, _) => {
                let upper = self.pick([value; 2], [2, 3, 2, 3], F32X4);
                let lower = self.cast(value, F32X4);
                Lanes::wide([lower, upper].map(|half| self.cursor.ins().fvpromote_low(half)))
            }
            (Type::F64, _) => {
                let halves = lanes.parts.map(|part| {
                    let part = self.cast(part, F64X2);
                    self.cursor.ins().fvdemote(part)
                });
                Lanes::narrow(self.pick(halves, [0, 1, 4, 5], I32X4))
            }
            (Type::S32, Type::F32) => Lanes::narrow(self.cursor.ins().fcvt_from_sint(F32X4, value)),
            (_, Type::F32) => Lanes::narrow(self.cursor.ins().fcvt_from_uint(F32X4, value)),
            (_, Type::F64) => Lanes::wide([[0, 1, 0, 1], [2, 3, 2, 3]].map(|order| {
                let half = self.pick([value; 2], order, I32X4);
                if from.is_signed() {
                    let half = self.cursor.ins().swiden_low(half);
                    self.cursor.ins().fcvt_from_sint(F64X2, half)
                } else {
                    let half = self.cursor.ins().uwiden_low(half);
                    self.cursor.ins().fcvt_from_uint(F64X2, half)
                }
            })),
            _ => {
                let number = if lanes.width == Width::Wide { lanes } else { self.extend(lanes, from) };
                match (number.width, to.bits()) {
                    (Width::Wide, 64) => number,
                    (_, 64) => self.widen(number, from.is_signed()),
                    (Width::Wide, _) => {
                        let low = self.word_of(number, 0);
                        self.extend(low, to)
                    }
                    _ => self.extend(number, to),
                }
            }
        }
    }

    fn integral(&mut self, value: Value, rounding: Rounding) -> Value {
        match rounding {
            Rounding::Nearest => self.cursor.ins().nearest(value),
            Rounding::Zero => self.cursor.ins().trunc(value),
            Rounding::Down => self.cursor.ins().floor(value),
            Rounding::Up => self.cursor.ins().ceil(value),
        }
    }

    /// Makes a predicate from the result of a comparison of any width.
    fn truths(&mut self, compared: Lanes) -> Lanes {
        Lanes::predicate(if compared.width == Width::Wide { self.word_of(compared, 0) } else { compared }.parts[0])
    }

    fn select_floats(&mut self, mask: Value, chosen: Value, otherwise: Value) -> Value {
        let mask = self.cast(mask, self.type_of(chosen));
        self.cursor.ins().bitselect(mask, chosen, otherwise)
    }

    fn float_operation(&mut self, function: LaneFunction, operands: [Lanes; 3]) -> Lanes {
        let width = Width::of_type(function.ty);
        let result = self.each_part(width, |this, part| {
            let values =
                operands.map(|lanes| this.cast(lanes.parts[part], if width == Width::Wide { F64X2 } else { F32X4 }));
            let value = this.float_vector(function, values);
            if !function.mode.saturate {
                return value;
            }
            let [zero, one] = [0.0f32, 1.0].map(|bound| this.repeated(F32X4, bound.to_bits().into()));
            let is_positive = this.cursor.ins().fcmp(FloatCC::GreaterThan, value, zero);
            let is_below_one = this.cursor.ins().fcmp(FloatCC::LessThan, value, one);
            let capped = this.select_floats(is_below_one, value, one);
            let capped = this.cast(capped, I32X4);
            this.cursor.ins().band(capped, is_positive)
        });
        match function.operation {
            Operation::Compare(_) => self.truths(result),
            _ => Lanes { is_raw: width == Width::Narrow && !function.mode.saturate, ..result },
        }
    }

    fn float_vector(&mut self, function: LaneFunction, operands: [Value; 3]) -> Value {
        let result = self.float_vector_on_host(function, operands);
        let count = match function.operation {
            _ if HAS_GPU_NAN || function.ty != Type::F64 => return result,
            Operation::SquareRoot => 1,
            Operation::Add | Operation::Subtract | Operation::Multiply | Operation::Divide | Operation::MultiplyAdd => {
                2
            }
            _ => return result,
        };
        let mut is_new_nan = self.cursor.ins().fcmp(FloatCC::Unordered, result, result);
        for &operand in &operands[..count] {
            let is_number = self.cursor.ins().fcmp(FloatCC::Equal, operand, operand);
            is_new_nan = self.cursor.ins().band(is_new_nan, is_number);
        }
        let mut nan = self.repeated(F64X2, NEW_NAN);
        if function.operation == Operation::MultiplyAdd {
            // An addend that is a NaN is passed on, even beside infinity times zero.
            let is_nan = self.cursor.ins().fcmp(FloatCC::Unordered, operands[2], operands[2]);
            let quiet = self.cursor.ins().fadd(operands[2], operands[2]);
            nan = self.select_floats(is_nan, quiet, nan);
        }
        self.select_floats(is_new_nan, nan, result)
    }

    fn float_vector_on_host(&mut self, function: LaneFunction, [a, b, c]: [Value; 3]) -> Value {
        use Operation::*;
        let ty = self.type_of(a);
        match function.operation {
            Convert(_) => a,
            Add => self.cursor.ins().fadd(a, b),
            Subtract => self.cursor.ins().fsub(a, b),
            Multiply => self.cursor.ins().fmul(a, b),
            MultiplyAdd => self.cursor.ins().fma(a, b, c),
            Divide => self.cursor.ins().fdiv(a, b),
            SquareRoot => self.cursor.ins().sqrt(a),
            RoundToIntegral => self.integral(a, function.mode.rounding),
            Reciprocal => {
                let one = self.repeated(ty, if ty == F64X2 { 1f64.to_bits() } else { 1f32.to_bits().into() });
                self.cursor.ins().fdiv(one, a)
            }
            operation @ (Negate | Absolute) => {
                let result = if operation == Negate { self.cursor.ins().fneg(a) } else { self.cursor.ins().fabs(a) };
                if ty == F32X4 {
                    return result;
                }
                // A NaN becomes quiet, and keeps its sign.
                let is_nan = self.cursor.ins().fcmp(FloatCC::Unordered, a, a);
                let quiet = self.cursor.ins().fadd(a, a);
                self.select_floats(is_nan, quiet, result)
            }
            operation @ (Min | Max) => {
                let better = if operation == Min { FloatCC::LessThan } else { FloatCC::GreaterThan };
                let is_better = self.cursor.ins().fcmp(better, b, a);
                let is_nan = self.cursor.ins().fcmp(FloatCC::Unordered, a, a);
                let takes_second = self.cursor.ins().bor(is_better, is_nan);
                let result = self.select_floats(takes_second, b, a);
                // Of two zeros, the negative one is the lesser.
                let are_equal = self.cursor.ins().fcmp(FloatCC::Equal, a, b);
                let merged = if operation == Min { self.cursor.ins().bor(a, b) } else { self.cursor.ins().band(a, b) };
                self.select_floats(are_equal, merged, result)
            }
            Compare(wanted) => {
                // A comparison that holds for NaNs is the opposite of one that does not.
                let is_inverted = wanted & warpstep_ir::outcome::UNORDERED != 0;
                let mut test = |condition: FloatCC, a: Value, b: Value| self.cursor.ins().fcmp(condition, a, b);
                let [first, second] = match if is_inverted { !wanted & 7 } else { wanted } {
                    0 => [test(FloatCC::LessThan, a, a); 2],
                    1 => [test(FloatCC::LessThan, a, b); 2],
                    2 => [test(FloatCC::Equal, a, b); 2],
                    3 => [test(FloatCC::LessThanOrEqual, a, b); 2],
                    4 => [test(FloatCC::LessThan, b, a); 2],
                    5 => [test(FloatCC::LessThan, a, b), test(FloatCC::LessThan, b, a)],
                    6 => [test(FloatCC::LessThanOrEqual, b, a); 2],
                    _ => [test(FloatCC::LessThanOrEqual, a, b), test(FloatCC::LessThan, b, a)],
                };
                let either = if first == second { first } else { self.cursor.ins().bor(first, second) };
                if is_inverted { self.cursor.ins().bnot(either) } else { either }
            }
            operation => unreachable!("{operation:?} has no vector form for floats"),
        }
    }

    fn integer_operation(&mut self, function: LaneFunction, lanes: [Lanes; 3], operands: [Operand; 4]) -> Lanes {
        use Operation::*;
        let ty = function.ty;
        let [mut a, mut b, c] = lanes.map(|lanes| self.bits(lanes));
        if ty.bits() == 16 && matches!(function.operation, Compare(_) | ShiftRight) {
            [a, b] = [a, b].map(|lanes| self.extend(lanes, ty));
        }
        if let MultiplyWide | MultiplyHigh = function.operation {
            let [a, b] = [a, b].map(|lanes| self.widen(lanes, ty.is_signed()));
            let mut product = self.each_part(Width::Wide, |this, part| match operands[1] {
                Operand::Constant(factor) if ty.extend(factor).is_power_of_two() => {
                    this.cursor.ins().ishl_imm_u(a.parts[part], i64::from(ty.extend(factor).ilog2()))
                }
                _ => this.cursor.ins().imul(a.parts[part], b.parts[part]),
            });
            if function.operation == MultiplyHigh {
                product = self.word_of(product, 1);
            }
            if operands[2] == Operand::Constant(0) {
                return product;
            }
            return self
                .each_part(product.width, |this, part| this.cursor.ins().iadd(product.parts[part], c.parts[part]));
        }
        let result = self.each_part(a.width, |this, part| {
            this.integer_vector(function, [a, b, c].map(|lanes| lanes.parts[part]), operands)
        });
        if let Compare(_) = function.operation { self.truths(result) } else { result }
    }

    fn integer_vector(&mut self, function: LaneFunction, [a, b, c]: [Value; 3], operands: [Operand; 4]) -> Value {
        use Operation::*;
        let is_signed = function.ty.is_signed();
        let ty = vector_type(Width::of_type(function.ty));
        match function.operation {
            Add => self.cursor.ins().iadd(a, b),
            Subtract => self.cursor.ins().isub(a, b),
            Multiply => self.cursor.ins().imul(a, b),
            MultiplyAdd => {
                let product = self.cursor.ins().imul(a, b);
                self.cursor.ins().iadd(product, c)
            }
            Negate => self.cursor.ins().ineg(a),
            Absolute if is_signed => self.cursor.ins().iabs(a),
            Absolute => a,
            Not => self.cursor.ins().bnot(a),
            And => self.cursor.ins().band(a, b),
            Or => self.cursor.ins().bor(a, b),
            Xor => self.cursor.ins().bxor(a, b),
            operation @ (Min | Max) if ty == I64X2 => {
                let less = if is_signed { IntCC::SignedLessThan } else { IntCC::UnsignedLessThan };
                let is_less = self.cursor.ins().icmp(less, a, b);
                let [if_less, otherwise] = if operation == Min { [a, b] } else { [b, a] };
                self.cursor.ins().bitselect(is_less, if_less, otherwise)
            }
            Min if is_signed => self.cursor.ins().smin(a, b),
            Min => self.cursor.ins().umin(a, b),
            Max if is_signed => self.cursor.ins().smax(a, b),
            Max => self.cursor.ins().umax(a, b),
            operation @ (ShiftLeft | ShiftRight) => self.shift(operation, is_signed, a, operands[1]),
            Compare(wanted) => match integer_condition(wanted, is_signed) {
                Ok(condition) => self.cursor.ins().icmp(condition, a, b),
                Err(truth) => self.repeated(ty, u64::from(truth).wrapping_neg()),
            },
            Funnel { left, clamp } => {
                let amount = match operands[2] {
                    Operand::Constant(bits) => {
                        Operand::Constant(u64::from(if clamp { (bits as u32).min(32) } else { bits as u32 & 31 }))
                    }
                    given => {
                        let given = self.base_of(given, I32);
                        let limit = self.constant(I32, if clamp { 32 } else { 31 });
                        let base = if clamp {
                            self.cursor.ins().umin(given, limit)
                        } else {
                            self.cursor.ins().band(given, limit)
                        };
                        Operand::Scalar { base, stride: 0 }
                    }
                };
                let rest = match amount {
                    Operand::Constant(bits) => Operand::Constant(32 - bits),
                    amount => {
                        let [all, amount] = [Operand::Constant(32), amount].map(|operand| self.base_of(operand, I32));
                        Operand::Scalar { base: self.cursor.ins().isub(all, amount), stride: 0 }
                    }
                };
                let [up, down] = if left { [amount, rest] } else { [rest, amount] };
                let high = self.shift(ShiftLeft, false, b, up);
                let low = self.shift(ShiftRight, false, a, down);
                self.cursor.ins().bor(high, low)
            }
            Lookup3 if let Operand::Constant(table) = operands[3] => {
                let by_third = [0, 2, 4, 6].map(|row| match table >> row & 3 {
                    1 => self.cursor.ins().bnot(c),
                    2 => c,
                    both => self.repeated(ty, (both & 1).wrapping_neg()),
                });
                let [low, high] = [0, 2].map(|row| self.cursor.ins().bitselect(b, by_third[row + 1], by_third[row]));
                self.cursor.ins().bitselect(a, high, low)
            }
            operation => unreachable!("{operation:?} has no vector form for integers"),
        }
    }
}
