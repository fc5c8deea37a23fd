//! A property test: on random kernels, screening changes neither the findings nor the results, on any number of threads.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};
use std::cell::{Cell, RefCell};
use std::fmt::Write;
use std::rc::Rc;
use warpstep_agent_protocol::{Allocation, DeviceCommand, LaunchCommand, MemoryKind, arena};
use warpstep_check::{CheckOptions, CheckReport, Checker};
use warpstep_gpu_interface::Pc;
use warpstep_interpreter::{Compilation, LaunchStop};
use warpstep_virtual_gpu::{AdvanceOptions, ExecutionOptions, Machine};

const THREADS: u32 = 64;
const BLOCKS: u32 = 5;
/// The first two global arrays begin initialised, and the third does not.
const ARRAYS: u64 = 3;
const ARRAY_BYTES: u64 = 16 * (THREADS * BLOCKS) as u64;

#[derive(Debug, Clone)]
enum Step {
    /// Each thread uses the element whose index is `(own ^ flip) >> shift` plus `offset`, if the guard lets it.
    Access {
        opcode: &'static str,
        array: u64,
        flip: u32,
        shift: u32,
        offset: u32,
        guard: &'static str,
    },
    Other(&'static str),
}

fn step() -> impl Strategy<Value = Step> {
    let mostly = |usual: u32, others: &'static [u32]| prop_oneof![9 => Just(usual), 1 => select(others)];
    let opcodes = select(&["ld", "ld", "ld", "st", "st", "st", "ld", "st", "ld.nc", "red"][..]);
    let guards = prop_oneof![8 => Just(""), 1 => select(&["@%first", "@%even", "@%inner"][..])];
    let access = (opcodes, 0..ARRAYS + 2, mostly(0, &[1, 32, 64]), mostly(0, &[1, 6, 9]), mostly(0, &[1, 64]), guards);
    let rare = [
        "@%even ret;",
        "@%first bar.sync 0;",
        "shfl.sync.bfly.b32 %sum, %sum, 1, 31, -1;",
        "@%even shfl.sync.up.b32 %sum, %sum, 1, 0, -1;",
    ];
    prop_oneof![
        12 => access.prop_map(|(opcode, array, flip, shift, offset, guard)| Step::Access { opcode, array, flip, shift, offset, guard }),
        5 => Just(Step::Other("bar.sync 0;")),
        1 => select(rare.to_vec()).prop_map(Step::Other),
    ]
}

fn address_of(array: u64) -> u64 {
    arena::DEVICE.start + (array << 20)
}

/// Kernel 0 takes the steps, with elements of this size. Kernel 1 then copies the third array, which shows what is initialised.
fn module(steps: &[Step], size: u32) -> String {
    let head = "{ .reg .b32 %thread, %own, %index, %sum, %value; .reg .b64 %at; .reg .pred %first, %even, %inner;
        mov.u32 %thread, %tid.x; mov.u32 %own, %ctaid.x; setp.ne.u32 %inner, %own, 0; mad.lo.u32 %own, %own, 64, %thread;";
    let mut text = format!(
        ".version 8.0\n.target sm_80\n.address_size 64\n.file 1 \"test.cu\"\n.entry steps() {head}
        .shared .align 16 .b8 tile3[{0}]; .shared .align 16 .b8 tile4[{0}]; mov.u32 %sum, %own;
        setp.lt.u32 %first, %thread, 32; and.b32 %index, %thread, 1; setp.eq.u32 %even, %index, 0;
        mov.u64 %at, tile3; mad.wide.u32 %at, %thread, {size}, %at; st.shared.u{1} [%at], %own; bar.sync 0;\n",
        THREADS * size,
        8 * size
    );
    for (step, line) in steps.iter().zip(1..) {
        let _ = writeln!(text, ".loc 1 {line} 0");
        let &Step::Access { opcode, array, flip, shift, offset, guard } = step else {
            let _ = if let Step::Other(instruction) = step { writeln!(text, "{instruction}") } else { Ok(()) };
            continue;
        };
        let (space, own, start) = match array {
            ..ARRAYS => ("global", "%own", address_of(array).to_string()),
            _ => ("shared", "%thread", format!("tile{array}")),
        };
        let bits = 8 * size;
        let access = match opcode {
            "st" => format!("st.{space}.u{bits} [%at], %sum"),
            "red" if size == 4 => format!("red.{space}.add.u32 [%at], 3"),
            "ld.nc" if array < ARRAYS => {
                format!("ld.global.nc.u{bits} %value, [%at]; {guard} add.u32 %sum, %sum, %value")
            }
            _ => format!("ld.{space}.u{bits} %value, [%at]; {guard} add.u32 %sum, %sum, %value"),
        };
        let _ = writeln!(
            text,
            "xor.b32 %index, {own}, {flip}; shr.u32 %index, %index, {shift}; add.u32 %index, %index, {offset};
            mov.u64 %at, {start}; mad.wide.u32 %at, %index, {size}, %at; {guard} {access};"
        );
    }
    let (from, to) = (address_of(2), address_of(1));
    text + &format!(
        "ret; }}\n.entry copy() {head}\n.loc 1 100 0\nmad.wide.u32 %at, %own, {size}, {from}; ld.global.u8 %value, [%at];
        add.u32 %value, %value, 1; mad.wide.u32 %at, %own, 4, {to}; st.global.u32 [%at], %value; ret; }}"
    )
}

