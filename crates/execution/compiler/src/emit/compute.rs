//! Chooses the code for a pure operation or a special register: scalar if the shapes allow, and otherwise vector.

use super::Emitter;
use super::lanes::{Lanes, NARROW_ROW, vector_type};
use super::strip::{NeedsNewStrip, Operand, Strip, scalar_type};
use crate::Shape;
use crate::calls::Node;
use crate::forms::{self, Width};
use crate::shape::Rule;
use crate::state::{Service, State};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, Value};
use std::mem::offset_of;
use warpstep_ir::{Compute, Operation, Reg, SpecialRegister, Src, Type};

impl Emitter<'_, '_> {
    fn has_vector_form(&self, node: Node, compute: &Compute) -> bool {
        forms::has_vector_form(compute, |index| {
            self.variables.shape(node.context, compute.from[index]).stride() == Some(0)
        })
    }

    /// The rule to use. A guess is made only for a result that is held as a scalar.
    fn scalar_rule(&self, node: Node, compute: &Compute) -> Rule {
        let is_scalar = self.variables.slot(node.context, compute.to).is_some();
        let has_predicate =
            compute.from.iter().chain([&Src::Reg(compute.to)]).any(|own| matches!(own, Src::Reg(Reg::Predicate(_))));
        match self.variables.rule(node, compute) {
            rule if is_scalar => rule,
            rule @ Rule::Exact(_) if !has_predicate => rule,
            _ => Rule::Lanes,
        }
    }

    pub fn can_compute(&self, node: Node, compute: &Compute) -> bool {
        self.scalar_rule(node, compute) != Rule::Lanes || self.has_vector_form(node, compute)
    }

    /// The guard of a node that writes a register, in a form that [`Emitter::assign`] takes.
    fn guard_for(&mut self, strip: &mut Strip, node: Node, to: Reg) -> Result<Option<Operand>, NeedsNewStrip> {
        match self.options.is_traced || self.variables.slot(node.context, to).is_some() {
            true => Ok(self.guard_mask(strip, node)?.map(Operand::Mask)),
            false => Ok(self.guard(strip, node)),
        }
    }

    pub fn compute(&mut self, strip: &mut Strip, node: Node, compute: &Compute) -> Result<(), NeedsNewStrip> {
        let guard = self.guard_for(strip, node, compute.to)?;
        let operands = compute.from.map(|source| self.operand(strip, node.context, source));
        let has_vector = operands.iter().any(|operand| matches!(operand, Operand::Vector(_)));
        let result = match self.scalar_rule(node, compute) {
            Rule::Exact(Shape::Constant(bits)) => Operand::Constant(bits),
            Rule::Lanes if !has_vector && let Some(mask) = self.scalar_predicate(strip, node, compute, operands) => {
                Operand::Mask(mask)
            }
            Rule::Lanes => {
                let widths = forms::operand_widths(compute).unwrap_or_default();
                let lanes: Vec<_> =
                    widths.iter().zip(operands).map(|(&width, operand)| self.spread(strip, operand, width)).collect();
                Operand::Vector(self.within(strip.body, |this| this.vector_operation(compute, &lanes, operands)))
            }
            // Only a predicate that the loop computes can be a vector here.
            _ if has_vector => return Err(NeedsNewStrip),
            rule => {
                let operands = operands.map(|operand| match operand {
                    Operand::Mask(mask) => Operand::Scalar { base: self.agreed_truth(strip, node, mask), stride: 0 },
                    operand => operand,
                });
                let base = match forms::has_scalar_form(compute) {
                    true => self.scalar_result(strip, node, compute, operands, rule),
                    false => self.uniform_result(node, compute, operands),
                };
                Operand::Scalar { base, stride: rule.shape().stride().unwrap_or(0) }
            }
        };
        self.assign(strip, node, compute.to, result, guard);
        Ok(())
    }

