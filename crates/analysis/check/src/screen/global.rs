//! Screens a launch's use of global memory, and keeps what it overwrites.
//!
//! An allocation or a pool's region is cut into chunks, each of which is either leased or written in one launch.

use super::Doubt;
use super::lines::{LINE, Lines, Use, UsedBytes, WarpAccess, bytes_at};
use super::observer::Surroundings;
use crate::shadow::global::{GlobalShadow, PAGE};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use warpstep_agent_protocol::arena;
use warpstep_interpreter::Memory;

const CHUNK: u64 = 256 * PAGE;
const UNUSED: u8 = 0;
const LEASED: u8 = 1;
const WRITTEN: u8 = 2;

/// The chunks that a launch has used, by their first address.
#[derive(Default)]
pub struct Chunks(Mutex<FxHashMap<u64, Arc<Chunk>>>);

struct Chunk {
    bytes: Range<u64>,
    state: AtomicU8,
    may_lease: OnceLock<bool>,
    pages: Box<[OnceLock<Box<Page>>]>,
}

struct Page {
    /// What the blocks that have ended did to each line.
    lines: Mutex<[UsedBytes; (PAGE / LINE) as usize]>,
    /// What the chunk's part of the page held before the launch wrote to it.
    saved: OnceLock<Box<[u8]>>,
}

/// What one CPU thread has looked up.
#[derive(Default)]
pub struct GlobalScreen {
    /// The allocations and regions, by their first address.
    extents: BTreeMap<u64, Extent>,
    /// The chunks, each with its whole extent.
    chunks: Vec<(Arc<Chunk>, Range<u64>)>,
    chunk_indexes: FxHashMap<u64, usize>,
    last_chunk: usize,
}

struct Extent {
    bytes: Range<u64>,
    is_tracked: bool,
    /// Some adjacent chunks that are known to be leased.
    leased: Range<u64>,
}

/// The lines of global memory that one block has used.
#[derive(Default)]
pub struct BlockLines {
    lines: Lines,
    indexes: FxHashMap<u64, usize>,
    /// For each line, its address and the index of its chunk.
    places: Vec<(u64, usize)>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The part of some bytes that lies in the same aligned piece as an address.
fn piece_of(bytes: &Range<u64>, address: u64, size: u64) -> Range<u64> {
    bytes.start.max(address / size * size)..bytes.end.min((address / size + 1) * size)
}

impl Chunk {
    fn page(&self, address: u64) -> &Page {
        let new = || Box::new(Page { lines: Mutex::new([UsedBytes::default(); _]), saved: OnceLock::new() });
        self.pages[(address / PAGE - self.bytes.start / PAGE) as usize].get_or_init(new)
    }

    /// Gives the chunk this state, unless it has the other.
    fn claim(&self, state: u8) -> bool {
        self.state.load(Relaxed) == state
            || self.state.compare_exchange(UNUSED, state, Relaxed, Relaxed).unwrap_or_else(|old| old) & !state == 0
    }

    /// The pages that have been written, each with the addresses of the chunk's part and what those held.
    fn written_pages(&self) -> impl Iterator<Item = (&Page, Range<u64>, &[u8])> {
        let pages = self.pages.iter().zip(self.bytes.start / PAGE..);
        pages.filter_map(|(page, number)| {
            Some((&**page.get()?, piece_of(&self.bytes, number * PAGE, PAGE), &**page.get()?.saved.get()?))
        })
    }
}

impl Chunks {
    pub fn undo(&self, memory: &Memory) {
        for chunk in lock(&self.0).values() {
            chunk.written_pages().for_each(|(_, bytes, saved)| memory.write(bytes.start, saved));
        }
    }

    /// Tells the shadow memory which bytes a launch that has passed has initialised.
    pub fn mark_written(&self, shadow: &mut GlobalShadow) {
        for chunk in lock(&self.0).values() {
            for (page, bytes, _) in chunk.written_pages() {
                if shadow.is_page_written(bytes.start / PAGE) {
                    continue;
                }
                let first = bytes.start / PAGE * PAGE;
                let changed = lock(&page.lines).map(UsedBytes::changed);
                if changed.iter().all(|&bytes| bytes == u64::MAX) {
                    shadow.set_written(first..first + PAGE, true);
                    continue;
                }
                for (mut rest, line) in changed.into_iter().zip((first..).step_by(LINE as usize)) {
                    while rest != 0 {
                        let start = u64::from(rest.trailing_zeros());
                        let size = u64::from((rest >> start).trailing_ones());
                        shadow.set_written(line + start..line + start + size, true);
                        rest &= !bytes_at(start, size);
                    }
                }
            }
        }
    }
}

impl GlobalScreen {
    fn extent(&mut self, address: u64, around: Surroundings<'_>) -> Option<&mut Extent> {
        let known = self.extents.range(..=address).next_back().filter(|(_, extent)| address < extent.bytes.end);
        if let Some((&start, _)) = known {
            return self.extents.get_mut(&start);
        }
        let (start, size) = around.memory.find(address, u32::MAX)?;
        let bytes = around.allocations.bounds_at(address, start..start + size)?;
        let is_tracked = around.common.tracked_addresses.iter().any(|address| bytes.contains(address));
        Some(self.extents.entry(bytes.start).or_insert(Extent { bytes, is_tracked, leased: 0..0 }))
    }

