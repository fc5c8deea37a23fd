//! Sparse memory on macOS, as `linux.rs` describes it. No other process maps it, and any page may have been touched.
#![allow(unsafe_code)]

use memmap2::{MmapOptions, MmapRaw};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use std::io;
use std::ops::Range;

pub fn page_size() -> u64 {
    // SAFETY: it takes only a number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

pub fn physical_bytes() -> Option<u64> {
    // SAFETY: it takes only a number.
    u64::try_from(unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) }).ok().map(|pages| pages * page_size())
}

pub fn limit_below(_: u64, _: u64) -> Option<&'static str> {
    None
}

#[derive(Debug)]
pub struct SparseMemory(MmapRaw);

impl SparseMemory {
    pub fn new(size: u64) -> io::Result<SparseMemory> {
        Ok(SparseMemory(MmapOptions::new().len(size as usize).map_anon()?.into()))
    }

    pub fn open(_: &str, _: u64) -> io::Result<SparseMemory> {
        Err(crate::needs_target())
    }

    pub fn path(&self) -> Option<String> {
        None
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }

    pub fn used_bytes(&self) -> Option<u64> {
        None
    }

    pub fn first_touched(&self, offsets: Range<u64>) -> Option<Range<u64>> {
        Some(offsets).filter(|offsets| !offsets.is_empty())
    }

    pub fn read_untouched(&self, _: u64, _: &mut [u8]) -> bool {
        false
    }

    pub fn map_ahead(&self, _: u64, _: u64) {}

    pub fn release(&self, Range { start, end }: Range<u64>) -> Range<u64> {
        let pages = start.next_multiple_of(page_size())..end.min(self.0.len() as u64) / page_size() * page_size();
        let (rights, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED);
        let first = self.start().wrapping_add(pages.start as usize).cast();
        // SAFETY: the pages lie within the mapping, which no reference points into, and new ones take their place.
        let replace = || unsafe { mmap_anonymous(first, (pages.end - pages.start) as usize, rights, flags) };
        if !pages.is_empty() && replace().is_ok() { pages } else { start..start }
    }
}
