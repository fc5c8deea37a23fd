//! Compares every fast form with the one-lane definition: each entry of the table, with each kind of operand that it
//! accepts, on each kind of SIMD that this processor has.

use super::forms::{self, Build, FORMS};
use super::rows::{RowFunction, RowRequest};
use super::{Cpu, lane_by_lane, rounded};
use crate::storage::WarpStorage;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use warpstep_gpu_interface::{Mask, WARP_SIZE};
use warpstep_ir::{ArithmeticMode, Compute, FrameSize, LaneFunction, Operation, Reg, Rounding, Src, Type};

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

/// Every mode that lowering gives to a float operation, and more.
fn modes() -> impl Iterator<Item = ArithmeticMode> {
    let with_rounding = |rounding| {
        let plain = ArithmeticMode { rounding, ..ArithmeticMode::default() };
        [
            plain,
            ArithmeticMode { flush_to_zero: true, ..plain },
            ArithmeticMode { flush_to_zero: true, approximate: true, ..plain },
            ArithmeticMode { saturate: true, ..plain },
            ArithmeticMode { relu: true, ..plain },
            ArithmeticMode { finite: true, ..plain },
        ]
    };
    [Rounding::Nearest, Rounding::Zero, Rounding::Down, Rounding::Up].into_iter().flat_map(with_rounding)
}

/// Bits that are ordinary numbers, ties or the ends of a range, in one of the formats.
fn floats() -> impl Strategy<Value = u64> {
    let edges = [
        0,
        1,
        0x7F_FFFF,
        0x80_0000,
        0x80_0001,
        0x3F7F_FFFF,
        0x3F80_0000,
        0x7F7F_FFFF,
        0x7F80_0000,
        0x477F_F000,
        0x4F00_0000,
    ];
    let half_edges = [0x3FF, 0x400, 0x3BFF, 0x3C00, 0x7BFF, 0x7C00, 0x7F7F, 0x7F80, 0x80, 0x3F7F];
    let signed = (prop::sample::select([&edges[..], &half_edges].concat()), 0..4u64);
    prop_oneof![
        any::<u64>(),
        signed.prop_map(|(bits, signs)| bits
            | (signs & 1) << 31
            | (signs & 2) << 14 & if bits >> 16 == 0 { !0 } else { 0 }),
        (-200f32..200.0).prop_map(|value| value.to_bits().into()),
        (-2f32..2.0).prop_map(|value| u64::from(value.to_bits()) & !0xFFF),
        (-1e5f64..1e5).prop_map(f64::to_bits),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3, max_shrink_iters: 0, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_rounded_forms_agree_with_the_definition(values in prop::collection::vec(floats(), 4096)) {
        use {Operation::*, Type::*};
        let types = [F16, Bf16, F32, F64, S8, U8, S16, U16, S32, U32];
        let arithmetic = [Add, Subtract, Multiply, MultiplyAdd, Divide, Reciprocal, SquareRoot, ReciprocalSquareRoot, Negate, Absolute];
        let others = [Min, Max, RoundToIntegral, Exp2, Log2, Sine, Cosine, Tanh, Compare(1), Compare(5), Compare(11), Compare(8)];
        let storages: Vec<_> = values.windows(4 * WARP_SIZE).step_by(29).map(storage_with).collect();
        let mut inputs = storages.iter().cycle();
        for operation in arithmetic.into_iter().chain(others).chain(types.map(Convert)) {
            for function in types.into_iter().flat_map(|ty| modes().map(move |mode| LaneFunction { operation, ty, mode })) {
                let source = |index| Src::Reg(if operation == Convert(F64) { Reg::Wide(index) } else { Reg::Narrow(index) });
                let to = if let Compare(_) = operation { Reg::Predicate(3) } else { Reg::Narrow(3) };
                let compute = Compute { function, to, from: [source(0), source(1), source(2), Src::Constant(0)] };
                for fast in Cpu::all().into_iter().filter_map(|cpu| rounded::build(RowRequest { compute, cpu })) {
                    let storage = inputs.next().unwrap();
                    let [fast, defined] = [fast, lane_by_lane(compute)].map(|code| results(&code, compute, storage.clone(), !0));
                    for lane in (0..WARP_SIZE).filter(|&lane| fast[lane] != defined[lane]) {
                        let operands = [0, 1, 2].map(|index| storage.value(FrameSize::default(), source(index).register().unwrap(), lane));
                        prop_assert_eq!(fast[lane], defined[lane], "{:?} of {:x?}", function, operands);
                    }
                }
            }
        }
    }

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
}
