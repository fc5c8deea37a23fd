//! Finds the operation that makes a NaN from other values, or an infinity from finite ones. The result is then tracked
//! like an uninitialised value, and is reported only if it is used.

use crate::masks::lanes_where;
use crate::violation::ThreadAction;
use warpstep_gpu_interface::{Mask, PastValueType};
use warpstep_interpreter::{Registers, evaluate};
use warpstep_ir::{Compute, Operation, Src, Type};
use warpstep_symbols::{Object, ValueFormat, ValueReader, format_value};

/// For a floating-point type, returns how to show it and the bits of its infinity.
fn float_format(ty: Type) -> Option<(PastValueType, u64)> {
    match ty {
        Type::F16 => Some((PastValueType::Float(2), 0x7C00)),
        Type::Bf16 => Some((PastValueType::BrainFloat, 0x7F80)),
        Type::F32 => Some((PastValueType::Float(4), 0x7F80_0000)),
        Type::F64 => Some((PastValueType::Float(8), 0x7FF << 52)),
        _ => None,
    }
}

/// The lanes in which a computation is about to make a NaN from other values.
pub fn lanes_making_nan(compute: &Compute, mask: Mask, registers: &Registers<'_>) -> Mask {
    use Operation::*;
    let Some((_, infinity)) = float_format(compute.function.ty) else { return 0 };
    let magnitude = |bits: u64| bits & u64::MAX >> (65 - compute.function.ty.bits());
    let needs_infinity = match compute.function.operation {
        Add | Subtract | Multiply | MultiplyAdd | Sine | Cosine => true,
        Divide | SquareRoot | ReciprocalSquareRoot | Log2 => false,
        // The maths library gives a constant for an argument outside a function's domain.
        Move | Select
            if compute.from[..2]
                .iter()
                .any(|source| matches!(*source, Src::Constant(bits) if magnitude(bits) > infinity)) =>
        {
            false
        }
        _ => return 0,
    };
    let rows = compute.from.map(|source| registers.row::<u64>(source));
    if needs_infinity && !rows.as_flattened().iter().fold(false, |any, &bits| any | (magnitude(bits) == infinity)) {
        return 0;
    }
    let is_new = |&lane: &usize| {
        let has_nan =
            (0..4).any(|index| matches!(compute.from[index], Src::Reg(_)) && magnitude(rows[index][lane]) > infinity);
        !has_nan && magnitude(evaluate(compute.function, rows.each_ref().map(|row| row[lane]))) > infinity
    };
    lanes_where(mask, is_new)
}

/// The type of a computation's operands.
fn operand_type(compute: &Compute) -> Type {
    if let Operation::Convert(from) = compute.function.operation { from } else { compute.function.ty }
}

fn is_infinite(ty: Type, bits: u64) -> bool {
    float_format(ty).is_some_and(|(_, infinity)| bits & u64::MAX >> (65 - ty.bits()) == infinity)
}

/// The lanes in which the result of a computation is about to be too large for its type.
pub fn lanes_overflowing(compute: &Compute, mask: Mask, registers: &Registers<'_>) -> Mask {
    use Operation::*;
    let function = compute.function;
    if !function.ty.is_float()
        || !matches!(function.operation, Add | Subtract | Multiply | MultiplyAdd | Divide | Exp2 | Convert(_))
    {
        return 0;
    }
    let rows = compute.from.map(|source| registers.row::<u64>(source));
    lanes_where(mask, |&lane| {
        let operands = rows.each_ref().map(|row| row[lane]);
        let divides_by_zero = function.operation == Divide && operands[1] << (65 - function.ty.bits()) == 0;
        is_infinite(function.ty, evaluate(function, operands))
            && !divides_by_zero
            && !operands.iter().any(|&bits| is_infinite(operand_type(compute), bits))
    })
}

pub fn describe_nan(compute: &Compute, lane: usize, registers: &Registers<'_>) -> ThreadAction {
    let ty = operand_type(compute);
    let shape = float_format(ty).map_or(PastValueType::Signed(ty.size() as u8), |(shape, _)| shape);
    let [a, b, c, _] = compute.from.map(|source| {
        format_value(
            Ok(Object::of_shape(shape, registers.get(source, lane))),
            ValueFormat::default(),
            ValueReader::Nothing,
        )
        .unwrap_or_default()
    });
    let description = match compute.function.operation {
        Operation::Add => format!("{a} + {b}"),
        Operation::Subtract => format!("{a} - {b}"),
        Operation::Multiply => format!("{a} * {b}"),
        Operation::Divide => format!("{a} / {b}"),
        Operation::MultiplyAdd => format!("{a} * {b} + {c}"),
        Operation::SquareRoot => format!("sqrt({a})"),
        Operation::ReciprocalSquareRoot => format!("rsqrt({a})"),
        Operation::Log2 => format!("log2({a})"),
        Operation::Sine => format!("sin({a})"),
        Operation::Cosine => format!("cos({a})"),
        Operation::Exp2 => format!("exp2({a})"),
        Operation::Convert(_) => format!("converts {a}"),
        _ => "a NaN constant, as a maths function gives outside its domain".into(),
    };
    let result = evaluate(compute.function, compute.from.map(|source| registers.get(source, lane)));
    let overflows = is_infinite(compute.function.ty, result);
    ThreadAction::Other {
        title: if overflows { "an operation overflows to infinity" } else { "an operation makes a NaN" },
        description,
    }
}
