//! On random small programs, the checker finds a race in just those arrays where a naive model does, on every schedule.

mod model;
mod program;
mod ptx;

use program::{BLOCKS, Program, WARPS_PER_BLOCK};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use warpstep_agent_protocol::{Allocation, Command, Launch, MemoryKind, Rows, arena};
use warpstep_check::{Checker, Options, Report};
use warpstep_gpu_interface::Pc;
use warpstep_virtual_gpu::{Limits, Machine, Manner, Stop};

const SCHEDULES: [Option<u64>; 4] = [None, Some(1), Some(2), Some(3)];

fn commands(program: &Program) -> Vec<Command> {
    let memory = arena::DEVICE.start;
    let workspace = memory + (1 << 20);
    let allocate = |address, size| Command::Allocate {
        address,
        allocation: Allocation { size, kind: MemoryKind::Device, device: 0 },
    };
    let half = (1 << 31) - program::threads(&program.library_barrier).len() as u64;
    let launch = Launch {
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
        Command::LoadModule { module: 0, fatbins: vec![ptx::of(program).into_bytes().into()] },
        Command::Instantiate { module: 0, device: 0 },
        allocate(memory, ptx::GLOBAL_BYTES as u64),
        allocate(workspace, 8),
        Command::Fill { to: Rows::single(memory, ptx::GLOBAL_BYTES as u64), value: 0 },
        Command::Write {
            address: memory + ptx::LIBRARY_BARRIER as u64,
            bytes: (half << 32 | half).to_le_bytes().to_vec().into(),
        },
        Command::Launch(launch),
    ]
}

/// The arrays in which the checker finds a race.
fn found(commands: &[Command], seed: Option<u64>) -> BTreeSet<usize> {
    let report = Rc::new(RefCell::new(Report::new(Options::default())));
    let manner = Manner { threads: 1, is_checked: true, seed, ..Manner::default() };
    let mut machine = Machine::new(1, Pc(1 << 45), manner).unwrap();
    machine.observer = Some(Box::new(Checker::new(report.clone())));
    commands.iter().for_each(|command| machine.apply(command).unwrap());
    while machine.is_running() {
        if let Some(Stop::Fault(fault)) = machine.advance(Limits::default()) {
            panic!("{fault:?}");
        }
    }
    let report = report.borrow();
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
            prop_assert_eq!(&found(&commands, seed), &expected, "with the seed {:?}", seed);
        }
    }
}
