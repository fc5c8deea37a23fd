//! A property test: on random small programs and on every schedule, the checker finds a race in exactly those arrays
//! in which a naive happens-before model does.

mod model;
mod program;
mod ptx;
#[path = "../support/mod.rs"]
mod support;

use program::{BLOCKS, RandomProgram, WARPS_PER_BLOCK};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::collections::BTreeSet;
use support::allocate;
use warpstep_agent_protocol::{DeviceCommand, LaunchCommand, Rows, arena};

const SCHEDULES: [Option<u64>; 4] = [None, Some(1), Some(2), Some(3)];

fn commands(program: &RandomProgram) -> Vec<DeviceCommand> {
    let memory = arena::DEVICE.start;
    let workspace = memory + (1 << 20);
    let barrier_count = (1 << 31) - program::threads(&program.library_barrier).len() as u64;
    let launch = LaunchCommand {
        module: 0,
        device: 0,
        kernel: 0,
        grid: [BLOCKS as u32, 1, 1],
        block: [32 * WARPS_PER_BLOCK as u32, 1, 1],
        cluster: program.has_clusters.then_some([program.cluster_size() as u32, 1, 1]),
        workspace,
        dynamic_shared: 0,
        arguments: memory.to_le_bytes().to_vec().into(),
    };
    vec![
        DeviceCommand::LoadModule { module: 0, fatbins: vec![ptx::generate(program).into_bytes().into()] },
        DeviceCommand::Instantiate { module: 0, device: 0 },
        allocate(memory, ptx::GLOBAL_BYTES as u64),
        allocate(workspace, 8),
        DeviceCommand::Fill { to: Rows::single(memory, ptx::GLOBAL_BYTES as u64), value: 0 },
        DeviceCommand::Write {
            address: memory + ptx::LIBRARY_BARRIER as u64,
            bytes: (barrier_count << 32 | barrier_count).to_le_bytes().to_vec().into(),
        },
        DeviceCommand::Launch(launch),
    ]
}

/// The arrays in which the checker finds a race.
fn arrays_with_races(commands: &[DeviceCommand], seed: Option<u64>) -> BTreeSet<usize> {
    let report = support::check(commands, seed);
    assert_eq!(report.gaps, [""; 0]);
    // Nothing clears the counters in shared memory.
    let races = report.findings.iter().filter(|finding| finding.kind != "uninitialised");
    races
        .map(|finding| {
            assert_eq!(finding.kind, "race", "{finding:?}");
            finding.sides[0].stack[0].line.unwrap() as usize - 1
        })
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 600,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]
    #[test]
    fn the_verdict_is_that_of_the_model_on_every_schedule(program in program::program()) {
        let expected = model::races(&program);
        let commands = commands(&program);
        for seed in SCHEDULES {
            prop_assert_eq!(&arrays_with_races(&commands, seed), &expected, "with the seed {:?}", seed);
        }
    }
}
