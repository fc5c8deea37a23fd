//! Integer operations on the one scalar that stands for all lanes, with the tests that their [`Rule`]s need.

use super::Emitter;
use super::strip::{Operand, Strip, scalar_type};
use crate::LANES;
use crate::calls::Node;
use crate::forms::{self, Width};
use crate::shape::Rule;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, Value};
use warpstep_ir::{Compute, Operation, Type, outcome};

const LAST_LANE: i64 = LANES as i64 - 1;

/// The condition for a comparison of integers, unless its result is fixed.
pub fn integer_condition(wanted: u8, is_signed: bool) -> Result<IntCC, bool> {
    let signed = match wanted & !outcome::UNORDERED {
        0 => return Err(false),
        1 => IntCC::SignedLessThan,
        2 => IntCC::Equal,
        3 => IntCC::SignedLessThanOrEqual,
        4 => IntCC::SignedGreaterThan,
        5 => IntCC::NotEqual,
        6 => IntCC::SignedGreaterThanOrEqual,
        _ => return Err(true),
    };
    Ok(if is_signed { signed } else { signed.unsigned() })
}

fn stride_of(operand: Operand) -> i64 {
    if let Operand::Scalar { stride, .. } = operand { stride } else { 0 }
}

impl Emitter<'_, '_> {
    /// The result in lane 0.
    pub fn scalar_result(
        &mut self,
        strip: &Strip,
        node: Node,
        compute: &Compute,
        operands: [Operand; 4],
        rule: Rule,
    ) -> Value {
        let widths = forms::operand_widths(compute).unwrap_or_default();
        let first: Vec<_> =
            widths.iter().zip(operands).map(|(&width, own)| self.base_of(own, scalar_type(width))).collect();
        let result = self.scalar_operation(compute, &first, operands);
        let varying = usize::from(stride_of(operands[0]) == 0);
        let stride = stride_of(operands[varying]);
        match rule {
            Rule::Monotonic(result_stride) => {
                let read_as =
                    if let Operation::Convert(from) = compute.function.operation { from } else { compute.function.ty };
                self.require_no_wrapping(strip, node, first[varying], stride, read_as);
                if !matches!(compute.function.operation, Operation::Convert(_) | Operation::MultiplyWide) {
                    let last: Vec<_> = first
                        .iter()
                        .zip(operands)
                        .map(|(&base, own)| self.plus(base, LAST_LANE * stride_of(own)))
                        .collect();
                    let actual = self.scalar_operation(compute, &last, operands);
                    let expected = self.plus(result, LAST_LANE * result_stride);
                    let is_right = self.cursor.ins().icmp(IntCC::Equal, actual, expected);
                    self.guess(strip, node, is_right);
                }
            }
            Rule::Bitwise(result_stride) => {
                // The lanes differ only in the bits from the stride's lowest up to the highest in which the ends differ.
                let last = self.plus(first[varying], LAST_LANE * stride);
                let difference = self.cursor.ins().bxor(first[varying], last);
                let spare = self.cursor.ins().clz(difference);
                let ones = self.constant(self.type_of(last), u64::MAX);
                let below = self.cursor.ins().ushr(ones, spare);
                let differing = self.cursor.ins().band_imm_s(below, -1i64 << stride.trailing_zeros());
                let other = first[1 - varying];
                let keeps_set_bits = compute.function.operation == Operation::And && result_stride != 0;
                let disturbing = if keeps_set_bits { self.cursor.ins().bnot(other) } else { other };
                let disturbed = self.cursor.ins().band(differing, disturbing);
                let is_right = self.cursor.ins().icmp_imm_u(IntCC::Equal, disturbed, 0);
                self.guess(strip, node, is_right);
            }
            Rule::Exact(_) | Rule::Lanes => {}
        }
        result
    }

