//! Global memory, and the one address space in which all other spaces appear as windows.

mod contents;
mod half_warp;
mod journal;
mod span;
#[cfg(test)]
mod tests;

pub use half_warp::{HalfWarp, SharedWords};
pub use journal::{PAGE, Pages};
pub use span::{Checked, Offsets, Span};

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use warpstep_agent_protocol::arena::{self, Arena};
use warpstep_agent_protocol::texture::Texture;
use warpstep_agent_protocol::{Allocation, Heap, MemoryKind};
use warpstep_gpu_interface::{AllocationKind, Extent, Owner, RegionKind, Space};
use warpstep_ir::{FIRST_WINDOW, VariableInfo, WINDOW_SIZE};

const WINDOWED: [Space; 3] = [Space::Shared, Space::Local, Space::Parameter];
/// Beyond this distance, an address is not related to an allocation.
const NEAR: u64 = 1 << 35;
const FREED_REMEMBERED: usize = 4096;

/// The space that a generic address is in, or has just missed.
#[inline(always)]
pub fn space_of(address: u64) -> Space {
    let index = address.wrapping_sub(FIRST_WINDOW - WINDOW_SIZE / 2) / WINDOW_SIZE;
    match WINDOWED.get(index as usize) {
        Some(&space) => space,
        None if arena::CONSTANTS.contains(&address) => Space::Constant,
        None => Space::Global,
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Program(MemoryKind),
    Variable,
    Constant,
    ManagedVariable,
    Malloc,
}

#[derive(Debug, Clone)]
struct Region {
    size: u64,
    purpose: Use,
    device: u32,
    name: Option<String>,
}

#[derive(Clone)]
pub struct Table {
    regions: BTreeMap<u64, Region>,
    freed: VecDeque<(u64, Region)>,
    /// For device, constant and managed variables.
    heaps: [Heap; 3],
    /// Bytes that kernels hold from `malloc`, by device.
    malloc_used: BTreeMap<u32, u64>,
    textures: BTreeMap<u64, Arc<Texture>>,
}

pub struct Memory {
    /// What the program maps.
    pub arena: Arena,
    /// See [`Memory::keep_history`].
    mirror: Option<Arena>,
    journal: Option<Mutex<journal::Journal>>,
    /// See [`Memory::track_changes`].
    changes: Option<Mutex<journal::Journal>>,
    /// While set, the program sees no change.
    pub is_past: bool,
    table: RwLock<Table>,
    wide_access: Mutex<()>,
}

impl Table {
    pub fn bytes(&self) -> u64 {
        let heaps: usize = self.heaps.iter().map(Heap::bytes).sum();
        ((self.regions.len() + self.freed.len()) * 2 * size_of::<Region>() + heaps) as u64
    }

    /// The bytes of the allocation at `address`, with the rest of its first and last page if nothing else lies there.
    fn vacated_by(&self, address: u64) -> Option<Range<u64>> {
        let end = address + self.regions.get(&address)?.size;
        let pages = address / PAGE * PAGE..end.next_multiple_of(PAGE);
        let before = self.regions.range(..address).next_back();
        let is_first_page_shared = before.is_some_and(|(start, region)| start + region.size > pages.start);
        let is_last_page_shared = self.regions.range(address + 1..).next().is_some_and(|(&start, _)| start < pages.end);
        Some(
            if is_first_page_shared { address } else { pages.start }..if is_last_page_shared { end } else { pages.end },
        )
    }

    /// Whether a live allocation, or the gap after it, lies where a freed one was.
    fn is_reused(&self, start: u64, size: u64) -> bool {
        let last = self.regions.range(..start + size).next_back();
        last.is_some_and(|(&address, region)| {
            address + region.size > start
                || (arena::ALL.contains(&address) && address + Heap::with_gap(region.size) > start)
        })
    }
}

impl Use {
    fn heap(self) -> usize {
        match self {
            Use::Constant => 1,
            Use::ManagedVariable => 2,
            _ => 0,
        }
    }
}

impl Memory {
    pub fn new(arena: Arena) -> Memory {
        let heaps = [arena::DEVICE_INTERNAL, arena::CONSTANTS, arena::MANAGED_VARIABLES].map(Heap::new);
        let table = Table {
            regions: BTreeMap::new(),
            freed: VecDeque::new(),
            heaps,
            malloc_used: BTreeMap::new(),
            textures: BTreeMap::new(),
        };
        Memory {
            arena,
            mirror: None,
            journal: None,
            changes: None,
            is_past: false,
            table: RwLock::new(table),
            wide_access: Mutex::new(()),
        }
    }

    fn table(&self) -> RwLockReadGuard<'_, Table> {
        self.table.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn table_mut(&self) -> RwLockWriteGuard<'_, Table> {
        self.table.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// About how much memory [`Memory::save_table`] takes.
    pub fn table_bytes(&self) -> u64 {
        self.table().bytes()
    }

    pub fn save_table(&self) -> Table {
        self.table().clone()
    }

    pub fn restore_table(&self, table: &Table) {
        self.table_mut().clone_from(table);
    }

    /// Held during ordered accesses of several words, which other workers must see whole.
    pub fn lock_wide_access(&self) -> MutexGuard<'_, ()> {
        self.wide_access.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_texture(&self, handle: u64, texture: Option<Box<Texture>>) {
        match texture {
            Some(texture) => self.table_mut().textures.insert(handle, texture.into()),
            None => self.table_mut().textures.remove(&handle),
        };
    }

    pub fn texture(&self, handle: u64) -> Option<Arc<Texture>> {
        self.table().textures.get(&handle).cloned()
    }

    /// Records an allocation whose address the program's side has chosen.
    pub fn add(&self, address: u64, Allocation { size, kind, device }: Allocation) {
        self.table_mut().regions.insert(address, Region { size, purpose: Use::Program(kind), device, name: None });
    }

    fn allocate(&self, region: Region, align: u64) -> Option<u64> {
        let mut table = self.table_mut();
        let address = table.heaps[region.purpose.heap()].allocate(region.size, align.max(16))?;
        table.regions.insert(address, region);
        Some(address)
    }

    pub fn allocate_variable(&self, purpose: Use, variable: &VariableInfo, device: u32) -> Option<u64> {
        self.allocate(
            Region { size: variable.size, purpose, device, name: Some(variable.name.clone()) },
            variable.align,
        )
    }

    pub fn place_variable(&self, purpose: Use, variable: &VariableInfo, address: u64) -> Option<u64> {
        let region = Region { size: variable.size, purpose, device: 0, name: Some(variable.name.clone()) };
        self.arena.holds(address, region.size).then(|| self.table_mut().regions.insert(address, region))?;
        Some(address)
    }

    /// Prepares for memory that was recorded elsewhere: see [`Arena::adopt`]. What this machine allocates for itself
    /// keeps clear of what another virtual GPU did.
    pub fn adopt_addresses(&mut self, ranges: &[Range<u64>]) -> bool {
        let upper_half = |range: Range<u64>| Heap::new(range.start.midpoint(range.end)..range.end);
        self.table_mut().heaps = [arena::DEVICE_INTERNAL, arena::CONSTANTS, arena::MANAGED_VARIABLES].map(upper_half);
        ranges.iter().all(|range| range.end <= arena::ALL.start || range.start >= FIRST_WINDOW + 4 * WINDOW_SIZE)
            && self.arena.adopt(ranges)
    }

    /// `malloc` in a kernel, from a heap of `limit` bytes.
    pub fn malloc(&self, size: u64, device: u32, limit: u64) -> Option<u64> {
        let used = self.table().malloc_used.get(&device).map_or(Some(size), |used| used.checked_add(size));
        used.filter(|&used| used <= limit)?;
        let address = self.allocate(Region { size, purpose: Use::Malloc, device, name: None }, 16)?;
        *self.table_mut().malloc_used.entry(device).or_default() += size;
        Some(address)
    }

    pub fn is_from_malloc(&self, address: u64) -> bool {
        self.table().regions.get(&address).is_some_and(|region| region.purpose == Use::Malloc)
    }

    /// The addresses that freeing this allocation gives back: its own, and the rest of the pages that only it uses.
    pub fn vacated_by(&self, address: u64) -> Option<Range<u64>> {
        self.table().vacated_by(address)
    }

    pub fn free(&self, address: u64) {
        let mut table = self.table_mut();
        let Some(vacated) = table.vacated_by(address) else { return };
        let Some(region) = table.regions.remove(&address) else { return };
        table.heaps[region.purpose.heap()].free(address);
        if region.purpose == Use::Malloc {
            *table.malloc_used.entry(region.device).or_default() -= region.size;
        }
        self.discard(vacated.start, vacated.end - vacated.start);
        if table.freed.len() == FREED_REMEMBERED {
            table.freed.pop_back();
        }
        table.freed.push_front((address, region));
    }

    /// Frees the variables and `malloc` blocks of a device.
    pub fn reset(&self, device: u32) {
        let is_its_own = |region: &Region| region.device == device && region.purpose != Use::ManagedVariable;
        let addresses: Vec<u64> =
            self.table().regions.iter().filter(|(_, region)| is_its_own(region)).map(|(&at, _)| at).collect();
        addresses.into_iter().for_each(|address| self.free(address));
    }

    /// The start and size of the allocation around `address`, if one of the `devices`, a bit each, may use it.
    pub fn find(&self, address: u64, devices: u32) -> Option<(u64, u64)> {
        let table = self.table();
        let (&start, region) = table.regions.range(..=address).next_back()?;
        let is_reachable = devices >> region.device & 1 == 1 || arena::HOST_VISIBLE.contains(&start);
        (address - start < region.size && is_reachable).then_some((start, region.size))
    }

    /// What a stray address was most likely meant for.
    pub fn nearest(&self, address: u64, devices: u32) -> Option<Extent> {
        let table = self.table();
        let neighbours = [table.regions.range(..=address).next_back(), table.regions.range(address..).next()];
        let live = neighbours.into_iter().flatten().map(|(&start, region)| (start, region, false));
        let away = |(start, region, _): &(u64, &Region, bool)| distance(address, *start, region.size);
        let mut nearest = live.min_by_key(away);
        for freed in table.freed.iter().map(|(start, region)| (*start, region, true)) {
            if nearest.as_ref().is_none_or(|best| away(&freed) < away(best)) && !table.is_reused(freed.0, freed.1.size)
            {
                nearest = Some(freed);
            }
        }
        let (start, region, is_freed) = nearest?;
        let kind = match region.purpose {
            Use::Program(MemoryKind::Pinned) => AllocationKind::Pinned,
            Use::Program(MemoryKind::Managed) => AllocationKind::Managed,
            Use::Malloc => AllocationKind::Malloc,
            _ if devices >> region.device & 1 == 0 => AllocationKind::OtherDevice(region.device),
            _ => AllocationKind::Device,
        };
        let owner =
            region.name.clone().map_or(Owner::Described(RegionKind::Allocation { kind, is_freed }), Owner::Variable);
        (distance(address, start, region.size) < NEAR).then_some(Extent { start, size: region.size, owner })
    }
}

/// 0 within the extent, 1 just outside it.
pub fn distance(address: u64, start: u64, size: u64) -> u64 {
    start.saturating_sub(address).max(address.saturating_add(1).saturating_sub(start + size))
}
