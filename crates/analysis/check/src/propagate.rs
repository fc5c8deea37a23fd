//! The label of a computation's result, from those of its operands. Integer operations are followed bit by bit.

use crate::definedness::width;
use crate::labels::{Label, Standing, Suspect};
use warpstep_virtual_gpu::evaluate;
use warpstep_virtual_gpu::ir::{Function, Operation, Type, outcome};

/// One lane's operands.
pub struct Operands {
    pub labels: [Label; 4],
    pub values: [u64; 4],
    /// Whether the second is written in the code.
    pub is_second_constant: bool,
}

pub fn result_label(function: Function, operands: &Operands) -> Label {
    let Operands { labels, values, .. } = *operands;
    if function.operation == Operation::Select && labels[2].suspect().is_none() {
        return labels[usize::from(values[2] & 1 == 0)];
    }
    match labels.into_iter().filter_map(Label::suspect).reduce(Suspect::join) {
        Some(any) => suspect_label(function, operands, any),
        None => array_label(function.operation, labels),
    }
}

/// A pointer stays with its array when a number is added to it.
fn array_label(operation: Operation, [a, b, c, _]: [Label; 4]) -> Label {
    use Operation::*;
    match (operation, a, b) {
        (Move | Add | Or | Convert(_) | Subtract, _, Label::None) => a,
        (Add | Or, Label::None, _) => b,
        (MultiplyAdd | MultiplyWide, ..) => c,
        _ => Label::None,
    }
}

/// `any` stands for the suspects among the operands.
fn suspect_label(function: Function, operands: &Operands, any: Suspect) -> Label {
    use Operation::*;
    let Function { operation, ty, mode } = function;
    let is_plain_integer = !ty.is_float() && !mode.saturate && !mode.rectify;
    let computed = |bits: u64| Suspect::computed(any.origin, bits).label();
    match operation {
        Move | Extract(_) | Pack(_) => moved(function, operands, 0..2),
        Exchange => operands.labels[1],
        Convert(from) if is_plain_integer && !from.is_float() => moved(function, operands, 0..1),
        ShiftLeft | ShiftRight | BitFieldExtract | Reverse if operands.are_known(1..4) => {
            moved(function, operands, 0..1)
        }
        BitFieldInsert | PermuteBytes | Funnel { .. } if operands.are_known(2..4) => moved(function, operands, 0..2),
        And | Or | Xor | Not | Lookup3 => logical(function, operands, any),
        Add | Subtract if is_plain_integer => summed(function, operands, any),
        Multiply if is_plain_integer => {
            let is_zero = |index: usize| operands.are_known(index..index + 1) && ty.extend(operands.values[index]) == 0;
            // A bit of a product depends on no higher bit of its factors.
            computed(if is_zero(0) || is_zero(1) { 0 } else { (any.bits | any.bits.wrapping_neg()) & all_bits(ty) })
        }
        Compare(wanted) if is_plain_integer => computed(is_undecided(function, wanted, operands).into()),
        _ => computed(u64::MAX),
    }
}

fn all_bits(ty: Type) -> u64 {
    if ty == Type::Bool { 1 } else { width(ty.size()) }
}

impl Operands {
    fn unknown(&self, index: usize) -> u64 {
        self.labels[index].suspect().map_or(0, |suspect| suspect.bits)
    }

    fn are_known(&self, indexes: std::ops::Range<usize>) -> bool {
        indexes.into_iter().all(|index| self.unknown(index) == 0)
    }

    /// Whether the first two have their unknown bits from one place, so that those are equal, whatever they are.
    fn are_twins(&self) -> bool {
        let [a, b] = [0, 1].map(|index| self.labels[index].suspect().and_then(|suspect| suspect.home));
        a.is_some() && a == b
    }

