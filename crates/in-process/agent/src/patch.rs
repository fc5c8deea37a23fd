//! Overwrites the start of functions with jumps. Some entries are too short for a jump that reaches anywhere, so each
//! jumps to a trampoline that is mapped nearby.
//!
//! Invariant: every `Jump::from` is the start of a function of at least five bytes that no thread is running, and
//! that takes no floating-point argument.
#![allow(unsafe_code)]

use crate::calls;
use std::collections::BTreeMap;
use std::ffi::CString;
use std::io;
use std::sync::{Mutex, PoisonError};

const PAGE: u64 = 4096;
const TRAMPOLINE: u64 = 48;
const JUMP: usize = 5;

pub struct Jump<'a> {
    pub from: u64,
    pub name: &'a str,
    pub to: usize,
}

/// One patched address, by which to tell that a file is still patched.
pub struct Witness(u64, [u8; JUMP]);

impl Witness {
    /// The file must still be loaded.
    pub fn holds(&self) -> bool {
        // SAFETY: the address is in the file's code.
        unsafe { (self.0 as *const [u8; JUMP]).read() == self.1 }
    }
}

fn protect(start: u64, end: u64, protection: i32) -> io::Result<()> {
    let start = start / PAGE * PAGE;
    // SAFETY: the pages stay executable throughout, as other code may share them.
    let failed =
        unsafe { libc::mprotect(start as _, (end - start) as usize, protection | libc::PROT_READ | libc::PROT_EXEC) };
    if failed == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn map_near(address: u64, size: u64) -> io::Result<u64> {
    const STEP: u64 = 1 << 20;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
    let below = (1..1536).filter_map(|step| address.checked_sub(step * STEP)).filter(|&start| start >= STEP);
    (below.chain((1024..1536).map(|step| address + step * STEP)))
        .map(|start| start / PAGE * PAGE)
        // SAFETY: MAP_FIXED_NOREPLACE never disturbs an existing mapping.
        .find(|&start| unsafe { libc::mmap(start as _, size as usize, libc::PROT_WRITE, flags, -1, 0) } as u64 == start)
        .ok_or_else(|| io::Error::other("no free addresses near it"))
}

/// Takes a name in `r10`, and the function to go on to in `r11`.
#[unsafe(naked)]
extern "C" fn note_name() {
    std::arch::naked_asm!(
        "push rdi; push rsi; push rdx; push rcx; push r8; push r9; push r11",
        "mov rdi, r10",
        "call {enter}",
        "pop r11; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi",
        "jmp r11",
        enter = sym calls::enter,
    )
}

/// The address of a copy that lasts. LeakSanitizer does not see pointers in trampolines, so a static holds it too.
fn intern(name: &str) -> io::Result<usize> {
    static NAMES: Mutex<BTreeMap<String, CString>> = Mutex::new(BTreeMap::new());
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    Ok(names.entry(name.into()).or_insert(CString::new(name)?).as_ptr() as usize)
}

fn trampoline(name: &str, target: usize) -> io::Result<Vec<u8>> {
    const MOVE_TO_R10: &[u8] = &[0x49, 0xBA];
    const MOVE_TO_R11: &[u8] = &[0x49, 0xBB];
    const JUMP_TO_NEXT_WORD: &[u8] = &[0xFF, 0x25, 0, 0, 0, 0];
    let words = [intern(name)?, target, note_name as *const () as usize];
    let [name, target, next] = words.map(usize::to_le_bytes);
    Ok([MOVE_TO_R10, &name, MOVE_TO_R11, &target, JUMP_TO_NEXT_WORD, &next].concat())
}

/// A function that does what `target` does, under this name.
pub fn named(name: &str, target: usize) -> io::Result<usize> {
    const ROOM: u64 = 1 << 20;
    static MADE: Mutex<(u64, BTreeMap<String, u64>)> = Mutex::new((0, BTreeMap::new()));
    let (start, made) = &mut *MADE.lock().unwrap_or_else(PoisonError::into_inner);
    if *start == 0 {
        *start = map_near(named as *const () as u64, ROOM)?;
    }
    let next = *start + made.len() as u64 * TRAMPOLINE;
    if !made.contains_key(name) {
        let code = trampoline(name, target)?;
        protect(next, next + TRAMPOLINE, libc::PROT_WRITE)
            .and((next < *start + ROOM).then_some(()).ok_or(io::ErrorKind::OutOfMemory.into()))?;
        crate::foreign::copy(next, code.as_ptr() as u64, code.len() as u64);
        protect(next, next + TRAMPOLINE, 0)?;
    }
    Ok(*made.entry(name.into()).or_insert(next) as usize)
}

/// Lets data be written that the loader may have made read-only.
pub fn make_writable(range: std::ops::Range<u64>) -> io::Result<()> {
    protect(range.start, range.end, libc::PROT_WRITE)
}

pub fn apply(jumps: &[Jump<'_>]) -> io::Result<Witness> {
    let start = jumps.iter().map(|jump| jump.from).min().unwrap_or(0);
    let end = jumps.iter().map(|jump| jump.from).max().unwrap_or(0) + JUMP as u64;
    let size = jumps.len() as u64 * TRAMPOLINE;
    let trampolines = map_near(start, size)?;
    protect(start, end, libc::PROT_WRITE)?;
    let mut witness = Witness(start, [0; JUMP]);
    for (jump, at) in jumps.iter().zip((trampolines..).step_by(TRAMPOLINE as usize)) {
        let code = trampoline(jump.name, jump.to)?;
        let distance = i32::try_from(at as i64 - (jump.from as i64 + JUMP as i64)).map_err(io::Error::other)?;
        let [a, b, c, d] = distance.to_le_bytes();
        witness = Witness(jump.from, [0xE9, a, b, c, d]);
        // SAFETY: both places were made writable above; see the module's invariant.
        unsafe {
            (at as *mut u8).copy_from_nonoverlapping(code.as_ptr(), code.len());
            (jump.from as *mut [u8; JUMP]).write(witness.1);
        }
    }
    protect(trampolines, trampolines + size, 0)?;
    protect(start, end, 0)?;
    Ok(witness)
}
