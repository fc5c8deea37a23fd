//! The arena holds all of the virtual GPU's global memory. It is one sparse file in memory, which both warpstep and
//! the program map. Each kind of memory has a fixed range of device addresses in it.
//!
//! Invariants: the mapping lives as long as the [`Arena`], every pointer handed out has been checked to lie within it,
//! and no Rust reference into it is ever made, because the other process may write at any time.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use warpstep_system::memory::{self, SparseMemory};

const GIB: u64 = 1 << 30;
/// This address is far from what Linux maps. It is fixed so that addresses are the same on every run.
const BASE: u64 = 0x2000_0000_0000;

pub const ALL: Range<u64> = BASE..BASE + 576 * GIB;
/// The addresses that `cudaMalloc` returns. The unused start lets a negative index be traced to the first allocation.
pub const DEVICE: Range<u64> = BASE + GIB..BASE + 256 * GIB;
/// The grid barrier of cooperative launches, in a replay of picked launches.
pub const WORKSPACE: u64 = DEVICE.end - GIB;
pub const CONSTANTS: Range<u64> = DEVICE.end..DEVICE.end + GIB;
/// The addresses of module variables and of `malloc` in kernels.
pub const DEVICE_INTERNAL: Range<u64> = CONSTANTS.end..BASE + 384 * GIB;
/// The memory that host code may access directly, at the same addresses as kernels.
pub const HOST_VISIBLE: Range<u64> = DEVICE_INTERNAL.end..ALL.end;
pub const PINNED_AND_MANAGED: Range<u64> = HOST_VISIBLE.start..BASE + 512 * GIB;
pub const MANAGED_VARIABLES: Range<u64> = PINNED_AND_MANAGED.end..ALL.end;

#[derive(Debug)]
pub struct Arena {
    memory: SparseMemory,
    /// The address ranges of a recorded GPU, in order, each with its offset in the file.
    adopted: Vec<(Range<u64>, u64)>,
}

/// Returns the shell's name for a resource limit that leaves no room for an arena, if there is one. The arena is a
/// file, and a program maps it twice, though only the pages that are touched take memory.
pub fn limit_in_force() -> Option<&'static str> {
    let size = ALL.end - ALL.start;
    memory::limit_below(size, 2 * size + GIB)
}

pub fn check_limits() -> io::Result<()> {
    let Some(limit) = limit_in_force() else { return Ok(()) };
    Err(io::Error::other(format!(
        "`{limit}` leaves no room for the virtual GPU's memory, a sparse file of {} GiB that costs only what is used; \
         lift the limit with `{limit} unlimited`",
        (ALL.end - ALL.start) / GIB
    )))
}

impl Arena {
    pub fn create() -> io::Result<Arena> {
        check_limits()?;
        Ok(Arena { memory: SparseMemory::new(ALL.end - ALL.start)?, adopted: Vec::new() })
    }

    pub fn open(path: &str) -> io::Result<Arena> {
        let explain = |error: io::Error| match check_limits() {
            Err(limit) => limit,
            Ok(()) if error.kind() == io::ErrorKind::OutOfMemory => io::Error::other(
                "it has too few free addresses, as under ThreadSanitizer on aarch64; build without -fsanitize=thread",
            ),
            Ok(()) => error,
        };
        Ok(Arena { memory: SparseMemory::open(path, ALL.end - ALL.start).map_err(explain)?, adopted: Vec::new() })
    }

    /// Makes these addresses valid too, so that pointers from a recorded GPU need no change. They are stored in the
    /// place of [`DEVICE`], and must be sorted, disjoint, and whole pages. Returns false if they do not fit.
    pub fn adopt(&mut self, ranges: &[Range<u64>]) -> bool {
        let mut next = DEVICE.start;
        let place = |range: &Range<u64>| {
            let offset = next - ALL.start;
            next = next.saturating_add(range.end - range.start);
            (range.clone(), offset)
        };
        let adopted = ranges.iter().map(place).collect();
        self.adopted = if next <= WORKSPACE { adopted } else { Vec::new() };
        next <= WORKSPACE
    }

    #[inline]
    fn find(&self, address: u64, size: u64) -> Option<u64> {
        if ALL.contains(&address) {
            return (size <= ALL.end - address).then_some(address - ALL.start);
        }
        let (range, offset) = self.adopted.get(self.adopted.partition_point(|(range, _)| range.end <= address))?;
        (range.start <= address && size <= range.end - address).then(|| offset + (address - range.start))
    }