    /// The least and the greatest value that an operand may have.
    fn extremes(&self, index: usize, ty: Type) -> [u64; 2] {
        let unknown = self.unknown(index);
        let sign = if ty.is_signed() { unknown & 1 << (ty.bits() - 1) } else { 0 };
        [self.values[index] & !unknown | sign, (self.values[index] | unknown) & !sign]
    }
}

/// For operations that only move the bits of their `data` operands. Those move the unknown bits in the same way.
fn moved(function: Function, operands: &Operands, data: std::ops::Range<usize>) -> Label {
    use Operation::*;
    let part = |index: usize| {
        let suspect = operands.labels[index].suspect()?;
        let image = |bits: u64| {
            let mut values = operands.values;
            values[data.clone()].fill(0);
            values[index] = bits;
            evaluate(function, values)
        };
        let bits = Some(image(suspect.bits)).filter(|&bits| bits != 0)?;
        let amount = |operand: usize| (operands.values[operand] & 0xFF) as i64;
        // No two of its bytes are alike, so it shows whether they stay in place.
        const PROBE: u64 = 0x7654_3210;
        let up = match (function.operation, index) {
            (Move | Convert(_), _) | (Pack(_), 0) | (BitFieldInsert, 1) => Some(0),
            (Extract(position), _) => Some(-i64::from(position)),
            (Pack(position), _) => Some(position.into()),
            (ShiftLeft, _) => Some(amount(1)),
            (ShiftRight | BitFieldExtract, _) => Some(-amount(1)),
            (BitFieldInsert, _) => Some(amount(2)),
            (PermuteBytes, _) if (image(PROBE) ^ PROBE) & bits == 0 => Some(0),
            _ => None,
        };
        let spreads_sign = function.ty.is_signed() && bits >> 63 == 1;
        let standing = match function.operation {
            ShiftRight | BitFieldExtract if spreads_sign => Standing::Value,
            ShiftRight | BitFieldExtract => {
                suspect.standing.narrowed(u64::BITS - (image(u64::MAX) & all_bits(function.ty)).leading_zeros())
            }
            Pack(_) | BitFieldInsert | PermuteBytes | Funnel { .. } => suspect.standing.packed(),
            _ => suspect.standing,
        };
        let home = suspect.home.zip(up).map(|(home, up)| home.wrapping_add_signed(-up));
        Some(Suspect { bits, home, standing, ..suspect })
    };
    data.clone().filter_map(part).reduce(Suspect::join).map_or(Label::None, Suspect::label)
}

/// A bit of the result is unknown if some choice of the operands' unknown bits changes it.
fn logical(function: Function, operands: &Operands, any: Suspect) -> Label {
    use Operation::*;
    let all = all_bits(function.ty);
    let result = |choice: u32| {
        let pick = |index: usize| match choice >> index & 1 {
            0 => operands.values[index] & !operands.unknown(index),
            _ => operands.values[index] | operands.unknown(index),
        };
        evaluate(function, std::array::from_fn(pick))
    };
    if function.operation == Xor && operands.are_twins() {
        // As in `old ^ ((old ^ new) & mask)`, where the bits that both have cancel.
        let larger = operands.labels.into_iter().filter_map(Label::suspect).max_by_key(|own| own.bits.count_ones());
        return Suspect { bits: (operands.unknown(0) ^ operands.unknown(1)) & all, ..larger.unwrap_or(any) }.label();
    }
    let first = result(0);
    let choices = if function.operation == Lookup3 { 8 } else { 4 };
    let bits = (1..choices).fold(0, |bits, choice| bits | (result(choice) ^ first)) & all;
    // A constant mask that drops the top bit picks a field out. One that keeps it makes room for a field.
    let picks_field = operands.is_second_constant && operands.values[1] & (all ^ all >> 1) == 0;
    let standing = match function.operation {
        And if picks_field => any.standing.narrowed(u64::BITS - (operands.values[1] & all).leading_zeros()),
        Or => any.standing.packed(),
        _ => any.standing,
    };
    Suspect { bits, standing, is_flipped: any.is_flipped || first & bits != 0, ..any }.label()
}

