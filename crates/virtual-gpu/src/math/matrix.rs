//! Matrix products. PTX leaves the order and rounding of the sums open; we sum in double precision and round once.

use super::{clamp_to, float, number, small};
use crate::exec::Registers;
use crate::ir::{Element, Fragment, Product, Rounding, Src, Type};
use warpstep_gpu::WARP_SIZE;

fn decode(element: Element, bits: u64) -> f64 {
    match element {
        Element::Plain(ty) if ty.is_float() => float::widen(ty, bits),
        Element::Plain(ty) => number(ty, bits) as i64 as f64,
        Element::Tf32 => f32::from_bits(bits as u32 & small::TF32).into(),
        Element::Byte(format) => small::from_byte(format, bits),
        Element::Nibble { is_signed: true } => ((bits as i8) << 4 >> 4).into(),
        Element::Nibble { is_signed: false } => (bits as u8 & 15).into(),
        Element::Bit => (bits as u8 & 1).into(),
    }
}

/// The whole matrix, row by row.
fn assemble(fragment: Fragment, sources: &[Src], registers: &Registers<'_>) -> Vec<f64> {
    let (element, mut matrix) = (fragment.element, vec![0.0; fragment.rows * fragment.columns]);
    for index in 0..fragment.per_lane() {
        let words = registers.row::<u64>(sources[index / element.per_register()]);
        let ((top, left), shift) = (fragment.position(0, index), index % element.per_register() * element.bits());
        for (lane, word) in words.into_iter().enumerate() {
            matrix[(top + lane / 4) * fragment.columns + left + lane % 4 * fragment.run] =
                decode(element, word >> shift);
        }
    }
    matrix
}

#[inline(always)]
pub fn multiply(product: &Product, registers: &mut Registers<'_>) {
    let [a, b, c] = product.from.each_ref().map(|(fragment, sources)| assemble(*fragment, sources, registers));
    let (result, depth) = (product.result, product.from[0].0.columns);
    let ty = if let Element::Plain(ty) = result.element { ty } else { Type::F32 };
    for (number, &to) in product.to.iter().enumerate() {
        let (mut words, parts) = ([0; WARP_SIZE], result.element.per_register());
        for (lane, word) in words.iter_mut().enumerate() {
            for part in 0..parts {
                let (row, column) = result.position(lane, number * parts + part);
                let mut sum = c[row * result.columns + column];
                for (x, y) in a[row * depth..][..depth].iter().zip(&b[column * depth..]) {
                    sum = if product.is_xor { sum + (x - y).abs() } else { x.mul_add(*y, sum) };
                }
                let bits = match ty {
                    Type::S32 if product.saturates => clamp_to(ty, sum as i128),
                    Type::S32 => sum as i64 as u64,
                    _ => float::narrow(ty, sum, Rounding::Nearest),
                };
                *word |= bits << (part * result.element.bits());
            }
        }
        registers.set_row::<u64>(to, &words, !0);
    }
}
