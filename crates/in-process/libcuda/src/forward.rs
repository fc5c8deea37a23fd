//! Defines functions that ask the agent for the implementation of their name, and jump there.
//!
//! Invariant: none of them takes a floating-point argument, so only the integer registers need saving.

use std::arch::naked_asm;

unsafe extern "C" {
    fn warpstep_driver_function(name: *const u8) -> usize;
}

/// Looks up the function whose name `r11` or `x9` points to, and jumps to it with the caller's arguments.
#[unsafe(naked)]
pub extern "C" fn forward() {
    naked_asm!(
        #[cfg(target_arch = "x86_64")]
        "push rdi; push rsi; push rdx; push rcx; push r8; push r9; push rax
         mov rdi, r11
         call [rip + {find}@GOTPCREL]
         pop r9; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi
         jmp rax",
        #[cfg(target_arch = "aarch64")]
        "stp x8, x30, [sp, -80]!; stp x0, x1, [sp, 16]; stp x2, x3, [sp, 32]; stp x4, x5, [sp, 48]; stp x6, x7, [sp, 64]
         mov x0, x9
         bl {find}
         mov x16, x0
         ldp x0, x1, [sp, 16]; ldp x2, x3, [sp, 32]; ldp x4, x5, [sp, 48]; ldp x6, x7, [sp, 64]; ldp x8, x30, [sp], 80
         br x16",
        find = sym warpstep_driver_function,
    )
}

macro_rules! exports {
    ($($name:ident)*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            std::arch::naked_asm!(
                #[cfg(target_arch = "x86_64")]
                "lea r11, [rip + 2f]; jmp {forward}",
                #[cfg(target_arch = "aarch64")]
                "adr x9, 2f; b {forward}",
                concat!("2: .asciz \"", stringify!($name), "\""),
                ".balign 4",
                forward = sym crate::forward::forward,
            )
        }
    )*};
}
