//! Served operations: work such as a PyTorch operator or a cuBLAS call, which the program's own process computes on the
//! CPU in the place of NVIDIA's machine code. It works directly on the arena when its turn in its stream has come.

use crate::Rows;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ServedOperation {
    pub operands: Vec<Operand>,
    /// Whether it only stores the results of the operation before it, whose sizes were not known until that had run.
    pub is_continuation: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum OperandUse {
    Read,
    /// It is read, but its values may not matter, as in a copy.
    Move,
    Write,
}

/// The bytes of one array: these rows, repeated along further axes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Operand {
    pub usage: OperandUse,
    pub rows: Rows,
    /// The count and the pitch of each axis.
    pub axes: Vec<(u64, u64)>,
}

impl Operand {
    /// Describes a strided array by the count and the pitch in bytes of each axis. An empty array has no operand.
    pub fn strided(usage: OperandUse, address: u64, element: u64, axes: &[(u64, u64)]) -> Option<Operand> {
        if element == 0 || axes.iter().any(|&(count, _)| count == 0) {
            return None;
        }
        let mut sorted: Vec<_> = axes.iter().copied().filter(|&(count, pitch)| count > 1 && pitch > 0).collect();
        sorted.sort_unstable_by_key(|&(_, pitch)| pitch);
        let mut width = element;
        let mut span = element;
        let mut outer: Vec<(u64, u64)> = Vec::new();
        for (count, pitch) in sorted {
            // An axis whose elements touch or overlap makes one run of all that came before it.
            let is_run = pitch < span || (outer.is_empty() && pitch == span);
            span = span.saturating_add(pitch.saturating_mul(count - 1));
            match outer.last_mut() {
                _ if is_run => (width, outer) = (span, Vec::new()),
                Some(last) if last.0.saturating_mul(last.1) == pitch => last.0 = last.0.saturating_mul(count),
                _ => outer.push((count, pitch)),
            }
        }
        let (count, pitch) = if outer.is_empty() { (1, width) } else { outer.remove(0) };
        Some(Operand { usage, rows: Rows { address, width, pitch, count }, axes: outer })
    }

    pub fn is_written(&self) -> bool {
        self.usage == OperandUse::Write
    }

    /// All bytes from its first to its last. This is `None` if its parts overlap or their addresses overflow.
    pub fn extent(&self) -> Option<Rows> {
        let Rows { address, width, pitch, count } = self.rows;
        let mut axes = [(count, pitch)].into_iter().chain(self.axes.iter().copied());
        let extend = |span: u64, (count, pitch): (u64, u64)| {
            span.checked_add(pitch.checked_mul(count.checked_sub(1)?)?).filter(|_| pitch >= span.max(1))
        };
        axes.try_fold(width, extend).map(|span| Rows::single(address, span))
    }

    pub fn pieces(&self) -> impl Iterator<Item = Rows> {
        (0..self.axes.iter().map(|&(count, _)| count).product::<u64>()).map(|mut index| {
            let mut address = self.rows.address;
            for &(count, pitch) in &self.axes {
                address += index % count * pitch;
                index /= count;
            }
            Rows { address, ..self.rows }
        })
    }
}

impl ServedOperation {
    pub fn pieces(&self, are_written: bool) -> impl Iterator<Item = Rows> {
        self.operands.iter().filter(move |operand| operand.is_written() == are_written).flat_map(Operand::pieces)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use std::collections::BTreeSet;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_slice_of_an_array_has_exactly_the_bytes_of_its_elements(
            slices in prop::collection::vec((1..4u64, 1..3u64, 0..3u64), 0..5),
            is_transposed: bool,
        ) {
            let mut axes = Vec::new();
            let mut pitch = 2;
            for (count, step, unused) in slices {
                axes.insert(if is_transposed { axes.len() } else { 0 }, (count, pitch * step));
                pitch *= (count - 1) * step + 1 + unused;
            }
            let repeat = |bytes: BTreeSet<u64>, &(count, pitch): &(u64, u64)| {
                (0..count).flat_map(|index| bytes.iter().map(move |byte| byte + index * pitch)).collect()
            };
            let expected = axes.iter().fold(BTreeSet::from([100, 101]), repeat);
            let operand = Operand::strided(OperandUse::Read, 100, 2, &axes).unwrap();
            let bytes = operand.pieces().flat_map(|rows| rows.starts().flat_map(move |row| row..row + rows.width));
            prop_assert_eq!(&bytes.collect::<BTreeSet<_>>(), &expected);
            prop_assert_eq!(operand.extent(), Some(Rows::single(100, expected.last().unwrap() - 99)));
        }
    }
}
