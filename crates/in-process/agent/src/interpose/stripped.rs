//! Finds the static CUDA runtime's entry points in a file without symbols.
//!
//! The unwind table gives the start of every function. The runtime's public functions are adjacent, and each refers
//! to its own name, which it passes to profilers. The internal ones that nvcc calls come just before, in a fixed order.

use super::processor;
use object::{Object, ObjectSection};
use std::collections::{BTreeMap, BTreeSet};

/// The internal functions, in the order of their addresses. The last two only jump to the public launch functions.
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
/// Every runtime from 12.0 on has more public functions than this.
const MIN_ENTRY_POINTS: usize = 350;
/// After this many functions in a row that refer to no name, the public functions have ended.
const LONGEST_GAP: usize = 8;

/// An address that a function uses.
#[derive(Clone, Copy)]
pub enum Reference {
    Address(u64),
    PointerAt(u64),
}

/// A file's contents, by link-time address.
struct FileImage<'a> {
    sections: Vec<(u64, &'a [u8])>,
    /// What the loader will store at each address.
    pointers: BTreeMap<u64, u64>,
}

/// Returns the address that a 32-bit displacement leads to from `base`.
pub fn displaced(base: u64, bytes: &[u8]) -> Option<u64> {
    Some(base.wrapping_add_signed(i32::from_le_bytes(*bytes.first_chunk()?).into()))
}

impl<'a> FileImage<'a> {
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

    /// Returns the API name that a function takes the address of or loads a pointer to, if there is exactly one.
    fn name_in(&self, start: u64, end: u64) -> Option<&'a str> {
        let stored =
            |at| self.pointers.get(&at).copied().or_else(|| Some(u64::from_le_bytes(*self.at(at)?.first_chunk()?)));
        let name = |reference| match reference {
            Reference::Address(address) => self.name_at(address),
            Reference::PointerAt(address) => self.name_at(stored(address)?),
        };
        let references = processor::references(self.at(start)?.get(..(end - start) as usize)?, start);
        let names: BTreeSet<_> = references.into_iter().filter_map(name).collect();
        names.first().copied().filter(|_| names.len() == 1)
    }

    fn forwards_to(&self, start: u64) -> Option<u64> {
        processor::forwards_to(self.at(start)?, start)
    }
}

/// Returns each function's name and link-time address, or `None` unless the whole layout is as expected.
pub fn entry_points<'a>(file: &object::File<'a>) -> Option<Vec<(&'a str, u64)>> {
    /// Version 1, with a count and a table of 32-bit offsets from the section.
    const TABLE_FORMAT: [u8; 4] = [1, 0x1B, 3, 0x3B];
    let sections = file
        .sections()
        .filter(|section| section.address() != 0)
        .filter_map(|section| Some((section.address(), section.data().ok()?)));
    let pointers =
        file.dynamic_relocations().into_iter().flatten().map(|(at, relocation)| (at, relocation.addend() as u64));
    let image = FileImage { sections: sections.collect(), pointers: pointers.collect() };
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
    (public.len() >= MIN_ENTRY_POINTS).then(|| internal.chain(public).collect())
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_named_by_the_only_api_name_that_it_refers_to() {
        // `lea rax, [rip + 0xF9]` leads to 0x200, and `mov r8, [rip + 0x1F2]` loads the pointer at 0x300.
        let code = [0x48, 0x8D, 0x05, 0xF9, 0, 0, 0, 0x4C, 0x8B, 0x05, 0xF2, 1, 0, 0];
        let sections = vec![(0x100, &code[..]), (0x200, b"cudaFree\0cudaMalloc\0")];
        let image = FileImage { sections, pointers: BTreeMap::from([(0x300, 0x209)]) };
        assert_eq!(image.name_in(0x100, 0x107), Some("cudaFree"));
        assert_eq!(image.name_in(0x107, 0x10E), Some("cudaMalloc"));
        assert_eq!(image.name_in(0x100, 0x10E), None);
    }
}
