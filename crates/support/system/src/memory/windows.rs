//! Sparse memory on Windows, as `linux.rs` describes it. Windows charges for all memory that may be touched, so only the
//! addresses are reserved, and a handler commits each piece at its first fault.
//!
//! Invariant: `RESERVED` lists exactly the live reservations, and no thread touches one while it changes that list.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Once, PoisonError, RwLock};
use windows_sys::Win32::Foundation::EXCEPTION_ACCESS_VIOLATION;
use windows_sys::Win32::System::Diagnostics::Debug as debug;
use windows_sys::Win32::System::{Memory as memory, SystemInformation as system};

/// A fault is slow, so it commits this much.
const PIECE: u64 = 256 << 10;

/// The addresses of each reservation, and how many of its bytes are committed.
static RESERVED: RwLock<Vec<(Range<u64>, Arc<AtomicU64>)>> = RwLock::new(Vec::new());

pub fn page_size() -> u64 {
    4096
}

pub fn physical_bytes() -> Option<u64> {
    let mut status = system::MEMORYSTATUSEX::default();
    status.dwLength = size_of_val(&status) as u32;
    // SAFETY: the structure holds its own size.
    (unsafe { system::GlobalMemoryStatusEx(&mut status) } != 0).then_some(status.ullTotalPhys)
}

pub fn limit_below(_: u64, _: u64) -> Option<&'static str> {
    None
}

unsafe extern "system" fn commit_on_fault(exception: *mut debug::EXCEPTION_POINTERS) -> i32 {
    // SAFETY: Windows passes a valid record.
    let record = unsafe { &*(*exception).ExceptionRecord };
    if record.ExceptionCode != EXCEPTION_ACCESS_VIOLATION {
        return debug::EXCEPTION_CONTINUE_SEARCH;
    }
    let address = record.ExceptionInformation[1] as u64;
    let reserved = RESERVED.read().unwrap_or_else(PoisonError::into_inner);
    let Some((range, used)) = reserved.iter().find(|(range, _)| range.contains(&address)) else {
        return debug::EXCEPTION_CONTINUE_SEARCH;
    };
    let piece = address - (address - range.start) % PIECE;
    // SAFETY: the piece is reserved, and committing it a second time changes nothing.
    if unsafe { memory::VirtualAlloc(piece as _, PIECE as usize, memory::MEM_COMMIT, memory::PAGE_READWRITE) }.is_null()
    {
        eprintln!("warpstep: this computer has no more memory for the virtual GPU");
        std::process::exit(2);
    }
    used.fetch_add(PIECE, Relaxed);
    debug::EXCEPTION_CONTINUE_EXECUTION
}

#[derive(Debug)]
pub struct SparseMemory {
    addresses: Range<u64>,
    used: Arc<AtomicU64>,
}

impl SparseMemory {
    pub fn new(size: u64) -> io::Result<SparseMemory> {
        static HANDLER: Once = Once::new();
        let size = size.next_multiple_of(PIECE);
        // SAFETY: the handler has the right signature, and a new reservation disturbs nothing.
        let start = unsafe {
            HANDLER.call_once(|| _ = debug::AddVectoredExceptionHandler(1, Some(commit_on_fault)));
            memory::VirtualAlloc(std::ptr::null(), size as usize, memory::MEM_RESERVE, memory::PAGE_NOACCESS) as u64
        };
        if start == 0 {
            return Err(io::Error::last_os_error());
        }
        let made = SparseMemory { addresses: start..start + size, used: Arc::default() };
        RESERVED.write().unwrap_or_else(PoisonError::into_inner).push((made.addresses.clone(), made.used.clone()));
        Ok(made)
    }

    pub fn open(_: &str, _: u64) -> io::Result<SparseMemory> {
        Err(crate::needs_target())
    }

    pub fn path(&self) -> Option<String> {
        None
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.addresses.start as _
    }

    pub fn used_bytes(&self) -> Option<u64> {
        Some(self.used.load(Relaxed))
    }

    pub fn first_touched(&self, Range { mut start, end }: Range<u64>) -> Option<Range<u64>> {
        while start < end {
            let mut region = memory::MEMORY_BASIC_INFORMATION::default();
            // SAFETY: the call is told the structure's size.
            if unsafe { memory::VirtualQuery((self.addresses.start + start) as _, &mut region, size_of_val(&region)) }
                == 0
            {
                return Some(start..end);
            }
            let next = region.BaseAddress as u64 + region.RegionSize as u64 - self.addresses.start;
            if region.State == memory::MEM_COMMIT {
                return Some(start..next.min(end));
            }
            start = next;
        }
        None
    }

    pub fn read_untouched(&self, _: u64, _: &mut [u8]) -> bool {
        false
    }

    pub fn map_ahead(&self, _: u64, _: u64) {}

    pub fn release(&self, Range { start, end }: Range<u64>) -> Range<u64> {
        let pieces = start.next_multiple_of(PIECE)..end.min(self.addresses.end - self.addresses.start) / PIECE * PIECE;
        let mut next = pieces.start;
        while let Some(part) = self.first_touched(next..pieces.end) {
            let size = part.end - part.start;
            // SAFETY: the part lies within the reservation, which no reference points into.
            if unsafe {
                memory::VirtualFree((self.addresses.start + part.start) as _, size as usize, memory::MEM_DECOMMIT)
            } == 0
            {
                return start..start;
            }
            self.used.fetch_sub(size, Relaxed);
            next = part.end;
        }
        if pieces.is_empty() { start..start } else { pieces }
    }
}

impl Drop for SparseMemory {
    fn drop(&mut self) {
        RESERVED.write().unwrap_or_else(PoisonError::into_inner).retain(|(range, _)| *range != self.addresses);
        // SAFETY: this is the whole reservation, which nothing uses any more.
        unsafe { memory::VirtualFree(self.addresses.start as _, 0, memory::MEM_RELEASE) };
    }
}
