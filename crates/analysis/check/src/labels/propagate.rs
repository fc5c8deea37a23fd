//! Computes the label of an operation's result from the labels of its operands. Integer operations are tracked bit by
//! bit. A tainted bit is called *unknown* here, since it could have either value.

use super::{Label, Taint, TaintRole};
use crate::shadow::definedness::value_mask;
use warpstep_interpreter::evaluate;
use warpstep_ir::{LaneFunction, Operation, Type, outcome};

/// One lane's operands.
pub struct LabelledOperands {
    pub labels: [Label; 4],
    pub values: [u64; 4],
    /// Whether the second operand is a constant in the code.
    pub is_second_constant: bool,
}

pub fn result_label(function: LaneFunction, operands: &LabelledOperands) -> Label {
    let LabelledOperands { labels, values, .. } = *operands;
    if function.operation == Operation::Select && labels[2].taint().is_none() {
        return labels[usize::from(values[2] & 1 == 0)];
    }
    match labels.into_iter().filter_map(Label::taint).reduce(Taint::join) {
        Some(joined) => tainted_label(function, operands, joined),
        None => pointer_label(function.operation, labels),
    }
}

/// A pointer keeps its label when it is moved, or when a number is added to it.
fn pointer_label(operation: Operation, [a, b, c, _]: [Label; 4]) -> Label {
    use Operation::*;
    match (operation, a, b) {
        (Move | Add | Or | Convert(_) | Subtract, _, Label::None) => a,
        (Add | Or, Label::None, _) => b,
        (MultiplyAdd | MultiplyWide, ..) => c,
        _ => Label::None,
    }
}

/// `joined` is the join of the operands' taints.
fn tainted_label(function: LaneFunction, operands: &LabelledOperands, joined: Taint) -> Label {
    use Operation::*;
    let LaneFunction { operation, ty, mode } = function;
    let is_plain_integer = !ty.is_float() && !mode.saturate && !mode.relu;
    let computed = |bits: u64| Taint::computed(joined.origin, bits).label();
    match operation {
        Move | Extract(_) | Pack(_) => label_of_move(function, operands, 0..2),
        Exchange => operands.labels[1],
        Convert(from) if is_plain_integer && !from.is_float() => label_of_move(function, operands, 0..1),
        ShiftLeft | ShiftRight | BitFieldExtract | Reverse if operands.are_known(1..4) => {
            label_of_move(function, operands, 0..1)
        }
        BitFieldInsert | PermuteBytes | Funnel { .. } if operands.are_known(2..4) => {
            label_of_move(function, operands, 0..2)
        }
        And | Or | Xor | Not | Lookup3 => label_of_logic(function, operands, joined),
        Add | Subtract if is_plain_integer => label_of_sum(function, operands, joined),
        Multiply if is_plain_integer => {
            let is_zero = |index: usize| operands.are_known(index..index + 1) && ty.extend(operands.values[index]) == 0;
            // A bit of a product depends on no higher bit of its factors.
            computed(if is_zero(0) || is_zero(1) {
                0
            } else {
                (joined.bits | joined.bits.wrapping_neg()) & all_bits(ty)
            })
        }
        Compare(wanted) if is_plain_integer => computed(is_undecided(function, wanted, operands).into()),
        _ => computed(u64::MAX),
    }
}

fn all_bits(ty: Type) -> u64 {
    if ty == Type::Bool { 1 } else { value_mask(ty.size()) }
}

impl LabelledOperands {
    fn unknown(&self, index: usize) -> u64 {
        self.labels[index].taint().map_or(0, |taint| taint.bits)
    }

    fn are_known(&self, indexes: std::ops::Range<usize>) -> bool {
        indexes.into_iter().all(|index| self.unknown(index) == 0)
    }

    /// Whether the first two operands got their unknown bits from the same address, so that those bits are equal.
    fn have_same_source(&self) -> bool {
        let [a, b] = [0, 1].map(|index| self.labels[index].taint().and_then(|taint| taint.source_bit));
        a.is_some() && a == b
    }

    /// The least and the greatest value that an operand may have.
    fn extremes(&self, index: usize, ty: Type) -> [u64; 2] {
        let unknown = self.unknown(index);
        let sign = if ty.is_signed() { unknown & 1 << (ty.bits() - 1) } else { 0 };
        [self.values[index] & !unknown | sign, (self.values[index] | unknown) & !sign]
    }
}

