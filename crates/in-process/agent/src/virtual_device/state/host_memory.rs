//! Every access that the virtual device makes to the program's host memory, other than through a `UserPtr`.
//!
//! CUDA passes host and device memory in the same `void*`, so these types hold plain addresses. Their constructors are
//! `unsafe`, and only entry points call them, on the strength of their callers' contracts.
#![allow(unsafe_code)]

use crate::process::CudaResult;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use warpstep_agent_protocol::arena::{self, Arena};
use warpstep_agent_protocol::{CudaError, Rows};
use warpstep_system::memory::page_size;

/// The source or destination of a copy.
///
/// Invariant: the rows start in the arena, where each access is checked, or else they are host memory that is valid
/// whenever the copy runs.
#[derive(Clone, Copy)]
pub struct CopyRows(Rows);

impl CopyRows {
    /// # Safety
    /// The program must have passed these rows to a copy, and they must be used as the same end of that copy.
    pub unsafe fn from_program(rows: Rows) -> CopyRows {
        CopyRows(rows)
    }

    pub fn in_arena(rows: Rows) -> CudaResult<CopyRows> {
        arena::ALL.contains(&rows.address).then_some(CopyRows(rows)).ok_or(CudaError::InvalidValue)
    }

    pub fn rows(self) -> Rows {
        self.0
    }

    pub fn is_in_arena(self) -> bool {
        arena::ALL.contains(&self.0.address)
    }

    pub fn first_row(self, arena: &Arena) -> Vec<u8> {
        let mut bytes = vec![0; self.0.width as usize];
        CopyRows(Rows::single(bytes.as_mut_ptr() as u64, self.0.width)).copy_from(self, arena);
        bytes
    }

    /// Copies in this process, at once. Panics if rows run past the end of the arena.
    pub fn copy_from(self, source: CopyRows, arena: &Arena) {
        let width = self.0.width.min(source.0.width);
        let pointer = |end: CopyRows, row| if end.is_in_arena() { arena.pointer(row, width) } else { row as *mut u8 };
        for (to, from) in self.0.starts().zip(source.0.starts()) {
            // SAFETY: the type's invariant.
            unsafe { pointer(self, to).copy_from(pointer(source, from), width as usize) };
        }
    }
}

/// Host memory that the program has registered with CUDA.
///
/// Invariant: it is not empty, lies outside the arena, and stays mapped until the program unregisters it.
#[derive(Clone, Copy)]
pub struct HostRange {
    start: u64,
    size: u64,
}

impl HostRange {
    /// # Safety
    /// The program must have passed this range to `cudaHostRegister`, and it must be dropped when that is undone.
    pub unsafe fn from_program(start: u64, size: u64) -> CudaResult<HostRange> {
        let is_valid = start != 0 && size != 0 && start.checked_add(size).is_some() && !arena::ALL.contains(&start);
        // SAFETY: this only asks whether the pages are mapped.
        let is_valid = is_valid
            && unsafe {
                libc::msync(
                    (start / page_size() * page_size()) as _,
                    (start % page_size() + size) as usize,
                    libc::MS_ASYNC,
                )
            } == 0;
        is_valid.then_some(HostRange { start, size }).ok_or(CudaError::InvalidValue)
    }

    pub fn bytes(self) -> Range<u64> {
        self.start..self.start + self.size
    }

    pub fn pages(self) -> Range<u64> {
        self.start / page_size() * page_size()..(self.start + self.size).next_multiple_of(page_size())
    }

    /// The pages that hold nothing else. A large block from glibc's `malloc` has a mapping to itself.
    pub fn own_pages(self) -> Range<u64> {
        const HEADER: u64 = 16;
        const IS_MMAPPED: u64 = 2;
        let Range { start, end } = self.bytes();
        // SAFETY: the header is in the range's first page.
        let header =
            (start % page_size() == HEADER).then(|| unsafe { ((start - HEADER) as *const [u64; 2]).read_volatile() });
        match header {
            Some([0, size]) if size % page_size() == IS_MMAPPED && size - IS_MMAPPED >= HEADER + self.size => {
                let is_whole = size - IS_MMAPPED - HEADER - self.size <= page_size();
                start - HEADER..if is_whole {
                    end.next_multiple_of(page_size())
                } else {
                    end / page_size() * page_size()
                }
            }
            _ => start.next_multiple_of(page_size())..end / page_size() * page_size(),
        }
    }

    /// The parts of the range that are not in these pages, cut at its first and last page.
    pub fn outside(self, pages: &Range<u64>) -> impl Iterator<Item = HostRange> {
        let Range { start, end } = self.bytes();
        let first_end = (start + 1).next_multiple_of(page_size()).min(end);
        let parts = [start..first_end, ((end - 1) / page_size() * page_size()).max(first_end)..end];
        let parts = parts.into_iter().filter(|part| !part.is_empty() && !pages.contains(&part.start));
        parts.map(|part| HostRange { start: part.start, size: part.end - part.start })
    }

    pub fn contents(self) -> Vec<u8> {
        let mut bytes = vec![0; self.size as usize];
        // SAFETY: the type's invariant.
        unsafe { bytes.as_mut_ptr().copy_from(self.start as _, bytes.len()) };
        bytes
    }

    /// Backs the range's pages with the arena's memory at `address`, so that kernels can reach them there.
    pub fn move_to_arena(self, arena: &Arena, address: u64) -> CudaResult {
        self.remap(libc::MAP_SHARED, arena.memory().file().as_raw_fd(), (address - arena::ALL.start) as i64)
    }

    pub fn move_to_private_memory(self) -> CudaResult {
        self.remap(libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0)
    }

    /// Replaces the pages with a new mapping that has the same contents. What another thread writes meanwhile is lost.
    fn remap(self, flags: i32, file: i32, offset: i64) -> CudaResult {
        let Range { start, end } = self.pages();
        let size = (end - start) as usize;
        // SAFETY: the type's invariant. The pages hold the same bytes afterwards.
        let is_moved = unsafe {
            let new = libc::mmap(std::ptr::null_mut(), size, libc::PROT_READ | libc::PROT_WRITE, flags, file, offset);
            new != libc::MAP_FAILED && {
                new.copy_from(start as _, size);
                libc::mremap(new, size, size, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, start) != libc::MAP_FAILED
            }
        };
        is_moved.then_some(()).ok_or(CudaError::InvalidValue)
    }
}

/// Maps pinned and managed memory at its device addresses. Device memory is reserved but inaccessible, so that host
/// code which follows a device pointer crashes, as it does on real hardware.
pub fn map_at_device_addresses(arena: &Arena) -> io::Result<()> {
    let map = |Range { start, end }: Range<u64>, protection| {
        let size = (end - start) as usize;
        let offset = (start - arena::ALL.start) as i64;
        let flags = libc::MAP_SHARED | libc::MAP_FIXED_NOREPLACE;
        // SAFETY: MAP_FIXED_NOREPLACE never disturbs an existing mapping.
        let is_mapped = unsafe {
            libc::mmap(start as _, size, protection, flags, arena.memory().file().as_raw_fd(), offset) as u64 == start
                && libc::madvise(start as _, size, libc::MADV_DONTDUMP) == 0
        };
        if is_mapped { Ok(()) } else { Err(io::Error::last_os_error()) }
    };
    // This only keeps other mappings away. On aarch64, AddressSanitizer's shadow has some of these addresses.
    let _ = map(arena::ALL.start..arena::HOST_VISIBLE.start, libc::PROT_NONE);
    map(arena::HOST_VISIBLE, libc::PROT_READ | libc::PROT_WRITE)
}
