//! Allocating memory and asking about it.

use super::{Out, put};
use crate::registry::registry;
use crate::runtime::{CURRENT_DEVICE, Result, Runtime, call, call_on_device};
use warpstep_agent_protocol::{Allocation, Attempt, Command, Heap, MemoryKind, Question, Rows, Status, arena, limits};

const ALIGNMENT: u64 = 512;

/// `cudaPitchedPtr`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Pitched {
    pub address: u64,
    pub pitch: u64,
    pub width: u64,
    pub height: u64,
}

/// `cudaExtent` and `cudaPos`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Triple(pub [u64; 3]);

impl Runtime {
    fn heap(&mut self, kind: MemoryKind) -> &mut Heap {
        if kind == MemoryKind::Device { &mut self.device_heap } else { &mut self.host_heap }
    }

    pub fn allocate(&mut self, size: u64, kind: MemoryKind) -> Result<u64> {
        if size == 0 {
            return Ok(0);
        }
        let (address, allocation) = self.reserve(size, kind)?;
        self.commit(address, allocation);
        Ok(address)
    }

    pub fn reserve(&mut self, size: u64, kind: MemoryKind) -> Result<(u64, Allocation)> {
        let charged = if kind == MemoryKind::Device { size } else { 0 };
        if charged > limits::MEMORY.saturating_sub(self.device().used_memory) {
            return Err(Status::MemoryAllocation);
        }
        let address = self.heap(kind).allocate(size, ALIGNMENT).ok_or(Status::MemoryAllocation)?;
        Ok((address, Allocation { size, kind, device: CURRENT_DEVICE.get() }))
    }

    pub fn commit(&mut self, address: u64, allocation: Allocation) {
        if self.allocations.insert(address, allocation).is_none() && allocation.kind == MemoryKind::Device {
            self.devices[allocation.device as usize].used_memory += allocation.size;
        }
        self.command(Command::Allocate { address, allocation });
    }

    pub fn release(&mut self, address: u64) {
        let Some(allocation) = self.allocations.remove(&address) else { return };
        if !self.graphs.reserved.contains(&address) {
            self.heap(allocation.kind).free(address);
        }
        if allocation.kind == MemoryKind::Device {
            self.devices[allocation.device as usize].used_memory -= allocation.size;
        }
        self.command(Command::Free { address });
        // Freeing clears whole pages. That must be over before the host can write to a new allocation in one of them.
        if allocation.kind != MemoryKind::Device {
            self.ask::<()>(Question::Ready);
        }
    }

    pub fn free(&mut self, address: u64, is_pinned: bool, wait: impl FnOnce(&mut Runtime) -> Result) -> Result {
        if address == 0 {
            return Ok(());
        }
        wait(self)?;
        if self.allocations.get(&address).is_none_or(|found| (found.kind == MemoryKind::Pinned) != is_pinned) {
            return self.refuse(Attempt::Free(address), Status::InvalidValue);
        }
        self.release(address);
        Ok(())
    }

    /// The allocation or variable that holds all `size` bytes at `address`.
    pub fn holder(&self, address: u64, size: u64) -> Option<Allocation> {
        self.start_and_holder(address, size).map(|(_, found)| found)
    }

    pub fn start_and_holder(&self, address: u64, size: u64) -> Option<(u64, Allocation)> {
        let allocation =
            self.allocations.range(..=address).next_back().map(|(&start, &allocation)| (start, allocation));
        let kind = if arena::HOST_VISIBLE.contains(&address) { MemoryKind::Managed } else { MemoryKind::Device };
        let variables = self.devices.iter().zip(0..).filter_map(|(state, device)| {
            let (&start, &size) = state.variables.range(..=address).next_back()?;
            Some((start, Allocation { size, kind, device }))
        });
        let holds = |(start, found): &(u64, Allocation)| (address - start).saturating_add(size) <= found.size;
        allocation.into_iter().chain(variables).find(holds)
    }

