//! Hands out addresses so that mistakes show: with a gap after each allocation, and reusing an address late.

use std::collections::BTreeMap;
use std::ops::Range;

/// Past the end of a large array, this much belongs to nothing.
const MAX_GAP: u64 = 1 << 20;

#[derive(Debug, Clone)]
pub struct Heap {
    range: Range<u64>,
    /// Sizes by address.
    live: BTreeMap<u64, u64>,
    cursor: u64,
}

fn with_gap(size: u64) -> u64 {
    size.saturating_add(size.clamp(256, MAX_GAP))
}

impl Heap {
    pub fn new(range: Range<u64>) -> Heap {
        Heap { cursor: range.start, range, live: BTreeMap::new() }
    }

    pub fn allocate(&mut self, size: u64, align: u64) -> Option<u64> {
        let address =
            self.first_fit(self.cursor, size, align).or_else(|| self.first_fit(self.range.start, size, align))?;
        self.live.insert(address, size);
        self.cursor = address + with_gap(size);
        Some(address)
    }

    fn first_fit(&self, from: u64, size: u64, align: u64) -> Option<u64> {
        let fits = |start: u64, limit| start.saturating_add(with_gap(size)) <= limit;
        let mut start = from.next_multiple_of(align);
        for (&address, &taken) in self.live.range(from..) {
            if fits(start, address) {
                break;
            }
            start = (address + with_gap(taken)).next_multiple_of(align);
        }
        fits(start, self.range.end).then_some(start)
    }

    /// Returns the allocation's size, if there is one that starts here.
    pub fn free(&mut self, address: u64) -> Option<u64> {
        self.live.remove(&address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn allocations_keep_their_distance(steps in prop::collection::vec((1..3000u64, any::<bool>()), 1..200)) {
            let mut heap = Heap::new(4096..65536);
            let mut live: Vec<(u64, u64)> = Vec::new();
            for (size, frees) in steps {
                if frees && !live.is_empty() {
                    let (address, size) = live.swap_remove(size as usize % live.len());
                    prop_assert_eq!(heap.free(address), Some(size));
                } else if let Some(address) = heap.allocate(size, 512) {
                    prop_assert!(address.is_multiple_of(512) && address >= 4096 && address + size <= 65536);
                    prop_assert!(live.iter().all(|&(a, s)| a + s + 256 <= address || address + size + 256 <= a));
                    live.push((address, size));
                } else {
                    prop_assert!(!live.is_empty());
                }
            }
        }
    }
}
