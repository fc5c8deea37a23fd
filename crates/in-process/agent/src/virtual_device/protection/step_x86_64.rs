//! Lets one faulting instruction run on x86-64, and traps after it.
#![allow(unsafe_code)]

use super::access::{allow, protect_again};
use super::registered;
use libc::ucontext_t;
use warpstep_agent_protocol::protection::PAGE;

/// The bit of x86's flags that traps after one instruction, and the bit of a page fault's code that means a write.
const TRAP_FLAG: i64 = 0x100;
const WRITE_FAULT: i64 = 2;
const BACKWARDS_FLAG: i64 = 0x400;
const REPEAT_PREFIX: u8 = 0xF3;

/// Returns the faulting instruction's address, and whether it writes.
pub fn fault(context: &ucontext_t) -> (u64, bool) {
    let registers = &context.uc_mcontext.gregs;
    (registers[libc::REG_RIP as usize] as u64, registers[libc::REG_ERR as usize] & WRITE_FAULT != 0)
}

/// Returns false if the instruction cannot be stepped.
pub fn begin(context: &mut ucontext_t) -> bool {
    context.uc_mcontext.gregs[libc::REG_EFL as usize] |= TRAP_FLAG;
    true
}

pub fn end(context: &mut ucontext_t) {
    context.uc_mcontext.gregs[libc::REG_EFL as usize] &= !TRAP_FLAG;
}

/// Runs `rep movsb` or `rep stosb` up to the end of a page, since a step would move only one byte. Returns false for any
/// other instruction.
pub fn run_string_instruction(context: &mut ucontext_t) -> bool {
    const MOVSB: u8 = 0xA4;
    const STOSB: u8 = 0xAA;
    let registers = &mut context.uc_mcontext.gregs;
    let [rip, to, from, count] =
        [libc::REG_RIP, libc::REG_RDI, libc::REG_RSI, libc::REG_RCX].map(|number| registers[number as usize] as u64);
    // SAFETY: the instruction has been fetched, and one that begins with a prefix has a second byte.
    let opcode = unsafe { (*(rip as *const u8) == REPEAT_PREFIX).then(|| *(rip as *const u8).add(1)) };
    if !matches!(opcode, Some(MOVSB | STOSB)) || registers[libc::REG_EFL as usize] & BACKWARDS_FLAG != 0 {
        return false;
    }
    let from = (opcode == Some(MOVSB)).then_some(from);
    let size = [Some(to), from].into_iter().flatten().map(|start| PAGE - start % PAGE).fold(count, u64::min);
    let open = |start: u64, is_write| allow(registered::to_arena(start..start + size)?, is_write, Some(rip));
    let opened = [from.and_then(|from| open(from, false)), open(to, true)];
    // Judging one end may have closed the other again.
    let ends = [Some(to), from].map(|start| registered::to_arena(start?..start? + size));
    let value = registers[libc::REG_RAX as usize] as u8;
    super::while_open(ends.into_iter().flatten(), || {
        for index in 0..size {
            // SAFETY: the instruction itself would do this.
            unsafe {
                let byte = from.map_or(value, |from| ((from + index) as *const u8).read_volatile());
                ((to + index) as *mut u8).write_volatile(byte);
            }
        }
    });
    opened.into_iter().flatten().for_each(protect_again);
    registers[libc::REG_RDI as usize] += size as i64;
    registers[libc::REG_RSI as usize] += from.map_or(0, |_| size as i64);
    registers[libc::REG_RCX as usize] -= size as i64;
    true
}
