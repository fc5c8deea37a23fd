//! The program's allocations, with the calls that made and freed them, and the memory pools that it has declared
//! through NVTX.

use crate::report::FindingKind;
use std::collections::{BTreeMap, VecDeque};
use warpstep_agent_protocol::{Allocation, MemoryKind, PoolEvent};
use warpstep_gpu_interface::{AllocationKind, Extent, Owner, RegionKind};

const MAX_REMEMBERED_FREES: usize = 4096;

/// An allocation, with the numbers of the host's call sites that allocated and freed it.
#[derive(Clone, Copy)]
pub struct AllocationHistory {
    pub allocation: Allocation,
    pub allocated_by: Option<u32>,
    pub freed_by: Option<u32>,
}

#[derive(Default)]
pub struct Allocations {
    pub live: BTreeMap<u64, AllocationHistory>,
    /// The latest frees, newest first, each with its address.
    freed: VecDeque<(u64, AllocationHistory)>,
    /// The size of each pool, by its address.
    pools: BTreeMap<u64, u64>,
    /// The size of each region that a pool has handed out, by its address.
    regions: BTreeMap<u64, u64>,
    /// The addresses and sizes of the regions that were last given back, newest first.
    released: VecDeque<(u64, u64)>,
}

/// Returns the start and size of the entry that holds an address.
fn range_containing<T>(map: &BTreeMap<u64, T>, address: u64, size: impl Fn(&T) -> u64) -> Option<(u64, u64)> {
    map.range(..=address)
        .next_back()
        .map(|(&start, value)| (start, size(value)))
        .filter(|&(start, size)| address - start < size)
}

fn remember<T>(latest: &mut VecDeque<T>, item: T) {
    latest.truncate(MAX_REMEMBERED_FREES);
    latest.push_front(item);
}

pub fn region_kind(kind: MemoryKind) -> RegionKind {
    let kind = match kind {
        MemoryKind::Device => AllocationKind::Device,
        MemoryKind::Pinned => AllocationKind::Pinned,
        MemoryKind::Managed => AllocationKind::Managed,
    };
    RegionKind::Allocation { kind, is_freed: false }
}

impl Allocations {
    pub fn free(&mut self, address: u64, freed_by: Option<u32>) -> Option<AllocationHistory> {
        let history = AllocationHistory { freed_by, ..self.live.remove(&address)? };
        remember(&mut self.freed, (address, history));
        let inside: Vec<u64> =
            self.pools.range(address..address + history.allocation.size).map(|(&pool, _)| pool).collect();
        inside.into_iter().for_each(|pool| _ = self.change_pool(PoolEvent::End(pool)));
        Some(history)
    }

    /// The history of the allocation that begins at this address, or that last did.
    pub fn history(&self, start: u64) -> Option<AllocationHistory> {
        self.live
            .get(&start)
            .copied()
            .or_else(|| self.freed.iter().find(|(address, _)| *address == start).map(|&(_, history)| history))
    }

    /// The live allocation that holds an address.
    pub fn extent(&self, address: u64) -> Option<Extent> {
        let (start, size) = range_containing(&self.live, address, |history| history.allocation.size)?;
        Some(Extent { start, size, owner: Owner::Unnamed(region_kind(self.live[&start].allocation.kind)) })
    }

    #[inline(always)]
    pub fn has_pools(&self) -> bool {
        !self.pools.is_empty()
    }

    /// If the event hands out bytes of a pool, returns them.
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
                let allocation = self.extent(address)?;
                return Some(
                    address + old.unwrap_or(0).min(size)
                        ..address.saturating_add(size).min(allocation.start + allocation.size),
                );
            }
            PoolEvent::Release(address) => remember(&mut self.released, (address, self.regions.remove(&address)?)),
        }
        None
    }

    /// The addresses around one, within its allocation, in which [`Allocations::check_pool_access`] finds nothing wrong.
    pub fn bounds_at(&self, address: u64, allocation: std::ops::Range<u64>) -> Option<std::ops::Range<u64>> {
        if range_containing(&self.pools, address, |&size| size).is_none() {
            return self.pools.range(allocation.clone()).next().is_none().then_some(allocation);
        }
        let (start, size) = range_containing(&self.regions, address, |&size| size)?;
        let next = self.regions.range(address + 1..).next().map_or(u64::MAX, |(&next, _)| next);
        Some(start.max(allocation.start)..start.saturating_add(size).min(next).min(allocation.end))
    }

    /// If an access lies in a pool but in none of its regions, returns the kind of error and the region that it was
    /// probably meant for.
    pub fn check_pool_access(&self, address: u64, size: u32) -> Option<(FindingKind, Extent)> {
        let pool = range_containing(&self.pools, address, |&size| size)?;
        if range_containing(&self.regions, address, |&size| size)
            .is_some_and(|(start, region_size)| address - start + u64::from(size) <= region_size)
        {
            return None;
        }
        let before = self.regions.range(pool.0..=address).next_back().map(|(&start, &size)| (start, size));
        let released = self.released.iter().copied().find(|&(start, size)| address.wrapping_sub(start) < size);
        let (kind, (start, size), region_kind) = match (released, before) {
            (Some(region), _) => (FindingKind::UseAfterFree, region, RegionKind::ReleasedPoolRegion),
            (_, Some(region)) => (FindingKind::OutOfBounds, region, RegionKind::PoolRegion),
            _ => (FindingKind::OutOfBounds, pool, RegionKind::Pool),
        };
        Some((kind, Extent { start, size, owner: Owner::Unnamed(region_kind) }))
    }
}
