//! Code that applies a pure operation to all 32 lanes of a row at once.

mod cpu;

pub use cpu::Cpu;

use crate::math::{evaluate, single_bits};
use crate::storage::{Registers, Row, Word, blend};
use warpstep_gpu_interface::{Mask, WARP_SIZE, lanes};
use warpstep_ir::{Compute, Function, Mode, Operation, Reg, Rounding, Src, Type, outcome};

/// Writes the result in the lanes of the mask.
pub type RowFunction = Box<dyn Fn(&mut Registers<'_>, Mask) + Send + Sync>;

pub fn compile(compute: Compute) -> RowFunction {
    specialised(compute).unwrap_or_else(|| lane_by_lane(compute))
}

fn lane_by_lane(Compute { function, to, from }: Compute) -> RowFunction {
    Box::new(move |registers, mask| {
        for lane in lanes(mask) {
            let result = evaluate(function, from.map(|source| registers.get(source, lane)));
            registers.set(to, lane, result);
        }
    })
}

/// A Rust type that lives in a register of one width.
trait Value: Copy + 'static {
    type Word: Word;
    fn from_word(word: Self::Word) -> Self;
    fn to_word(self) -> Self::Word;
}

macro_rules! values {
    ($($value:ty: $word:ty, $from:expr, $to:expr;)*) => {$(
        impl Value for $value {
            type Word = $word;
            #[inline(always)]
            fn from_word(word: $word) -> Self { $from(word) }
            #[inline(always)]
            fn to_word(self) -> $word { $to(self) }
        }
    )*};
}

values! {
    u32: u32, u32::from, u32::from;
    i32: u32, u32::cast_signed, i32::cast_unsigned;
    u64: u64, u64::from, u64::from;
    i64: u64, u64::cast_signed, i64::cast_unsigned;
    f32: u32, f32::from_bits, single_bits;
    f64: u64, f64::from_bits, f64::to_bits;
}

enum Input<W> {
    Register(usize),
    Constant(Box<Row<W>>),
}

impl<W: Word> Input<W> {
    /// `None` for a register of another width.
    fn new(source: Src) -> Option<Self> {
        match source {
            Src::Reg(register) => W::index(register).map(Input::Register),
            Src::Constant(bits) => Some(Input::Constant(Box::new(Row([W::truncate(bits); WARP_SIZE])))),
        }
    }

    #[inline(always)]
    fn row<'a>(&'a self, registers: &'a Registers<'_>) -> &'a [W; WARP_SIZE] {
        match self {
            Input::Register(index) => &W::rows(registers)[*index].0,
            Input::Constant(row) => &row.0,
        }
    }
}

fn map3<A: Value, B: Value, C: Value, R: Value>(
    Compute { to, from, .. }: Compute,
    function: impl Fn(A, B, C) -> R + Send + Sync + 'static,
) -> Option<RowFunction> {
    let to = R::Word::index(to)?;
    let a = Input::new(from[0])?;
    let b = Input::new(from[1])?;
    let c = Input::new(from[2])?;
    Some(Cpu::detect().boxed(
        #[inline(always)]
        move |registers, mask| {
            let a = a.row(registers);
            let b = b.row(registers);
            let c = c.row(registers);
            let mut result = [R::Word::truncate(0); WARP_SIZE];
            for lane in 0..WARP_SIZE {
                result[lane] = function(A::from_word(a[lane]), B::from_word(b[lane]), C::from_word(c[lane])).to_word();
            }
            blend(&mut R::Word::rows_mut(registers)[to].0, &result, mask);
        },
    ))
}

fn map2<A: Value, B: Value, R: Value>(
    mut compute: Compute,
    function: impl Fn(A, B) -> R + Send + Sync + 'static,
) -> Option<RowFunction> {
    compute.from[2] = compute.from[1];
    map3(compute, move |a, b, _: B| function(a, b))
}

fn map1<A: Value, R: Value>(
    mut compute: Compute,
    function: impl Fn(A) -> R + Send + Sync + 'static,
) -> Option<RowFunction> {
    compute.from[1] = compute.from[0];
    map2(compute, move |a, _: A| function(a))
}

