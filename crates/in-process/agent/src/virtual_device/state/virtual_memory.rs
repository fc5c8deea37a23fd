//! Virtual memory management: reserved addresses, physical memory, and the mappings between the two.
//!
//! The arena has no pages to move, so a mapping that may be accessed is an ordinary allocation at its address. While
//! physical memory is not mapped, its contents are parked in an allocation that the program does not know.

use super::thread::CURRENT_DEVICE;
use super::{CudaState, LockedState, sharing};
use crate::process::CudaResult;
use std::collections::BTreeMap;
use std::sync::Arc;
use warpstep_agent_protocol::sharing::{SharedFile, SharedKind};
use warpstep_agent_protocol::{Allocation, CudaError, DeviceCommand, MemoryKind, Rows, StreamWork, WaitTarget, limits};

/// Sizes and addresses are multiples of this, as on an H100.
pub const GRANULARITY: u64 = 2 << 20;

#[derive(Default)]
pub struct VirtualMemory {
    /// The size of each reserved range, by its start.
    reservations: BTreeMap<u64, u64>,
    physical: BTreeMap<u64, PhysicalMemory>,
    mappings: BTreeMap<u64, Mapping>,
}

struct PhysicalMemory {
    allocation: Allocation,
    /// How often the program has yet to release its handle.
    references: u32,
    is_mapped: bool,
    parked_at: Option<u64>,
    options: PhysicalOptions,
    /// Once it has been exported or imported, this file holds its contents while it is not mapped.
    shared: Option<Arc<SharedFile>>,
}

/// What the program asked for when it created physical memory.
#[derive(Clone, Copy)]
pub struct PhysicalOptions {
    pub handle_types: i32,
    /// These only tune performance, as compression does.
    pub hints: [u64; 2],
}

#[derive(Clone, Copy)]
struct Mapping {
    handle: u64,
    size: u64,
    /// The devices that may access it, as a bit set.
    devices: u32,
}

fn require_granular(values: &[u64]) -> CudaResult {
    if values.iter().all(|value| value.is_multiple_of(GRANULARITY)) { Ok(()) } else { Err(CudaError::InvalidValue) }
}

impl VirtualMemory {
    fn mapping_at(&self, address: u64) -> Option<(u64, Mapping)> {
        let (&start, &mapping) = self.mappings.range(..=address).next_back()?;
        (address - start < mapping.size).then_some((start, mapping))
    }

    /// The mappings that overlap a range, in the order of their addresses.
    fn overlapping(&self, address: u64, size: u64) -> Vec<(u64, Mapping)> {
        let first = self.mapping_at(address).map_or(address, |(start, _)| start);
        self.mappings.range(first..address.saturating_add(size)).map(|(&start, &mapping)| (start, mapping)).collect()
    }

    /// The same, unless the range cuts one of them.
    fn whole_mappings(&self, address: u64, size: u64) -> CudaResult<Vec<(u64, Mapping)>> {
        let mappings = self.overlapping(address, size);
        let is_whole = |&(start, mapping): &(u64, Mapping)| start >= address && start - address + mapping.size <= size;
        if size > 0 && mappings.iter().all(is_whole) { Ok(mappings) } else { Err(CudaError::InvalidValue) }
    }

    pub(super) fn is_mapped(&self, address: u64) -> bool {
        self.mapping_at(address).is_some()
    }

    /// Whether a range lies in mappings that follow each other and may be accessed.
    pub(super) fn is_accessible(&self, address: u64, size: u64) -> bool {
        let open = self.overlapping(address, size).into_iter().filter(|(_, mapping)| mapping.devices != 0);
        let end = open.fold(address, |end, (start, mapping)| if start <= end { start + mapping.size } else { end });
        end - address >= size.max(1)
    }

    pub fn may_access(&self, address: u64, device: u32) -> CudaResult<bool> {
        let (_, mapping) = self.mapping_at(address).ok_or(CudaError::InvalidValue)?;
        Ok(mapping.devices >> device & 1 == 1)
    }

