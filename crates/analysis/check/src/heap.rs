//! The program's allocations, with the calls that made and freed them, and the pools that it carves up itself.

use crate::kinds::Kind;
use std::collections::{BTreeMap, VecDeque};
use warpstep_agent_protocol::{Allocation, MemoryKind, PoolEvent};
use warpstep_gpu_interface::{Extent, Owner};

const FREED_REMEMBERED: usize = 4096;

#[derive(Clone, Copy)]
pub struct Life {
    pub allocation: Allocation,
    pub made_by: Option<u32>,
    pub freed_by: Option<u32>,
}

#[derive(Default)]
pub struct Heap {
    pub live: BTreeMap<u64, Life>,
    freed: VecDeque<(u64, Life)>,
    /// Sizes by address.
    pools: BTreeMap<u64, u64>,
    regions: BTreeMap<u64, u64>,
    released: VecDeque<(u64, u64)>,
}

fn around<T>(map: &BTreeMap<u64, T>, address: u64, size: impl Fn(&T) -> u64) -> Option<(u64, u64)> {
    map.range(..=address)
        .next_back()
        .map(|(&start, value)| (start, size(value)))
        .filter(|&(start, size)| address - start < size)
}

fn remember<T>(latest: &mut VecDeque<T>, item: T) {
    latest.truncate(FREED_REMEMBERED);
    latest.push_front(item);
}

pub fn kind_name(kind: MemoryKind) -> &'static str {
    match kind {
        MemoryKind::Device => "device allocation",
        MemoryKind::Pinned => "pinned allocation",
        MemoryKind::Managed => "managed allocation",
    }
}

impl Heap {
    pub fn free(&mut self, address: u64, freed_by: Option<u32>) -> Option<Life> {
        let life = Life { freed_by, ..self.live.remove(&address)? };
        remember(&mut self.freed, (address, life));
        let inside: Vec<u64> =
            self.pools.range(address..address + life.allocation.size).map(|(&pool, _)| pool).collect();
        inside.into_iter().for_each(|pool| _ = self.change_pool(PoolEvent::End(pool)));
        Some(life)
    }

    /// Of the allocation that begins here, or last did.
    pub fn life(&self, start: u64) -> Option<Life> {
        self.live
            .get(&start)
            .copied()
            .or_else(|| self.freed.iter().find(|(address, _)| *address == start).map(|&(_, life)| life))
    }

    pub fn extent(&self, address: u64) -> Option<Extent> {
        let (start, size) = around(&self.live, address, |life| life.allocation.size)?;
        Some(Extent { start, size, owner: Owner::Described(kind_name(self.live[&start].allocation.kind).into()) })
    }

    #[inline(always)]
    pub fn has_pools(&self) -> bool {
        !self.pools.is_empty()
    }

    /// Returns the bytes that have just been handed out.
    pub fn change_pool(&mut self, event: PoolEvent) -> Option<std::ops::Range<u64>> {
        match event {
            PoolEvent::Begin { pool, size } => _ = self.pools.insert(pool, size),
            PoolEvent::End(pool) | PoolEvent::Reset(pool) => {
                let size = if let PoolEvent::End(_) = event {
                    self.pools.remove(&pool)
                } else {
                    self.pools.get(&pool).copied()
                }?;
                self.regions
                    .extract_if(pool..pool.saturating_add(size), |_, _| true)
                    .for_each(|region| remember(&mut self.released, region));
            }
            PoolEvent::Region { address, size } => {
                let old = self.regions.insert(address, size);
                let holder = self.extent(address)?;
                return Some(
                    address + old.unwrap_or(0).min(size)..address.saturating_add(size).min(holder.start + holder.size),
                );
            }
            PoolEvent::Release(address) => remember(&mut self.released, (address, self.regions.remove(&address)?)),
        }
        None
    }

    /// What is wrong with an access that lies in a pool but in none of its regions, and what it was likely meant for.
    pub fn misuse_of_pool(&self, address: u64, size: u32) -> Option<(Kind, Extent)> {
        let pool = around(&self.pools, address, |&size| size)?;
        if around(&self.regions, address, |&size| size)
            .is_some_and(|(start, room)| address - start + u64::from(size) <= room)
        {
            return None;
        }
        let before = self.regions.range(pool.0..=address).next_back().map(|(&start, &size)| (start, size));
        let released = self.released.iter().copied().find(|&(start, size)| address.wrapping_sub(start) < size);
        let (kind, (start, size), what) = match (released, before) {
            (Some(region), _) => (Kind::UseAfterFree, region, "released region of a pool"),
            (_, Some(region)) => (Kind::OutOfBounds, region, "region of a pool"),
            _ => (Kind::OutOfBounds, pool, "pool, outside its regions,"),
        };
        Some((kind, Extent { start, size, owner: Owner::Described(what.into()) }))
    }
}
