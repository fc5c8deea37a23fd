//! Holds compiled code to the interpreter. Both run the same random kernels, and must agree at every stop.

mod generate;

use super::{AdvanceOptions, ExecutionOptions, Machine};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use std::cell::RefCell;
use std::rc::Rc;
use warpstep_agent_protocol::{Allocation, DeviceCommand, LaunchCommand, MemoryKind, arena};
use warpstep_gpu_interface::{Activation, Pc, Space, StepGoal, Unavailable, lanes};
use warpstep_interpreter::{AccessEvent, Compilation, Grid, LaunchStop, Observer, ObserverInterest, WarpSite};

const BUFFER: u64 = arena::DEVICE.start;
/// Setting this environment variable runs that many kernels in each test.
const KERNELS: &str = "WARPSTEP_TEST_KERNELS";

/// Writes down the accesses to shared and global memory.
struct AccessLog(Rc<RefCell<Vec<String>>>);

impl Observer for AccessLog {
    fn interest(&self, _: &WarpSite<'_>) -> ObserverInterest {
        ObserverInterest { accesses: true, ..ObserverInterest::default() }
    }

    fn access(&mut self, site: &WarpSite<'_>, access: &AccessEvent<'_>) {
        if matches!(access.space, Space::Global | Space::Shared) {
            let positions: Vec<_> = site.positions().collect();
            self.0.borrow_mut().push(format!("{} {positions:?} {:x} {:?}", site.clock, site.lanes, access.offsets));
        }
    }
}

struct Run {
    machine: Machine,
    log: Rc<RefCell<Vec<String>>>,
}

impl Run {
    fn new(ptx: &str, contents: &[u8], options: ExecutionOptions) -> Run {
        let mut machine = Machine::new(1, Pc(1 << 45), options).unwrap();
        let log = Rc::default();
        machine.observer = options.is_checked.then(|| Box::new(AccessLog(Rc::clone(&log))) as _);
        let allocation = Allocation { size: generate::BUFFER, kind: MemoryKind::Device, device: 0 };
        for command in [
            DeviceCommand::LoadModule { module: 0, fatbins: vec![ptx.as_bytes().to_vec().into()] },
            DeviceCommand::Instantiate { module: 0, device: 0 },
            DeviceCommand::Allocate { address: BUFFER, allocation },
            DeviceCommand::Write { address: BUFFER, bytes: contents.to_vec().into() },
        ] {
            machine.apply(&command).unwrap_or_else(|error| panic!("{error}\n{ptx}"));
        }
        Run { machine, log }
    }

    fn buffer(&self) -> Vec<u8> {
        let mut bytes = vec![0; generate::BUFFER as usize];
        self.machine.memory.read(BUFFER, &mut bytes);
        bytes
    }
}

/// Compares the warps, and all registers of the first and last lane of each group in some of them.
fn compare_grids(defined: &Grid, compiled: &Grid, random: &mut TestRng) {
    let warps = defined.warps();
    assert_eq!(format!("{warps:?}"), format!("{:?}", compiled.warps()));
    for warp in warps.iter().filter(|_| random.next_u32().is_multiple_of(3)) {
        let ends = warp.groups.iter().flat_map(|group| [lanes(group.lanes).next(), lanes(group.lanes).last()]);
        for lane in ends.flatten().map(|lane| warp.id.lane(lane)) {
            assert_eq!(defined.call_stack(lane), compiled.call_stack(lane));
            for activation in (0..defined.call_stack(lane).len()).map(|depth| Activation { lane, depth }) {
                for name in defined.register_names(activation).iter().filter(|name| *name != "%raw") {
                    let bits = if name.starts_with("%h") { 0xFFFF } else { u64::MAX };
                    let [expected, found] =
                        [defined, compiled].map(|grid| grid.register(activation, name).map(|value| value & bits));
                    let may_differ = !defined.kernel.is_debugged && found == Err(Unavailable::Dead);
                    assert!(expected == found || may_differ, "{name} of {activation:?}: {expected:?}, not {found:?}");
                }
            }
        }
    }
}

