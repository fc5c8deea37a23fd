//! Host memory that the program has registered. Once a kernel may use it, its pages move into the arena. They have a
//! second address there, for which the host's own is an alias. Under a check it has that address from the start.

use super::host_memory::HostRange;
use super::{CudaState, LockedState};
use crate::process::CudaResult;
use crate::virtual_device::protection;
use std::ops::Range;
use warpstep_agent_protocol::protection::RegisteredEnd;
use warpstep_agent_protocol::{Allocation, CudaError, DeviceCommand, MemoryKind, Rows};
use warpstep_system::memory::page_size;

#[derive(Clone, Copy)]
pub struct Registration {
    range: HostRange,
    /// Whether the program has said that kernels will use it.
    is_for_kernels: bool,
    place: Option<ArenaPlace>,
    is_mapped: bool,
}

#[derive(Clone, Copy)]
struct ArenaPlace {
    /// The start of the addresses that are reserved for the pages, which need not be at a page boundary.
    reserved: u64,
    /// The device address of the first registered byte.
    start: u64,
    /// The start and end of the host's pages that can be protected.
    watched: (u64, u64),
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

/// Returns the pages around the top of this thread's stack, which change while they would be moved.
fn active_stack_pages() -> Range<u64> {
    const STACK_BYTES: u64 = 16 << 10;
    let local = 0u8;
    let here = &raw const local as u64;
    (here - STACK_BYTES) / page_size() * page_size()..here.next_multiple_of(page_size())
}

impl CudaState {
    pub fn register(&mut self, range: HostRange, is_for_kernels: bool) -> CudaResult {
        if self.registrations.values().any(|other| overlap(&range.bytes(), &other.range.bytes())) {
            return Err(CudaError::HostMemoryAlreadyRegistered);
        }
        let place =
            (self.protects_pages && self.memory.is_host_memory_mapped).then(|| self.place(range)).transpose()?;
        self.registrations.insert(range.bytes().start, Registration { range, is_for_kernels, place, is_mapped: false });
        Ok(())
    }

    fn place(&mut self, range: HostRange) -> CudaResult<ArenaPlace> {
        let Range { start, end } = range.bytes();
        let pages = range.pages();
        let (reserved, allocation) = self.reserve(pages.end - pages.start + page_size(), MemoryKind::Pinned)?;
        let in_arena = reserved.next_multiple_of(page_size()) + start % page_size();
        self.commit(in_arena, Allocation { size: end - start, ..allocation }, None);
        let watched = if self.protects_pages { protection::registered::add(range, in_arena) } else { 0..0 };
        Ok(ArenaPlace { reserved, start: in_arena, watched: (watched.start, watched.end) })
    }

    /// Describes one end of a copy for a check, if it is registered memory.
    pub(super) fn registered_end(&self, rows: Rows) -> Option<RegisteredEnd> {
        let start = self.registered_range(rows.address).filter(|_| self.protects_pages)?.start;
        let place = self.registrations[&start].place?;
        let shares_pages = rows.address < place.watched.0 || rows.address + rows.span()? > place.watched.1;
        Some(RegisteredEnd { rows: Rows { address: place.start + (rows.address - start), ..rows }, shares_pages })
    }

    pub fn registered_range(&self, address: u64) -> Option<Range<u64>> {
        let (_, registration) = self.registrations.range(..=address).next_back()?;
        Some(registration.range.bytes()).filter(|bytes| bytes.contains(&address))
    }

    /// Returns the device address of registered, pinned or managed memory.
    pub fn device_address(&mut self, address: u64) -> CudaResult<u64> {
        let in_arena = self.arena_address(address)?;
        let allocation = self.allocation_containing(in_arena, 1).filter(|(_, found)| found.kind != MemoryKind::Device);
        allocation.and(Some(address)).ok_or(CudaError::InvalidValue)
    }

    /// Returns where registered memory is in the arena. Any other address stays as it is.
    pub fn arena_address(&mut self, address: u64) -> CudaResult<u64> {
        let Some(Range { start, .. }) = self.registered_range(address) else { return Ok(address) };
        let Registration { range, place, is_mapped, .. } = self.registrations[&start];
        let place = place.filter(|_| is_mapped).map_or_else(|| self.map_for_device(range, place), Ok)?;
        Ok(place.start + (address - start))
    }

    /// Maps the registered memory that a launch may use. If that fails, the kernel's access faults. A range that shares
    /// its pages with other data is only mapped if an argument points into it, since moving pages can disturb other threads.
    pub(super) fn map_arguments(&mut self, arguments: &[u8]) {
        let unmapped = self.registrations.values().filter(|registration| !registration.is_mapped);
        let is_wanted = |Registration { range, is_for_kernels, .. }: &&Registration| {
            let mut words = arguments.as_chunks().0.iter().copied().map(u64::from_le_bytes);
            *is_for_kernels || range.pages() == range.bytes() || words.any(|word| range.bytes().contains(&word))
        };
        let starts: Vec<_> = unmapped.filter(is_wanted).map(|registration| registration.range.bytes().start).collect();
        starts.into_iter().for_each(|start| _ = self.arena_address(start));
    }

    fn map_for_device(&mut self, range: HostRange, place: Option<ArenaPlace>) -> CudaResult<ArenaPlace> {
        let Range { start, end } = range.bytes();
        let pages = range.pages();
        let mapped = self.registrations.values().filter(|other| other.is_mapped);
        if mapped.map(|other| other.range.pages()).chain([active_stack_pages()]).any(|other| overlap(&pages, &other)) {
            return Err(self.unsupported(
                "mapping registered memory that shares a page with other such memory or with the top of the stack",
            ));
        }
        let place = place.map_or_else(|| self.place(range), Ok)?;
        let in_arena = self.protects_pages.then(|| place.start..place.start + (end - start));
        protection::with_open(in_arena, || range.move_to_arena(&self.arena, place.start / page_size() * page_size()))?;
        self.command(DeviceCommand::Alias { host: start, address: place.start });
        self.registrations
            .insert(start, Registration { range, is_for_kernels: true, place: Some(place), is_mapped: true });
        Ok(place)
    }
}

impl LockedState<'_> {
    pub fn unregister(&mut self, address: u64) -> CudaResult {
        let Some(Registration { range, place, is_mapped, .. }) = self.registrations.remove(&address) else {
            let is_known = address == 0
                || self.registered_range(address).is_some()
                || self.allocation_containing(address, 1).is_some();
            return Err(if is_known { CudaError::InvalidValue } else { CudaError::HostMemoryNotRegistered });
        };
        let result = self.wait_for_device();
        let Some(place) = place else { return result };
        protection::registered::remove(place.start);
        if is_mapped {
            range.move_to_private_memory()?;
        }
        self.release(place.start, None);
        self.memory.host_addresses.free(place.reserved);
        result
    }
}
