//! Defines functions that ask the agent for the implementation of their name, and jump there.
//!
//! Invariant: none of them takes a floating-point argument, so only six registers need saving.

use std::arch::naked_asm;

unsafe extern "C" {
    fn warpstep_driver_function(name: *const u8) -> usize;
}

/// Looks up the function whose name `r11` points to, and jumps to it with the caller's arguments.
#[unsafe(naked)]
pub extern "C" fn forward() {
    naked_asm!(
        "push rdi; push rsi; push rdx; push rcx; push r8; push r9; push rax",
        "mov rdi, r11",
        "call [rip + {find}@GOTPCREL]",
        "pop r9; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi",
        "jmp rax",
        find = sym warpstep_driver_function,
    )
}

macro_rules! exports {
    ($($name:ident)*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            std::arch::naked_asm!(
                "lea r11, [rip + 2f]",
                "jmp {forward}",
                concat!("2: .asciz \"", stringify!($name), "\""),
                forward = sym crate::forward::forward,
            )
        }
    )*};
}
