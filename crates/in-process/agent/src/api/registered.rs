//! Host memory that the program has registered. Asking for its device pointer moves its pages into the arena, where
//! they have a second address.

use super::{Out, put};
use crate::foreign;
use crate::runtime::{Result, Runtime, call_on_device};
use std::ops::Range;
use warpstep_agent_protocol::{Allocation, MemoryKind, Status, arena};

const PAGE: u64 = 4096;

#[derive(Clone, Copy)]
pub struct Registered {
    pub size: u64,
    /// What the arena has reserved for its pages, and its own address among them.
    alias: Option<(u64, u64)>,
}

fn pages(address: u64, size: u64) -> Range<u64> {
    address / PAGE * PAGE..(address + size).next_multiple_of(PAGE)
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

impl Runtime {
    pub fn registration(&self, address: u64) -> Option<(u64, Registered)> {
        let (&start, &found) = self.registered.range(..=address).next_back()?;
        (address - start < found.size).then_some((start, found))
    }

    /// The device address of registered or pinned memory.
    pub fn device_address(&mut self, address: u64) -> Result<u64> {
        let Some((start, Registered { size, alias })) = self.registration(address) else {
            let holder = self.holder(address, 1).filter(|found| found.kind != MemoryKind::Device);
            return holder.and(Some(address)).ok_or(Status::InvalidValue);
        };
        if let Some((_, alias)) = alias {
            return Ok(alias + (address - start));
        }
        let own = pages(start, size);
        let here = std::ptr::from_ref(&start) as u64;
        let moved = self.registered.iter().filter(|(_, other)| other.alias.is_some());
        let mut in_use = moved.map(|(&at, other)| pages(at, other.size)).chain([pages(here - 4 * PAGE, 4 * PAGE)]);
        if in_use.any(|other| overlap(&own, &other)) {
            return Err(self.unsupported(
                "mapping registered memory that shares a page with other such memory or with the top of the stack",
            ));
        }
        let (reserved, allocation) = self.reserve(own.end - own.start + PAGE, MemoryKind::Pinned)?;
        let alias = reserved.next_multiple_of(PAGE) + start % PAGE;
        foreign::move_pages(own, Some((&self.arena, alias - start % PAGE))).map_err(|_| Status::InvalidValue)?;
        self.commit(alias, Allocation { size, ..allocation });
        self.registered.insert(start, Registered { size, alias: Some((reserved, alias)) });
        Ok(alias + (address - start))
    }
}

pub extern "C" fn register(address: u64, size: u64) -> i32 {
    call_on_device(|runtime| {
        let end = address.checked_add(size).filter(|_| address != 0 && size != 0 && !arena::ALL.contains(&address));
        let own = address..end.ok_or(Status::InvalidValue)?;
        if runtime.registered.iter().any(|(&at, other)| overlap(&own, &(at..at + other.size))) {
            return Err(Status::HostMemoryAlreadyRegistered);
        }
        runtime.registered.insert(address, Registered { size, alias: None });
        Ok(())
    })
}

pub extern "C" fn unregister(address: u64) -> i32 {
    call_on_device(|runtime| {
        let Registered { size, alias } = runtime.registered.remove(&address).ok_or(Status::HostMemoryNotRegistered)?;
        let Some((reserved, alias)) = alias else { return Ok(()) };
        let result = runtime.wait_for_device();
        foreign::move_pages(pages(address, size), None).map_err(|_| Status::InvalidValue)?;
        runtime.release(alias);
        runtime.host_heap.free(reserved);
        result
    })
}

pub extern "C" fn device_pointer(out: Out<u64>, address: u64) -> i32 {
    call_on_device(|runtime| put(out, runtime.device_address(address)?))
}
