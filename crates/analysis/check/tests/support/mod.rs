//! Runs commands on the virtual GPU under the checker, with no program and no nvcc.

use std::cell::RefCell;
use std::rc::Rc;
use warpstep_agent_protocol::{Allocation, Command, MemoryKind};
use warpstep_check::{Checker, Options, Report};
use warpstep_gpu_interface::Pc;
use warpstep_interpreter::Stop;
use warpstep_virtual_gpu::{Limits, Machine, Manner};

pub fn allocate(address: u64, size: u64) -> Command {
    Command::Allocate { address, allocation: Allocation { size, kind: MemoryKind::Device, device: 0 } }
}

/// Checks the commands on the schedule that `seed` picks. They must not fault.
pub fn check(commands: &[Command], seed: Option<u64>) -> Report {
    let report = Rc::new(RefCell::new(Report::new(Options::default())));
    let execution = Manner { threads: 1, is_checked: true, seed, ..Manner::default() };
    let mut machine = Machine::new(1, Pc(1 << 45), execution).unwrap();
    machine.observer = Some(Box::new(Checker::new(report.clone())));
    for command in commands {
        machine.apply(command).unwrap();
        while machine.is_running() {
            if let Some(Stop::Fault(fault)) = machine.advance(Limits::default()) {
                panic!("{fault:?}");
            }
        }
    }
    report.replace(Report::new(Options::default()))
}
