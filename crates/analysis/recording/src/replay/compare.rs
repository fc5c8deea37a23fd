//! Compares a replay's memory with the recorded memory, and measures how far they differ.

use std::ops::Range;

/// Differences that are this close together are restored as one run.
const MAX_GAP_IN_RUN: usize = 256;

/// The ranges in which two byte strings differ, in whole 32-bit words.
pub fn changed_runs(old: &[u8], new: &[u8]) -> impl Iterator<Item = Range<usize>> + use<> {
    let mut runs = Vec::<Range<usize>>::new();
    let words = (0..).step_by(4).zip(old.chunks(4).zip(new.chunks(4)));
    for (at, (word, _)) in words.take(if old == new { 0 } else { usize::MAX }).filter(|(_, (old, new))| old != new) {
        match runs.last_mut() {
            Some(last) if at - last.end <= MAX_GAP_IN_RUN => last.end = at + word.len(),
            _ => runs.push(at..at + word.len()),
        }
    }
    runs.into_iter()
}

/// The parts of `range` that lie within `others`, which are sorted and disjoint.
pub fn intersect(range: Range<u64>, others: &[Range<u64>]) -> impl Iterator<Item = Range<u64>> {
    let near = others[others.partition_point(|other| other.end <= range.start)..].iter();
    (near.take_while(move |other| other.start < range.end))
        .map(move |other| other.start.max(range.start)..other.end.min(range.end))
        .filter(|part| !part.is_empty())
}

/// The addresses outside `ranges`, which are sorted and disjoint.
pub fn complement(ranges: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut at = 0;
    let before = |range: Range<u64>| std::mem::replace(&mut at, range.end)..range.start;
    ranges.chain(std::iter::once(u64::MAX..u64::MAX)).map(before).filter(|gap| !gap.is_empty()).collect()
}

/// How two images of memory differ. Memory has no types, so the distance is measured both as floats and as doubles.
#[derive(Default)]
pub struct MemoryDifferences {
    pub words: u64,
    /// The first word that differs: its address, its recorded value and its replayed value.
    pub first: Option<(u64, u32, u32)>,
    pub floats: FloatDistance,
    pub doubles: FloatDistance,
}

/// The largest distance between a recorded and a replayed number.
#[derive(Default)]
pub struct FloatDistance {
    pub ulps: u64,
    pub absolute: f64,
}

impl FloatDistance {
    /// Takes one more pair into account. Each value is given as its bits, of which `sign` is the top one, and as a
    /// number.
    fn include(&mut self, sign: u64, values: [(u64, f64); 2]) {
        let [a, b] = values.map(|(bits, _)| if bits & sign == 0 { bits as i64 } else { -((bits & !sign) as i64) });
        let absolute = (values[0].1 - values[1].1).abs();
        self.ulps = self.ulps.max(a.abs_diff(b));
        if a != b && (absolute.is_nan() || absolute > self.absolute) {
            self.absolute = absolute;
        }
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

impl MemoryDifferences {
    pub fn add(&mut self, address: u64, recorded: &[u8], replayed: &[u8]) {
        let pairs = |size| (address..).step_by(size).zip(recorded.chunks(size).zip(replayed.chunks(size)));
        let differing =
            |size| pairs(size).filter(|(_, (a, b))| a != b).map(|(at, (a, b))| (at, [a, b].map(little_endian)));
        for (at, both) in differing(4) {
            self.words += 1;
            self.first = self.first.into_iter().chain([(at, both[0] as u32, both[1] as u32)]).min();
            self.floats.include(1 << 31, both.map(|bits| (bits, f32::from_bits(bits as u32).into())));
        }
        differing(8).for_each(|(_, both)| self.doubles.include(1 << 63, both.map(|bits| (bits, f64::from_bits(bits)))));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distances_count_the_floats_between() {
        let bytes = |values: [f32; 3]| values.map(f32::to_le_bytes).concat();
        let mut differences = MemoryDifferences::default();
        let tiny = f32::from_bits(1);
        differences.add(64, &bytes([7.0, 1.0, tiny]), &bytes([7.0, 1.0 + f32::EPSILON, -tiny]));
        assert_eq!((differences.words, differences.first), (2, Some((68, 0x3f80_0000, 0x3f80_0001))));
        assert_eq!((differences.floats.ulps, differences.floats.absolute), (2, f32::EPSILON.into()));
    }

    #[test]
    fn near_changes_make_one_run() {
        let mut new = [0; 1003];
        [1, 100, 1002].into_iter().for_each(|at| new[at] = 1);
        assert_eq!(changed_runs(&[0; 1003], &new).collect::<Vec<_>>(), [0..104, 1000..1003]);
    }

    #[test]
    fn ranges_are_cut_by_others() {
        let outside = complement([10..20, 20..30, 40..50].into_iter());
        assert_eq!(intersect(5..45, &outside).collect::<Vec<_>>(), [5..10, 30..40]);
    }
}
