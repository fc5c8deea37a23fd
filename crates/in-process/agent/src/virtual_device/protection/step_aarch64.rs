//! Lets one faulting instruction run on aarch64, where a program cannot step itself. A copy of the instruction runs in
//! its place, with a breakpoint after it. That is sound because no access to such memory is relative to the instruction.
#![allow(unsafe_code)]

use crate::interpose::patch;
use crate::process::lock;
use libc::ucontext_t;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Mutex;

const BREAKPOINT: u32 = 0xD420_0000;

/// The address of the copy of each instruction.
static COPIES: Mutex<BTreeMap<u32, u64>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// The address of the instruction whose copy is running.
    static ORIGINAL: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Linux leaves the fault's syndrome in one of the records that follow the registers, each a tag and a size.
fn syndrome(context: &ucontext_t) -> Option<u32> {
    const ESR_MAGIC: u32 = 0x4553_5201;
    const RECORD_WORDS: usize = 1024;
    let start = (&raw const context.uc_mcontext).wrapping_add(1).cast::<[u32; RECORD_WORDS]>().wrapping_sub(1);
    // SAFETY: the records are the context's last 4096 bytes.
    let mut records = &unsafe { &*start }[..];
    loop {
        match *records {
            [ESR_MAGIC, _, syndrome, ..] => return Some(syndrome),
            [_, size, ..] if size >= 8 => records = records.get(size as usize / 4..)?,
            _ => return None,
        }
    }
}

pub fn fault(context: &ucontext_t) -> (u64, bool) {
    const IS_WRITE: u32 = 1 << 6;
    (ORIGINAL.get().unwrap_or(context.uc_mcontext.pc), syndrome(context).is_none_or(|it| it & IS_WRITE != 0))
}

pub fn begin(context: &mut ucontext_t) -> bool {
    // The copy itself faults if its access spans two pages.
    if ORIGINAL.get().is_some() {
        return true;
    }
    // SAFETY: the instruction has been fetched.
    let instruction = unsafe { (context.uc_mcontext.pc as *const u32).read() };
    // A trap between an exclusive load and its store would make the store fail for ever. `casp` is encoded among them.
    if instruction & 0x3F80_0000 == 0x0800_0000 && instruction & 0x8020_0000 != 0x0020_0000 {
        return false;
    }
    let copies = &mut *lock(&COPIES);
    let new = || patch::place_code(bytemuck::cast_slice(&[instruction, BREAKPOINT])).ok();
    let Some(copy) = copies.get(&instruction).copied().or_else(new) else { return false };
    copies.insert(instruction, copy);
    ORIGINAL.set(Some(std::mem::replace(&mut context.uc_mcontext.pc, copy)));
    true
}

pub fn end(context: &mut ucontext_t) {
    context.uc_mcontext.pc = ORIGINAL.take().map_or(context.uc_mcontext.pc, |original| original + 4);
}

/// No instruction here needs to be run by hand.
pub fn run_string_instruction(_: &mut ucontext_t) -> bool {
    false
}