fn compare<T: Value + PartialOrd>(mut compute: Compute, wanted: u8) -> Option<RowFunction> {
    use outcome::*;
    fn test<T: Value>(
        compute: Compute,
        invert: Mask,
        holds: impl Fn(T, T) -> bool + Send + Sync + 'static,
    ) -> Option<RowFunction> {
        let Reg::Predicate(to) = compute.to else { return None };
        let a = Input::new(compute.from[0])?;
        let b = Input::new(compute.from[1])?;
        Some(Cpu::detect().boxed(
            #[inline(always)]
            move |registers, mask| {
                let a = a.row(registers);
                let b = b.row(registers);
                let mut result = 0;
                for lane in 0..WARP_SIZE {
                    result |= u32::from(holds(T::from_word(a[lane]), T::from_word(b[lane]))) << lane;
                }
                registers.set_predicate(to, result ^ invert, mask);
            },
        ))
    }
    // Negating and swapping bring nearly all comparisons down to three.
    let negates = wanted & UNORDERED != 0 || (wanted == LESS | GREATER && !compute.function.ty.is_float());
    let (wanted, invert) = if negates { (!wanted & 7, !0) } else { (wanted, 0) };
    if wanted & GREATER != 0 {
        compute.from.swap(0, 1);
    }
    match (wanted & EQUAL, wanted & !EQUAL) {
        (EQUAL, 0) => test(compute, invert, |a: T, b| a == b),
        (0, LESS | GREATER) => test(compute, invert, |a: T, b| a < b),
        (EQUAL, LESS | GREATER) => test(compute, invert, |a: T, b| a <= b),
        _ => None,
    }
}

fn select<W: Word>(Compute { to, from, .. }: Compute) -> Option<RowFunction> {
    let to = W::index(to)?;
    let chosen = Input::<W>::new(from[0])?;
    let otherwise = Input::<W>::new(from[1])?;
    Some(Cpu::detect().boxed(
        #[inline(always)]
        move |registers, mask| {
            let mut result = *otherwise.row(registers);
            blend(&mut result, chosen.row(registers), registers.truths(from[2]));
            blend(&mut W::rows_mut(registers)[to].0, &result, mask);
        },
    ))
}

fn logic(
    Compute { to, from, .. }: Compute,
    function: impl Fn(Mask, Mask) -> Mask + Send + Sync + 'static,
) -> Option<RowFunction> {
    let Reg::Predicate(to) = to else { return None };
    Some(Box::new(move |registers, mask| {
        registers.set_predicate(to, function(registers.truths(from[0]), registers.truths(from[1])), mask)
    }))
}

/// The same expression for each of several types.
macro_rules! by_type {
    ($compute:ident, $($ty:pat => $rust:ty),+; $alias:ident => $body:expr) => {
        match $compute.function.ty {
            $($ty => { type $alias = $rust; $body })+
            _ => None,
        }
    };
}

