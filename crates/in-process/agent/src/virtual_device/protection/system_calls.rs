//! Stands in front of the C library's functions for input and output. The kernel does not fault in a protected page: it
//! fails the call. So a buffer in pinned, managed or registered memory is checked and opened beforehand.
//!
//! Invariant: none of these functions takes a floating-point argument. Each ends by jumping to the real one, so no frame
//! of the agent's is on the stack when a thread is cancelled.
#![allow(unsafe_code)]

use std::arch::naked_asm;
use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

struct IoFunction {
    name: &'static CStr,
    real: AtomicUsize,
    /// The position of the buffer among the arguments, and of those whose product is its size.
    buffer: usize,
    size: &'static [usize],
    writes_buffer: bool,
}

/// Returns the address of the real function.
extern "C" fn prepare(function: &IoFunction, arguments: &[u64; 6]) -> usize {
    let start = arguments[function.buffer];
    let size = function.size.iter().map(|&index| arguments[index]).fold(1, u64::saturating_mul);
    if let Some(bytes) = super::registered::to_arena(start..start.saturating_add(size)) {
        super::access::allow(bytes, function.writes_buffer, None);
    }
    if function.real.load(Relaxed) == 0 {
        // SAFETY: the name is a C string.
        function.real.store(unsafe { libc::dlsym(libc::RTLD_NEXT, function.name.as_ptr()) } as usize, Relaxed);
    }
    function.real.load(Relaxed)
}

/// Calls [`prepare`] for the function that `r11` or `x9` points to, and jumps to the result with the caller's arguments.
#[unsafe(naked)]
extern "C" fn forward() {
    naked_asm!(
        ".cfi_startproc",
        #[cfg(target_arch = "x86_64")]
        "push rax; push r9; push r8; push rcx; push rdx; push rsi; push rdi
         .cfi_adjust_cfa_offset 56
         mov rdi, r11; mov rsi, rsp
         call {prepare}
         pop rdi; pop rsi; pop rdx; pop rcx; pop r8; pop r9; pop r11
         .cfi_adjust_cfa_offset -56
         jmp rax",
        #[cfg(target_arch = "aarch64")]
        "stp x0, x1, [sp, -64]!; stp x2, x3, [sp, 16]; stp x4, x5, [sp, 32]; str x30, [sp, 48]
         .cfi_adjust_cfa_offset 64; .cfi_rel_offset x30, 48
         mov x0, x9; mov x1, sp
         bl {prepare}
         mov x16, x0
         ldp x2, x3, [sp, 16]; ldp x4, x5, [sp, 32]; ldr x30, [sp, 48]; ldp x0, x1, [sp], 64
         .cfi_adjust_cfa_offset -64; .cfi_restore x30
         br x16",
        ".cfi_endproc",
        prepare = sym prepare,
    )
}

macro_rules! io_functions {
    ($($($name:ident)+ => $buffer:literal, $size:tt, $writes:literal;)*) => {$($(
        const _: () = {
            static FUNCTION: IoFunction = IoFunction {
                name: match CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                    Ok(name) => name,
                    Err(_) => unreachable!(),
                },
                real: AtomicUsize::new(0),
                buffer: $buffer,
                size: &$size,
                writes_buffer: $writes,
            };

            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            extern "C" fn $name() {
                naked_asm!(
                    #[cfg(target_arch = "x86_64")]
                    "lea r11, [rip + {function}]; jmp {forward}",
                    #[cfg(target_arch = "aarch64")]
                    "adrp x9, {function}; add x9, x9, :lo12:{function}; b {forward}",
                    function = sym FUNCTION,
                    forward = sym forward,
                )
            }
        };
    )+)*};
}

io_functions! {
    read pread pread64 recv recvfrom __read_chk __pread_chk __pread64_chk => 1, [2], true;
    write pwrite pwrite64 send sendto => 1, [2], false;
    fread fread_unlocked => 0, [1, 2], true;
    __fread_chk __fread_unlocked_chk => 0, [2, 3], true;
    fwrite fwrite_unlocked => 0, [1, 2], false;
}
