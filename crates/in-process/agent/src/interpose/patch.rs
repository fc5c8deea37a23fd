//! Overwrites the start of functions with jumps to the agent's. Some functions are too short for a jump that reaches
//! any address, so each jumps to a trampoline that is mapped nearby. The trampoline also sets the current call's name.
#![allow(unsafe_code)]

use super::processor::{self, JUMPS, trampoline_code};
use crate::process::lock;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Mutex;
use warpstep_system::memory::page_size;

/// One way to jump from a function's start to its trampoline.
pub struct JumpKind {
    /// The bytes that it overwrites. Where all functions begin at multiples of this, each has that many to itself.
    pub room: u64,
    /// How far it can go, if not anywhere.
    pub reach: Option<u64>,
    /// Its trampolines must begin at multiples of this.
    pub spacing: u64,
    /// Takes the jump's own address and its target.
    pub encode: fn(u64, u64) -> Option<Vec<u8>>,
}

/// One function to replace.
pub struct Patch<'a> {
    pub original: u64,
    pub name: &'a str,
    pub replacement: u64,
}

/// One jump that has been written, by which to tell whether its file is still patched.
pub struct AppliedPatch {
    address: u64,
    jump: Vec<u8>,
}

impl AppliedPatch {
    /// # Safety
    /// The patched file must be loaded at the same address as when it was patched.
    pub unsafe fn is_intact(&self) -> bool {
        // SAFETY: the address is in the file's code.
        unsafe { std::slice::from_raw_parts(self.address as *const u8, self.jump.len()) == self.jump }
    }
}

/// Allows or forbids writes. The pages stay executable throughout, as other code may share them.
///
/// # Safety
/// Writes may be forbidden only on pages that hold no writable data.
unsafe fn set_writable(range: Range<u64>, is_writable: bool) -> io::Result<()> {
    let start = range.start / page_size() * page_size();
    let protection = libc::PROT_READ | libc::PROT_EXEC | if is_writable { libc::PROT_WRITE } else { 0 };
    // SAFETY: the function's contract.
    let result = unsafe { libc::mprotect(start as _, (range.end - start) as usize, protection) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Overwrites a word of data that the loader may have made read-only.
///
/// # Safety
/// The address must be in a loaded file, and whatever reads the word must be correct with the new value.
pub unsafe fn overwrite_word(address: u64, value: u64) -> io::Result<()> {
    // SAFETY: the function's contract.
    unsafe {
        set_writable(address..address + 8, true)?;
        (address as *mut u64).write_unaligned(value);
    }
    Ok(())
}

fn map_anywhere(size: u64) -> io::Result<u64> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: a new mapping disturbs nothing.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), size as usize, libc::PROT_WRITE, flags, -1, 0) };
    if start == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(start as u64) }
}

/// Maps writable memory within `reach` of `address`. The addresses just above a program are left to its heap.
fn map_near(address: u64, reach: u64, size: u64) -> io::Result<u64> {
    const STEP: u64 = 1 << 20;
    let steps = reach / STEP;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
    let below = (1..steps * 3 / 4).filter_map(|step| address.checked_sub(step * STEP)).filter(|&start| start >= STEP);
    (below.chain((steps / 2..steps * 3 / 4).map(|step| address + step * STEP)))
        .map(|start| start / page_size() * page_size())
        // SAFETY: MAP_FIXED_NOREPLACE never disturbs an existing mapping.
        .find(|&start| unsafe { libc::mmap(start as _, size as usize, libc::PROT_WRITE, flags, -1, 0) } as u64 == start)
        .ok_or_else(|| io::Error::other("no free addresses near it"))
}

/// # Safety
/// The place must be writable, and no thread may be running it.
unsafe fn write_code(address: u64, code: &[u8]) {
    // SAFETY: the function's contract.
    unsafe { (address as *mut u8).copy_from_nonoverlapping(code.as_ptr(), code.len()) };
    processor::publish(address..address + code.len() as u64);
}

/// Returns the trampoline for this name. The first call for a name makes it, to lead to what `target` returns.
pub fn trampoline(name: &str, target: impl FnOnce() -> u64) -> io::Result<u64> {
    static MADE: Mutex<BTreeMap<String, u64>> = Mutex::new(BTreeMap::new());
    let made = &mut *lock(&MADE);
    if !made.contains_key(name) {
        made.insert(name.into(), place_code(&trampoline_code(name, target()))?);
    }
    Ok(made[name])
}

