//! Puts code around a library's function, which stays as it is and can still be called.

use crate::{cupti, foreign, patch};
use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, ReadRef, RelocationTarget};
use std::io;
use std::sync::OnceLock;

/// The first whole-number arguments of a call. Those that it lacks, and the top of a 32-bit one, are arbitrary.
pub type Arguments = [u64; 11];
/// Gets the tag that [`wrap`] was given, and must call the original.
pub type Around = fn(usize, &Arguments, &dyn Fn() -> u32) -> u32;

type Wrapper = Box<dyn Fn(&Arguments, &dyn Fn() -> u32) -> u32 + Send + Sync>;

const ROW: usize = 16;
/// Each original, with what is called instead.
static SLOTS: [OnceLock<(u64, Wrapper)>; ROW * ROW] = [const { OnceLock::new() }; _];

#[rustfmt::skip]
extern "C" fn enter<const HIGH: usize, const LOW: usize>(
    a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64, i: u64, j: u64, k: u64,
) -> u32 {
    run(HIGH * ROW + LOW, [a, b, c, d, e, f, g, h, i, j, k])
}

#[inline(never)]
fn run(slot: usize, arguments: Arguments) -> u32 {
    let (original, wrapper) = SLOTS[slot].wait();
    wrapper(&arguments, &|| cupti::call(*original, arguments))
}

fn entry(slot: usize) -> u64 {
    macro_rules! table {
        ($($high:literal)*) => { [$(table!($high; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
        ($high:literal; $($low:literal)*) => { [$(enter::<$high, $low> as *const ()),*] };
    }
    table!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)[slot / ROW][slot % ROW] as u64
}

/// The address to call instead of `original`, which must take only whole numbers and pointers.
pub fn wrap(original: u64, tag: usize, around: Around) -> io::Result<u64> {
    wrap_in(original, move |arguments, call| around(tag, arguments, call))
}

/// Like [`wrap`], with a closure.
pub fn wrap_in(
    original: u64,
    wrapper: impl Fn(&Arguments, &dyn Fn() -> u32) -> u32 + Copy + Send + Sync + 'static,
) -> io::Result<u64> {
    if (0..SLOTS.len()).any(|slot| entry(slot) == original) {
        return Ok(original);
    }
    let slot = SLOTS.iter().position(|slot| slot.get_or_init(|| (original, Box::new(wrapper))).0 == original);
    slot.map(entry).ok_or_else(|| io::Error::other("too many functions are wrapped"))
}

/// Changes a library's table of symbols, so that lookups from now on find what `instead` makes of a name and address.
pub fn redirect_exports<'a>(
    file: &object::File<'a, impl ReadRef<'a>>,
    bias: u64,
    mut instead: impl FnMut(&str, u64) -> Option<io::Result<u64>>,
) -> io::Result<()> {
    let Some(table) = file.section_by_name(".dynsym") else { return Ok(()) };
    for symbol in file.dynamic_symbols().filter(ObjectSymbol::is_definition) {
        let Some(ours) = instead(symbol.name().unwrap_or_default(), bias + symbol.address()) else { continue };
        let value = bias + table.address() + symbol.index().0 as u64 * 24 + 8;
        patch::make_writable(value..value + 8)?;
        foreign::write(value, ours?.wrapping_sub(bias));
    }
    Ok(())
}

/// The same for the driver's functions that the loader has already looked up for a file, as it does under `-z now`.
pub fn redirect_imports<'a>(
    file: &object::File<'a, impl ReadRef<'a>>,
    bias: u64,
    mut instead: impl FnMut(&str, u64) -> Option<io::Result<u64>>,
) -> io::Result<()> {
    let Some((symbols, relocations)) = file.dynamic_symbol_table().zip(file.dynamic_relocations()) else {
        return Ok(());
    };
    for (offset, relocation) in relocations {
        let RelocationTarget::Symbol(index) = relocation.target() else { continue };
        let name = symbols.symbol_by_index(index).and_then(|symbol| symbol.name()).unwrap_or_default();
        if !name.starts_with("cu") {
            continue;
        }
        // An entry that is looked up at its first call leads into the file itself until then.
        let entry = bias + offset;
        let original = foreign::read(entry);
        if cupti::file_at(original).is_some_and(|path| path.contains("libcuda.so"))
            && let Some(ours) = instead(name, original)
        {
            patch::make_writable(entry..entry + 8)?;
            foreign::write(entry, ours?);
        }
    }
    Ok(())
}