/// Handles an operation that only moves the bits of its `data` operands, and so moves the unknown bits in the same
/// way.
fn label_of_move(function: LaneFunction, operands: &LabelledOperands, data: std::ops::Range<usize>) -> Label {
    use Operation::*;
    let part = |index: usize| {
        let taint = operands.labels[index].taint()?;
        let image = |bits: u64| {
            let mut values = operands.values;
            values[data.clone()].fill(0);
            values[index] = bits;
            evaluate(function, values)
        };
        let bits = Some(image(taint.bits)).filter(|&bits| bits != 0)?;
        let amount = |operand: usize| (operands.values[operand] & 0xFF) as i64;
        // No two bytes of this constant are equal, so it shows whether a permutation leaves bytes in place.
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
        let role = match function.operation {
            ShiftRight | BitFieldExtract if spreads_sign => TaintRole::Value,
            ShiftRight | BitFieldExtract => {
                taint.role.narrowed(u64::BITS - (image(u64::MAX) & all_bits(function.ty)).leading_zeros())
            }
            Pack(_) | BitFieldInsert | PermuteBytes | Funnel { .. } => taint.role.packed(),
            _ => taint.role,
        };
        let source_bit = taint.source_bit.zip(up).map(|(source_bit, up)| source_bit.wrapping_add_signed(-up));
        Some(Taint { bits, source_bit, role, ..taint })
    };
    data.clone().filter_map(part).reduce(Taint::join).map_or(Label::None, Taint::label)
}

/// A bit of the result is unknown if some choice of the operands' unknown bits changes it.
fn label_of_logic(function: LaneFunction, operands: &LabelledOperands, joined: Taint) -> Label {
    use Operation::*;
    let all = all_bits(function.ty);
    let result = |choice: u32| {
        let pick = |index: usize| match choice >> index & 1 {
            0 => operands.values[index] & !operands.unknown(index),
            _ => operands.values[index] | operands.unknown(index),
        };
        evaluate(function, std::array::from_fn(pick))
    };
    if function.operation == Xor && operands.have_same_source() {
        // The unknown bits that both operands have cancel, as in `old ^ ((old ^ new) & mask)`.
        let larger = operands.labels.into_iter().filter_map(Label::taint).max_by_key(|own| own.bits.count_ones());
        return Taint { bits: (operands.unknown(0) ^ operands.unknown(1)) & all, ..larger.unwrap_or(joined) }.label();
    }
    let first = result(0);
    let choices = if function.operation == Lookup3 { 8 } else { 4 };
    let bits = (1..choices).fold(0, |bits, choice| bits | (result(choice) ^ first)) & all;
    // A constant mask that clears the top bit extracts a field. A mask that keeps it makes room for a field.
    let picks_field = operands.is_second_constant && operands.values[1] & (all ^ all >> 1) == 0;
    let role = match function.operation {
        And if picks_field => joined.role.narrowed(u64::BITS - (operands.values[1] & all).leading_zeros()),
        Or => joined.role.packed(),
        _ => joined.role,
    };
    Taint { bits, role, is_flipped: joined.is_flipped || first & bits != 0, ..joined }.label()
}

fn label_of_sum(function: LaneFunction, operands: &LabelledOperands, joined: Taint) -> Label {
    let [[a_least, a_most], [b_least, b_most]] = [0, 1].map(|index| operands.extremes(index, Type::U64));
    let pairs = match function.operation {
        Operation::Add => [[a_least, b_least], [a_most, b_most]],
        _ => [[a_least, b_most], [a_most, b_least]],
    };
    let [least, most] = pairs.map(|[a, b]| evaluate(function, [a, b, 0, 0]));
    let all = all_bits(function.ty);
    let bits = (joined.bits | (least ^ most)) & all;
    // Adding to one field of a word leaves its other fields as they were.
    let is_untouched = bits == joined.bits & all && least & bits == 0 && operands.unknown(0) & operands.unknown(1) == 0;
    if is_untouched { Taint { bits, ..joined } } else { Taint::computed(joined.origin, bits) }.label()
}

/// Whether the unknown bits could change the outcome of a comparison.
fn is_undecided(function: LaneFunction, wanted: u8, operands: &LabelledOperands) -> bool {
    let all = all_bits(function.ty);
    let [a, b] = [0, 1].map(|index| operands.unknown(index) & all);
    if (wanted & outcome::LESS == 0) == (wanted & outcome::GREATER == 0) {
        let differs_for_sure = (operands.values[0] ^ operands.values[1]) & all & !(a | b) != 0;
        return !differs_for_sure && if operands.have_same_source() { a != b } else { a | b != 0 };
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
            let function = LaneFunction::plain(operation, ty);
            let mut labels = [Label::None; 4];
            let mut other_values = values;
            for index in 0..2 {
                labels[index] = Taint::computed(0, unknown[index]).label();
                other_values[index] ^= noise[index] & unknown[index];
            }
            let label = result_label(function, &LabelledOperands { labels, values, is_second_constant: false });
            let changed = (evaluate(function, values) ^ evaluate(function, other_values)) & all_bits(ty);
            prop_assert_eq!(changed & !label.taint().map_or(0, |taint| taint.bits), 0);
        }
    }
}
