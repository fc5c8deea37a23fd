//! Allocates device, pinned and managed memory. The agent chooses the addresses, so an allocation does not wait.

use super::CudaState;
use super::thread::CURRENT_DEVICE;
use crate::process::{CudaResult, give_up};
use std::collections::{BTreeMap, BTreeSet};
use warpstep_agent_protocol::{
    AddressAllocator, AgentQuery, Allocation, CudaError, DeviceCommand, FailedOperation, MemoryKind, arena, limits,
};

const ALIGNMENT: u64 = 512;

pub struct Allocations {
    pub(super) live: BTreeMap<u64, Allocation>,
    device_addresses: AddressAllocator,
    pub(super) host_addresses: AddressAllocator,
    /// The addresses of graphs' allocation nodes. Each stays reserved when freed, as the graph may run again.
    pub(super) owned_by_graphs: BTreeSet<u64>,
    /// This is false if something else, such as ThreadSanitizer, occupies the addresses of pinned and managed memory.
    is_host_memory_mapped: bool,
}

impl Allocations {
    pub fn new(is_host_memory_mapped: bool) -> Allocations {
        Allocations {
            live: BTreeMap::new(),
            device_addresses: AddressAllocator::new(arena::DEVICE),
            host_addresses: AddressAllocator::new(arena::PINNED_AND_MANAGED),
            owned_by_graphs: BTreeSet::new(),
            is_host_memory_mapped,
        }
    }

    fn addresses(&mut self, kind: MemoryKind) -> &mut AddressAllocator {
        if kind == MemoryKind::Device { &mut self.device_addresses } else { &mut self.host_addresses }
    }

    /// Ends the program if host code should be able to access this address, but cannot.
    pub(super) fn require_mapped(&self, address: u64) {
        if !self.is_host_memory_mapped && arena::HOST_VISIBLE.contains(&address) {
            give_up(
                "the addresses of pinned and managed memory are taken in this process, as by ThreadSanitizer; \
                 build without -fsanitize=thread",
            );
        }
    }

    pub fn on_device(&self, device: u32) -> Vec<u64> {
        self.live.iter().filter(|(_, allocation)| allocation.device == device).map(|(&address, _)| address).collect()
    }
}

impl CudaState {
    /// An empty allocation has the null address.
    pub fn allocate(&mut self, size: u64, kind: MemoryKind) -> CudaResult<u64> {
        if size == 0 {
            return Ok(0);
        }
        let (address, allocation) = self.reserve(size, kind)?;
        self.commit(address, allocation);
        Ok(address)
    }

    /// Allocates rows of device memory, and returns their address and pitch.
    pub fn allocate_pitched(&mut self, width: u64, height: u64) -> CudaResult<(u64, u64)> {
        let pitch = width.checked_next_multiple_of(ALIGNMENT).ok_or(CudaError::MemoryAllocation)?;
        Ok((self.allocate(pitch.saturating_mul(height), MemoryKind::Device)?, pitch))
    }

    /// Chooses an address, which becomes valid at [`CudaState::commit`].
    pub(super) fn reserve(&mut self, size: u64, kind: MemoryKind) -> CudaResult<(u64, Allocation)> {
        if kind == MemoryKind::Device && size > limits::MEMORY.saturating_sub(self.device().used_memory) {
            return Err(CudaError::MemoryAllocation);
        }
        let address = self.memory.addresses(kind).allocate(size, ALIGNMENT).ok_or(CudaError::MemoryAllocation)?;
        Ok((address, Allocation { size, kind, device: CURRENT_DEVICE.get() }))
    }

    pub(super) fn commit(&mut self, address: u64, allocation: Allocation) {
        self.memory.require_mapped(address);
        if self.memory.live.insert(address, allocation).is_none() && allocation.kind == MemoryKind::Device {
            self.devices[allocation.device as usize].used_memory += allocation.size;
        }
        self.command(DeviceCommand::Allocate { address, allocation });
    }

    /// Frees an allocation without any of the checks of [`CudaState::free`].
    pub fn release(&mut self, address: u64) {
        let Some(allocation) = self.memory.live.remove(&address) else { return };
        if !self.memory.owned_by_graphs.contains(&address) {
            self.memory.addresses(allocation.kind).free(address);
        }
        self.command(DeviceCommand::Free { address });
        if allocation.kind == MemoryKind::Device {
            self.devices[allocation.device as usize].used_memory -= allocation.size;
        } else {
            // Freeing clears whole pages. That must be over before the host writes to a new allocation in one of them.
            self.transport.query::<()>(AgentQuery::Ready);
        }
    }

    /// Calls `wait`, and then frees an allocation. Pinned memory has a function of its own in CUDA, hence `is_pinned`.
    pub fn free(&mut self, address: u64, is_pinned: bool, wait: fn(&mut CudaState) -> CudaResult) -> CudaResult {
        if address == 0 {
            return Ok(());
        }
        wait(self)?;
        if self.memory.live.get(&address).is_none_or(|found| (found.kind == MemoryKind::Pinned) != is_pinned) {
            return self.fail(FailedOperation::Free(address), CudaError::InvalidValue);
        }
        self.release(address);
        Ok(())
    }

    /// Returns the allocation or variable that contains all `size` bytes at `address`, with its start.
    pub fn allocation_containing(&self, address: u64, size: u64) -> Option<(u64, Allocation)> {
        let allocation = self.memory.live.range(..=address).next_back().map(|(&start, &found)| (start, found));
        let kind = if arena::HOST_VISIBLE.contains(&address) { MemoryKind::Managed } else { MemoryKind::Device };
        let variables = self.devices.iter().zip(0..).filter_map(|(state, device)| {
            let (&start, &size) = state.variables.range(..=address).next_back()?;
            Some((start, Allocation { size, kind, device }))
        });
        let contains = |(start, found): &(u64, Allocation)| (address - start).saturating_add(size) <= found.size;
        allocation.into_iter().chain(variables).find(contains)
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake_gpu::commands_of;
    use super::*;

    #[test]
    fn only_device_memory_counts_against_the_device() {
        commands_of(|state| {
            let all = state.allocate(limits::MEMORY, MemoryKind::Device).unwrap();
            assert_eq!(state.allocate(1, MemoryKind::Device), Err(CudaError::MemoryAllocation));
            assert!(state.allocate(1, MemoryKind::Managed).is_ok());
            state.free(all, false, CudaState::wait_for_device).unwrap();
            assert_eq!(state.device().used_memory, 0);
        });
    }

    #[test]
    fn memory_is_freed_once_from_its_start_and_by_the_right_function() {
        let commands = commands_of(|state| {
            let pinned = state.allocate(100, MemoryKind::Pinned).unwrap();
            let mut free = |address, is_pinned| state.free(address, is_pinned, CudaState::wait_for_device).is_ok();
            assert!(free(0, true) && !free(pinned + 1, true) && !free(pinned, false));
            assert!(free(pinned, true) && !free(pinned, true));
        });
        assert!(matches!(commands[..], [DeviceCommand::Allocate { .. }, DeviceCommand::Free { .. }]), "{commands:?}");
    }
}
