//! Freed memory goes back to the system, and its neighbours keep their bytes.

use warpstep_agent_protocol::{Allocation, DeviceCommand, MemoryKind, Rows, arena};
use warpstep_gpu_interface::{AllocationKind, Owner, Pc, RegionKind};
use warpstep_virtual_gpu::{ExecutionOptions, Machine, PAGE};

fn machine() -> Machine {
    Machine::new(1, Pc(1 << 45), ExecutionOptions::default()).unwrap()
}

/// Fills the allocation with sevens.
fn allocate(machine: &mut Machine, address: u64, size: u64) {
    let allocation = Allocation { size, kind: MemoryKind::Device, device: 0 };
    machine.apply(&DeviceCommand::Allocate { address, allocation }).unwrap();
    machine.apply(&DeviceCommand::Fill { to: Rows::single(address, size), value: 7 }).unwrap();
}

#[test]
fn a_page_goes_back_with_the_last_allocation_in_it() {
    // The second shares a page with each of the others.
    let blocks =
        [(512, 100), (1024, 2 * PAGE), (2 * PAGE + 2048, 100)].map(|(at, size)| (arena::DEVICE.start + at, size));
    for order in [[0, 1, 2], [1, 0, 2], [2, 0, 1]] {
        let mut machine = machine();
        blocks.into_iter().for_each(|(address, size)| allocate(&mut machine, address, size));
        for (turn, freed) in order.into_iter().enumerate() {
            machine.apply(&DeviceCommand::Free { address: blocks[freed].0 }).unwrap();
            for (address, size) in order[turn + 1..].iter().map(|&live| blocks[live]) {
                let mut bytes = vec![0; size as usize];
                machine.memory.read(address, &mut bytes);
                assert!(bytes.iter().all(|&byte| byte == 7), "{order:?}");
            }
        }
        assert_eq!(machine.arena().touched(arena::DEVICE).next(), None, "{order:?}");
    }
}

#[test]
fn an_overrun_into_reused_addresses_is_no_use_after_a_free() {
    let mut machine = machine();
    let address = arena::DEVICE.start;
    let allocation = |is_freed| Owner::Unnamed(RegionKind::Allocation { kind: AllocationKind::Device, is_freed });
    let meant_for = |machine: &Machine| machine.memory.nearest(address + 100, !0).unwrap().owner;
    allocate(&mut machine, address, 1000);
    machine.apply(&DeviceCommand::Free { address }).unwrap();
    assert_eq!(meant_for(&machine), allocation(true));
    allocate(&mut machine, address, 100);
    assert_eq!(meant_for(&machine), allocation(false));
}
