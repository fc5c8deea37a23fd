//! Compares every fast form with the one-lane definition: each entry of the table, with each kind of operand that it
//! accepts, on each kind of SIMD that this processor has.

use super::forms::{self, Build, FORMS};
use super::rows::{RowFunction, RowRequest};
use super::{Cpu, lane_by_lane, multiply_add_singles};
use crate::math::evaluate;
use crate::storage::WarpStorage;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use warpstep_gpu_interface::{Mask, WARP_SIZE};
use warpstep_ir::{Compute, FrameSize, LaneFunction, Operation, Reg, Src, Type};

const FRAME: FrameSize = FrameSize { predicates: 4, narrow: 4, wide: 4, stack: 0 };
const REGISTER_KINDS: [fn(u32) -> Reg; 3] = [Reg::Predicate, Reg::Narrow, Reg::Wide];

fn edge_or_random() -> impl Strategy<Value = u64> {
    let singles = [0.0, -0.0, 1.5, f32::NAN, f32::INFINITY, 1e-40, -3e9].map(|value| u64::from(value.to_bits()));
    let doubles = [-0.0, 1.5, f64::NAN, f64::NEG_INFINITY, 1e-310].map(f64::to_bits);
    prop_oneof![any::<u64>(), 0..70u64, prop::sample::select([&singles[..], &doubles, &[u64::MAX]].concat())]
}

/// Every function that the table serves, with the entry that serves it.
fn table_entries() -> Vec<(LaneFunction, Build)> {
    let mut all = Vec::new();
    for form in FORMS {
        for &(types, build) in form.by_type {
            for (&operation, &mode) in
                form.operations.iter().flat_map(|one| form.modes.iter().map(move |mode| (one, mode)))
            {
                all.extend(types.iter().map(|&ty| (LaneFunction { operation, ty, mode }, build)));
            }
        }
    }
    all
}

/// The function with every kind of register as its result, and every kind of register or a constant as each operand.
fn operand_shapes(function: LaneFunction, constants: [u64; 3]) -> impl Iterator<Item = Compute> {
    (0..3 * 4 * 4 * 4).map(move |number: usize| {
        let source = |index: usize| match REGISTER_KINDS.get(number >> (2 * index) & 3) {
            Some(kind) => Src::Reg(kind(index as u32)),
            None => Src::Constant(constants[index]),
        };
        Compute {
            function,
            to: REGISTER_KINDS[number >> 6](3),
            from: [source(0), source(1), source(2), Src::Constant(0)],
        }
    })
}

fn storage_with(values: &[u64]) -> WarpStorage {
    let mut storage = WarpStorage::default();
    storage.enter(FrameSize::default(), FRAME, !0);
    let mut registers = storage.frame(FrameSize::default(), FRAME).0;
    for (row, index) in values.chunks(WARP_SIZE).zip(0..) {
        for kind in REGISTER_KINDS {
            (0..WARP_SIZE).for_each(|lane| registers.set(kind(index), lane, row[lane]));
        }
    }
    storage
}

/// Runs the code, and returns the meaningful bits of each lane's result. All double-precision NaNs count as equal.
fn results(code: &RowFunction, compute: Compute, mut storage: WarpStorage, mask: Mask) -> [u64; WARP_SIZE] {
    let LaneFunction { operation, ty, .. } = compute.function;
    let bits = if operation == Operation::MultiplyWide { 64 } else { ty.bits() };
    let is_arithmetic = !matches!(operation, Operation::Move | Operation::Select | Operation::Pack(_));
    let mut registers = storage.frame(FrameSize::default(), FRAME).0;
    code(&mut registers, mask);
    std::array::from_fn(|lane| match registers.get(Src::Reg(compute.to), lane) {
        value if ty == Type::F64 && is_arithmetic && f64::from_bits(value).is_nan() => u64::MAX,
        value => value & u64::MAX >> (64 - bits),
    })
}

#[test]
fn each_function_has_one_entry_which_the_search_finds() {
    let entries = table_entries();
    for (index, &(function, build)) in entries.iter().enumerate() {
        assert!(entries[..index].iter().all(|(earlier, _)| *earlier != function), "{function:?} has two entries");
        assert!(forms::find(function).is_some_and(|found| std::ptr::fn_addr_eq(found, build)), "{function:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3, max_shrink_iters: 0, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn every_fast_form_agrees_with_the_definition(
        values in prop::collection::vec(edge_or_random(), 1024),
        masks in prop::array::uniform3(any::<u32>()),
    ) {
        // Each comparison takes other values, so that a few cases cover many.
        let storages: Vec<_> = values.windows(4 * WARP_SIZE).step_by(13).map(storage_with).collect();
        let mut inputs = storages.iter().cycle().zip(masks.into_iter().chain([!0]).cycle());
        for ((function, build), constants) in table_entries().into_iter().zip(values.as_chunks().0.iter().cycle()) {
            for cpu in Cpu::all() {
                let mut compared = 0;
                for compute in operand_shapes(function, *constants) {
                    let Some(fast) = build(RowRequest { compute, cpu }) else { continue };
                    let (storage, mask) = inputs.next().unwrap();
                    let [fast, defined] = [fast, lane_by_lane(compute)].map(|code| results(&code, compute, storage.clone(), mask));
                    prop_assert_eq!(fast, defined, "{:?} with {:?}", compute, cpu);
                    compared += 1;
                }
                prop_assert!(compared > 0, "the form of {:?} accepts no operands", function);
            }
        }
    }

    #[test]
    fn the_multiply_add_of_tiles_agrees_with_the_definition(values in prop::collection::vec(edge_or_random(), 32 * 3 * WARP_SIZE)) {
        let function = LaneFunction::plain(Operation::MultiplyAdd, Type::F32);
        for rows in values.as_chunks::<WARP_SIZE>().0.as_chunks::<3>().0 {
            let [a, b, c] = rows.map(|row| row.map(|value| value as u32));
            let defined = std::array::from_fn(|lane| evaluate(function, [rows[0][lane], rows[1][lane], rows[2][lane], 0]) as u32);
            for cpu in Cpu::all() {
                prop_assert_eq!(cpu.run(#[inline(always)] || multiply_add_singles(&a, &b, &c)), defined);
            }
        }
    }
}