    /// The index of the chunk at an address.
    #[inline(always)]
    fn chunk(&mut self, address: u64, around: Surroundings<'_>) -> Option<usize> {
        if self.chunks.get(self.last_chunk).is_none_or(|(chunk, _)| !chunk.bytes.contains(&address)) {
            self.last_chunk = self.find_chunk(address, around)?;
        }
        Some(self.last_chunk)
    }

    fn find_chunk(&mut self, address: u64, around: Surroundings<'_>) -> Option<usize> {
        let extent = self.extent(address, around)?.bytes.clone();
        let bytes = piece_of(&extent, address, CHUNK);
        Some(*self.chunk_indexes.entry(bytes.start).or_insert_with(|| {
            let pages = (bytes.start / PAGE..bytes.end.div_ceil(PAGE)).map(|_| OnceLock::new()).collect();
            let new = || {
                Arc::new(Chunk {
                    bytes: bytes.clone(),
                    state: AtomicU8::new(UNUSED),
                    may_lease: OnceLock::new(),
                    pages,
                })
            };
            self.chunks.push((lock(&around.common.chunks.0).entry(bytes.start).or_insert_with(new).clone(), extent));
            self.chunks.len() - 1
        }))
    }

    /// Addresses around some bytes that may be read freely until the launch ends.
    pub fn lease(&mut self, bytes: Range<u64>, around: Surroundings<'_>) -> Option<Range<u64>> {
        let extent =
            self.extent(bytes.start, around).filter(|extent| !extent.is_tracked && bytes.end <= extent.bytes.end)?;
        let known = extent.leased.clone();
        if known.start <= bytes.start && bytes.end <= known.end {
            return Some(known);
        }
        let start = piece_of(&extent.bytes, bytes.start, CHUNK).start;
        let mut leased = start..start;
        while leased.end < bytes.end {
            let index = self.chunk(leased.end, around)?;
            let chunk = &self.chunks[index].0;
            (*chunk.may_lease.get_or_init(|| around.shadow.is_written(chunk.bytes.clone())) && chunk.claim(LEASED))
                .then_some(())?;
            leased.end = chunk.bytes.end;
        }
        if leased.start <= known.end && known.start <= leased.end {
            leased = leased.start.min(known.start)..leased.end.max(known.end);
        }
        self.extent(bytes.start, around)?.leased = leased.clone();
        Some(leased)
    }

    /// Notes that some adjacent lanes use adjacent places within one line.
    #[inline(always)]
    pub fn touch(
        &mut self,
        block: &mut BlockLines,
        address: u64,
        lanes: Range<u32>,
        access: WarpAccess,
        around: Surroundings<'_>,
    ) -> Result<(), Doubt> {
        let line = address / LINE * LINE;
        let index = match block.indexes.entry(line) {
            std::collections::hash_map::Entry::Occupied(entry) => *entry.get(),
            std::collections::hash_map::Entry::Vacant(entry) => {
                block.places.push((line, self.chunk(address, around).ok_or(Doubt::Other)?));
                *entry.insert(block.lines.add(around.shadow.unwritten_bytes_of_line(line), access.unit_bits))
            }
        };
        let (chunk, extent) = &self.chunks[block.places[index].1];
        if address < chunk.bytes.start || address + u64::from(access.size) * lanes.len() as u64 > chunk.bytes.end {
            return Err(Doubt::Other);
        }
        if access.kind != Use::Read && block.lines.lines[index].used.changed() == 0 {
            // Undoing a write to memory that the host can reach might overwrite what its other threads store.
            if arena::HOST_VISIBLE.contains(&address) {
                return Err(Doubt::Other);
            }
            if !chunk.claim(WRITTEN) {
                return Err(Doubt::GlobalLease(extent.clone()));
            }
            chunk.page(address).saved.get_or_init(|| {
                let bytes = piece_of(&chunk.bytes, address, PAGE);
                let mut saved = vec![0; (bytes.end - bytes.start) as usize].into_boxed_slice();
                around.memory.read(bytes.start, &mut saved);
                saved
            });
        }
        block.lines.touch(index, address, lanes, access).then_some(()).ok_or(Doubt::Other)
    }

    /// Compares a block that has ended with those that have ended before.
    pub fn end_block(&self, block: &mut BlockLines) -> Result<(), Doubt> {
        let mut lines = block.lines.lines.iter();
        let mut is_fine = true;
        for run in block.places.chunk_by(|a, b| (a.0 / PAGE, a.1) == (b.0 / PAGE, b.1)) {
            let mut all = lock(&self.chunks[run[0].1].0.page(run[0].0).lines);
            for (&(address, _), line) in run.iter().zip(&mut lines) {
                is_fine &= all[(address % PAGE / LINE) as usize].merge(line.used);
            }
        }
        block.lines.clear();
        block.indexes.clear();
        block.places.clear();
        is_fine.then_some(()).ok_or(Doubt::Other)
    }
}
