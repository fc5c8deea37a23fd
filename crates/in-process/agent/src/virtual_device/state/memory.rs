//! Allocates device, pinned and managed memory. The agent chooses the addresses, so an allocation does not wait.

use super::thread::{CURRENT_CONTEXT, CURRENT_DEVICE};
use super::{CudaState, LockedState};
use crate::process::{CudaResult, give_up};
use std::collections::{BTreeMap, BTreeSet};
use warpstep_agent_protocol::{
    AddressAllocator, AgentQuery, Allocation, CudaError, DeviceCommand, FailedOperation, MemoryKind, StreamId,
    StreamWork, arena, limits,
};
use warpstep_system::memory::page_size;

const ALIGNMENT: u64 = 512;
/// Frees in streams are let catch up after this many bytes, long before the quarantine gives their addresses out again.
const MAX_QUEUED_FREES: u64 = 1 << 30;

pub struct Allocations {
    pub(super) live: BTreeMap<u64, Allocation>,
    device_addresses: AddressAllocator,
    pub(super) host_addresses: AddressAllocator,
    /// The addresses and sizes of graphs' allocation nodes. Each stays reserved when freed, as the graph may run again.
    pub(super) owned_by_graphs: BTreeMap<u64, u64>,
    /// This is false if something else, such as ThreadSanitizer, occupies the addresses of pinned and managed memory.
    pub(super) is_host_memory_mapped: bool,
    /// Whether the program has ever had such memory.
    pub(super) has_host_memory: bool,
    /// The flags with which pinned memory was allocated, where they are not 0.
    pub host_flags: BTreeMap<u64, u32>,
    /// The pool of each allocation that is from one.
    pub pooled: BTreeMap<u64, u64>,
    /// The allocations for which a copy or fill without a stream always waits.
    pub synchronous: BTreeSet<u64>,
    /// Whether memory that is allocated during a capture exists at once and outlasts the graph, as with PyTorch's own
    /// allocator. The set has that memory, with whether the program has freed it.
    pub keeps_captured: bool,
    pub(super) kept_for_graphs: BTreeMap<u64, bool>,
    queued_frees: u64,
}

impl Allocations {
    pub fn new(is_host_memory_mapped: bool) -> Allocations {
        Allocations {
            live: BTreeMap::new(),
            device_addresses: AddressAllocator::new(arena::DEVICE),
            host_addresses: AddressAllocator::new(arena::PINNED_AND_MANAGED),
            owned_by_graphs: BTreeMap::new(),
            is_host_memory_mapped,
            has_host_memory: false,
            host_flags: BTreeMap::new(),
            pooled: BTreeMap::new(),
            synchronous: BTreeSet::new(),
            keeps_captured: false,
            kept_for_graphs: BTreeMap::new(),
            queued_frees: 0,
        }
    }

    pub(super) fn addresses(&mut self, kind: MemoryKind) -> &mut AddressAllocator {
        if kind == MemoryKind::Device { &mut self.device_addresses } else { &mut self.host_addresses }
    }

    /// Ends the program if host code should be able to access this address, but cannot.
    pub(super) fn require_mapped(&mut self, address: u64) {
        self.has_host_memory |= arena::HOST_VISIBLE.contains(&address);
        if !self.is_host_memory_mapped && arena::HOST_VISIBLE.contains(&address) {
            give_up(
                "the addresses of pinned and managed memory are taken in this process, as by ThreadSanitizer; \
                 build without -fsanitize=thread",
            );
        }
    }

    pub fn is_owned_by_graph(&self, address: u64) -> bool {
        self.owned_by_graphs.range(..=address).next_back().is_some_and(|(start, &size)| address - start < size)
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
        self.commit(address, allocation, None);
        self.contexts
            .created
            .entry(CURRENT_CONTEXT.get())
            .and_modify(|context| _ = context.allocations.insert(address));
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
        // Protecting the pages of one allocation then leaves the others alone.
        let alignment = if self.protects_pages && kind != MemoryKind::Device { page_size() } else { ALIGNMENT };
        let address = self.memory.addresses(kind).allocate(size, alignment).ok_or(CudaError::MemoryAllocation)?;
        Ok((address, Allocation { size, kind, device: CURRENT_DEVICE.get() }))
    }

    fn command_in(&mut self, stream: Option<StreamId>, command: DeviceCommand) {
        match stream {
            Some(stream) => self.enqueue(stream, StreamWork::Command(command)),
            None => self.command(command),
        }
    }

