//! Host memory that the program has registered. Asking for its device pointer, or passing its own address to a kernel,
//! moves its pages into the arena, where they have a second address.

use super::host_memory::{HostRange, PAGE};
use super::{CudaState, LockedState};
use crate::process::CudaResult;
use std::ops::Range;
use warpstep_agent_protocol::{Allocation, CudaError, DeviceCommand, MemoryKind};

#[derive(Clone, Copy)]
pub struct Registration {
    range: HostRange,
    mapping: Option<DeviceMapping>,
}

#[derive(Clone, Copy)]
struct DeviceMapping {
    /// The start of the addresses that are reserved for the pages, which need not be at a page boundary.
    reserved: u64,
    /// The device address of the first registered byte.
    start: u64,
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

/// Returns the pages around the top of this thread's stack, which change while they would be moved.
fn active_stack_pages() -> Range<u64> {
    let local = 0u8;
    let here = &raw const local as u64;
    (here - 4 * PAGE) / PAGE * PAGE..here.next_multiple_of(PAGE)
}

impl CudaState {
    pub fn register(&mut self, range: HostRange) -> CudaResult {
        if self.registrations.values().any(|other| overlap(&range.bytes(), &other.range.bytes())) {
            return Err(CudaError::HostMemoryAlreadyRegistered);
        }
        self.registrations.insert(range.bytes().start, Registration { range, mapping: None });
        Ok(())
    }

    pub fn registered_range(&self, address: u64) -> Option<Range<u64>> {
        let (_, registration) = self.registrations.range(..=address).next_back()?;
        Some(registration.range.bytes()).filter(|bytes| bytes.contains(&address))
    }

    /// Returns the device address of registered, pinned or managed memory.
    pub fn device_address(&mut self, address: u64) -> CudaResult<u64> {
        let Some(Range { start, .. }) = self.registered_range(address) else {
            let allocation =
                self.allocation_containing(address, 1).filter(|(_, found)| found.kind != MemoryKind::Device);
            return allocation.and(Some(address)).ok_or(CudaError::InvalidValue);
        };
        let Registration { range, mapping } = self.registrations[&start];
        let mapping = mapping.map_or_else(|| self.map_for_device(range), Ok)?;
        Ok(mapping.start + (address - start))
    }

    /// Maps the registered memory that a launch's arguments point into. If that fails, the kernel's access faults.
    pub(super) fn map_arguments(&mut self, arguments: &[u8]) {
        for word in arguments.as_chunks().0.iter().copied().map(u64::from_le_bytes) {
            if self.registered_range(word).is_some() {
                let _ = self.device_address(word);
            }
        }
    }

    fn map_for_device(&mut self, range: HostRange) -> CudaResult<DeviceMapping> {
        let Range { start, end } = range.bytes();
        let pages = range.pages();
        let mapped = self.registrations.values().filter(|other| other.mapping.is_some());
        if mapped.map(|other| other.range.pages()).chain([active_stack_pages()]).any(|other| overlap(&pages, &other)) {
            return Err(self.unsupported(
                "mapping registered memory that shares a page with other such memory or with the top of the stack",
            ));
        }
        let (reserved, allocation) = self.reserve(pages.end - pages.start + PAGE, MemoryKind::Pinned)?;
        let first_page = reserved.next_multiple_of(PAGE);
        range.move_to_arena(&self.arena, first_page)?;
        let mapping = DeviceMapping { reserved, start: first_page + start % PAGE };
        self.commit(mapping.start, Allocation { size: end - start, ..allocation }, None);
        self.command(DeviceCommand::Alias { host: start, address: mapping.start });
        self.registrations.insert(start, Registration { range, mapping: Some(mapping) });
        Ok(mapping)
    }
}

impl LockedState<'_> {
    pub fn unregister(&mut self, address: u64) -> CudaResult {
        let Some(Registration { range, mapping }) = self.registrations.remove(&address) else {
            let is_known = self.registered_range(address).is_some() || self.allocation_containing(address, 1).is_some();
            return Err(if is_known { CudaError::InvalidValue } else { CudaError::HostMemoryNotRegistered });
        };
        let Some(mapping) = mapping else { return Ok(()) };
        let result = self.wait_for_device();
        range.move_to_private_memory()?;
        self.release(mapping.start, None);
        self.memory.host_addresses.free(mapping.reserved);
        result
    }
}