    /// Returns the memory's device and options.
    pub fn describe(&mut self, handle: u64) -> CudaResult<(u32, PhysicalOptions)> {
        self.physical(handle).map(|physical| (physical.allocation.device, physical.options))
    }

    /// Returns the handle of the memory that is mapped at an address, which the program must release once more.
    pub fn retain(&mut self, address: u64) -> CudaResult<u64> {
        let (_, Mapping { handle, .. }) = self.mapping_at(address).ok_or(CudaError::InvalidValue)?;
        self.physical(handle)?.references += 1;
        Ok(handle)
    }

    fn physical(&mut self, handle: u64) -> CudaResult<&mut PhysicalMemory> {
        self.physical.get_mut(&handle).ok_or(CudaError::InvalidValue)
    }
}

impl CudaState {
    pub fn reserve_addresses(&mut self, size: u64, alignment: u64) -> CudaResult<u64> {
        if size == 0 || alignment.count_ones() > 1 {
            return Err(CudaError::InvalidValue);
        }
        require_granular(&[size])?;
        let addresses = self.memory.addresses(MemoryKind::Device);
        let address = addresses.allocate(size, alignment.max(GRANULARITY)).ok_or(CudaError::MemoryAllocation)?;
        self.virtual_memory.reservations.insert(address, size);
        Ok(address)
    }

    pub fn free_addresses(&mut self, address: u64, size: u64) -> CudaResult {
        let memory = &mut self.virtual_memory;
        if memory.reservations.get(&address) != Some(&size) || !memory.overlapping(address, size).is_empty() {
            return Err(CudaError::InvalidValue);
        }
        memory.reservations.remove(&address);
        self.memory.addresses(MemoryKind::Device).free(address);
        Ok(())
    }

    pub fn create_physical(&mut self, size: u64, device: u32, options: PhysicalOptions) -> CudaResult<u64> {
        require_granular(&[size.max(1)])?;
        if size > limits::MEMORY.saturating_sub(self.devices[device as usize].used_memory) {
            return Err(CudaError::MemoryAllocation);
        }
        let handle = self.new_handle();
        let allocation = Allocation { size, kind: MemoryKind::Device, device };
        let physical =
            PhysicalMemory { allocation, references: 1, is_mapped: false, parked_at: None, options, shared: None };
        self.virtual_memory.physical.insert(handle, physical);
        Ok(handle)
    }

    pub fn export_physical(&mut self, handle: u64) -> CudaResult<i32> {
        let physical = self.virtual_memory.physical(handle)?;
        if let Some(file) = &physical.shared {
            return sharing::export(file);
        }
        let Allocation { size, device, .. } = physical.allocation;
        let file = physical.shared.insert(sharing::create(SharedKind::PhysicalMemory, device, size)?).clone();
        let parked_at = physical.parked_at.take();
        let mapping =
            self.virtual_memory.mappings.iter().find(|(_, found)| found.handle == handle && found.devices != 0);
        if let Some(address) = mapping.map(|(&address, _)| address).or(parked_at) {
            self.share(address, file.clone(), true)?;
        }
        parked_at.into_iter().for_each(|parked| self.release(parked, None));
        sharing::export(&file)
    }

    pub fn import_physical(&mut self, descriptor: i32, options: PhysicalOptions) -> CudaResult<u64> {
        let (file, device) = sharing::open(std::process::id(), descriptor, SharedKind::PhysicalMemory)?;
        let is_same = |physical: &PhysicalMemory| physical.shared.as_ref().is_some_and(|own| own.inode == file.inode);
        if let Some((&handle, known)) = self.virtual_memory.physical.iter_mut().find(|(_, known)| is_same(known)) {
            known.references += 1;
            return Ok(handle);
        }
        let handle = self.create_physical(file.size, self.check_device(device as i32)?, options)?;
        self.virtual_memory.physical(handle)?.shared = Some(file.into());
        Ok(handle)
    }

    pub fn release_physical(&mut self, handle: u64) -> CudaResult {
        let physical = self.virtual_memory.physical(handle)?;
        physical.references = physical.references.checked_sub(1).ok_or(CudaError::InvalidValue)?;
        self.drop_if_unused(handle);
        Ok(())
    }

