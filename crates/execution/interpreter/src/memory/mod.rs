//! Global memory: which allocations and variables exist, and who may use them. The bytes themselves are in the arena, a
//! sparse file that the user's program maps too.

mod contents;
mod host_values;
mod journal;
mod span;
#[cfg(test)]
mod tests;

pub use host_values::HostValue;
pub use journal::{PAGE, SavedPages};
pub use span::{CheckedAccess, MemorySpan, Offsets};

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use warpstep_agent_protocol::arena::{self, Arena};
use warpstep_agent_protocol::texture::Texture;
use warpstep_agent_protocol::{AddressAllocator, Allocation, MemoryKind};
use warpstep_gpu_interface::{AllocationKind, Extent, Owner, RegionKind, Space};
use warpstep_ir::{FIRST_WINDOW, VariableInfo, WINDOW_SIZE, window_of};

/// Beyond this distance, an address is not related to an allocation.
const NEAR: u64 = 1 << 35;
/// How many freed allocations are remembered, to explain a use after free.
const FREED_REMEMBERED: usize = 4096;

/// The space that a generic address is in, or has just missed.
#[inline(always)]
pub fn space_of(address: u64) -> Space {
    match window_of(address) {
        Space::Global if arena::CONSTANTS.contains(&address) => Space::Constant,
        space => space,
    }
}

/// What an allocation was made for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AllocationPurpose {
    /// The host allocated it.
    Program(MemoryKind),
    Variable,
    Constant,
    ManagedVariable,
    /// A kernel allocated it.
    Malloc,
}

#[derive(Debug, Clone)]
struct AllocationRecord {
    size: u64,
    purpose: AllocationPurpose,
    device: u32,
    name: Option<String>,
}

/// All that [`Memory`] knows, apart from the bytes. A checkpoint holds a copy.
#[derive(Clone)]
pub struct AllocationTable {
    records: BTreeMap<u64, AllocationRecord>,
    /// The allocations that were freed last, newest first.
    freed: VecDeque<(u64, AllocationRecord)>,
    /// The heaps for device, constant and managed variables.
    heaps: [AddressAllocator; 3],
    /// The bytes that kernels hold from `malloc`, by device.
    malloc_used: BTreeMap<u32, u64>,
    textures: BTreeMap<u64, Arc<Texture>>,
    /// The allocation that stands for each range of registered host memory, by the start of that range.
    aliases: BTreeMap<u64, u64>,
}

/// The global memory of all devices of one process.
pub struct Memory {
    host_values: Mutex<host_values::HostValues>,
    /// The bytes that the program maps.
    pub arena: Arena,
    /// See [`Memory::enable_mirror`].
    mirror: Option<Arena>,
    /// The old contents of the pages that have changed since the last checkpoint.
    journal: Option<Mutex<journal::Journal>>,
    /// See [`Memory::track_changes`].
    changes: Option<Mutex<journal::Journal>>,
    /// While this is set, the program sees no change.
    pub is_replaying: bool,
    table: RwLock<AllocationTable>,
    wide_access: Mutex<()>,
    /// Where the pieces begin that [`Memory::map_ahead`] has mapped.
    mapped: Mutex<BTreeSet<u64>>,
}

impl AllocationTable {
    pub fn bytes(&self) -> u64 {
        let heaps: usize = self.heaps.iter().map(AddressAllocator::bytes).sum();
        ((self.records.len() + self.freed.len()) * 2 * size_of::<AllocationRecord>() + heaps) as u64
    }

    /// The bytes of the allocation at `address`, with the rest of its first and last page if nothing else lies there.
    fn vacated_by(&self, address: u64) -> Option<Range<u64>> {
        let end = address + self.records.get(&address)?.size;
        let pages = address / PAGE * PAGE..end.next_multiple_of(PAGE);
        let before = self.records.range(..address).next_back();
        let is_first_page_shared = before.is_some_and(|(start, record)| start + record.size > pages.start);
        let is_last_page_shared = self.records.range(address + 1..).next().is_some_and(|(&start, _)| start < pages.end);
        Some(
            if is_first_page_shared { address } else { pages.start }..if is_last_page_shared { end } else { pages.end },
        )
    }

    /// Whether a live allocation, or the gap after it, lies where a freed one was.
    fn is_reused(&self, start: u64, size: u64) -> bool {
        let last = self.records.range(..start + size).next_back();
        last.is_some_and(|(&address, record)| {
            address + record.size > start
                || (arena::ALL.contains(&address) && address + AddressAllocator::with_gap(record.size) > start)
        })
    }
}