    pub fn symbol(&mut self, shadow: u64) -> Result<Rows> {
        let named = registry().variables.get(&shadow).ok_or(Status::InvalidSymbol)?.clone();
        self.variable(named)
    }

    pub fn allocate_rows(&mut self, width: u64, height: u64) -> Result<(u64, u64)> {
        let pitch = width.checked_next_multiple_of(ALIGNMENT).ok_or(Status::MemoryAllocation)?;
        Ok((self.allocate(pitch.saturating_mul(height), MemoryKind::Device)?, pitch))
    }
}

fn allocate(out: Out<u64>, size: u64, kind: MemoryKind) -> i32 {
    call_on_device(|runtime| {
        let out = out.ok_or(Status::InvalidValue)?.write(0);
        *out = runtime.allocate(size, kind)?;
        Ok(())
    })
}

pub extern "C" fn allocate_device(out: Out<u64>, size: u64) -> i32 {
    allocate(out, size, MemoryKind::Device)
}

pub extern "C" fn allocate_pinned(out: Out<u64>, size: u64) -> i32 {
    allocate(out, size, MemoryKind::Pinned)
}

pub extern "C" fn allocate_managed(out: Out<u64>, size: u64) -> i32 {
    allocate(out, size, MemoryKind::Managed)
}

pub extern "C" fn allocate_pitched(out: Out<u64>, out_pitch: Out<u64>, width: u64, height: u64) -> i32 {
    call_on_device(|runtime| {
        let (address, pitch) = runtime.allocate_rows(width, height)?;
        put(out, address).and(put(out_pitch, pitch))
    })
}

pub extern "C" fn allocate_3d(out: Out<Pitched>, Triple([width, height, depth]): Triple) -> i32 {
    call_on_device(|runtime| {
        let (address, pitch) = runtime.allocate_rows(width, height.saturating_mul(depth))?;
        put(out, Pitched { address, pitch, width, height })
    })
}

pub extern "C" fn free_device(address: u64) -> i32 {
    call_on_device(|runtime| runtime.free(address, false, Runtime::wait_for_device))
}

pub extern "C" fn free_pinned(address: u64) -> i32 {
    call_on_device(|runtime| runtime.free(address, true, Runtime::wait_for_device))
}

/// The part of `cudaPointerAttributes` that all versions share.
#[repr(C)]
pub struct PointerAttributes {
    kind: i32,
    device: i32,
    on_device: u64,
    on_host: u64,
}

pub extern "C" fn pointer_attributes(out: Out<PointerAttributes>, address: u64) -> i32 {
    const NO_DEVICE: i32 = -2;
    call(|runtime| {
        let holder = runtime.holder(address, 1);
        let (kind, on_device, on_host) = match holder.map(|found| found.kind) {
            None if runtime.registration(address).is_some() => (1, runtime.device_address(address)?, address),
            None => (0, 0, address),
            Some(MemoryKind::Pinned) => (1, address, address),
            Some(MemoryKind::Device) => (2, address, 0),
            Some(MemoryKind::Managed) => (3, address, address),
        };
        let device = holder.map_or(NO_DEVICE, |found| found.device as i32);
        put(out, PointerAttributes { kind, device, on_device, on_host })
    })
}

pub extern "C" fn usage(free: Out<u64>, total: Out<u64>) -> i32 {
    call_on_device(|runtime| {
        // CUDA lets either be null.
        let _ = (put(free, limits::MEMORY.saturating_sub(runtime.device().used_memory)), put(total, limits::MEMORY));
        Ok(())
    })
}

pub extern "C" fn symbol_address(out: Out<u64>, shadow: u64) -> i32 {
    call_on_device(|runtime| put(out, runtime.symbol(shadow)?.address))
}

pub extern "C" fn symbol_size(out: Out<u64>, shadow: u64) -> i32 {
    call_on_device(|runtime| put(out, runtime.symbol(shadow)?.width))
}
