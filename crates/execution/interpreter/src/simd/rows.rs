//! The building blocks of the fast forms. Each turns a Rust function on one lane into code for a row of 32 lanes, which
//! the compiler vectorises. Each gives `None` if the instruction's registers have other widths than the function takes.

use super::Cpu;
use crate::math::single_bits;
use crate::storage::{LaneRow, Registers, Word, blend};
use warpstep_gpu_interface::{Mask, WARP_SIZE};
use warpstep_ir::{Compute, Reg, Src, outcome};

/// Code that computes one instruction, and writes the result in the lanes of the mask.
pub type RowFunction = Box<dyn Fn(&mut Registers<'_>, Mask) + Send + Sync>;

/// An instruction, and the processor to make code for.
#[derive(Clone, Copy)]
pub struct RowRequest {
    pub compute: Compute,
    pub cpu: Cpu,
}

/// A Rust type that lives in a register of one width.
pub trait LaneValue: Copy + 'static {
    type Word: Word;
    fn from_word(word: Self::Word) -> Self;
    fn to_word(self) -> Self::Word;
}

macro_rules! values {
    ($($value:ty: $word:ty, $from:expr, $to:expr;)*) => {$(
        impl LaneValue for $value {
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
    Constant(Box<LaneRow<W>>),
}

impl<W: Word> Input<W> {
    /// `None` for a register of another width.
    fn new(source: Src) -> Option<Self> {
        match source {
            Src::Reg(register) => W::index(register).map(Input::Register),
            Src::Constant(bits) => Some(Input::Constant(Box::new(LaneRow([W::truncate(bits); WARP_SIZE])))),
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

pub fn map3<A: LaneValue, B: LaneValue, C: LaneValue, R: LaneValue>(
    RowRequest { compute: Compute { to, from, .. }, cpu }: RowRequest,
    function: impl Fn(A, B, C) -> R + Send + Sync + 'static,
) -> Option<RowFunction> {
    let to = R::Word::index(to)?;
    let a = Input::new(from[0])?;
    let b = Input::new(from[1])?;
    let c = Input::new(from[2])?;
    Some(cpu.boxed(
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

pub fn map2<A: LaneValue, B: LaneValue, R: LaneValue>(
    mut request: RowRequest,
    function: impl Fn(A, B) -> R + Send + Sync + 'static,
) -> Option<RowFunction> {
    request.compute.from[2] = request.compute.from[1];
    map3(request, move |a, b, _: B| function(a, b))
}

pub fn map1<A: LaneValue, R: LaneValue>(
    mut request: RowRequest,
    function: impl Fn(A) -> R + Send + Sync + 'static,
) -> Option<RowFunction> {
    request.compute.from[1] = request.compute.from[0];
    map2(request, move |a, _: A| function(a))
}

pub fn compare<T: LaneValue + PartialOrd>(
    RowRequest { mut compute, cpu }: RowRequest,
    wanted: u8,
) -> Option<RowFunction> {
    use outcome::*;
    fn test<T: LaneValue>(
        RowRequest { compute, cpu }: RowRequest,
        invert: Mask,
        holds: impl Fn(T, T) -> bool + Send + Sync + 'static,
    ) -> Option<RowFunction> {
        let Reg::Predicate(to) = compute.to else { return None };
        let a = Input::new(compute.from[0])?;
        let b = Input::new(compute.from[1])?;
        Some(cpu.boxed(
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
    let request = RowRequest { compute, cpu };
    match (wanted & EQUAL, wanted & !EQUAL) {
        (EQUAL, 0) => test(request, invert, |a: T, b| a == b),
        (0, LESS | GREATER) => test(request, invert, |a: T, b| a < b),
        (EQUAL, LESS | GREATER) => test(request, invert, |a: T, b| a <= b),
        _ => None,
    }
}

pub fn select<W: Word>(RowRequest { compute: Compute { to, from, .. }, cpu }: RowRequest) -> Option<RowFunction> {
    let to = W::index(to)?;
    let chosen = Input::<W>::new(from[0])?;
    let otherwise = Input::<W>::new(from[1])?;
    Some(cpu.boxed(
        #[inline(always)]
        move |registers, mask| {
            let mut result = *otherwise.row(registers);
            blend(&mut result, chosen.row(registers), registers.truths(from[2]));
            blend(&mut W::rows_mut(registers)[to].0, &result, mask);
        },
    ))
}

pub fn logic(
    RowRequest { compute: Compute { to, from, .. }, .. }: RowRequest,
    function: impl Fn(Mask, Mask) -> Mask + Send + Sync + 'static,
) -> Option<RowFunction> {
    let Reg::Predicate(to) = to else { return None };
    Some(Box::new(move |registers, mask| {
        registers.set_predicate(to, function(registers.truths(from[0]), registers.truths(from[1])), mask)
    }))
}