impl AllocationPurpose {
    fn heap(self) -> usize {
        match self {
            AllocationPurpose::Constant => 1,
            AllocationPurpose::ManagedVariable => 2,
            _ => 0,
        }
    }
}

impl Memory {
    pub fn new(arena: Arena) -> Memory {
        let heaps = [arena::DEVICE_INTERNAL, arena::CONSTANTS, arena::MANAGED_VARIABLES].map(AddressAllocator::new);
        let table = AllocationTable {
            records: BTreeMap::new(),
            freed: VecDeque::new(),
            heaps,
            malloc_used: BTreeMap::new(),
            textures: BTreeMap::new(),
            aliases: BTreeMap::new(),
        };
        Memory {
            arena,
            mirror: None,
            journal: None,
            changes: None,
            is_replaying: false,
            table: RwLock::new(table),
            wide_access: Mutex::new(()),
            mapped: Mutex::default(),
            host_values: Mutex::default(),
        }
    }

    fn table(&self) -> RwLockReadGuard<'_, AllocationTable> {
        self.table.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn table_mut(&self) -> RwLockWriteGuard<'_, AllocationTable> {
        self.table.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// About how much memory [`Memory::save_table`] takes.
    pub fn table_bytes(&self) -> u64 {
        self.table().bytes()
    }

    pub fn save_table(&self) -> AllocationTable {
        self.table().clone()
    }

    pub fn restore_table(&self, table: &AllocationTable) {
        self.table_mut().clone_from(table);
    }

    /// This lock is held during volatile and atomic accesses of several words, which other worker threads must see
    /// whole.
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

    pub fn add_alias(&self, host: u64, address: u64) {
        self.table_mut().aliases.insert(host, address);
    }

    /// The device address of a byte of registered host memory. Any other address stays as it is.
    pub fn resolve_alias(&self, address: u64) -> u64 {
        if arena::ALL.contains(&address) || space_of(address) != Space::Global {
            return address;
        }
        let table = self.table();
        let alias = table.aliases.range(..=address).next_back().map(|(host, &start)| (address - host, start));
        let inside =
            alias.filter(|(offset, start)| table.records.get(start).is_some_and(|record| *offset < record.size));
        inside.map_or(address, |(offset, start)| start + offset)
    }

    /// Records an allocation whose address the program's side has chosen.
    pub fn add(&self, address: u64, Allocation { size, kind, device }: Allocation) {
        self.table_mut()
            .records
            .insert(address, AllocationRecord { size, purpose: AllocationPurpose::Program(kind), device, name: None });
    }

    fn allocate(&self, record: AllocationRecord, align: u64) -> Option<u64> {
        let mut table = self.table_mut();
        let address = table.heaps[record.purpose.heap()].allocate(record.size, align.max(16))?;
        table.records.insert(address, record);
        Some(address)
    }

    pub fn allocate_variable(&self, purpose: AllocationPurpose, variable: &VariableInfo, device: u32) -> Option<u64> {
        self.allocate(
            AllocationRecord { size: variable.size, purpose, device, name: Some(variable.name.clone()) },
            variable.align,
        )
    }

    /// Gives a variable the address that it had in a recording. This is `None` if the arena has no such address.
    pub fn place_variable(&self, purpose: AllocationPurpose, variable: &VariableInfo, address: u64) -> Option<u64> {
        let record = AllocationRecord { size: variable.size, purpose, device: 0, name: Some(variable.name.clone()) };
        self.arena.holds(address, record.size).then(|| self.table_mut().records.insert(address, record))?;
        Some(address)
    }

    /// Makes the addresses of a recording from another GPU valid: see [`Arena::adopt`]. This machine's own allocations
    /// move to the upper half of each heap, clear of those that another virtual GPU made.
    pub fn adopt_addresses(&mut self, ranges: &[Range<u64>]) -> bool {
        let upper_half = |range: Range<u64>| AddressAllocator::new(range.start.midpoint(range.end)..range.end);
        self.table_mut().heaps = [arena::DEVICE_INTERNAL, arena::CONSTANTS, arena::MANAGED_VARIABLES].map(upper_half);
        let is_free =
            |range: &Range<u64>| range.end <= arena::ALL.start || range.start >= FIRST_WINDOW + 4 * WINDOW_SIZE;
        // Whole pages keep the alignment of every address.
        ranges.iter().all(|range| is_free(range) && (range.start | range.end).is_multiple_of(PAGE))
            && self.arena.adopt(ranges)
    }

