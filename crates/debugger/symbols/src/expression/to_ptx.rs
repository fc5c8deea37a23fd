//! Compiles a condition to PTX, so that the device can test it.
//!
//! The result is a filter: it is true wherever the evaluator's result is, and may be true elsewhere. A part that cannot
//! be compiled, such as one that follows a pointer, counts as true. Every value is kept in 64 bits, as an extended
//! integer or as a double.

use super::{Builtin, Expression, Node, operators};
use crate::location::{Storage, VariableLocation};
use crate::number_value::NumberValue;
use crate::scope::Scope;
use crate::types::{NumberKind, NumberType, Type};
use crate::value::{ValuePlace, ValueReader};
use std::fmt::Write;
use warpstep_gpu_interface::Space;

/// The register that holds a value, and the value's type.
#[derive(Clone)]
struct CompiledValue(String, NumberType);

struct Compiler<'a> {
    scope: &'a Scope<'a>,
    text: String,
    count: usize,
}

impl Expression {
    /// Returns PTX declarations and instructions, and the predicate that they set. Returns `None` if nothing could be
    /// compiled.
    pub fn to_ptx(&self, scope: &Scope<'_>) -> Option<(String, String)> {
        let mut compiler = Compiler { scope, text: String::new(), count: 0 };
        let passes = compiler.filter(&self.0)?;
        let count = compiler.count + 1;
        Some((
            format!(".reg .b64 %gv<{count}>;\n.reg .b32 %gw<{count}>;\n.reg .pred %gp<{count}>;\n{}", compiler.text),
            passes,
        ))
    }
}

/// Returns the 64-bit PTX type in which a number is kept.
fn wide_type(number: NumberType) -> &'static str {
    match number.kind {
        NumberKind::Float | NumberKind::BrainFloat | NumberKind::Small(_) => "f64",
        NumberKind::Signed => "s64",
        NumberKind::Unsigned | NumberKind::Bool => "u64",
    }
}

fn type_of(node: &Node) -> Option<Type> {
    Some(node.evaluate(ValueReader::TypesOnly).ok()?.ty.unqualified().clone())
        .filter(|ty| !matches!(ty, Type::Reference(_)))
}

