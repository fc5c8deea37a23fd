//! Writes and reads the little x86-64 code that interposing needs.
#![allow(unsafe_code)]

use super::current_call::{self, CallName};
use super::patch::JumpKind;
use super::stripped::{Reference, displaced};

const JUMP_THROUGH_NEXT_WORD: &[u8] = &[0xFF, 0x25, 0, 0, 0, 0];

/// The last kind fits any function.
pub const JUMPS: &[JumpKind] = &[
    JumpKind {
        room: 16,
        reach: None,
        spacing: 48,
        encode: |_, to| Some([JUMP_THROUGH_NEXT_WORD, &to.to_le_bytes()].concat()),
    },
    JumpKind { room: 5, reach: Some(2 << 30), spacing: 48, encode: near_jump },
];

fn near_jump(from: u64, to: u64) -> Option<Vec<u8>> {
    Some([&[0xE9][..], &i32::try_from(to as i64 - (from as i64 + 5)).ok()?.to_le_bytes()].concat())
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

pub fn trampoline_code(name: &str, target: u64) -> Vec<u8> {
    const MOVE_TO_R10: &[u8] = &[0x49, 0xBA];
    const MOVE_TO_R11: &[u8] = &[0x49, 0xBB];
    let name = (std::ptr::from_ref(CallName::intern(name)) as u64).to_le_bytes();
    let next = (enter_and_jump as *const () as u64).to_le_bytes();
    [MOVE_TO_R10, &name, MOVE_TO_R11, &target.to_le_bytes(), JUMP_THROUGH_NEXT_WORD, &next].concat()
}

/// Makes new code visible to the processor, which here sees it by itself.
pub fn publish(_: std::ops::Range<u64>) {}

/// Lists the addresses that the function at `start` takes or loads from.
pub fn references(code: &[u8], start: u64) -> Vec<Reference> {
    let reference = |(code, address): (&[u8], u64)| {
        let target = displaced(address + 7, &code[3..]).filter(|_| code[2] & 0xC7 == 5)?;
        // `lea`, `mov` and `movq`, each relative to the instruction.
        match code[..2] {
            [0x48 | 0x4C, 0x8D] => Some(Reference::Address(target)),
            [0x48 | 0x4C, 0x8B] | [0x0F, 0x7E] => Some(Reference::PointerAt(target)),
            _ => None,
        }
    };
    code.windows(7).zip(start..).filter_map(reference).collect()
}

/// Where the function at `start` jumps, if it does nothing else.
pub fn forwards_to(code: &[u8], start: u64) -> Option<u64> {
    /// `push rbp; mov rbp, rsp; pop rbp; jmp`
    const FORWARDER: [u8; 6] = [0x55, 0x48, 0x89, 0xE5, 0x5D, 0xE9];
    displaced(start + 10, code.strip_prefix(&FORWARDER)?)
}

#[test]
fn a_jump_is_relative_to_the_next_instruction() {
    assert_eq!(near_jump(0x1000, 0x1000).unwrap(), [0xE9, 0xFB, 0xFF, 0xFF, 0xFF]);
    assert_eq!(near_jump(0x1000, 0x1105).unwrap(), [0xE9, 0, 1, 0, 0]);
    assert!(near_jump(0, 1 << 32).is_none());
}
