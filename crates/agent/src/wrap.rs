//! Puts code around a library's function, which stays as it is and can still be called.

use crate::{cupti, foreign, patch};
use object::{Object, ObjectSection, ObjectSymbol};
use std::io;
use std::sync::OnceLock;

/// The first whole-number arguments of a call. Those that it lacks, and the top of a 32-bit one, are arbitrary.
pub type Arguments = [u64; 11];
/// Gets the tag that [`wrap`] was given, and must call the original.
pub type Around = fn(usize, &Arguments, &dyn Fn() -> u32) -> u32;

const ROW: usize = 16;
static SLOTS: [OnceLock<(u64, usize, Around)>; 12 * ROW] = [const { OnceLock::new() }; _];

#[rustfmt::skip]
extern "C" fn enter<const HIGH: usize, const LOW: usize>(
    a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64, i: u64, j: u64, k: u64,
) -> u32 {
    run(HIGH * ROW + LOW, [a, b, c, d, e, f, g, h, i, j, k])
}

#[inline(never)]
fn run(slot: usize, arguments: Arguments) -> u32 {
    let &(original, tag, around) = SLOTS[slot].wait();
    around(tag, &arguments, &|| cupti::call(original, arguments))
}

fn entry(slot: usize) -> u64 {
    macro_rules! table {
        ($($high:literal)*) => { [$(table!($high; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
        ($high:literal; $($low:literal)*) => { [$(enter::<$high, $low> as *const ()),*] };
    }
    table!(0 1 2 3 4 5 6 7 8 9 10 11)[slot / ROW][slot % ROW] as u64
}

/// The address to call instead of `original`, which must take only whole numbers and pointers.
pub fn wrap(original: u64, tag: usize, around: Around) -> io::Result<u64> {
    if (0..SLOTS.len()).any(|slot| entry(slot) == original) {
        return Ok(original);
    }
    let slot = SLOTS.iter().position(|slot| slot.get_or_init(|| (original, tag, around)).0 == original);
    slot.map(entry).ok_or_else(|| io::Error::other("too many functions are wrapped"))
}

/// Changes a library's table of symbols, so that lookups from now on find what `instead` makes of a name and address.
pub fn redirect_exports(
    file: &object::File<'_>,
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