fn summed(function: Function, operands: &Operands, any: Suspect) -> Label {
    let [[a_least, a_most], [b_least, b_most]] = [0, 1].map(|index| operands.extremes(index, Type::U64));
    let pairs = match function.operation {
        Operation::Add => [[a_least, b_least], [a_most, b_most]],
        _ => [[a_least, b_most], [a_most, b_least]],
    };
    let [least, most] = pairs.map(|[a, b]| evaluate(function, [a, b, 0, 0]));
    let all = all_bits(function.ty);
    let bits = (any.bits | (least ^ most)) & all;
    // Adding to one field of a word leaves its other fields as they were.
    let is_untouched = bits == any.bits & all && least & bits == 0 && operands.unknown(0) & operands.unknown(1) == 0;
    if is_untouched { Suspect { bits, ..any } } else { Suspect::computed(any.origin, bits) }.label()
}

/// Whether the unknown bits could change the outcome of a comparison.
fn is_undecided(function: Function, wanted: u8, operands: &Operands) -> bool {
    let all = all_bits(function.ty);
    let [a, b] = [0, 1].map(|index| operands.unknown(index) & all);
    if (wanted & outcome::LESS == 0) == (wanted & outcome::GREATER == 0) {
        let differs_for_sure = (operands.values[0] ^ operands.values[1]) & all & !(a | b) != 0;
        return !differs_for_sure && if operands.are_twins() { a != b } else { a | b != 0 };
    }
    let [[a_least, a_most], [b_least, b_most]] = [0, 1].map(|index| operands.extremes(index, function.ty));
    evaluate(function, [a_least, b_most, 0, 0]) != evaluate(function, [a_most, b_least, 0, 0])
}

#[cfg(test)]
mod tests {
    use super::*;
    use Operation::*;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    const OPERATIONS: &[Operation] = &[
        Move,
        Extract(8),
        Pack(8),
        Convert(Type::S8),
        Convert(Type::U16),
        ShiftLeft,
        ShiftRight,
        BitFieldExtract,
        BitFieldInsert,
        PermuteBytes,
        Funnel { left: true, clamp: false },
        Reverse,
        And,
        Or,
        Xor,
        Not,
        Lookup3,
        Add,
        Subtract,
        Multiply,
        Min,
        Compare(outcome::EQUAL),
        Compare(outcome::LESS | outcome::GREATER),
        Compare(outcome::LESS),
        Compare(outcome::GREATER | outcome::EQUAL),
    ];

    fn bits() -> impl Strategy<Value = u64> {
        prop_oneof![Just(0), 0..40u64, any::<u64>(), (any::<u8>(), 0..57).prop_map(|(byte, at)| u64::from(byte) << at)]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 20_000, ..ProptestConfig::default() })]
        #[test]
        fn a_bit_that_counts_as_known_depends_on_no_unknown_bit(
            operation in select(OPERATIONS),
            ty in select(&[Type::U16, Type::U32, Type::S32, Type::U64, Type::S64][..]),
            values in [bits(), bits(), bits(), bits()],
            unknown in [bits(), bits()],
            noise in any::<[u64; 2]>(),
        ) {
            let ty = if matches!(operation, PermuteBytes | Funnel { .. }) { Type::U32 } else { ty };
            let function = Function::plain(operation, ty);
            let mut labels = [Label::None; 4];
            let mut other_values = values;
            for index in 0..2 {
                labels[index] = Suspect::computed(0, unknown[index]).label();
                other_values[index] ^= noise[index] & unknown[index];
            }
            let label = result_label(function, &Operands { labels, values, is_second_constant: false });
            let changed = (evaluate(function, values) ^ evaluate(function, other_values)) & all_bits(ty);
            prop_assert_eq!(changed & !label.suspect().map_or(0, |suspect| suspect.bits), 0);
        }
    }
}
