//! Says which pure operations the compiler has code for. The others call the interpreter's own code.

use warpstep_ir::{ArithmeticMode, Compute, Operation, Reg, Rounding, Src, Type};

/// The kind of register that holds a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Width {
    Predicate,
    Narrow,
    Wide,
}

impl Width {
    pub fn of(register: Reg) -> Width {
        match register {
            Reg::Predicate(_) => Width::Predicate,
            Reg::Narrow(_) => Width::Narrow,
            Reg::Wide(_) => Width::Wide,
        }
    }

    pub fn of_type(ty: Type) -> Width {
        match ty.bits() {
            1 => Width::Predicate,
            64 => Width::Wide,
            _ => Width::Narrow,
        }
    }
}

/// The widths of an operation's operands, if its registers are those that its type calls for.
pub fn operand_widths(compute: &Compute) -> Option<Vec<Width>> {
    use Operation::*;
    use Width::*;
    let own = Width::of_type(compute.function.ty);
    let (result, operands) = match compute.function.operation {
        Move | Not | Negate | Absolute | SquareRoot | Reciprocal | RoundToIntegral => (own, vec![own]),
        Add | Subtract | Multiply | Divide | Remainder | Min | Max | And | Or | Xor | CopySign => (own, vec![own; 2]),
        MultiplyAdd | MultiplyHigh | Lookup3 | Funnel { .. } => (own, vec![own; 3]),
        MultiplyWide => (Wide, vec![Narrow, Narrow, Wide]),
        ShiftLeft | ShiftRight => (own, vec![own, Narrow]),
        Select => (own, vec![own, own, Predicate]),
        Compare(_) => (Predicate, vec![own; 2]),
        Convert(from) => (own, vec![Width::of_type(from)]),
        Pack(_) => (own, vec![Narrow; 2]),
        Extract(_) if let Src::Reg(from) = compute.from[0] => (Narrow, vec![Width::of(from)]),
        _ => return None,
    };
    let fits = |(source, &width): (&Src, &Width)| !matches!(*source, Src::Reg(own) if Width::of(own) != width);
    (Width::of(compute.to) == result && compute.from.iter().zip(&operands).all(fits)).then_some(operands)
}

fn is_integer(ty: Type) -> bool {
    !ty.is_float() && ty != Type::Bool
}

/// Whether there is code for the operation in general registers.
pub fn has_scalar_form(compute: &Compute) -> bool {
    use Operation::*;
    let ty = compute.function.ty;
    let is_served = match compute.function.operation {
        Move | Select => true,
        _ if ty.is_float() => false,
        Add | Subtract | Multiply | MultiplyAdd | Negate | Divide | Remainder | Min | Max | Compare(_) => true,
        And | Or | Xor | Not | ShiftLeft | ShiftRight => true,
        MultiplyWide | MultiplyHigh => ty.bits() == 32,
        Convert(from) => is_integer(from) && from.bits() >= 32,
        _ => false,
    };
    is_served
        && ty.bits() >= 32
        && compute.function.mode == ArithmeticMode::default()
        && operand_widths(compute).is_some()
}

/// Whether there is vector code for the operation. Vectors can only be shifted by one amount for all lanes.
pub fn has_vector_form(compute: &Compute, is_uniform: impl Fn(usize) -> bool) -> bool {
    use Operation::*;
    use Type::*;
    let ty = compute.function.ty;
    let mut mode = compute.function.mode;
    let is_served = match (compute.function.operation, ty) {
        (Move, _) | (And | Or | Xor | Not, Bool) => true,
        (_, Bool) => false,
        (Select, _) => true,
        (Extract(position), U16 | U32 | S32 | F32) => match compute.from[0] {
            Src::Reg(Reg::Wide(_)) => position < 64,
            Src::Reg(Reg::Narrow(_)) => position < 32,
            _ => false,
        },
        (Pack(position), _) => {
            if ty.bits() == 64 {
                position == 32
            } else {
                position < 32
            }
        }
        (Convert(from), _) if is_integer(from) && is_integer(ty) => true,
        (Convert(S32 | U32 | F32), F64) => {
            mode.rounding = Rounding::Nearest;
            true
        }
        (Convert(S32 | U32 | F64), F32) => true,
        (Convert(F32), S32) => {
            mode.rounding = Rounding::Nearest;
            true
        }
        (RoundToIntegral, F32) => {
            mode.rounding = Rounding::Nearest;
            true
        }
        (Convert(F32) | Add | Subtract | Multiply | MultiplyAdd, F32) => {
            mode.saturate = false;
            true
        }
        (SquareRoot | Reciprocal, F32) => {
            mode.approximate = false;
            true
        }
        (Min | Max, F32) | (CopySign, F32 | F64) => true,
        (Add | Subtract | Multiply | MultiplyAdd | Divide | SquareRoot | Reciprocal, F32 | F64) => true,
        (Negate | Absolute | Compare(_), F32 | F64) => true,
        _ if ty.is_float() || ty.bits() == 8 => false,
        (Add | Subtract | Multiply | MultiplyAdd | Negate | And | Or | Xor | Not | Compare(_), _) => true,
        (ShiftLeft | ShiftRight, _) => is_uniform(1),
        (Min | Max | Absolute, _) => ty.bits() >= 32,
        (MultiplyWide | MultiplyHigh, _) => ty.bits() == 32,
        (Lookup3, U32) => matches!(compute.from[3], Src::Constant(_)),
        (Funnel { .. }, U32) => is_uniform(2),
        _ => false,
    };
    is_served && mode == ArithmeticMode::default() && operand_widths(compute).is_some()
}