    pub fn holds(&self, address: u64, size: u64) -> bool {
        self.find(address, size).is_some()
    }

    #[inline]
    fn offset(&self, address: u64, size: u64) -> u64 {
        self.find(address, size).unwrap_or_else(|| panic!("{size} bytes at {address:#x} are outside the arena"))
    }

    /// Its offsets are the addresses of [`ALL`], less their start.
    pub fn memory(&self) -> &SparseMemory {
        &self.memory
    }

    /// Returns where `size` bytes at a device address are mapped in this process. Panics if they are not in the arena.
    #[inline]
    pub fn pointer(&self, address: u64, size: u64) -> *mut u8 {
        self.memory.start().wrapping_add(self.offset(address, size) as usize)
    }

    #[inline]
    pub fn read(&self, address: u64, bytes: &mut [u8]) {
        // SAFETY: `pointer` checks the range, and a slice never points into the arena.
        unsafe { self.pointer(address, bytes.len() as u64).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) }
    }

    /// Where the system can, this leaves untouched pages without memory.
    pub fn read_sparse(&self, address: u64, bytes: &mut [u8]) {
        if !self.memory.read_untouched(self.offset(address, bytes.len() as u64), bytes) {
            self.read(address, bytes);
        }
    }

    pub fn write(&self, address: u64, bytes: &[u8]) {
        // SAFETY: as in `read`.
        unsafe { self.pointer(address, bytes.len() as u64).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }

    pub fn copy(&self, to: u64, source: &Arena, from: u64, size: u64) {
        // SAFETY: `pointer` checks both ranges, which may overlap.
        unsafe { self.pointer(to, size).copy_from(source.pointer(from, size), size as usize) }
    }

    /// Returns the parts of a range that have ever been touched. The rest is zero, and reading it would cost memory.
    pub fn touched(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let first = self.offset(range.start, range.end - range.start);
        let mut at = first;
        let end = first + (range.end - range.start);
        std::iter::from_fn(move || {
            let start;
            Range { start, end: at } = self.memory.first_touched(at..end)?;
            Some(range.start + (start - first)..range.start + (at - first))
        })
    }

    /// Maps the pages of a range that exist already, which is much quicker than a fault for each.
    pub fn map_ahead(&self, range: Range<u64>) {
        for part in self.touched(range) {
            let size = part.end - part.start;
            self.memory.map_ahead(self.offset(part.start, size), size);
        }
    }

    pub fn fill(&self, address: u64, size: u64, value: u8) {
        if size > 0 {
            // SAFETY: `pointer` checks the range.
            unsafe { self.pointer(address, size).write_bytes(value, size as usize) }
        }
    }

    /// Zeroes a range and gives its whole pages back to the system.
    pub fn discard(&self, address: u64, size: u64) {
        if size > 0 {
            let offset = self.offset(address, size);
            let released = self.memory.release(offset..offset + size);
            self.fill(address, released.start - offset, 0);
            self.fill(address + (released.end - offset), offset + size - released.end, 0);
        }
    }
}

#[inline]
pub fn contains(address: u64, size: u64) -> bool {
    ALL.contains(&address) && size <= ALL.end - address
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_mapping_sees_writes_until_they_are_discarded() {
        let arena = Arena::create().unwrap();
        let second = Arena::open(&arena.memory().path().unwrap()).unwrap();
        let mut bytes = [0; 4];
        arena.write(DEVICE.start, b"data");
        second.read(DEVICE.start, &mut bytes);
        assert_eq!(&bytes, b"data");
        arena.discard(DEVICE.start + 1, 2);
        second.read(DEVICE.start, &mut bytes);
        assert_eq!(&bytes, b"d\0\0a");
    }

    #[test]
    fn only_the_arena_and_adopted_ranges_are_valid() {
        let mut arena = Arena::create().unwrap();
        assert!(arena.holds(ALL.end - 4, 4) && !arena.holds(ALL.end - 4, 5) && !arena.holds(0x1000, 1));
        assert!(arena.adopt(&[0x1000..0x2000, 0x5000..0x6000]));
        assert!(arena.holds(0x1000, 0x1000) && arena.holds(0x5FFF, 1));
        assert!(!arena.holds(0x1FFF, 2) && !arena.holds(0x3000, 1));
        assert!(!arena.adopt(&[0..0x1000, GIB..300 * GIB]));
    }
}