    /// Tests that the lanes, read as numbers of this type, are in the order that their stride says.
    fn require_no_wrapping(&mut self, strip: &Strip, node: Node, first: Value, stride: i64, ty: Type) {
        let last = self.plus(first, LAST_LANE * stride);
        let rising = if ty.is_signed() { IntCC::SignedLessThan } else { IntCC::UnsignedLessThan };
        let is_in_order = self.cursor.ins().icmp(if stride > 0 { rising } else { rising.swap_args() }, first, last);
        self.guess(strip, node, is_in_order);
    }

    fn extended(&mut self, value: Value, ty: Type) -> Value {
        match ty {
            Type::S32 => self.cursor.ins().sextend(I64, value),
            _ => self.resized(value, I64),
        }
    }

    fn scalar_operation(&mut self, compute: &Compute, values: &[Value], operands: [Operand; 4]) -> Value {
        use Operation::*;
        let ty = compute.function.ty;
        let is_signed = ty.is_signed();
        let [a, b, c] = [0, 1, 2].map(|index| values[index.min(values.len() - 1)]);
        let own = self.type_of(a);
        match compute.function.operation {
            Move => a,
            Select => {
                let truth = self.cursor.ins().band_imm_u(c, 1);
                self.cursor.ins().select(truth, a, b)
            }
            Add => self.cursor.ins().iadd(a, b),
            Subtract => self.cursor.ins().isub(a, b),
            Multiply => self.cursor.ins().imul(a, b),
            MultiplyAdd => {
                let product = self.cursor.ins().imul(a, b);
                self.cursor.ins().iadd(product, c)
            }
            MultiplyWide | MultiplyHigh => {
                let [a, b] = [a, b].map(|value| self.extended(value, ty));
                let mut product = self.cursor.ins().imul(a, b);
                if compute.function.operation == MultiplyHigh {
                    product = self.cursor.ins().ushr_imm_u(product, 32);
                    product = self.resized(product, I32);
                }
                self.cursor.ins().iadd(product, c)
            }
            Negate => self.cursor.ins().ineg(a),
            Not => self.cursor.ins().bnot(a),
            And => self.cursor.ins().band(a, b),
            Or => self.cursor.ins().bor(a, b),
            Xor => self.cursor.ins().bxor(a, b),
            Min if is_signed => self.cursor.ins().smin(a, b),
            Min => self.cursor.ins().umin(a, b),
            Max if is_signed => self.cursor.ins().smax(a, b),
            Max => self.cursor.ins().umax(a, b),
            operation @ (ShiftLeft | ShiftRight) => self.shift(operation, is_signed, a, operands[1]),
            Convert(from) if own == I32 && ty.bits() == 64 => self.extended(a, from),
            Convert(_) => self.resized(a, scalar_type(Width::of_type(ty))),
            operation @ (Divide | Remainder) => {
                // The processor traps on a divisor of 0, and on -1 with the least number.
                let is_zero = self.cursor.ins().icmp_imm_u(IntCC::Equal, b, 0);
                let is_minus_one = if is_signed { self.cursor.ins().icmp_imm_s(IntCC::Equal, b, -1) } else { is_zero };
                let is_special = self.cursor.ins().bor(is_zero, is_minus_one);
                let [one, ones] = [1, u64::MAX].map(|bits| self.constant(own, bits));
                let divisor = self.cursor.ins().select(is_special, one, b);
                let result = match (operation, is_signed) {
                    (Divide, true) => {
                        let quotient = self.cursor.ins().sdiv(a, divisor);
                        let negated = self.cursor.ins().ineg(quotient);
                        self.cursor.ins().select(is_minus_one, negated, quotient)
                    }
                    (Divide, false) => self.cursor.ins().udiv(a, divisor),
                    (_, true) => self.cursor.ins().srem(a, divisor),
                    (_, false) => self.cursor.ins().urem(a, divisor),
                };
                self.cursor.ins().select(is_zero, ones, result)
            }
            operation => unreachable!("{operation:?} has no scalar form"),
        }
    }

