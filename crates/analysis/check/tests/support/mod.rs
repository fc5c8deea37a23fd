//! Runs commands on the virtual GPU under the checker, with no program and no nvcc.

use std::cell::RefCell;
use std::rc::Rc;
use warpstep_agent_protocol::{Allocation, DeviceCommand, MemoryKind};
use warpstep_check::{CheckOptions, CheckReport, Checker};
use warpstep_gpu_interface::Pc;
use warpstep_interpreter::LaunchStop;
use warpstep_virtual_gpu::{AdvanceOptions, ExecutionOptions, Machine};

pub fn allocate(address: u64, size: u64) -> DeviceCommand {
    DeviceCommand::Allocate { address, allocation: Allocation { size, kind: MemoryKind::Device, device: 0 } }
}

/// Checks the commands on the schedule that `seed` picks. They must not fault.
pub fn check(commands: &[DeviceCommand], seed: Option<u64>) -> CheckReport {
    let report = Rc::new(RefCell::new(CheckReport::new(CheckOptions::default())));
    let execution = ExecutionOptions { threads: 1, is_checked: true, seed, ..ExecutionOptions::default() };
    let mut machine = Machine::new(1, Pc(1 << 45), execution).unwrap();
    machine.observer = Some(Box::new(Checker::new(report.clone())));
    for command in commands {
        machine.apply(command).unwrap();
        while machine.is_running() {
            if let Some(LaunchStop::Fault(fault)) = machine.advance(AdvanceOptions::default()) {
                panic!("{fault:?}");
            }
        }
    }
    report.replace(CheckReport::new(CheckOptions::default()))
}
