//! Overwrites the start of functions with jumps to the agent's. Some functions are too short for a jump that reaches
//! any address, so each jumps to a trampoline that is mapped nearby. The trampoline also sets the current call's name.
#![allow(unsafe_code)]

use super::current_call::{self, CallName};
use crate::process::lock;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Mutex;

const PAGE: u64 = 4096;
const TRAMPOLINE_SIZE: u64 = 48;
const JUMP_SIZE: usize = 5;
const JUMP_THROUGH_NEXT_WORD: &[u8] = &[0xFF, 0x25, 0, 0, 0, 0];
/// Where all functions begin at multiples of this, each has that many bytes to itself.
const FUNCTION_ALIGNMENT: u64 = 16;

/// One function to replace.
pub struct Patch<'a> {
    pub original: u64,
    pub name: &'a str,
    pub replacement: u64,
}

/// One jump that has been written, by which to tell whether its file is still patched.
pub struct AppliedPatch {
    address: u64,
    jump: [u8; JUMP_SIZE],
}

impl AppliedPatch {
    /// # Safety
    /// The patched file must be loaded at the same address as when it was patched.
    pub unsafe fn is_intact(&self) -> bool {
        // SAFETY: the address is in the file's code.
        unsafe { (self.address as *const [u8; JUMP_SIZE]).read() == self.jump }
    }
}

/// Allows or forbids writes. The pages stay executable throughout, as other code may share them.
///
/// # Safety
/// Writes may be forbidden only on pages that hold no writable data.
unsafe fn set_writable(range: Range<u64>, is_writable: bool) -> io::Result<()> {
    let start = range.start / PAGE * PAGE;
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

/// Maps writable memory within reach of a 32-bit jump from `address`.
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

/// Sets the current call's name from `r10`, and jumps to `r11` with the integer argument registers and the first two
/// floating-point ones unchanged.
#[unsafe(naked)]
unsafe extern "C" fn enter_and_jump() {
    std::arch::naked_asm!(
        "push rdi; push rsi; push rdx; push rcx; push r8; push r9; push r11",
        "sub rsp, 16; movsd [rsp], xmm0; movsd [rsp + 8], xmm1",
        "mov rdi, r10",
        "call {enter}",
        "movsd xmm0, [rsp]; movsd xmm1, [rsp + 8]; add rsp, 16",
        "pop r11; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi",
        "jmp r11",
        enter = sym current_call::enter,
    )
}

fn trampoline_code(name: &str, target: u64) -> Vec<u8> {
    const MOVE_TO_R10: &[u8] = &[0x49, 0xBA];
    const MOVE_TO_R11: &[u8] = &[0x49, 0xBB];
    let name = (std::ptr::from_ref(CallName::intern(name)) as u64).to_le_bytes();
    let next = (enter_and_jump as *const () as u64).to_le_bytes();
    [MOVE_TO_R10, &name, MOVE_TO_R11, &target.to_le_bytes(), JUMP_THROUGH_NEXT_WORD, &next].concat()
}

/// Encodes a `jmp rel32` that will be placed at `from`.
fn jump_code(from: u64, to: u64) -> io::Result<[u8; JUMP_SIZE]> {
    let distance = i32::try_from(to as i64 - (from as i64 + JUMP_SIZE as i64)).map_err(io::Error::other)?;
    let [a, b, c, d] = distance.to_le_bytes();
    Ok([0xE9, a, b, c, d])
}

/// Returns the trampoline for this name. The first call for a name makes it, to lead to what `target` returns.
pub fn trampoline(name: &str, target: impl FnOnce() -> u64) -> io::Result<u64> {
    const REGION_SIZE: u64 = 1 << 20;
    static REGION_AND_MADE: Mutex<(u64, BTreeMap<String, u64>)> = Mutex::new((0, BTreeMap::new()));
    let (region, made) = &mut *lock(&REGION_AND_MADE);
    if let Some(&address) = made.get(name) {
        return Ok(address);
    }
    if *region == 0 {
        *region = map_near(enter_and_jump as *const () as u64, REGION_SIZE)?;
    }
    let start = *region + made.len() as u64 * TRAMPOLINE_SIZE;
    let end = start + TRAMPOLINE_SIZE;
    if end > *region + REGION_SIZE {
        return Err(io::ErrorKind::OutOfMemory.into());
    }
    let code = trampoline_code(name, target());
    // SAFETY: the region holds only trampolines, and this place in it is unused.
    unsafe {
        set_writable(start..end, true)?;
        (start as *mut u8).copy_from_nonoverlapping(code.as_ptr(), code.len());
        set_writable(start..end, false)?;
    }
    made.insert(name.into(), start);
    Ok(start)
}

/// Replaces functions of one file.
///
/// # Safety
/// Each original must be the start of a function of at least five bytes that no thread is running, and that takes at
/// most two floating-point arguments. Its replacement must accept the same calls. Only code may lie between the originals.
pub unsafe fn apply(patches: &[Patch<'_>]) -> io::Result<AppliedPatch> {
    let start = patches.iter().map(|patch| patch.original).min().unwrap_or(0);
    let end = patches.iter().map(|patch| patch.original).max().unwrap_or(0) + FUNCTION_ALIGNMENT;
    let size = patches.len() as u64 * TRAMPOLINE_SIZE;
    // The largest libraries leave no free addresses within reach, but their functions have room for a longer jump.
    let are_aligned =
        patches.len() > 8 && patches.iter().all(|patch| patch.original.is_multiple_of(FUNCTION_ALIGNMENT));
    let trampolines = if are_aligned { map_anywhere(size)? } else { map_near(start, size)? };
    let mut last = AppliedPatch { address: start, jump: [0; JUMP_SIZE] };
    // SAFETY: the function's contract. Each trampoline has its own place in the new mapping.
    unsafe {
        set_writable(start..end, true)?;
        for (patch, trampoline) in patches.iter().zip((trampolines..).step_by(TRAMPOLINE_SIZE as usize)) {
            let code = trampoline_code(patch.name, patch.replacement);
            let jump = match are_aligned {
                true => [JUMP_THROUGH_NEXT_WORD, &trampoline.to_le_bytes()].concat(),
                false => jump_code(patch.original, trampoline)?.into(),
            };
            last = AppliedPatch { address: patch.original, jump: std::array::from_fn(|index| jump[index]) };
            (trampoline as *mut u8).copy_from_nonoverlapping(code.as_ptr(), code.len());
            (patch.original as *mut u8).copy_from_nonoverlapping(jump.as_ptr(), jump.len());
        }
        set_writable(trampolines..trampolines + size, false)?;
        set_writable(start..end, false)?;
    }
    Ok(last)
}

#[cfg(test)]
mod tests {
    use super::*;

    type SevenDigits = extern "C" fn(u64, u64, u64, u64, u64, u64, u64) -> u64;

    /// The seventh argument is passed on the stack.
    extern "C" fn join_digits(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64) -> u64 {
        [a, b, c, d, e, f, g].into_iter().fold(0, |number, digit| number * 10 + digit)
    }

    #[test]
    fn a_jump_is_relative_to_the_next_instruction() {
        assert_eq!(jump_code(0x1000, 0x1000).unwrap(), [0xE9, 0xFB, 0xFF, 0xFF, 0xFF]);
        assert_eq!(jump_code(0x1000, 0x1105).unwrap(), [0xE9, 0, 1, 0, 0]);
        assert!(jump_code(0, 1 << 32).is_err());
    }

    #[test]
    fn a_patched_function_runs_its_replacement_under_its_own_name() {
        let original = map_near(join_digits as *const () as u64, PAGE).unwrap();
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