    /// Computes one value for all lanes, by an operation that has no scalar form.
    fn uniform_result(&mut self, node: Node, compute: &Compute, operands: [Operand; 4]) -> Value {
        if let Some(widths) = forms::operand_widths(compute).filter(|_| self.has_vector_form(node, compute)) {
            let splat = |this: &mut Self, width: Width, operand: Operand| {
                let mut base = this.base_of(operand, scalar_type(width));
                if width == Width::Predicate {
                    base = this.cursor.ins().band_imm_u(base, 1);
                    base = this.cursor.ins().ineg(base);
                }
                Lanes { parts: [this.cursor.ins().splat(vector_type(width), base); 2], width, is_raw: false }
            };
            let lanes: Vec<_> =
                widths.iter().zip(operands).map(|(&width, operand)| splat(self, width, operand)).collect();
            let result = self.vector_operation(compute, &lanes, operands);
            let result = self.bits(result);
            return self.cursor.ins().extractlane(result.parts[0], 0);
        }
        let at = self.constant(I64, node.at.into());
        let [a, b, c, d] = operands.map(|operand| self.base_of(operand, I64));
        let result = self.call(Service::Evaluate, &[at, a, b, c, d]);
        self.resized(result, scalar_type(Width::of(compute.to)))
    }

    /// Computes a predicate as a mask, from operands that are not vectors.
    fn scalar_predicate(
        &mut self,
        strip: &Strip,
        node: Node,
        compute: &Compute,
        operands: [Operand; 4],
    ) -> Option<Value> {
        let stride = |operand: Operand| if let Operand::Scalar { stride, .. } = operand { stride } else { 0 };
        if let Operation::Compare(wanted) = compute.function.operation {
            let ty = compute.function.ty;
            let [a, b, ..] = operands;
            let is_trusted = !self.variables.flow.profile.facts(node).is_distrusted;
            return match (stride(a), stride(b)) {
                (0, 0) if forms::has_scalar_form(compute) => Some(self.compare_uniform(wanted, ty, a, b)),
                (0, 0) => Some(self.uniform_result(node, compute, operands)),
                _ if forms::has_scalar_form(compute) && is_trusted => {
                    self.compare_affine(strip, node, wanted, ty, [a, b])
                }
                _ => None,
            };
        }
        if compute.function.ty != Type::Bool {
            return None;
        }
        let [a, b] = [operands[0], operands[1]].map(|operand| match operand {
            Operand::Constant(bits) => self.constant(I32, (bits & 1).wrapping_neg()),
            Operand::Mask(mask) => mask,
            _ => unreachable!("logic takes predicates"),
        });
        Some(match compute.function.operation {
            Operation::And => self.cursor.ins().band(a, b),
            Operation::Or => self.cursor.ins().bor(a, b),
            Operation::Xor => self.cursor.ins().bxor(a, b),
            Operation::Not => self.cursor.ins().bnot(a),
            _ => a,
        })
    }

    pub fn read_special(
        &mut self,
        strip: &mut Strip,
        node: Node,
        to: Reg,
        special: SpecialRegister,
    ) -> Result<(), NeedsNewStrip> {
        let guard = self.guard_for(strip, node, to)?;
        let uniform = |this: &mut Self, field: usize, axis: usize| Operand::Scalar {
            base: this.field(I32, field + 4 * axis),
            stride: 0,
        };
        let value = match (special, self.variables.special(node, to, special)) {
            (_, Some(Shape::Constant(bits))) => Operand::Constant(bits),
            (SpecialRegister::Block(axis), _) => uniform(self, offset_of!(State, block), axis),
            (SpecialRegister::BlockExtent(axis), _) => uniform(self, offset_of!(State, block_extent), axis),
            (SpecialRegister::GridExtent(axis), _) => uniform(self, offset_of!(State, grid_extent), axis),
            (SpecialRegister::Thread(axis), shape) => {
                let rows = self.field(I64, offset_of!(State, thread_rows));
                match shape {
                    Some(Shape::Affine(stride)) => {
                        let actual = self.field(I32, offset_of!(State, thread_strides) + 4 * axis);
                        let is_right = self.cursor.ins().icmp_imm_s(IntCC::Equal, actual, stride);
                        self.guess(strip, node, is_right);
                        Operand::Scalar { base: self.load(I32, rows, axis * NARROW_ROW), stride }
                    }
                    _ => Operand::Vector(self.within(strip.body, |this| {
                        let chunk = this.cursor.ins().iadd(rows, strip.offset);
                        this.read_lanes(chunk, axis * NARROW_ROW, Width::Narrow)
                    })),
                }
            }
            _ => Operand::Scalar { base: self.constant(I32, 0), stride: 1 },
        };
        self.assign(strip, node, to, value, guard);
        Ok(())
    }
}