fn specialised(compute: Compute) -> Option<RowFunction> {
    use {Operation::*, Type::*};
    let Function { operation, ty, mode } = compute.function;
    let c = compute;
    // Where the low bits of a result depend only on the low bits of the operands, one form serves each width.
    macro_rules! any_width {
        ($body:expr) => { by_type!(c, U16 | S16 | U32 | S32 => u32, U64 | S64 => u64; T => $body) };
    }
    macro_rules! integers {
        ($body:expr) => { by_type!(c, U32 => u32, S32 => i32, U64 => u64, S64 => i64; T => $body) };
    }
    macro_rules! floats {
        ($body:expr) => { by_type!(c, F32 => f32, F64 => f64; T => $body) };
    }
    if let Convert(from) = operation {
        return conversion(compute, from);
    }
    match operation {
        // A correctly rounded result serves as an approximate one.
        SquareRoot | Reciprocal if ty == F32 && mode == (Mode { approximate: true, ..Mode::default() }) => {
            specialised(Compute { function: Function::plain(operation, ty), ..c })
        }
        _ if mode != Mode::default() => None,
        Move if ty == Bool => logic(c, |a, _| a),
        Not if ty == Bool => logic(c, |a, _| !a),
        And if ty == Bool => logic(c, |a, b| a & b),
        Or if ty == Bool => logic(c, |a, b| a | b),
        Xor if ty == Bool => logic(c, |a, b| a ^ b),
        Move if ty.bits() == 64 => map1(c, |a: u64| a),
        Move => map1(c, |a: u32| a),
        Select => select::<u32>(c).or_else(|| select::<u64>(c)),
        Extract(position) if ty.bits() == 32 => map1(c, move |a: u64| (a >> position) as u32),
        Extract(position) if ty == U16 => map1(c, move |a: u32| a.unbounded_shr(position.into()) & 0xFFFF),
        Pack(position @ ..32) => map2(c, move |low: u32, high: u32| low & !(u32::MAX << position) | high << position),
        CountOnes if ty == U32 => map1(c, u32::count_ones),
        Pack(32) => map2(c, |low: u32, high: u32| u64::from(high) << 32 | u64::from(low)),
        Compare(wanted) if ty.is_float() => floats!(compare::<T>(c, wanted)),
        Compare(wanted) => integers!(compare::<T>(c, wanted)),

        Add if ty.is_float() => floats!(map2(c, |a: T, b: T| a + b)),
        Subtract if ty.is_float() => floats!(map2(c, |a: T, b: T| a - b)),
        Multiply if ty.is_float() => floats!(map2(c, |a: T, b: T| a * b)),
        Divide if ty.is_float() => floats!(map2(c, |a: T, b: T| a / b)),
        MultiplyAdd if ty.is_float() => floats!(map3(
            c,
            #[inline(always)]
            |a: T, b: T, c: T| a.mul_add(b, c)
        )),
        Negate if ty.is_float() => floats!(map1(c, |a: T| -a)),
        Absolute if ty.is_float() => floats!(map1(c, |a: T| a.abs())),
        SquareRoot => floats!(map1(c, |a: T| a.sqrt())),
        Reciprocal => floats!(map1(c, |a: T| 1.0 / a)),
        Min if ty.is_float() => {
            floats!(map2(c, |a: T, b: T| if a.is_nan() || b < a || (a == b && b.is_sign_negative()) { b } else { a }))
        }
        Max if ty.is_float() => {
            floats!(map2(c, |a: T, b: T| if a.is_nan() || b > a || (a == b && a.is_sign_negative()) { b } else { a }))
        }

        Add => any_width!(map2(c, T::wrapping_add)),
        Subtract => any_width!(map2(c, T::wrapping_sub)),
        Multiply => any_width!(map2(c, T::wrapping_mul)),
        MultiplyAdd => any_width!(map3(c, |a: T, b: T, c: T| a.wrapping_mul(b).wrapping_add(c))),
        Negate => any_width!(map1(c, T::wrapping_neg)),
        And => any_width!(map2(c, |a: T, b: T| a & b)),
        Or => any_width!(map2(c, |a: T, b: T| a | b)),
        Xor => any_width!(map2(c, |a: T, b: T| a ^ b)),
        Not => any_width!(map1(c, |a: T| !a)),
        ShiftLeft => any_width!(map2(c, T::unbounded_shl)),
        ShiftRight => integers!(map2(c, T::unbounded_shr)),
        Min => integers!(map2(c, |a: T, b: T| a.min(b))),
        Max => integers!(map2(c, |a: T, b: T| a.max(b))),
        Divide => integers!(map2(c, |a: T, b: T| if b == 0 { !0 } else { a.wrapping_div(b) })),
        Remainder => integers!(map2(c, |a: T, b: T| if b == 0 { !0 } else { a.wrapping_rem(b) })),
        MultiplyWide => by_type!(c, U32 => u32, S32 => i32; T => map3(c, |a: T, b: T, c: i64| {
            i64::from(a).wrapping_mul(b.into()).wrapping_add(c)
        })),
        MultiplyHigh => by_type!(c, U32 => u32, S32 => i32; T => map3(c, |a: T, b: T, c: u32| {
            ((i64::from(a).wrapping_mul(b.into()) >> 32) as u32).wrapping_add(c)
        })),
        _ => None,
    }
}

fn conversion(c: Compute, from: Type) -> Option<RowFunction> {
    use Type::*;
    let Function { ty: to, mode, .. } = c.function;
    if mode != (Mode { rounding: mode.rounding, ..Mode::default() }) {
        return None;
    }
    match (to, from, mode.rounding) {
        (U64 | S64, S32, _) => map1::<i32, i64>(c, i64::from),
        (U64 | S64, U32, _) => map1::<u32, u64>(c, u64::from),
        (U32 | S32, U64 | S64, _) => map1(c, |a: u64| a as u32),
        (F32, S32, Rounding::Nearest) => map1(c, |a: i32| a as f32),
        (F32, U32, Rounding::Nearest) => map1(c, |a: u32| a as f32),
        (F32, F64, Rounding::Nearest) => map1(c, |a: f64| a as f32),
        (F64, F32, _) => map1::<f32, f64>(c, f64::from),
        (F64, S32, _) => map1::<i32, f64>(c, f64::from),
        (S32, F32, Rounding::Zero) => map1(c, |a: f32| a as i32),
        _ => None,
    }
}

#[cfg(test)]
mod tests;