impl Compiler<'_> {
    /// Emits an instruction, and returns its new target register. `bank` is `v` for 64 bits, `w` for 32 bits, or `p`
    /// for a predicate.
    fn emit(&mut self, bank: char, opcode: &str, operands: &str) -> String {
        self.count += 1;
        let target = format!("%g{bank}{}", self.count);
        let _ = writeln!(self.text, "{opcode} {target}, {operands};");
        target
    }

    fn filter(&mut self, node: &Node) -> Option<String> {
        let Node::Binary(operator @ ("&&" | "||"), operands) = node else { return self.test(node) };
        match (*operator, self.filter(&operands[0]), self.filter(&operands[1])) {
            (_, Some(a), Some(b)) => Some(self.join(operator, &a, &b)),
            ("&&", a, b) => a.or(b),
            _ => None,
        }
    }

    fn join(&mut self, operator: &str, a: &str, b: &str) -> String {
        self.emit('p', if operator == "&&" { "and.pred" } else { "or.pred" }, &format!("{a}, {b}"))
    }

    fn test(&mut self, node: &Node) -> Option<String> {
        let value = self.value(node)?;
        Some(self.is_true(value))
    }

    fn is_true(&mut self, CompiledValue(register, number): CompiledValue) -> String {
        let (opcode, zero) =
            if number.is_float() { ("setp.neu.f64", "0d0000000000000000") } else { ("setp.ne.b64", "0") };
        self.emit('p', opcode, &format!("{register}, {zero}"))
    }

    fn boolean(&mut self, predicate: &str) -> CompiledValue {
        CompiledValue(self.emit('v', "selp.b64", &format!("1, 0, {predicate}")), NumberType::BOOL)
    }

    /// Extends a value from the low bits of a register to 64 bits.
    fn widen(&mut self, bits: String, number: NumberType) -> CompiledValue {
        let unused_bits = 64 - u32::from(number.size) * 8;
        let register = match unused_bits {
            0 => bits,
            _ if number.is_float() => {
                let low = self.emit('w', "cvt.u32.u64", &bits);
                self.emit('v', "cvt.f64.f32", &low)
            }
            _ => {
                let top = self.emit('v', "shl.b64", &format!("{bits}, {unused_bits}"));
                self.emit('v', &format!("shr.{}", wide_type(number)), &format!("{top}, {unused_bits}"))
            }
        };
        CompiledValue(register, number)
    }

    fn convert(&mut self, CompiledValue(register, from): CompiledValue, to: NumberType) -> Option<CompiledValue> {
        Some(match (from.is_float(), to.kind, to.size) {
            (.., 16) => return None,
            (_, NumberKind::Bool, _) => {
                let predicate = self.is_true(CompiledValue(register, from));
                self.boolean(&predicate)
            }
            (false, NumberKind::Signed | NumberKind::Unsigned, _) => self.widen(register, to),
            (true, NumberKind::Float, 8) => CompiledValue(register, to),
            (false, NumberKind::Float, 8) => {
                CompiledValue(self.emit('v', &format!("cvt.rn.f64.{}", wide_type(from)), &register), to)
            }
            (_, NumberKind::Float, 4) => {
                let single = self.emit('w', &format!("cvt.rn.f32.{}", wide_type(from)), &register);
                CompiledValue(self.emit('v', "cvt.f64.f32", &single), to)
            }
            _ => return None,
        })
    }

    fn value(&mut self, node: &Node) -> Option<CompiledValue> {
        let number =
            type_of(node)?.number().filter(|number| number.size <= 8 && (!number.is_float() || number.size >= 4))?;
        match node {
            Node::Value(object) if matches!(object.place, ValuePlace::Bits(_)) => {
                Some(self.constant(ValueReader::Nothing.bits(object).ok()?, number))
            }
            Node::Variable(variable, true) if let VariableLocation::Fixed(storage) = &*variable.location => {
                self.load(storage, number)
            }
            Node::Axis(vector, axis) => {
                let names = [Builtin::ThreadIndex, Builtin::BlockIndex, Builtin::BlockExtent, Builtin::GridExtent];
                let name = ["tid", "ctaid", "ntid", "nctaid"][names.iter().position(|name| name == vector)?];
                let word = self.emit('w', "mov.u32", &format!("%{name}.{}", &"xyz"[*axis..=*axis]));
                Some(CompiledValue(self.emit('v', "cvt.u64.u32", &word), number))
            }
            Node::Cast(ty, _, operand) if matches!(ty.unqualified(), Type::Number(_) | Type::Enum(_)) => {
                self.converted(operand, number)
            }
            Node::Unary("!", operand) => {
                let predicate = self.test(operand)?;
                let opposite = self.emit('p', "not.pred", &predicate);
                Some(self.boolean(&opposite))
            }
            Node::Unary(operator @ ("-" | "~"), operand) => {
                let opcode = if *operator == "~" {
                    "not.b64"
                } else if number.is_float() {
                    "neg.f64"
                } else {
                    "neg.s64"
                };
                let CompiledValue(register, _) = self.converted(operand, number)?;
                self.emit_and_narrow(opcode, &register, number)
            }
            Node::Binary(operator @ ("&&" | "||"), operands) => {
                let a = self.test(&operands[0])?;
                let b = self.test(&operands[1])?;
                let predicate = self.join(operator, &a, &b);
                Some(self.boolean(&predicate))
            }
            Node::Binary(operator, operands) => self.arithmetic(operator, operands, number),
            Node::Call(name, arguments) => self.call(name, arguments.first()?, number),
            _ => None,
        }
    }

    fn converted(&mut self, node: &Node, to: NumberType) -> Option<CompiledValue> {
        let value = self.value(node)?;
        self.convert(value, to)
    }

    /// Emits an operation on 64 bits, and narrows its result to the type.
    fn emit_and_narrow(&mut self, opcode: &str, operands: &str, number: NumberType) -> Option<CompiledValue> {
        let result = self.emit('v', opcode, operands);
        self.convert(CompiledValue(result, number), number)
    }

    fn constant(&mut self, bits: u64, number: NumberType) -> CompiledValue {
        let bits = NumberValue::decode(number, bits.into()).encode(if number.is_float() {
            NumberType::DOUBLE
        } else {
            NumberType::LONG
        });
        CompiledValue(self.emit('v', "mov.b64", &format!("{bits:#x}")), number)
    }

    fn load(&mut self, storage: &Storage, number: NumberType) -> Option<CompiledValue> {
        let bits = match storage {
            &Storage::Constant(bits) => return Some(self.constant(bits, number)),
            Storage::Register(name) => match self.scope.register_type(name)?.number()? {
                NumberType { kind: NumberKind::Bool, .. } => self.boolean(name).0,
                NumberType { size: 8, .. } => self.emit('v', "mov.b64", name),
                NumberType { size: 4, .. } => {
                    let word = self.emit('w', "mov.b32", name);
                    self.emit('v', "cvt.u64.u32", &word)
                }
                _ => self.emit('v', "cvt.u64.u16", name),
            },
            Storage::Symbol(name, offset) => {
                let space = if self.scope.local_symbol_space(name)? == Space::Parameter { "param" } else { "local" };
                self.emit('v', &format!("ld.{space}.u{}", number.size * 8), &format!("[{name}+{offset}]"))
            }
            _ => return None,
        };
        Some(self.widen(bits, number))
    }

    fn arithmetic(&mut self, operator: &str, [left, right]: &[Node; 2], result: NumberType) -> Option<CompiledValue> {
        let types = [type_of(left)?, type_of(right)?];
        let comparison = ["==", "!=", "<", ">", "<=", ">="].iter().position(|&known| known == operator);
        if comparison.is_none() && types.iter().any(|ty| matches!(ty, Type::Pointer(_))) {
            return None;
        }
        if matches!(operator, "<<" | ">>") {
            let CompiledValue(a, _) = self.converted(left, result)?;
            let CompiledValue(count, _) = self.value(right)?;
            let signedness = wide_type(types[1].number()?);
            let count = self.emit('v', &format!("max.{signedness}"), &format!("{count}, 0"));
            let count = self.emit('v', "min.u64", &format!("{count}, 64"));
            let count = self.emit('w', "cvt.u32.u64", &count);
            let opcode = if operator == "<<" { "shl.b64".into() } else { format!("shr.{}", wide_type(result)) };
            return self.emit_and_narrow(&opcode, &format!("{a}, {count}"), result);
        }
        let number = operators::common_type(types[0].number()?, types[1].number()?);
        let operands = format!("{}, {}", self.converted(left, number)?.0, self.converted(right, number)?.0);
        let ty = wide_type(number);
        if let Some(position) = comparison {
            let test = ["eq", if number.is_float() { "neu" } else { "ne" }, "lt", "gt", "le", "ge"][position];
            let predicate = self.emit('p', &format!("setp.{test}.{ty}"), &operands);
            return Some(self.boolean(&predicate));
        }
        let name = ["add", "sub", "mul", "div", "rem", "and", "or", "xor"]
            [["+", "-", "*", "/", "%", "&", "|", "^"].iter().position(|&known| known == operator)?];
        let suffix = match name {
            _ if number.is_float() => "rn.f64",
            "mul" => "lo.u64",
            "and" | "or" | "xor" => "b64",
            _ => ty,
        };
        self.emit_and_narrow(&format!("{name}.{suffix}"), &operands, number)
    }

    fn call(&mut self, name: &str, argument: &Node, result: NumberType) -> Option<CompiledValue> {
        let CompiledValue(register, _) = self.converted(argument, NumberType::DOUBLE)?;
        let size = self.emit('v', "abs.f64", &register);
        let test = match name {
            "isnan" => "nan",
            "isinf" => "eq",
            "isfinite" => "lt",
            "abs" | "fabs" | "fabsf" => return result.is_float().then_some(CompiledValue(size, result)),
            _ => return None,
        };
        let predicate = self.emit('p', &format!("setp.{test}.f64"), &format!("{size}, 0d7FF0000000000000"));
        Some(self.boolean(&predicate))
    }
}
