//! Writes and reads the little aarch64 code that interposing needs. `x86_64.rs` describes each item.
//!
//! A call may change `x9`, `x16` and `x17`, so a function's first instructions can use them freely.
#![allow(unsafe_code)]

use super::current_call::{self, CallName};
use super::patch::JumpKind;
use super::stripped::Reference;

const BRANCH: u32 = 0x1400_0000;
const BRANCH_TO_X16: u32 = 0xD61F_0200;
/// `adrp` counts in these, whatever the size of the system's pages.
const PAGE: u64 = 4096;

pub const JUMPS: &[JumpKind] = &[
    JumpKind { room: 16, reach: None, spacing: 48, encode: |_, to| Some(code(&[load(16, 8), BRANCH_TO_X16], &[to])) },
    JumpKind { room: 8, reach: Some(4 << 30), spacing: PAGE, encode: jump_to_page },
    JumpKind { room: 4, reach: Some(128 << 20), spacing: 48, encode: near_jump },
];

fn code(instructions: &[u32], constants: &[u64]) -> Vec<u8> {
    [bytemuck::cast_slice(instructions), bytemuck::cast_slice(constants)].concat()
}

/// Loads a register from this many bytes after the instruction.
const fn load(register: u32, distance: u32) -> u32 {
    0x5800_0000 | (distance / 4) << 5 | register
}

/// Returns the low bits of a signed number, if they hold all of it.
fn fit(value: i64, bits: u32) -> Option<u32> {
    matches!(value >> (bits - 1), -1 | 0).then_some(value as u32 & ((1 << bits) - 1))
}

fn sign_extend(value: u32, bits: u32) -> i64 {
    i64::from((value << (32 - bits)) as i32 >> (32 - bits))
}

fn near_jump(from: u64, to: u64) -> Option<Vec<u8>> {
    Some(code(&[BRANCH | fit((to as i64 - from as i64) / 4, 26)?], &[]))
}

fn jump_to_page(from: u64, to: u64) -> Option<Vec<u8>> {
    let pages = fit((to / PAGE) as i64 - (from / PAGE) as i64, 21)?;
    Some(code(&[0x9000_0010 | (pages & 3) << 29 | (pages >> 2) << 5, BRANCH_TO_X16], &[]))
}

/// Sets the current call's name from `x9`, and jumps to `x17` with the integer argument registers and the first two
/// floating-point ones unchanged.
#[unsafe(naked)]
unsafe extern "C" fn enter_and_jump() {
    std::arch::naked_asm!(
        "stp x17, x30, [sp, -112]!",
        "stp x0, x1, [sp, 16]; stp x2, x3, [sp, 32]; stp x4, x5, [sp, 48]; stp x6, x7, [sp, 64]",
        "stp d0, d1, [sp, 80]; str x8, [sp, 96]",
        "mov x0, x9",
        "bl {enter}",
        "ldp d0, d1, [sp, 80]; ldr x8, [sp, 96]",
        "ldp x0, x1, [sp, 16]; ldp x2, x3, [sp, 32]; ldp x4, x5, [sp, 48]; ldp x6, x7, [sp, 64]",
        "ldp x17, x30, [sp], 112",
        "br x17",
        enter = sym current_call::enter,
    )
}

pub fn trampoline_code(name: &str, target: u64) -> Vec<u8> {
    let constants = [std::ptr::from_ref(CallName::intern(name)) as u64, target, enter_and_jump as *const () as u64];
    code(&[load(9, 16), load(17, 20), load(16, 24), BRANCH_TO_X16], &constants)
}

pub fn publish(code: std::ops::Range<u64>) {
    unsafe extern "C" {
        fn __clear_cache(start: u64, end: u64);
    }
    // SAFETY: it only flushes caches, for addresses that have just been written.
    unsafe { __clear_cache(code.start, code.end) }
}

fn instructions(code: &[u8], start: u64) -> impl Iterator<Item = (u32, u64)> {
    code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).zip((start..).step_by(4))
}

/// An address takes several instructions to make, and those on the way may point at other names. So this follows the
/// registers, and lists only what is stored.
pub fn references(code: &[u8], start: u64) -> Vec<Reference> {
    let mut registers = [None; 32];
    let mut stored = Vec::new();
    for (word, address) in instructions(code, start) {
        let [first, base, second] = [0, 5, 10].map(|shift| (word >> shift & 31) as usize);
        let offset = u64::from(word >> 10 & 0xFFF);
        let from = if let Some(Reference::Address(from)) = registers[base] { Some(from) } else { None };
        let is_store = word & 0x0A40_0000 == 0x0800_0000;
        let is_pair = word & 0x3800_0000 == 0x2800_0000;
        match word >> 22 {
            _ if word & 0x9F00_0000 == 0x9000_0000 => {
                let pages = sign_extend((word >> 5 & 0x7FFFF) << 2 | word >> 29 & 3, 21);
                registers[first] = Some(Reference::Address((address / PAGE * PAGE).wrapping_add_signed(pages << 12)));
            }
            // `add`, `sub` and `ldr`, each with a constant.
            0x244 => registers[first] = from.map(|from| Reference::Address(from.wrapping_add(offset))),
            0x344 => registers[first] = from.map(|from| Reference::Address(from.wrapping_sub(offset))),
            0x3E5 => registers[first] = from.map(|from| Reference::PointerAt(from.wrapping_add(8 * offset))),
            // Branches, and loads and stores of floating-point registers.
            _ if word & 0x1C00_0000 == 0x1400_0000 || word & 0x0E00_0000 == 0x0C00_0000 => {}
            _ if is_store => stored.extend(registers[first].into_iter().chain(registers[second].filter(|_| is_pair))),
            _ => {
                registers[first] = None;
                registers[second] = registers[second].filter(|_| !is_pair);
            }
        }
    }
    stored
}

pub fn forwards_to(code: &[u8], start: u64) -> Option<u64> {
    let is_branch = |&(word, _): &(u32, u64)| word & 0x1C00_0000 == 0x1400_0000 && word >> 24 != 0xD5;
    let (word, address) = instructions(code, start).take(16).find(is_branch)?;
    (word & 0xFC00_0000 == BRANCH).then(|| address.wrapping_add_signed(4 * sign_extend(word, 26)))
}
