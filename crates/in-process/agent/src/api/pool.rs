//! Stream-ordered allocation. Pools keep nothing back, so that a use after a free shows.

use super::work::Work;
use super::{Out, put};
use crate::foreign;
use crate::runtime::{CURRENT_DEVICE, Result, Runtime, call_on_device};
use std::collections::BTreeMap;
use warpstep_agent_protocol::{Command, MemoryKind, Status};

/// Of `cudaMemPoolAttr`: three switches for reuse, then the release threshold.
const RELEASE_THRESHOLD: i32 = 4;

impl Runtime {
    /// An address that a graph will allocate, and the work that does so.
    pub fn allocation_node(&mut self, size: u64) -> Result<(u64, Work)> {
        let (address, allocation) = self.reserve(size, MemoryKind::Device)?;
        self.graphs.reserved.insert(address);
        Ok((address, Work::Allocate(address, allocation)))
    }

    /// The bytes that graphs have allocated on a device: now, and at most.
    pub fn graph_memory(&mut self, device: u32) -> [u64; 2] {
        let live = self.graphs.reserved.iter().filter_map(|address| self.allocations.get(address));
        let now: u64 = live.filter(|allocation| allocation.device == device).map(|allocation| allocation.size).sum();
        let peak = &mut self.devices[device as usize].graph_peak;
        *peak = now.max(*peak);
        [now, *peak]
    }

    fn add_pool(&mut self, device: u32) -> u64 {
        let pool = self.new_handle();
        self.pools.insert(pool, (device, BTreeMap::from([(1, 1), (2, 1), (3, 1), (RELEASE_THRESHOLD, 0)])));
        pool
    }

    fn pool_attribute(&mut self, pool: u64, attribute: i32) -> Result<&mut u64> {
        if attribute > RELEASE_THRESHOLD {
            return Err(self.unsupported("the usage counters of memory pools"));
        }
        self.pools.get_mut(&pool).and_then(|(_, attributes)| attributes.get_mut(&attribute)).ok_or(Status::InvalidValue)
    }
}

pub extern "C" fn allocate(out: Out<u64>, size: u64, stream: u64) -> i32 {
    call_on_device(|runtime| {
        runtime.check_stream(stream)?;
        if !runtime.is_captured(stream) {
            return put(out, runtime.allocate(size, MemoryKind::Device)?);
        }
        let (address, work) = runtime.allocation_node(size)?;
        runtime.submit(stream, work).and(put(out, address))
    })
}

pub extern "C" fn allocate_from(out: Out<u64>, size: u64, pool: u64, stream: u64) -> i32 {
    let own = CURRENT_DEVICE.get();
    let code = call_on_device(|runtime| {
        runtime.pools.get(&pool).map(|pool| CURRENT_DEVICE.set(pool.0)).ok_or(Status::InvalidValue)
    });
    let code = if code == 0 { allocate(out, size, stream) } else { code };
    CURRENT_DEVICE.set(own);
    code
}

pub extern "C" fn free(address: u64, stream: u64) -> i32 {
    super::work::submit(stream, Work::Free(address))
}

pub extern "C" fn of_device(out: Out<u64>, device: i32) -> i32 {
    call_on_device(|runtime| {
        let device = runtime.check_device(device)?;
        let pool = runtime.devices[device as usize].default_pool.unwrap_or_else(|| runtime.add_pool(device));
        put(out, *runtime.devices[device as usize].default_pool.insert(pool))
    })
}

/// `properties` begins a `cudaMemPoolProps`: the kinds of memory, handle and location, and the location's number.
pub extern "C" fn create(out: Out<u64>, properties: Option<&[i32; 4]>) -> i32 {
    call_on_device(|runtime| match *properties.ok_or(Status::InvalidValue)? {
        [1, 0, 1, device] => put(out, runtime.add_pool(runtime.check_device(device)?)),
        _ => Err(runtime.unsupported("memory pools on the host or shared between processes")),
    })
}

pub extern "C" fn destroy(pool: u64) -> i32 {
    call_on_device(|runtime| runtime.pools.remove(&pool).map(drop).ok_or(Status::InvalidValue))
}

fn size_of_attribute(attribute: i32) -> u64 {
    if attribute == RELEASE_THRESHOLD { 8 } else { 4 }
}

pub extern "C" fn attribute(pool: u64, attribute: i32, out: u64) -> i32 {
    call_on_device(|runtime| {
        let value: *const u64 = runtime.pool_attribute(pool, attribute)?;
        foreign::copy(out, value as u64, size_of_attribute(attribute));
        Ok(())
    })
}

pub extern "C" fn set_attribute(pool: u64, attribute: i32, new: u64) -> i32 {
    call_on_device(|runtime| {
        let value: *mut u64 = runtime.pool_attribute(pool, attribute)?;
        foreign::copy(value as u64, new, size_of_attribute(attribute));
        Ok(())
    })
}

/// `cudaGraphMemAttributeType` has what is used and its peak, then the same for what is reserved.
pub extern "C" fn graph_attribute(device: i32, attribute: u32, out: Out<u64>) -> i32 {
    call_on_device(|runtime| {
        let bytes = runtime.graph_memory(runtime.check_device(device)?);
        put(out.filter(|_| attribute < 4), bytes[attribute as usize % 2])
    })
}

/// Each `cudaMemAccessDesc` has a kind of location, its number, and the access. Access is by device, not by pool.
pub extern "C" fn set_access(pool: u64, descriptions: u64, count: u64) -> i32 {
    call_on_device(|runtime| {
        let peer = runtime.pools.get(&pool).ok_or(Status::InvalidValue)?.0;
        for at in (descriptions..).step_by(12).take(count as usize) {
            let [1, device, access] = foreign::read::<[i32; 3]>(at) else {
                return Err(runtime.unsupported("the host's access to memory pools"));
            };
            let device = runtime.check_device(device)?;
            let enabled = access != 0 || runtime.devices[device as usize].peers.contains(&peer);
            runtime.command(Command::SetPeerAccess { device, peer, enabled });
        }
        Ok(())
    })
}