    /// Serves `malloc` in a kernel, from a heap of `limit` bytes.
    pub fn malloc(&self, size: u64, device: u32, limit: u64) -> Option<u64> {
        let used = self.table().malloc_used.get(&device).map_or(Some(size), |used| used.checked_add(size));
        used.filter(|&used| used <= limit)?;
        let address =
            self.allocate(AllocationRecord { size, purpose: AllocationPurpose::Malloc, device, name: None }, 16)?;
        *self.table_mut().malloc_used.entry(device).or_default() += size;
        Some(address)
    }

    pub fn is_from_malloc(&self, address: u64) -> bool {
        self.table().records.get(&address).is_some_and(|record| record.purpose == AllocationPurpose::Malloc)
    }

    /// The addresses that freeing this allocation gives back: its own, and the rest of the pages that only it uses.
    pub fn vacated_by(&self, address: u64) -> Option<Range<u64>> {
        self.table().vacated_by(address)
    }

    pub fn free(&self, address: u64) {
        let mut table = self.table_mut();
        let Some(vacated) = table.vacated_by(address) else { return };
        let Some(record) = table.records.remove(&address) else { return };
        table.heaps[record.purpose.heap()].free(address);
        if record.purpose == AllocationPurpose::Program(MemoryKind::Pinned) {
            table.aliases.retain(|_, start| *start != address);
        }
        if record.purpose == AllocationPurpose::Malloc {
            *table.malloc_used.entry(record.device).or_default() -= record.size;
        }
        if let Ok(mut mapped) = self.mapped.lock() {
            mapped.extract_if(vacated.clone(), |_| true).for_each(drop);
        }
        self.discard(vacated.start, vacated.end - vacated.start);
        if table.freed.len() == FREED_REMEMBERED {
            table.freed.pop_back();
        }
        table.freed.push_front((address, record));
    }

    /// Frees the variables and `malloc` blocks of a device.
    pub fn reset(&self, device: u32) {
        let is_its_own =
            |record: &AllocationRecord| record.device == device && record.purpose != AllocationPurpose::ManagedVariable;
        let addresses: Vec<u64> =
            self.table().records.iter().filter(|(_, record)| is_its_own(record)).map(|(&at, _)| at).collect();
        addresses.into_iter().for_each(|address| self.free(address));
    }

    /// The start and size of the allocation around `address`, if one of the devices in the bit set `devices` may use
    /// it.
    pub fn find(&self, address: u64, devices: u32) -> Option<(u64, u64)> {
        let table = self.table();
        let (&start, record) = table.records.range(..=address).next_back()?;
        let is_reachable = devices >> record.device & 1 == 1 || arena::HOST_VISIBLE.contains(&start);
        (address - start < record.size && is_reachable).then_some((start, record.size))
    }

    /// The live or freed allocation that a bad address was most likely meant for.
    pub fn nearest(&self, address: u64, devices: u32) -> Option<Extent> {
        let table = self.table();
        let neighbours = [table.records.range(..=address).next_back(), table.records.range(address..).next()];
        let live = neighbours.into_iter().flatten().map(|(&start, record)| (start, record, false));
        let away = |(start, record, _): &(u64, &AllocationRecord, bool)| distance(address, *start, record.size);
        let mut nearest = live.min_by_key(away);
        for freed in table.freed.iter().map(|(start, record)| (*start, record, true)) {
            if nearest.as_ref().is_none_or(|best| away(&freed) < away(best)) && !table.is_reused(freed.0, freed.1.size)
            {
                nearest = Some(freed);
            }
        }
        let (start, record, is_freed) = nearest?;
        let kind = match record.purpose {
            AllocationPurpose::Program(MemoryKind::Pinned) => AllocationKind::Pinned,
            AllocationPurpose::Program(MemoryKind::Managed) => AllocationKind::Managed,
            AllocationPurpose::Malloc => AllocationKind::Malloc,
            _ if devices >> record.device & 1 == 0 => AllocationKind::OtherDevice(record.device),
            _ => AllocationKind::Device,
        };
        let owner =
            record.name.clone().map_or(Owner::Unnamed(RegionKind::Allocation { kind, is_freed }), Owner::Variable);
        (distance(address, start, record.size) < NEAR).then_some(Extent { start, size: record.size, owner })
    }
}

/// How far an address is from an extent: 0 within it, and 1 just outside it.
pub fn distance(address: u64, start: u64, size: u64) -> u64 {
    start.saturating_sub(address).max(address.saturating_add(1).saturating_sub(start + size))
}
