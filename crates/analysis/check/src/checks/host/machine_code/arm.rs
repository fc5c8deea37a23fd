//! Follows a call's result through aarch64 code. It is in `x0`, which is the next call's first argument too, so a call
//! reads it unless the callee has no arguments.

use super::Effect;
use object::{NameOrOrdinal, Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

/// Whether a function of another file reads `x0`, if its name tells. No other argument has been put there, so a function
/// that does must be one that takes an error code first.
fn takes_error_code(name: &str, library: &[u8]) -> Option<bool> {
    if name.starts_with("_Z") {
        let has_no_parameters = name.ends_with('v') && !name.ends_with("Pv") && !name.ends_with("Kv");
        Some(!has_no_parameters)
    } else if name.trim_start_matches('_').starts_with("cuda") && !name.contains("cuda_") {
        Some(name.starts_with("cudaGetError"))
    } else if library.starts_with(b"libc.so") || library.starts_with(b"libm.so") {
        Some(name.to_lowercase().ends_with("exit"))
    } else {
        None
    }
}

/// The effect of a jump through a slot of the global offset table.
pub fn effect_of_import<'a>(file: &impl Object<'a>, slot: u64) -> Option<Effect> {
    let (_, relocation) = file.dynamic_relocations()?.find(|&(address, _)| address == slot)?;
    let RelocationTarget::Symbol(index) = relocation.target() else { return None };
    let symbol = file.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
    if symbol.is_definition() {
        return Some(Effect::GoesOn(vec![symbol.address()]));
    }
    let name = symbol.name().ok()?;
    let import = file.imports().ok()?.flatten().find(|it| it.name() == NameOrOrdinal::Name(name.as_bytes()))?;
    Some(if takes_error_code(name, import.library())? { Effect::Reads } else { Effect::GoesOn(Vec::new()) })
}

/// When in doubt, an instruction counts as reading the result.
pub fn effect_on_arm(code: &[u8], at: u64) -> Option<Effect> {
    let [word, next] = code.as_chunks().0.first_chunk()?.map(u32::from_le_bytes);
    let [first, base, second, index] = [0, 5, 10, 16].map(|shift| word >> shift & 31 == 0);
    let target = |shift: u32, bits: u32| {
        at.wrapping_add_signed(4 * i64::from((word << (32 - shift - bits)) as i32 >> (32 - bits)))
    };
    let is = |mask: u32, value: u32| word & mask == value;
    let (is_pair, is_memory) = (is(0x3A00_0000, 0x2800_0000), is(0x0A00_0000, 0x0800_0000));
    // Each case says whether it reads the register, and whether it writes it.
    let (reads, writes) = match word {
        0xD65F_03C0 => return Some(Effect::Returns),
        // `bl`, and then `br` and `blr`, whose target is not known.
        _ if is(0xFC00_0000, 0x9400_0000) => return Some(Effect::Calls(target(0, 26), at + 4)),
        _ if is(0xFFDF_FC1F, 0xD61F_0000) => return None,
        // An entry of the procedure linkage table begins with `adrp x16` and `ldr x17, [x16]`.
        _ if is(0x9F00_001F, 0x9000_0010) && next & 0xFFC0_03FF == 0xF940_0211 => {
            let pages = i64::from((word << 8) as i32 >> 13) << 2 | i64::from(word >> 29 & 3);
            let page = (at & !0xFFF).wrapping_add_signed(pages << 12);
            return Some(Effect::JumpsThrough(page + 8 * u64::from(next >> 10 & 0xFFF)));
        }
        _ if is(0xFC00_0000, 0x1400_0000) => return Some(Effect::GoesOn(vec![target(0, 26)])),
        _ if is(0xFF00_0000, 0x5400_0000) || (is(0x7E00_0000, 0x3400_0000) && !first) => {
            return Some(Effect::GoesOn(vec![at + 4, target(5, 19)]));
        }
        // Hints, and `adr` and `adrp`.
        _ if is(0xFFFF_F01F, 0xD503_201F) => (false, false),
        _ if is(0x1F00_0000, 0x1000_0000) => (false, first),
        // `movz` and `movn`, and then arithmetic with a constant, of which `movk` and `bfm` keep some old bits.
        _ if is(0x3F80_0000, 0x1280_0000) => (false, first),
        _ if is(0x1C00_0000, 0x1000_0000) => {
            (base || (first && is(0x1E00_0000, 0x1200_0000) && !is(0x1F80_0000, 0x1200_0000)), first)
        }
        // Arithmetic on registers. A conditional comparison has no destination.
        _ if is(0x0E00_0000, 0x0A00_0000) => {
            (base || index || (second && is(0x1F00_0000, 0x1B00_0000)), first && !is(0x1FE0_0000, 0x1A40_0000))
        }
        // Loads and stores of integer registers with a constant offset.
        _ if is_memory && is(0x0400_0000, 0) && (is_pair || is(0x3B00_0000, 0x3900_0000)) => {
            let (is_load, is_named) = (is(0x0040_0000, 0x0040_0000), first || (is_pair && second));
            (base || (is_named && !is_load), is_named)
        }
        _ if is(0x1C00_0000, 0x1400_0000) => (true, false),
        _ => (first || base || index, false),
    };
    Some(if reads { Effect::Reads } else { Effect::GoesOn(if writes { vec![] } else { vec![at + 4] }) })
}
