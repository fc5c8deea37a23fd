//! Finds the static CUDA runtime's entry points in a file without symbols.
//!
//! The unwinding table gives the start of every function. The runtime's public functions lie side by side, and each
//! refers to its own name, for profilers. Those that nvcc calls come just before them, in a fixed order.

use object::{Object, ObjectSection};
use std::collections::{BTreeMap, BTreeSet};

/// In the order of their addresses. The last only jumps to `cudaLaunchKernel`.
const INTERNAL: [&str; 13] = [
    "__cudaRegisterFatBinary",
    "__cudaRegisterFatBinaryEnd",
    "__cudaUnregisterFatBinary",
    "__cudaRegisterVar",
    "__cudaRegisterManagedVar",
    "__cudaRegisterHostVar",
    "__cudaRegisterFunction",
    "__cudaInitModule",
    "__cudaPushCallConfiguration",
    "__cudaPopCallConfiguration",
    "__cudaGetKernel",
    "__cudaLaunchKernel",
    "__cudaLaunchKernel_ptsz",
];
/// `push rbp; mov rbp, rsp; pop rbp; jmp`
const FORWARDER: [u8; 6] = [0x55, 0x48, 0x89, 0xE5, 0x5D, 0xE9];
/// Every runtime from 12.0 on has more.
const FEWEST_ENTRIES: usize = 350;
/// More nameless functions in a row than this are no longer among the public ones.
const LONGEST_GAP: usize = 8;

struct Image<'a> {
    sections: Vec<(u64, &'a [u8])>,
    /// What the loader will store at each address.
    pointers: BTreeMap<u64, u64>,
}

/// The address that a 32-bit displacement leads to from `base`.
fn displaced(base: u64, bytes: &[u8]) -> Option<u64> {
    Some(base.wrapping_add_signed(i32::from_le_bytes(*bytes.first_chunk()?).into()))
}

impl<'a> Image<'a> {
    fn at(&self, address: u64) -> Option<&'a [u8]> {
        self.sections.iter().find_map(|&(start, bytes)| {
            bytes.get(address.checked_sub(start)? as usize..).filter(|rest| !rest.is_empty())
        })
    }

    fn name_at(&self, address: u64) -> Option<&'a str> {
        let name = std::ffi::CStr::from_bytes_until_nul(self.at(address).filter(|text| text.starts_with(b"cuda"))?)
            .ok()?
            .to_str()
            .ok()?;
        name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_').then_some(name)
    }

    /// The one name that a function takes the address of, or loads a pointer to.
    fn name_in(&self, start: u64, end: u64) -> Option<&'a str> {
        let reference = |(code, address): (&[u8], u64)| {
            let target = displaced(address + 7, &code[3..]).filter(|_| code[2] & 0xC7 == 5)?;
            let stored = || {
                self.pointers
                    .get(&target)
                    .copied()
                    .or_else(|| Some(u64::from_le_bytes(*self.at(target)?.first_chunk()?)))
            };
            // `lea`, `mov` and `movq`, each relative to the instruction.
            match code[..2] {
                [0x48 | 0x4C, 0x8D] => self.name_at(target),
                [0x48 | 0x4C, 0x8B] | [0x0F, 0x7E] => self.name_at(stored()?),
                _ => None,
            }
        };
        let names: BTreeSet<_> =
            self.at(start)?.get(..(end - start) as usize)?.windows(7).zip(start..).filter_map(reference).collect();
        names.first().copied().filter(|_| names.len() == 1)
    }

    fn forwards_to(&self, start: u64) -> Option<u64> {
        displaced(start + 10, self.at(start)?.strip_prefix(&FORWARDER)?)
    }
}

/// `None` unless everything is as expected.
pub fn entries<'a>(file: &object::File<'a>) -> Option<Vec<(&'a str, u64)>> {
    /// Version 1, with a count and a table of 32-bit offsets from the section.
    const TABLE_FORMAT: [u8; 4] = [1, 0x1B, 3, 0x3B];
    let sections = file
        .sections()
        .filter(|section| section.address() != 0)
        .filter_map(|section| Some((section.address(), section.data().ok()?)));
    let pointers =
        file.dynamic_relocations().into_iter().flatten().map(|(at, relocation)| (at, relocation.addend() as u64));
    let image = Image { sections: sections.collect(), pointers: pointers.collect() };
    let table = file.section_by_name(".eh_frame_hdr")?;
    let rows = table.data().ok()?.strip_prefix(&TABLE_FORMAT)?.get(8..)?.chunks_exact(8);
    let starts: Vec<u64> = rows.map(|row| displaced(table.address(), row)).collect::<Option<_>>()?;

    let name_of =
        |index: usize| image.name_in(*starts.get(index)?, *starts.get(index + 1).filter(|&&end| end > starts[index])?);
    let forwards = |index: usize, name| {
        let target = starts.get(index).and_then(|&start| starts.binary_search(&image.forwards_to(start)?).ok());
        target.and_then(name_of) == Some(name)
    };
    let launch = (0..starts.len())
        .find(|&index| forwards(index, "cudaLaunchKernel") && forwards(index + 1, "cudaLaunchKernel_ptsz"))?;
    let internal = INTERNAL.into_iter().zip(starts[launch.checked_sub(INTERNAL.len() - 2)?..].iter().copied());

    let mut public = BTreeMap::new();
    let mut gap = 0;
    for (index, &start) in starts.iter().enumerate().skip(launch + 2) {
        match name_of(index) {
            Some(name) if public.insert(name, start).is_some() => return None,
            Some(_) => gap = 0,
            None if gap == LONGEST_GAP && !public.is_empty() => break,
            None => gap += 1,
        }
    }
    (public.len() >= FEWEST_ENTRIES).then(|| internal.chain(public).collect())
}
