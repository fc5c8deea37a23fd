//! Queries about what a pointer points to.
#![allow(unsafe_code)]

use super::types::{DRIVER_DEVICE_MEMORY, DRIVER_HOST_MEMORY};
use crate::process::{CudaResult, Out, UserPtr};
use crate::virtual_device::state::context::primary_context;
use crate::virtual_device::state::thread::CURRENT_DEVICE;
use crate::virtual_device::state::with_state;
use warpstep_agent_protocol::{Allocation, CudaError, MemoryKind};

entry_points! {
    cudaPointerGetAttributes(out: Out<PointerAttributes>, address: u64) => get_attributes(out, address),
    cuMemGetAddressRange(start: Out<u64>, size: Out<u64>, address: u64) => with_state(|state| {
        let (first, allocation) = state.allocation_containing(address, 1).ok_or(CudaError::SymbolNotFound)?;
        start.write_optional(first);
        size.write_optional(allocation.size);
        Ok(())
    }),
    cuPointerSetAttribute(value: UserPtr<u32>, attribute: i32, address: u64) => with_state(|state| {
        let allocation = state.allocation_containing(address, 1).filter(|_| attribute == SYNC_MEMOPS);
        let (start, _) = allocation.ok_or(CudaError::InvalidValue)?;
        let synchronous = &mut state.memory.synchronous;
        _ = if value.read()? == 0 { synchronous.remove(&start) } else { synchronous.insert(start) };
        Ok(())
    }),
    // SAFETY: the program passes a place of the right type for each attribute, and arrays of `count` elements.
    cuPointerGetAttribute(out: Out<()>, attribute: i32, address: u64) =>
        unsafe { get_attribute(out, attribute, address) },
    cuPointerGetAttributes(count: u32, attributes: UserPtr<i32>, outs: UserPtr<Out<()>>, address: u64) => unsafe {
        super::memory::require(count > 0)?;
        for (attribute, out) in attributes.read_array(count.into())?.into_iter().zip(outs.read_array(count.into())?) {
            match get_attribute(out, attribute, address) {
                // In this call, a pointer that CUDA does not know is no error, and its attributes are zero.
                Err(CudaError::InvalidValue) => match attribute {
                    MEMORY_TYPE | SYNC_MEMOPS | IS_MANAGED => out.field::<u32>(0).write(0)?,
                    DEVICE_ORDINAL => out.field(0).write(NO_DEVICE)?,
                    _ => out.field::<u64>(0).write(0)?,
                },
                result => result?,
            }
        }
        Ok(())
    },
}

/// The part of `cudaPointerAttributes` that all versions share.
#[repr(C)]
struct PointerAttributes {
    kind: RuntimeMemoryType,
    device: i32,
    on_device: u64,
    on_host: u64,
}

/// `cudaMemoryType`.
#[repr(i32)]
enum RuntimeMemoryType {
    Unregistered,
    Host,
    Device,
    Managed,
}

fn get_attributes(out: Out<PointerAttributes>, address: u64) -> CudaResult {
    with_state(|state| {
        let allocation = state.allocation_containing(address, 1).map(|(_, allocation)| allocation);
        let (kind, on_device, on_host) = match allocation.map(|allocation| allocation.kind) {
            None if state.registered_range(address).is_some() => {
                (RuntimeMemoryType::Host, state.device_address(address)?, address)
            }
            None => (RuntimeMemoryType::Unregistered, 0, address),
            Some(MemoryKind::Pinned) => (RuntimeMemoryType::Host, address, address),
            Some(MemoryKind::Device) => (RuntimeMemoryType::Device, address, 0),
            Some(MemoryKind::Managed) => (RuntimeMemoryType::Managed, address, address),
        };
        let other = if on_device == 0 { NO_DEVICE } else { CURRENT_DEVICE.get() as i32 };
        let device = allocation.map_or(other, |allocation| allocation.device as i32);
        out.write(PointerAttributes { kind, device, on_device, on_host })
    })
}

const NO_DEVICE: i32 = -2;

/// `CUpointer_attribute`.
const CONTEXT: i32 = 1;
const MEMORY_TYPE: i32 = 2;
const DEVICE_POINTER: i32 = 3;
const HOST_POINTER: i32 = 4;
const SYNC_MEMOPS: i32 = 6;
const BUFFER_ID: i32 = 7;
const IS_MANAGED: i32 = 8;
const DEVICE_ORDINAL: i32 = 9;
const RANGE_START: i32 = 11;
const RANGE_SIZE: i32 = 12;

/// # Safety
/// `out` must point to the type that CUDA documents for the attribute.
unsafe fn get_attribute(out: Out<()>, attribute: i32, address: u64) -> CudaResult {
    // SAFETY: the function's contract. Each attribute uses only the pointer of its own size.
    let out_32: Out<u32> = unsafe { out.field(0) };
    let out_64: Out<u64> = unsafe { out.field(0) };
    with_state(|state| {
        let registered = state.registered_range(address).map(|range| {
            let size = range.end - range.start;
            (range.start, Allocation { size, kind: MemoryKind::Pinned, device: CURRENT_DEVICE.get() })
        });
        let (start, Allocation { size, kind, device }) =
            state.allocation_containing(address, 1).or(registered).ok_or(CudaError::InvalidValue)?;
        match attribute {
            CONTEXT => out_64.write(primary_context(device)),
            MEMORY_TYPE if kind == MemoryKind::Pinned => out_32.write(DRIVER_HOST_MEMORY),
            MEMORY_TYPE => out_32.write(DRIVER_DEVICE_MEMORY),
            DEVICE_POINTER if kind == MemoryKind::Pinned => out_64.write(state.device_address(address)?),
            HOST_POINTER if kind == MemoryKind::Device => Err(CudaError::InvalidValue),
            DEVICE_POINTER | HOST_POINTER => out_64.write(address),
            BUFFER_ID | RANGE_START => out_64.write(start),
            SYNC_MEMOPS => out_32.write(state.memory.synchronous.contains(&start).into()),
            IS_MANAGED => out_32.write((kind == MemoryKind::Managed).into()),
            DEVICE_ORDINAL => out_32.write(device),
            RANGE_SIZE => out_64.write(size),
            ..=0 => Err(CudaError::InvalidValue),
            _ => Err(state.unsupported(&format!("attribute {attribute} of a pointer"))),
        }
    })
}
