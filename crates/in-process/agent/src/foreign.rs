//! The program's own memory and C library.
//!
//! Invariant: an address given to this module came from the program as an argument that CUDA documents as pointing to
//! that much host memory. A wrong one crashes the program, as it would in NVIDIA's runtime.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::os::fd::AsRawFd;
use warpstep_agent_protocol::arena::{self, Arena};

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    static stderr: *mut libc::FILE;
}

pub fn read<T: Copy>(address: u64) -> T {
    // SAFETY: the module's invariant.
    unsafe { (address as *const T).read_unaligned() }
}

pub fn write<T: Copy>(address: u64, value: T) {
    // SAFETY: the module's invariant.
    unsafe { (address as *mut T).write_unaligned(value) }
}

/// For a structure of the program's that CUDA may write to.
pub fn change<T, R>(address: u64, edit: impl FnOnce(&mut T) -> R) -> R {
    // SAFETY: the module's invariant; the program made it as a `T`, so it is aligned.
    edit(unsafe { &mut *(address as *mut T) })
}

pub fn bytes(address: u64, size: u64) -> Vec<u8> {
    let mut bytes = vec![0; size as usize];
    copy(bytes.as_mut_ptr() as u64, address, size);
    bytes
}

/// Like [`bytes`] without the copy, for memory that nothing writes to.
pub fn view<T>(address: u64, size: u64, look: impl FnOnce(&[u8]) -> T) -> T {
    // SAFETY: the module's invariant.
    look(unsafe { std::slice::from_raw_parts(address as *const u8, size as usize) })
}

pub fn text(address: u64) -> String {
    // SAFETY: the module's invariant.
    unsafe { CStr::from_ptr(address as *const c_char) }.to_string_lossy().into_owned()
}

pub fn copy(to: u64, from: u64, size: u64) {
    // SAFETY: the module's invariant, or a checked pointer into the arena.
    unsafe { (to as *mut u8).copy_from(from as *const u8, size as usize) }
}

/// Goes through C's buffers, so that a kernel's output keeps its place among the program's.
pub fn print(out: &[u8], errors: &[u8]) {
    // SAFETY: the streams are the C library's own.
    unsafe {
        libc::fwrite(out.as_ptr().cast(), 1, out.len(), stdout);
        libc::fwrite(errors.as_ptr().cast(), 1, errors.len(), stderr);
    }
}

pub fn exit_now(code: c_int) -> ! {
    // SAFETY: skips exit handlers, which would call back into us.
    unsafe {
        libc::fflush(stdout);
        libc::_exit(code)
    }
}

/// Puts pinned and managed memory at its device addresses. Device memory is reserved but unreadable, so that host code
/// which follows a device pointer crashes, as it does on real hardware.
pub fn expose(arena: &Arena) -> io::Result<()> {
    let map = |start: u64, end: u64, protection| {
        let size = (end - start) as usize;
        let offset = (start - arena::ALL.start) as i64;
        let flags = libc::MAP_SHARED | libc::MAP_FIXED_NOREPLACE;
        // SAFETY: MAP_FIXED_NOREPLACE never disturbs an existing mapping.
        let mapped = unsafe {
            libc::mmap(start as _, size, protection, flags, arena.file().as_raw_fd(), offset) as u64 == start
                && libc::madvise(start as _, size, libc::MADV_DONTDUMP) == 0
        };
        if mapped { Ok(()) } else { Err(io::Error::last_os_error()) }
    };
    map(arena::ALL.start, arena::HOST_VISIBLE.start, libc::PROT_NONE)?;
    map(arena::HOST_VISIBLE.start, arena::HOST_VISIBLE.end, libc::PROT_READ | libc::PROT_WRITE)
}

/// Puts other memory with the same contents under whole pages: a part of the arena, or else private memory. What
/// another thread writes to them meanwhile is lost.
pub fn move_pages(pages: std::ops::Range<u64>, to: Option<(&Arena, u64)>) -> io::Result<()> {
    let size = (pages.end - pages.start) as usize;
    let (flags, file, offset) = to.map_or((libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0), |(arena, address)| {
        (libc::MAP_SHARED, arena.file().as_raw_fd(), (address - arena::ALL.start) as i64)
    });
    // SAFETY: the module's invariant; the pages hold the same bytes afterwards.
    let is_moved = unsafe {
        let new = libc::mmap(std::ptr::null_mut(), size, libc::PROT_READ | libc::PROT_WRITE, flags, file, offset);
        new != libc::MAP_FAILED && {
            copy(new as u64, pages.start, size as u64);
            libc::mremap(new, size, size, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, pages.start) != libc::MAP_FAILED
        }
    };
    if is_moved { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// The return addresses on this thread's stack, innermost first.
pub fn callers() -> Vec<u64> {
    let mut addresses = [std::ptr::null_mut(); 32];
    // SAFETY: the length is the array's.
    let count = unsafe { libc::backtrace(addresses.as_mut_ptr(), addresses.len() as c_int) };
    addresses.iter().take(count as usize).map(|&address| address as u64).collect()
}
