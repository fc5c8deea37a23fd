//! Allocates device addresses so that bugs show: it leaves a gap after each allocation, and reuses an address late.
//!
//! A freed block first waits in a quarantine, where any use of it faults. The quarantine is bounded, because each
//! address that has ever been used costs page tables.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

/// The gap after an allocation is as large as the allocation, up to this size.
const MAX_GAP: u64 = 1 << 20;
/// The quarantine holds at most this many blocks, and this many bytes of addresses.
const MAX_QUARANTINED: usize = 16_384;
const MAX_QUARANTINED_BYTES: u64 = 4 << 30;
/// This many blocks stay in the quarantine, however large they are.
const MIN_QUARANTINED: usize = 16;

#[derive(Debug, Clone)]
pub struct AddressAllocator {
    /// The allocations, by address.
    live: BTreeMap<u64, LiveBlock>,
    /// The freed blocks, oldest first.
    quarantine: VecDeque<Range<u64>>,
    quarantined_bytes: u64,
    /// The end of each unused range, by its start. No two of them touch.
    unused: BTreeMap<u64, u64>,
    /// The same ranges, as length and start.
    unused_by_length: BTreeSet<(u64, u64)>,
}

#[derive(Debug, Clone)]
struct LiveBlock {
    size: u64,
    /// The addresses that it takes, with the padding before it and the gap after it.
    span: Range<u64>,
}

impl AddressAllocator {
    pub fn new(range: Range<u64>) -> AddressAllocator {
        let mut heap = AddressAllocator {
            live: BTreeMap::new(),
            quarantine: VecDeque::new(),
            quarantined_bytes: 0,
            unused: BTreeMap::new(),
            unused_by_length: BTreeSet::new(),
        };
        heap.add_unused(range);
        heap
    }

    /// Returns an allocation's size plus the gap that follows it.
    pub fn with_gap(size: u64) -> u64 {
        size.saturating_add(size.clamp(256, MAX_GAP))
    }

    pub fn allocate(&mut self, size: u64, align: u64) -> Option<u64> {
        let length = AddressAllocator::with_gap(size);
        let start = loop {
            match self.best_fit(length, align) {
                Some(start) => break start,
                None => self.release_oldest()?,
            }
        };
        let address = start.next_multiple_of(align);
        let unused_end = self.take_unused(start)?;
        self.add_unused(address + length..unused_end);
        self.live.insert(address, LiveBlock { size, span: start..address + length });
        Some(address)
    }

    /// Returns the start of a short unused range that has room.
    fn best_fit(&self, length: u64, align: u64) -> Option<u64> {
        let shortest = |at_least: u64| self.unused_by_length.range((at_least, 0)..).next().copied();
        let has_room = |&(room, start): &(u64, u64)| start.next_multiple_of(align) - start <= room - length;
        let (_, start) = shortest(length).filter(has_room).or_else(|| shortest(length.saturating_add(align - 1)))?;
        Some(start)
    }

    /// Frees the allocation that starts here, if there is one, and returns its size.
    pub fn free(&mut self, address: u64) -> Option<u64> {
        let LiveBlock { size, span } = self.live.remove(&address)?;
        self.quarantined_bytes += span.end - span.start;
        self.quarantine.push_back(span);
        while self.quarantine.len() > MAX_QUARANTINED
            || (self.quarantine.len() > MIN_QUARANTINED && self.quarantined_bytes > MAX_QUARANTINED_BYTES)
        {
            self.release_oldest();
        }
        Some(size)
    }

    /// Makes the oldest block in the quarantine available again. Returns `None` if the quarantine is empty.
    fn release_oldest(&mut self) -> Option<()> {
        let span = self.quarantine.pop_front()?;
        self.quarantined_bytes -= span.end - span.start;
        let before = self.unused.range(..span.start).next_back().filter(|&(_, &end)| end == span.start);
        let start = before.map_or(span.start, |(&start, _)| start);
        self.take_unused(start);
        let end = self.take_unused(span.end).unwrap_or(span.end);
        self.add_unused(start..end);
        Some(())
    }

    fn add_unused(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.unused.insert(range.start, range.end);
            self.unused_by_length.insert((range.end - range.start, range.start));
        }
    }

    /// Removes the unused range that starts here, and returns its end.
    fn take_unused(&mut self, start: u64) -> Option<u64> {
        let end = self.unused.remove(&start)?;
        self.unused_by_length.remove(&(end - start, start));
        Some(end)
    }

    /// Estimates how much memory a copy of this allocator takes.
    pub fn bytes(&self) -> usize {
        size_of::<LiveBlock>() * (2 * self.live.len() + self.quarantine.len() + 2 * self.unused.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    #[test]
    fn a_freed_address_is_reused_only_after_the_quarantine() {
        for (size, waits) in [(100, MAX_QUARANTINED), (1 << 20, 2048), (1 << 30, MIN_QUARANTINED)] {
            let mut heap = AddressAllocator::new(0..1 << 40);
            let mut last_freed = BTreeMap::new();
            for turn in 0..3 * waits {
                let address = heap.allocate(size, 512).unwrap();
                heap.free(address);
                assert!(last_freed.insert(address, turn).is_none_or(|earlier| turn - earlier > waits));
            }
            assert!(last_freed.len() <= waits + 2, "{} addresses for blocks of {size}", last_freed.len());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn allocations_keep_their_distance(steps in prop::collection::vec((1..3000u64, any::<bool>()), 1..200)) {
            let mut heap = AddressAllocator::new(4096..65536);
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
