//! Emits single operations of the IR, each into a new register.

use crate::function::Lowering;
use warpstep_ir::Operation::{self, *};
use warpstep_ir::Type::{self, *};
use warpstep_ir::{ArithmeticMode, Compute, Guard, LaneFunction, Op, Reg, Rounding, SpecialRegister, Src};

pub const ZERO: Src = Src::Constant(0);

/// The integer type of the same width. SPIR-V's instructions, not its types, say whether an integer has a sign.
pub fn with_sign(ty: Type, is_signed: bool) -> Type {
    let pair = match ty.bits() {
        1 => return ty,
        8 => [U8, S8],
        16 => [U16, S16],
        32 => [U32, S32],
        _ => [U64, S64],
    };
    pair[usize::from(is_signed)]
}

pub fn float(ty: Type, value: f64) -> Src {
    Src::Constant(match ty {
        F16 => half::f16::from_f64(value).to_bits().into(),
        F32 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    })
}

/// The type in which arithmetic is done. The IR has little of that below 32 bits.
pub fn working_type(ty: Type) -> Type {
    match ty {
        F16 => F32,
        U8 | U16 => U32,
        S8 | S16 => S32,
        _ => ty,
    }
}

impl Lowering<'_, '_> {
    pub fn push(&mut self, op: Op) {
        self.ops.push((op, self.guard));
    }

    pub fn push_if(&mut self, condition: Src, op: Op) {
        self.when(condition, |this| this.push(op))
    }

    /// Emits operations that run only where the condition holds. Elsewhere, their results have no value.
    pub fn when<T>(&mut self, condition: Src, body: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.guard.take();
        let both = match outer {
            Some(outer) => self.apply(And, Bool, &[Src::Reg(Reg::Predicate(outer.predicate)), condition]),
            None => self.copy(Bool, condition),
        };
        if let Src::Reg(Reg::Predicate(predicate)) = both {
            self.guard = Some(Guard { predicate, is_negated: false });
        }
        let result = body(self);
        self.guard = outer;
        result
    }

    pub fn not(&mut self, condition: Src) -> Src {
        self.apply(Not, Bool, &[condition])
    }

    /// Compares by the bits of [`warpstep_ir::outcome`], which are also those of a `VkCompareOp`.
    pub fn compare(&mut self, outcomes: u8, ty: Type, left: Src, right: Src) -> Src {
        self.apply(Compare(outcomes), ty, &[left, right])
    }

    fn compute_into(&mut self, to: Reg, function: LaneFunction, operands: &[Src]) -> Src {
        let from = std::array::from_fn(|index| operands.get(index).copied().unwrap_or(ZERO));
        self.push(Compute { function, to, from }.into());
        Src::Reg(to)
    }

    /// The operands must already be of a type in which the IR has the operation.
    pub fn compute(&mut self, operation: Operation, ty: Type, rounding: Rounding, operands: &[Src]) -> Src {
        let to = self.builder.register(if matches!(operation, Compare(_) | Classify(_)) { 1 } else { ty.bits() });
        let mode = ArithmeticMode { rounding, ..ArithmeticMode::default() };
        self.compute_into(to, LaneFunction { operation, ty, mode }, operands)
    }

    /// All operands are of the type `ty`.
    pub fn apply(&mut self, operation: Operation, ty: Type, operands: &[Src]) -> Src {
        let working = working_type(ty);
        let operands: Vec<_> = operands.iter().map(|&operand| self.convert(ty, working, operand)).collect();
        let result = self.compute(operation, working, Rounding::Nearest, &operands);
        if ty == F16 && !matches!(operation, Compare(_) | Classify(_)) {
            self.convert(F32, F16, result)
        } else {
            result
        }
    }

    pub fn convert(&mut self, from: Type, to: Type, value: Src) -> Src {
        let rounding = if from.is_float() && !to.is_float() { Rounding::Zero } else { Rounding::Nearest };
        match value {
            _ if from == to => value,
            Src::Constant(bits) if !from.is_float() && !to.is_float() => Src::Constant(from.extend(bits)),
            _ => self.compute(Convert(from), to, rounding, &[value]),
        }
    }

    pub fn move_into(&mut self, to: Reg, value: Src) {
        let ty = match to {
            Reg::Predicate(_) => Bool,
            Reg::Narrow(_) => U32,
            Reg::Wide(_) => U64,
        };
        self.compute_into(to, LaneFunction::plain(Move, ty), &[value]);
    }

    pub fn copy(&mut self, ty: Type, value: Src) -> Src {
        let to = self.builder.register(ty.bits());
        self.move_into(to, value);
        Src::Reg(to)
    }

    pub fn select(&mut self, ty: Type, condition: Src, when_true: Src, when_false: Src) -> Src {
        if ty == Bool {
            let opposite = self.apply(Not, Bool, &[condition]);
            let cases = [[condition, when_true], [opposite, when_false]].map(|pair| self.apply(And, Bool, &pair));
            return self.apply(Or, Bool, &cases);
        }
        let ty = if ty.bits() < 32 { U32 } else { ty };
        self.compute(Select, ty, Rounding::Nearest, &[when_true, when_false, condition])
    }

    pub fn special(&mut self, register: SpecialRegister) -> Src {
        let to = self.builder.register(32);
        self.push(Op::ReadSpecial(to, register));
        Src::Reg(to)
    }

    /// Combines the values from left to right.
    pub fn fold(&mut self, operation: Operation, ty: Type, values: &[Src]) -> Src {
        values.iter().copied().reduce(|all, next| self.apply(operation, ty, &[all, next])).unwrap_or(ZERO)
    }
}
