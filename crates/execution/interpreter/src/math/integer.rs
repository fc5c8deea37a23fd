//! Integer and bit operations on one lane.

use super::{clamp_to, number, outcome_of};
use warpstep_ir::{LaneFunction, Operation, Type};

pub fn evaluate(LaneFunction { operation, ty, mode }: LaneFunction, [a, b, c, d]: [u64; 4]) -> u64 {
    let x = number(ty, a);
    let y = number(ty, b);
    let width = ty.bits();
    let all_ones = u64::MAX >> (64 - width);
    let unsigned_a = i128::from(a & all_ones);
    let unsigned_b = i128::from(b & all_ones);
    let shift = (b as u32).min(width);
    let carry = i128::from(c & 1);
    let result: i128 = match operation {
        Operation::Add => x + y,
        Operation::Subtract => x - y,
        Operation::Multiply => x.wrapping_mul(y),
        Operation::MultiplyAdd => x.wrapping_mul(y).wrapping_add(number(ty, c)),
        Operation::MultiplyHigh => (x.wrapping_mul(y) >> width) + number(ty, c),
        Operation::MultiplyWide => return (x.wrapping_mul(y) as u64).wrapping_add(c),
        Operation::Multiply24 { high } => {
            let low_24 = |value: i128| if ty.is_signed() { value << 104 >> 104 } else { value & 0xFF_FFFF };
            number(ty, ((low_24(x) * low_24(y)) >> if high { 16 } else { 0 }) as u64) + number(ty, c)
        }
        // PTX leaves division by zero open; hardware gives all ones.
        Operation::Divide => x.checked_div(y).unwrap_or(-1),
        Operation::Remainder => x.checked_rem(y).unwrap_or(-1),
        Operation::Absolute => x.abs(),
        Operation::Negate => -x,
        Operation::Min => x.min(y),
        Operation::Max => x.max(y),
        Operation::AbsoluteDifference => (x - y).abs() + number(ty, c),
        Operation::AddWithCarry => x + y + carry,
        Operation::CarryOut => (unsigned_a + unsigned_b + carry) >> width,
        Operation::SubtractWithBorrow => x - y - 1 + carry,
        Operation::BorrowOut => (unsigned_a + carry > unsigned_b).into(),
        Operation::And => x & y,
        Operation::Or => x | y,
        Operation::Xor => x ^ y,
        Operation::Not => !x,
        Operation::Lookup3 => {
            let term = |row: u64| {
                [(a, 4), (b, 2), (c, 1)]
                    .iter()
                    .fold(!0, |all, &(bits, bit)| all & if row & bit == 0 { !bits } else { bits })
            };
            (0..8).filter(|row| d >> row & 1 == 1).fold(0, |any, row| any | term(row)).into()
        }
        Operation::ShiftLeft => x << shift,
        Operation::ShiftRight => x >> shift,
        Operation::Funnel { left, clamp } => {
            let amount = if clamp { (c as u32).min(32) } else { c as u32 & 31 };
            (unsigned_b << 32 | unsigned_a) >> if left { 32 - amount } else { amount }
        }
        Operation::CountOnes => unsigned_a.count_ones().into(),
        Operation::LeadingZeros => (unsigned_a.leading_zeros() - (128 - width)).into(),
        Operation::FindTopBit { as_shift } => {
            let top = (if x < 0 { !x } else { x }).checked_ilog2();
            top.map_or(u32::MAX, |top| if as_shift { width - 1 - top } else { top }).into()
        }
        Operation::FindNthBit => find_nth_bit(a as u32, b as u32, c as i32).unwrap_or(u32::MAX).into(),
        Operation::Reverse => (a.reverse_bits() >> (64 - width)).into(),
        Operation::BitFieldExtract => {
            let field = x >> (b & 0xFF).min(width.into());
            let spare = 128 - (c & 0xFF).min(width.into());
            match spare {
                128 => 0,
                _ if ty.is_signed() => field << spare >> spare,
                _ => ((field << spare) as u128 >> spare) as i128,
            }
        }
        Operation::BitFieldInsert => {
            let position = (c & 0xFF).min(64);
            let field = ((1i128 << (d & 0xFF).min(64)) - 1) << position;
            y & !field | x << position & field
        }
        Operation::PermuteBytes => (0..4).fold(0, |result, index| {
            let selector = c >> (index * 4);
            let byte = ((unsigned_b << 32 | unsigned_a) >> ((selector & 7) * 8)) as i8;
            result | i128::from(if selector & 8 == 0 { byte } else { byte >> 7 } as u8) << (index * 8)
        }),
        Operation::DotProduct { parts, first_byte, signed_bytes } => {
            let part =
                [[Type::U16, Type::S16], [Type::U8, Type::S8]][usize::from(parts == 4)][usize::from(ty.is_signed())];
            let byte = if signed_bytes { Type::S8 } else { Type::U8 };
            let product =
                |i: u8| number(part, a >> (u32::from(i) * part.bits())) * number(byte, b >> ((i + first_byte) * 8));
            (0..parts).map(product).sum::<i128>() + number(ty, c)
        }
        Operation::Compare(wanted) => (outcome_of(Some(x.cmp(&y))) & wanted != 0).into(),
        Operation::Convert(from) => number(from, a),
        Operation::CompareAndSwap if x == y => c.into(),
        Operation::CompareAndSwap => x,
        Operation::WrappingIncrement if x >= y => 0,
        Operation::WrappingIncrement => x + 1,
        Operation::WrappingDecrement if x == 0 || x > y => y,
        Operation::WrappingDecrement => x - 1,
        _ => unreachable!("lowering makes no {operation:?} on integers"),
    };
    let result = if mode.relu { result.max(0) } else { result };
    if mode.saturate { clamp_to(ty, result) } else { ty.extend(result as u64) }
}

/// The position of the `nth` set bit from `base`, counting upwards if positive and downwards if negative.
fn find_nth_bit(bits: u32, base: u32, nth: i32) -> Option<u32> {
    let is_set = |position: &u32| bits >> position & 1 == 1;
    match nth {
        _ if base > 31 => None,
        0 => Some(base).filter(is_set),
        1.. => (base..32).filter(is_set).nth(nth as usize - 1),
        _ => (0..=base).rev().filter(is_set).nth(nth.unsigned_abs() as usize - 1),
    }
}