    /// Shifts a scalar or a vector by a uniform amount, which may be more than its width.
    pub fn shift(&mut self, operation: Operation, is_signed: bool, value: Value, amount: Operand) -> Value {
        let ty = self.type_of(value);
        let most = u64::from(ty.lane_bits()) - 1;
        let given = self.base_of(amount, I32);
        let is_small = matches!(amount, Operand::Constant(bits) if bits <= most);
        if operation == Operation::ShiftRight && is_signed {
            let most = self.constant(I32, most);
            let amount = if is_small { given } else { self.cursor.ins().umin(given, most) };
            return self.cursor.ins().sshr(value, amount);
        }
        let shifted = match operation {
            Operation::ShiftLeft => self.cursor.ins().ishl(value, given),
            _ => self.cursor.ins().ushr(value, given),
        };
        if is_small {
            return shifted;
        }
        let fits = self.cursor.ins().icmp_imm_u(IntCC::UnsignedLessThanOrEqual, given, most as i64);
        let kept = self.cursor.ins().bmask(ty.lane_type(), fits);
        let kept = if ty.is_vector() { self.cursor.ins().splat(ty, kept) } else { kept };
        self.cursor.ins().band(shifted, kept)
    }

    pub fn compare_uniform(&mut self, wanted: u8, ty: Type, a: Operand, b: Operand) -> Value {
        let [a, b] = [a, b].map(|operand| self.base_of(operand, scalar_type(Width::of_type(ty))));
        match integer_condition(wanted, ty.is_signed()) {
            Ok(condition) => {
                let truth = self.cursor.ins().icmp(condition, a, b);
                self.cursor.ins().bmask(I32, truth)
            }
            Err(truth) => self.constant(I32, u64::from(truth).wrapping_neg()),
        }
    }

    /// Compares lanes that rise by a power of two with one bound, by counting those that are below it.
    pub fn compare_affine(
        &mut self,
        strip: &Strip,
        node: Node,
        wanted: u8,
        ty: Type,
        [a, b]: [Operand; 2],
    ) -> Option<Value> {
        let (rising, bound, [less, greater]) = match stride_of(a) {
            0 => (b, a, [outcome::GREATER, outcome::LESS]),
            _ => (a, b, [outcome::LESS, outcome::GREATER]),
        };
        let stride = stride_of(rising);
        if stride <= 0 || stride.count_ones() != 1 || stride_of(bound) != 0 {
            return None;
        }
        let own = scalar_type(Width::of_type(ty));
        let [first, bound] = [rising, bound].map(|operand| self.base_of(operand, own));
        self.require_no_wrapping(strip, node, first, stride, ty);
        let distance = self.cursor.ins().isub(bound, first);
        let beyond = self.constant(own, LANES as u64 * stride as u64);
        let distance = self.cursor.ins().umin(distance, beyond);
        let is_above = self.cursor.ins().icmp(
            if ty.is_signed() { IntCC::SignedGreaterThan } else { IntCC::UnsignedGreaterThan },
            first,
            bound,
        );
        // These are the lanes below the bound, and those up to it.
        let [below, up_to] = [stride - 1, stride].map(|rounding| {
            let rounded = self.plus(distance, rounding);
            let count = self.cursor.ins().ushr_imm_u(rounded, i64::from(stride.ilog2()));
            let one = self.constant(I64, 1);
            let bit = self.cursor.ins().ishl(one, count);
            let mask = self.plus(bit, -1);
            let mask = self.resized(mask, I32);
            let none = self.constant(I32, 0);
            self.cursor.ins().select(is_above, none, mask)
        });
        let (mask, is_inverted) = match [less, outcome::EQUAL, greater].map(|outcome| wanted & outcome != 0) {
            [true, false, false] => (below, false),
            [false, true, true] => (below, true),
            [true, true, false] => (up_to, false),
            [false, false, true] => (up_to, true),
            [unequal, equal, _] if unequal != equal => (self.cursor.ins().bxor(below, up_to), unequal),
            [always, ..] => (self.constant(I32, 0), always),
        };
        Some(if is_inverted { self.cursor.ins().bnot(mask) } else { mask })
    }
}