/// Returns how many operations have run, and how many of those as compiled code.
fn compare_runs(number: u64, options: ExecutionOptions) -> [u64; 2] {
    let random = &mut TestRng::from_seed(RngAlgorithm::ChaCha, [number.to_le_bytes(); 4].as_flattened());
    let ptx = generate::module(random, !number.is_multiple_of(3));
    println!("kernel {number}:\n{ptx}");
    let contents: Vec<u8> = (0..generate::BUFFER)
        .map(|_| [0, 0x3F, 0xFF, random.next_u32() as u8][random.next_u32() as usize % 4])
        .collect();
    let mut runs = [Compilation::Never, Compilation::Eagerly]
        .map(|compilation| Run::new(&ptx, &contents, ExecutionOptions { compilation, ..options }));
    let block = [[64, 1, 1], [96, 1, 1], [16, 4, 1], [45, 1, 1]][number as usize % 4];
    for argument in [7u32, 7, random.next_u32() % 100, random.next_u32()] {
        let arguments = [&BUFFER.to_le_bytes()[..], &argument.to_le_bytes()].concat().into();
        let launch = LaunchCommand {
            module: 0,
            device: 0,
            kernel: 2,
            grid: [5, 1, 1],
            block,
            cluster: None,
            workspace: 0,
            dynamic_shared: 0,
            arguments,
        };
        runs.iter_mut().for_each(|run| run.machine.apply(&DeviceCommand::Launch(launch.clone())).unwrap());
        while let Some(grid) = &runs[0].machine.grid {
            let code = &grid.kernel.program.code;
            let pcs = [code[random.next_u32() as usize % code.len()].pc];
            let lane = grid.warps().iter().find_map(|warp| Some(warp.id.first_of(warp.groups.first()?.lanes)));
            let choice = if options.is_debugged { random.next_u32() % 12 } else { u32::MAX };
            let deadline = grid.clock() + 1 + u64::from(random.next_u32() % 1500);
            let stops = runs.each_mut().map(|Run { machine, .. }| {
                match (choice, lane, &mut machine.grid) {
                    (0, ..) => machine.set_breakpoints(&pcs),
                    (1..4, ..) => machine.set_breakpoints(&[]),
                    (4, Some(lane), Some(grid)) => grid.begin_step(lane, StepGoal::AnyOf(&pcs)),
                    _ => {}
                }
                let [deadline, soft_deadline] =
                    if choice.is_multiple_of(2) { [deadline, u64::MAX] } else { [u64::MAX, deadline] };
                machine.advance(AdvanceOptions { deadline, soft_deadline, ..AdvanceOptions::default() })
            });
            assert_eq!(format!("{:?}", stops[0]), format!("{:?}", stops[1]));
            assert_eq!(runs[0].machine.clock(), runs[1].machine.clock());
            assert!(runs[0].buffer() == runs[1].buffer(), "memory differs");
            assert!(runs[0].log.take() == runs[1].log.take(), "the accesses differ");
            if let [Some(defined), Some(compiled)] = runs.each_ref().map(|run| run.machine.grid.as_ref()) {
                compare_grids(defined, compiled, random);
            }
            if let Some(LaunchStop::Fault(fault)) = &stops[0] {
                assert!(!format!("{:?}", fault.cause).contains("Unsupported"), "{fault:?}");
                for run in &mut runs {
                    run.machine.fail(&fault.cause);
                    run.machine.apply(&DeviceCommand::Recover).unwrap();
                }
            }
        }
    }
    [runs[0].machine.clock(), runs[1].machine.compiled_operations]
}

fn compare_many(first: u64, options: ExecutionOptions) {
    let count = std::env::var(KERNELS).map_or(16, |count| count.parse().unwrap());
    let totals: Vec<_> =
        (first..first + count).map(|number| compare_runs(number, ExecutionOptions { threads: 1, ..options })).collect();
    let [all, compiled] = [0, 1].map(|which| totals.iter().map(|totals| totals[which]).sum::<u64>());
    println!("{compiled} of {all} operations ran as compiled code");
    assert!(compiled > all / 4);
}

#[test]
fn compiled_code_gives_the_same_results_and_faults() {
    compare_many(0, ExecutionOptions::default());
}

#[test]
fn compiled_code_stops_in_the_same_state_for_a_debugger() {
    compare_many(1 << 20, ExecutionOptions { is_debugged: true, ..ExecutionOptions::default() });
}

#[test]
fn compiled_code_follows_a_seed() {
    compare_many(2 << 20, ExecutionOptions { is_debugged: true, seed: Some(5), ..ExecutionOptions::default() });
}

#[test]
fn compiled_code_shows_an_observer_the_same_accesses() {
    compare_many(3 << 20, ExecutionOptions { is_checked: true, ..ExecutionOptions::default() });
    compare_many(4 << 20, ExecutionOptions { is_checked: true, is_debugged: true, ..ExecutionOptions::default() });
}