    fn drop_if_unused(&mut self, handle: u64) {
        let is_unused = |_: &u64, physical: &mut PhysicalMemory| physical.references == 0 && !physical.is_mapped;
        let dropped = self.virtual_memory.physical.extract_if(handle..=handle, is_unused).next();
        dropped.and_then(|(_, physical)| physical.parked_at).into_iter().for_each(|parked| self.release(parked, None));
    }

    pub fn map(&mut self, address: u64, size: u64, offset: u64, handle: u64) -> CudaResult {
        require_granular(&[address, size.max(1)])?;
        let memory = &mut self.virtual_memory;
        let reservation = memory.reservations.range(..=address).next_back();
        let is_reserved = reservation.is_some_and(|(start, &room)| (address - start).saturating_add(size) <= room);
        let is_vacant = memory.overlapping(address, size).is_empty();
        let physical = memory.physical(handle)?;
        if offset != 0 || size != physical.allocation.size {
            return Err(CudaError::NotSupported);
        } else if !is_reserved || !is_vacant {
            return Err(CudaError::InvalidValue);
        } else if std::mem::replace(&mut physical.is_mapped, true) {
            return Err(self.unsupported("mapping the same memory at two addresses"));
        }
        memory.mappings.insert(address, Mapping { handle, size, devices: 0 });
        Ok(())
    }
}

impl LockedState<'_> {
    /// Lets a device read and write the mappings that make up a range.
    pub fn grant_access(&mut self, address: u64, size: u64, device: u32) -> CudaResult {
        let mappings = self.virtual_memory.whole_mappings(address, size)?;
        if mappings.iter().map(|(_, mapping)| mapping.size).sum::<u64>() != size {
            return Err(CudaError::InvalidValue);
        }
        for (start, mapping) in mappings {
            self.virtual_memory.mappings.insert(start, Mapping { devices: mapping.devices | 1 << device, ..mapping });
            let physical = self.virtual_memory.physical(mapping.handle)?;
            let (allocation, parked_at) = (physical.allocation, physical.parked_at.take());
            let shared = physical.shared.clone();
            if mapping.devices == 0 {
                self.commit(start, allocation, None);
                shared.map_or(Ok(()), |file| self.share(start, file, false))?;
            }
            if let Some(parked) = parked_at {
                self.move_contents(start, parked, allocation.size)?;
                self.release(parked, None);
            }
            // As with pools, a device gets access to all the memory of another.
            if device != allocation.device {
                self.command(DeviceCommand::SetPeerAccess { device, peer: allocation.device, enabled: true });
            }
        }
        Ok(())
    }

    pub fn unmap(&mut self, address: u64, size: u64) -> CudaResult {
        require_granular(&[address, size])?;
        self.wait_for_device()?;
        for (start, Mapping { handle, devices, .. }) in self.virtual_memory.whole_mappings(address, size)? {
            let physical = self.virtual_memory.physical(handle)?;
            physical.is_mapped = false;
            let allocation = physical.allocation;
            if physical.references > 0 && devices != 0 && physical.shared.is_none() {
                let addresses = self.memory.addresses(MemoryKind::Device);
                let parked = addresses.allocate(allocation.size, GRANULARITY).ok_or(CudaError::MemoryAllocation)?;
                self.commit(parked, allocation, None);
                self.move_contents(parked, start, allocation.size)?;
                self.virtual_memory.physical(handle)?.parked_at = Some(parked);
            }
            self.release(start, None);
            self.virtual_memory.mappings.remove(&start);
            self.drop_if_unused(handle);
        }
        Ok(())
    }

    /// Copies in a stream of its own, so that none of the program's work is waited for.
    fn move_contents(&mut self, to: u64, from: u64, size: u64) -> CudaResult {
        let stream = self.new_stream(CURRENT_DEVICE.get());
        let copy = DeviceCommand::Copy { to: Rows::single(to, size), from: Rows::single(from, size) };
        self.enqueue(stream, StreamWork::Command(copy));
        self.wait_for(WaitTarget::Stream(stream))
    }
}
