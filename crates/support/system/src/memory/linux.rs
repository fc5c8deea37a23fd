//! Memory that starts as zeros, and costs only the pages that are touched. On Linux it is a sparse file in memory, which
//! other processes can map too.
#![allow(unsafe_code)]

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, MemfdFlags, SeekFrom, fallocate, memfd_create, seek};
use rustix::process::{Resource, getrlimit};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};

/// The unit in which memory is mapped and protected.
pub fn page_size() -> u64 {
    // SAFETY: it takes only a number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

pub fn physical_bytes() -> Option<u64> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    Some(text.split_once("MemTotal:")?.1.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

/// Returns the shell's name for a resource limit that leaves no room for this much, or for this many addresses.
pub fn limit_below(size: u64, addresses: u64) -> Option<&'static str> {
    let limits = [(Resource::Fsize, size, "ulimit -f"), (Resource::As, addresses, "ulimit -v")];
    let is_too_low =
        |&(resource, needed, _): &(Resource, u64, _)| getrlimit(resource).current.is_some_and(|it| it < needed);
    limits.into_iter().find(is_too_low).map(|(_, _, name)| name)
}

#[derive(Debug)]
pub struct SparseMemory {
    file: File,
    map: MmapRaw,
}

impl SparseMemory {
    pub fn new(size: u64) -> io::Result<SparseMemory> {
        let file = File::from(memfd_create("warpstep-memory", MemfdFlags::CLOEXEC)?);
        file.set_len(size)?;
        SparseMemory::map(file, size)
    }

    /// Maps the memory of another process, by its [`SparseMemory::path`].
    pub fn open(path: &str, size: u64) -> io::Result<SparseMemory> {
        SparseMemory::map(File::options().read(true).write(true).open(path)?, size)
    }

    fn map(file: File, size: u64) -> io::Result<SparseMemory> {
        let map = MmapOptions::new().len(size as usize).map_raw(&file)?;
        // A core dump would otherwise write out every page of it.
        map.advise(Advice::DontDump)?;
        Ok(SparseMemory { file, map })
    }

    /// Returns the path by which another process of this user can open the memory, if the system has such paths.
    pub fn path(&self) -> Option<String> {
        Some(format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd()))
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.map.as_mut_ptr()
    }

    /// How many bytes have been touched, if the system tells.
    pub fn used_bytes(&self) -> Option<u64> {
        Some(self.file.metadata().ok()?.blocks() * 512)
    }

    /// Returns the first part of these offsets that may hold anything but zeros.
    pub fn first_touched(&self, Range { start, end }: Range<u64>) -> Option<Range<u64>> {
        let start = seek(&self.file, SeekFrom::Data(start)).ok().filter(|&start| start < end)?;
        Some(start..seek(&self.file, SeekFrom::Hole(start)).map_or(end, |hole| hole.min(end)))
    }

    /// Reads without touching any page, and returns whether the system can do that.
    pub fn read_untouched(&self, offset: u64, bytes: &mut [u8]) -> bool {
        self.file.read_exact_at(bytes, offset).is_ok()
    }

    /// Maps pages that exist already, which is much quicker than a fault for each.
    pub fn map_ahead(&self, offset: u64, size: u64) {
        // This is only a hint, which kernels before Linux 5.14 refuse.
        let _ = self.map.advise_range(Advice::PopulateRead, offset as usize, size as usize);
    }

    /// Gives whole pages back to the system. Returns the offsets that are zero now, which may be fewer than were asked.
    pub fn release(&self, offsets: Range<u64>) -> Range<u64> {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        match fallocate(&self.file, flags, offsets.start, offsets.end - offsets.start) {
            Ok(()) => offsets,
            Err(_) => offsets.start..offsets.start,
        }
    }
}
