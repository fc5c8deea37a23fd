//! Holds the warp-wide accesses to a model that moves one byte at a time.

use super::{MemorySpan, Offsets};
use crate::simd::Cpu;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use warpstep_gpu_interface::lanes;

const BYTES: usize = 1024;

/// Element numbers that are adjacent, all the same, or scattered, in runs of 8, 16 or 32 lanes.
fn elements() -> impl Strategy<Value = Offsets> {
    let runs = prop::array::uniform4((0..24u32, 0..3u32));
    (runs, prop::sample::select(&[8, 16, 32][..]), prop::array::uniform32(0..56u32)).prop_map(
        |(runs, length, scattered)| {
            std::array::from_fn(|lane| match runs[lane / length] {
                (first, stride @ ..2) => first + stride * (lane % length) as u32,
                _ => scattered[lane],
            })
        },
    )
}

fn bytes_of(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn loads_and_stores_move_the_bytes_at_each_offset(
        words in prop::collection::vec(any::<u64>(), BYTES / 8),
        elements in elements(),
        stored in prop::array::uniform32(any::<u64>()),
        mask in prop_oneof![Just(u32::MAX), any::<u32>()],
        count in 1..=2usize,
    ) {
        macro_rules! for_each_size {
            ($($integer:ty),*) => {$(for cpu in Cpu::all() {
                const SIZE: usize = size_of::<$integer>();
                let offsets = elements.map(|element| element * (SIZE * count) as u32);
                let place = |lane: usize| offsets[lane] as usize + (count - 1) * SIZE;
                let mut model = bytes_of(&words);
                let mut memory = words.clone();
                let checked = MemorySpan::of_words(&mut memory, BYTES as u64).check(&offsets, (SIZE * count) as u32, cpu).unwrap();

                let expected = std::array::from_fn(|lane| <$integer>::from_le_bytes(*model[place(lane)..].first_chunk().unwrap()));
                prop_assert_eq!(checked.gather::<$integer>(count - 1), expected);

                checked.scatter(count - 1, &stored.map(|value| value as $integer), mask);
                for lane in lanes(mask) {
                    model[place(lane)..][..SIZE].copy_from_slice(&stored[lane].to_le_bytes()[..SIZE]);
                }
                prop_assert_eq!(bytes_of(&memory), model);
            })*};
        }
        for_each_size!(u8, u16, u32, u64);
    }

}

#[test]
fn one_bad_lane_fails_the_check() {
    let passes = |offset: u32, size: u32| {
        let mut offsets = [0; 32];
        offsets[19] = offset;
        MemorySpan::of_words(&mut [0; 8], 60).check(&offsets, size, Cpu::detect()).is_some()
    };
    assert!(passes(56, 4) && passes(59, 1) && passes(32, 16));
    assert!(!passes(60, 1) && !passes(56, 8) && !passes(u32::MAX - 3, 4), "out of bounds");
    assert!(!passes(1, 2) && !passes(2, 4) && !passes(4, 8) && !passes(4, 16), "misaligned");
}
