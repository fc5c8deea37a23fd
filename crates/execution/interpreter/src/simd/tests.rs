use super::*;
use crate::storage::Storage;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use warpstep_ir::FrameSize;
use {Operation::*, Type::*};

fn edge_or_random() -> impl Strategy<Value = u64> {
    let singles = [0.0, -0.0, 1.5, f32::NAN, f32::INFINITY, 1e-40, -3e9].map(|value| u64::from(value.to_bits()));
    let doubles = [-0.0, 1.5, f64::NAN, f64::NEG_INFINITY, 1e-310].map(f64::to_bits);
    prop_oneof![any::<u64>(), 0..70u64, prop::sample::select([&singles[..], &doubles, &[u64::MAX]].concat())]
}

fn functions() -> Vec<Function> {
    let shared = [Move, Select, Add, Subtract, Multiply, MultiplyAdd, Divide, Negate, Absolute, Min, Max];
    let integer =
        [And, Or, Xor, Not, ShiftLeft, ShiftRight, Remainder, MultiplyWide, MultiplyHigh, Extract(32), Pack(32)];
    let types = [U16, S16, U32, S32, U64, S64, F32, F64];
    let mut all = Vec::new();
    for ty in types {
        let (own, comparisons) =
            if ty.is_float() { (&[SquareRoot, Reciprocal][..], 1..15) } else { (&integer[..], 1..7) };
        for operation in shared.iter().chain(own).copied().chain(comparisons.map(Compare)).chain(types.map(Convert)) {
            let truncating = Mode { rounding: Rounding::Zero, ..Mode::default() };
            all.extend([Mode::default(), truncating].map(|mode| Function { operation, ty, mode }));
        }
    }
    all
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
    #[test]
    fn simd_agrees_with_the_definition(values in prop::collection::vec(edge_or_random(), 128), mask in any::<u32>()) {
        let mut compared = 0;
        for function in functions() {
            let Function { operation, ty, .. } = function;
            let of = |bits, index| if bits == 64 { Reg::Wide(index) } else { Reg::Narrow(index) };
            let (to, bits, a, b, c) = match (operation, ty.bits()) {
                (Compare(_), n) => (Reg::Predicate(3), 1, n, n, of(n, 2)),
                (Select, n) => (of(n, 3), n, n, n, Reg::Predicate(2)),
                (Convert(from), n) => (of(n, 3), n, from.bits(), n, of(n, 2)),
                (ShiftLeft | ShiftRight, n) => (of(n, 3), n, n, 32, of(n, 2)),
                (MultiplyWide, n) => (of(64, 3), 64, n, n, of(64, 2)),
                (Extract(_), n) => (of(n, 3), n, 64, n, of(n, 2)),
                (Pack(_), _) => (of(64, 3), 64, 32, 32, of(32, 2)),
                (_, n) => (of(n, 3), n, n, n, of(n, 2)),
            };
            let compute = Compute { function, to, from: [of(a, 0), of(b, 1), c, c].map(Src::Reg) };
            let Some(fast) = specialised(compute) else { continue };
            let results = [fast, lane_by_lane(compute)].map(|code| {
                let mut storage = Storage::default();
                let end = FrameSize { predicates: 4, narrow: 4, wide: 4, stack: 0 };
                storage.enter(FrameSize::default(), end, !0);
                let mut registers = storage.frame(FrameSize::default(), end).0;
                for (register, row) in [of(a, 0), of(b, 1), c, to].into_iter().zip(values.chunks(32)) {
                    (0..32).for_each(|lane| registers.set(register, lane, row[lane]));
                }
                code(&mut registers, mask);
                let canonical = |value: u64| if ty == F64 && f64::from_bits(value).is_nan() { 1 } else { value };
                (0..32).map(|lane| canonical(registers.get(Src::Reg(to), lane)) << (64 - bits)).collect::<Vec<_>>()
            });
            prop_assert_eq!(&results[0], &results[1], "{:?}", function);
            compared += 1;
        }
        prop_assert!(compared > 150);
    }
}