/// Returns the findings, the arrays, and how many launches of the steps have passed the screen.
fn check(ptx: &str, screens: bool, threads: usize, compilation: Compilation) -> (String, Vec<u8>, u32) {
    let report = Rc::new(RefCell::new(CheckReport::new(CheckOptions::default())));
    let options = ExecutionOptions { threads, is_checked: true, compilation, ..ExecutionOptions::default() };
    let mut machine = Machine::new(1, Pc(1 << 45), options).unwrap();
    machine.observer = Some(Box::new(Checker::new(report.clone())));
    let mut commands = vec![
        DeviceCommand::LoadModule { module: 0, fatbins: vec![ptx.as_bytes().to_vec().into()] },
        DeviceCommand::Instantiate { module: 0, device: 0 },
    ];
    let allocation = Allocation { size: ARRAY_BYTES, kind: MemoryKind::Device, device: 0 };
    commands.extend((0..ARRAYS).map(|array| DeviceCommand::Allocate { address: address_of(array), allocation }));
    let bytes: Vec<u8> = (0..ARRAY_BYTES).map(|index| (index * 7) as u8).collect();
    commands
        .extend((0..2).map(|array| DeviceCommand::Write { address: address_of(array), bytes: bytes.clone().into() }));
    commands.iter().for_each(|command| machine.apply(command).unwrap());

    let mut passes = 0;
    for kernel in [0, 0, 1] {
        let (grid, block) = ([BLOCKS, 1, 1], [THREADS, 1, 1]);
        let arguments = Vec::new().into();
        let launch = LaunchCommand {
            module: 0,
            device: 0,
            kernel,
            grid,
            block,
            cluster: None,
            workspace: 0,
            dynamic_shared: 0,
            arguments,
        };
        machine.apply(&DeviceCommand::Launch(launch)).unwrap();
        if screens && machine.can_screen() {
            machine.begin_screening();
        }
        while machine.is_running() {
            let is_screening = machine.is_screening();
            match machine.advance(AdvanceOptions::default()) {
                Some(LaunchStop::Fault(fault)) => {
                    assert!(!format!("{:?}", fault.cause).contains("Unsupported"), "{fault:?}");
                    machine.fail(&fault.cause)
                }
                Some(LaunchStop::Finished) => passes += u32::from(is_screening && kernel == 0),
                _ => {}
            }
        }
    }
    let mut memory = vec![0; (ARRAYS * ARRAY_BYTES) as usize];
    memory
        .chunks_mut(ARRAY_BYTES as usize)
        .zip(0..)
        .for_each(|(bytes, array)| machine.memory.read(address_of(array), bytes));
    let findings = format!("{:?}", report.borrow().findings);
    (findings, memory, passes)
}

#[test]
fn screening_changes_no_finding_and_no_result() {
    const CASES: u32 = 300;
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: CASES,
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let passes = Cell::new(0);
    let result = TestRunner::new(config).run(
        &(prop::collection::vec(step(), 1..10), select(&[1, 2, 4, 4][..])),
        |(steps, size)| {
            let ptx = module(&steps, size);
            let (findings, memory, _) = check(&ptx, false, 1, Compilation::Never);
            for (threads, compilation) in
                [(1, Compilation::Eagerly), (3, Compilation::Eagerly), (2, Compilation::Never)]
            {
                let screened = check(&ptx, true, threads, compilation);
                prop_assert_eq!(&screened.0, &findings, "on {} threads", threads);
                prop_assert!(screened.1 == memory, "the results differ on {} threads", threads);
                passes.set(passes.get() + screened.2);
            }
            Ok(())
        },
    );
    result.unwrap();
    let launches = 6 * CASES;
    assert!(
        (launches / 4..launches * 9 / 10).contains(&passes.get()),
        "{} of {launches} launches have passed",
        passes.get()
    );
}