/// Puts a little code where it can run for good, and returns its address.
pub fn place_code(code: &[u8]) -> io::Result<u64> {
    const REGION_SIZE: u64 = 1 << 20;
    static UNUSED: Mutex<Range<u64>> = Mutex::new(0..0);
    let unused = &mut *lock(&UNUSED);
    let size = code.len().next_multiple_of(16) as u64;
    if unused.end - unused.start < size {
        *unused = map_anywhere(REGION_SIZE).map(|start| start..start + REGION_SIZE)?;
    }
    let start = unused.start;
    unused.start += size;
    // SAFETY: the region holds only such code, and this place in it is unused.
    unsafe {
        set_writable(start..start + size, true)?;
        write_code(start, code);
        set_writable(start..start + size, false)?;
    }
    Ok(start)
}

/// Replaces functions of one file.
///
/// # Safety
/// Each original must be the start of a function of at least five bytes on x86-64 that no thread is running, and that takes at
/// most two floating-point arguments. Its replacement must accept the same calls. Only code may lie between the originals.
pub unsafe fn apply(patches: &[Patch<'_>]) -> io::Result<AppliedPatch> {
    // The largest libraries leave no free addresses within a short jump's reach, but have room for a longer one.
    let fits =
        |kind: &&JumpKind| patches.len() > 8 && patches.iter().all(|patch| patch.original.is_multiple_of(kind.room));
    let kind = JUMPS.iter().find(fits).unwrap_or(&JUMPS[JUMPS.len() - 1]);
    let start = patches.iter().map(|patch| patch.original).min().unwrap_or(0);
    let end = patches.iter().map(|patch| patch.original).max().unwrap_or(0) + kind.room;
    let size = patches.len() as u64 * kind.spacing;
    let trampolines = kind.reach.map_or_else(|| map_anywhere(size), |reach| map_near(start, reach, size))?;
    let mut last = AppliedPatch { address: start, jump: Vec::new() };
    // SAFETY: the function's contract. Each trampoline has its own place in the new mapping.
    unsafe {
        set_writable(trampolines..trampolines + size, true)?;
        set_writable(start..end, true)?;
        for (patch, trampoline) in patches.iter().zip((trampolines..).step_by(kind.spacing as usize)) {
            let jump = (kind.encode)(patch.original, trampoline).ok_or_else(|| io::Error::other("it is too large"))?;
            write_code(trampoline, &trampoline_code(patch.name, patch.replacement));
            write_code(patch.original, &jump);
            last = AppliedPatch { address: patch.original, jump };
        }
        set_writable(trampolines..trampolines + size, false)?;
        set_writable(start..end, false)?;
    }
    Ok(last)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::interpose::current_call;

    type SevenDigits = extern "C" fn(u64, u64, u64, u64, u64, u64, u64) -> u64;

    /// The seventh argument is passed on the stack.
    extern "C" fn join_digits(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64) -> u64 {
        [a, b, c, d, e, f, g].into_iter().fold(0, |number, digit| number * 10 + digit)
    }

    #[test]
    fn a_patched_function_runs_its_replacement_under_its_own_name() {
        let original = map_anywhere(page_size()).unwrap();
        let patch = Patch { original, name: "cudaExample_ptsz", replacement: join_digits as *const () as u64 };
        // SAFETY: the page is this test's own, and is called only once it holds the jump.
        unsafe {
            let applied = apply(&[patch]).unwrap();
            assert_eq!(std::mem::transmute::<u64, SevenDigits>(original)(1, 2, 3, 4, 5, 6, 7), 1_234_567);
            assert!(applied.is_intact());
            overwrite_word(original, 0).unwrap();
            assert!(!applied.is_intact());
        }
        assert_eq!(current_call::name().source_name(), "cudaExample");
        assert!(current_call::name().has_per_thread_stream());
    }

    #[test]
    fn a_name_gets_one_trampoline() {
        let first = trampoline("cuExample", || join_digits as *const () as u64).unwrap();
        assert_eq!(trampoline("cuExample", || unreachable!()).unwrap(), first);
        // SAFETY: the trampoline leads to a function of this type.
        assert_eq!(unsafe { std::mem::transmute::<u64, SevenDigits>(first) }(7, 6, 5, 4, 3, 2, 1), 7_654_321);
        assert_eq!(current_call::name().0, "cuExample");
    }
}
