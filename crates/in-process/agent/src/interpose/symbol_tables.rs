//! Changes the dynamic loader's tables in memory, so that calls to a library's functions reach other addresses.
//!
//! Each function here takes a `replace` callback. It gets a function's name and address, and returns the address to use
//! instead, or `None` to leave the function alone.
#![allow(unsafe_code)]

use super::patch::overwrite_word;
use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, ReadRef, RelocationTarget};
use std::io;

/// The size of an `Elf64_Sym`, and the offset of its value.
const SYMBOL_SIZE: u64 = 24;
const VALUE_OFFSET: u64 = 8;

pub type Replace<'a> = &'a dyn Fn(&str, u64) -> Option<io::Result<u64>>;

/// Changes a library's dynamic symbols, which affects all later lookups.
///
/// # Safety
/// `file` must be loaded at `bias`, and each replacement must accept the same calls as the original.
pub unsafe fn redirect_exports<'a>(
    file: &object::File<'a, impl ReadRef<'a>>,
    bias: u64,
    replace: Replace<'_>,
) -> io::Result<()> {
    let Some(table) = file.section_by_name(".dynsym") else { return Ok(()) };
    for symbol in file.dynamic_symbols().filter(ObjectSymbol::is_definition) {
        let Some(replacement) = replace(symbol.name().unwrap_or_default(), bias + symbol.address()) else { continue };
        let value = bias + table.address() + symbol.index().0 as u64 * SYMBOL_SIZE + VALUE_OFFSET;
        // SAFETY: the function's contract.
        unsafe { overwrite_word(value, replacement?.wrapping_sub(bias))? };
    }
    Ok(())
}

/// Changes the functions that one file calls, even if the loader has already looked them up, as it does under `-z now`.
///
/// # Safety
/// As for [`redirect_exports`].
pub unsafe fn redirect_imports<'a>(
    file: &object::File<'a, impl ReadRef<'a>>,
    bias: u64,
    replace: Replace<'_>,
) -> io::Result<()> {
    let Some((symbols, relocations)) = file.dynamic_symbol_table().zip(file.dynamic_relocations()) else {
        return Ok(());
    };
    for (offset, relocation) in relocations {
        let RelocationTarget::Symbol(index) = relocation.target() else { continue };
        let name = symbols.symbol_by_index(index).and_then(|symbol| symbol.name()).unwrap_or_default();
        let entry = bias + offset;
        // SAFETY: the loader has written a word at each relocation.
        let original = unsafe { (entry as *const u64).read_unaligned() };
        if let Some(replacement) = replace(name, original) {
            // SAFETY: the function's contract.
            unsafe { overwrite_word(entry, replacement?)? };
        }
    }
    Ok(())
}