    pub(super) fn commit(&mut self, address: u64, allocation: Allocation, stream: Option<StreamId>) {
        self.memory.require_mapped(address);
        if self.memory.live.insert(address, allocation).is_none() && allocation.kind == MemoryKind::Device {
            self.devices[allocation.device as usize].used_memory += allocation.size;
        }
        self.command_in(stream, DeviceCommand::Allocate { address, allocation });
    }

    /// Frees an allocation without any of the checks of [`LockedState::free`].
    pub fn release(&mut self, address: u64, stream: Option<StreamId>) {
        let Some(allocation) = self.memory.live.remove(&address) else { return };
        self.memory.host_flags.remove(&address);
        self.memory.synchronous.remove(&address);
        self.sharing.forget(address);
        self.contexts.created.values_mut().for_each(|context| _ = context.allocations.remove(&address));
        if let Some(pool) = self.memory.pooled.remove(&address).and_then(|pool| self.pools.get_mut(&pool)) {
            pool.used -= allocation.size;
        }
        if !self.memory.owned_by_graphs.contains_key(&address) && !self.virtual_memory.is_mapped(address) {
            self.memory.addresses(allocation.kind).free(address);
        }
        self.command_in(stream, DeviceCommand::Free { address });
        if allocation.kind == MemoryKind::Device {
            self.devices[allocation.device as usize].used_memory -= allocation.size;
        } else {
            // Freeing clears whole pages. That must be over before the host writes to a new allocation in one of them.
            self.transport.query::<()>(AgentQuery::Ready);
        }
    }

    pub(super) fn free_in_stream(&mut self, address: u64, stream: StreamId) -> CudaResult {
        let size = match self.memory.live.get(&address) {
            _ if address == 0 => return Ok(()),
            _ if self.virtual_memory.is_mapped(address) => {
                return self.fail(FailedOperation::Free(address), CudaError::InvalidValue);
            }
            Some(&Allocation { kind: MemoryKind::Device, size, .. }) => size,
            Some(Allocation { kind: MemoryKind::Managed, .. }) => {
                return self.fail(FailedOperation::Free(address), CudaError::NotSupported);
            }
            _ => return self.fail(FailedOperation::Free(address), CudaError::InvalidValue),
        };
        self.release(address, Some(stream));
        self.memory.queued_frees += size.max(1 << 20);
        if self.memory.queued_frees > MAX_QUEUED_FREES {
            self.memory.queued_frees = 0;
            self.transport.query::<()>(AgentQuery::Ready);
        }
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

impl LockedState<'_> {
    /// Waits for the device, and frees an allocation. Pinned memory has a function of its own in CUDA, hence `is_pinned`.
    pub fn free(&mut self, address: u64, is_pinned: bool) -> CudaResult {
        if address == 0 {
            return Ok(());
        }
        self.captures.forbid_unsafe_call()?;
        // The manual says that memory from a pool is freed at once, whatever may still use it.
        if self.memory.pooled.contains_key(&address) && !is_pinned {
            let unordered = self.new_stream(CURRENT_DEVICE.get());
            return self.free_in_stream(address, unordered);
        }
        self.wait_for_device()?;
        let own = self.memory.live.get(&address).filter(|_| !self.virtual_memory.is_mapped(address));
        match own.filter(|found| (found.kind == MemoryKind::Pinned) == is_pinned) {
            // Any device may be using memory that is the host's or another device's.
            Some(&Allocation { kind, device, .. }) if kind != MemoryKind::Device || device != CURRENT_DEVICE.get() => {
                let others = (0..self.devices.len() as u32).filter(|&other| other != CURRENT_DEVICE.get());
                others
                    .into_iter()
                    .try_for_each(|other| self.wait_for(warpstep_agent_protocol::WaitTarget::Device(other)))?;
            }
            Some(_) => {}
            None => return self.fail(FailedOperation::Free(address), CudaError::InvalidValue),
        }
        self.release(address, None);
        Ok(())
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
            state.free(all, false).unwrap();
            assert_eq!(state.device().used_memory, 0);
        });
    }

    #[test]
    fn memory_is_freed_once_from_its_start_and_by_the_right_function() {
        let commands = commands_of(|state| {
            let pinned = state.allocate(100, MemoryKind::Pinned).unwrap();
            let mut free = |address, is_pinned| state.free(address, is_pinned).is_ok();
            assert!(free(0, true) && !free(pinned + 1, true) && !free(pinned, false));
            assert!(free(pinned, true) && !free(pinned, true));
        });
        assert!(matches!(commands[..], [DeviceCommand::Allocate { .. }, DeviceCommand::Free { .. }]), "{commands:?}");
    }
}
