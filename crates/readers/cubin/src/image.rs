//! The ELF file: sections, functions and variables.

use crate::{Error, INSTRUCTION, frames, lines, registers};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::OnceLock;
use warpstep_ptx::Flow;

/// In a symbol's `st_other`.
const KERNEL: u8 = 0x10;
/// The relocation types that store a 64-bit address.
const ADDRESS_TYPES: [u32; 2] = [2, 4];

/// Each part is read when it is first needed.
pub struct Cubin {
    pub arch: u32,
    /// Those that have addresses, in that order. The driver loads functions as they are first used.
    pub functions: Vec<Function>,
    /// Global and constant variables, with their addresses.
    pub variables: Vec<(String, u64)>,
    bytes: Vec<u8>,
    sections: FxHashMap<String, Range<usize>>,
    pub(crate) line_tables: OnceLock<lines::Tables>,
    pub(crate) register_maps: OnceLock<registers::Maps>,
    pub(crate) frame_table: OnceLock<Vec<frames::Description>>,
}

pub struct Function {
    pub name: String,
    pub address: u64,
    pub is_kernel: bool,
    /// The optimiser puts a kernel's callees in the kernel's section.
    pub(crate) section_address: u64,
    pub(crate) section_owner: String,
    pub(crate) code: Range<usize>,
    pub(crate) flow: OnceLock<Vec<Flow>>,
}

impl Function {
    /// In instructions.
    pub fn length(&self) -> u32 {
        (self.code.len() as u64 / INSTRUCTION) as u32
    }

    pub fn address_of(&self, index: u32) -> u64 {
        self.address + u64::from(index) * INSTRUCTION
    }
}

impl std::fmt::Debug for Cubin {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "cubin of {} functions", self.functions.len())
    }
}

fn section_table(bytes: &[u8]) -> Result<SectionTable<'_, FileHeader64<LE>>, Error> {
    Ok(FileHeader64::<LE>::parse(bytes)?.sections(LE, bytes)?)
}

fn lossy(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}

impl Cubin {
    /// Reads an image that the driver has relocated.
    pub fn loaded(bytes: Vec<u8>) -> Result<Cubin, Error> {
        let header = FileHeader64::<LE>::parse(&*bytes)?;
        let table = section_table(&bytes)?;
        let arch = header.e_flags(LE).0 >> if header.e_ident.abi_version < 8 { 0 } else { 8 } & 0xff;
        if arch < 70 {
            return Err(Error::TooOld(arch));
        }
        let range = |section: &elf::SectionHeader64<LE>| {
            let length = section.data(LE, &*bytes)?.len();
            let start = if length == 0 { 0 } else { section.sh_offset(LE) as usize };
            Ok::<_, Error>(start..start + length)
        };
        // The sizes of NVIDIA's own kinds of section may count memory that is not in the file.
        let named = table
            .iter()
            .filter_map(|section| Some((lossy(table.section_name(LE, section).ok()?), range(section).ok()?)));
        let sections = named.collect();

        let symbols = table.symbols(LE, &*bytes, elf::SHT_SYMTAB)?;
        let mut by_section = Vec::new();
        let mut variables = Vec::new();
        for (index, symbol) in symbols.enumerate() {
            let Some(section) = symbols.symbol_section(LE, symbol, index)? else { continue };
            // Until it is loaded, a symbol's value is an offset.
            if symbol.st_value(LE) <= table.section(section)?.sh_size(LE) {
                continue;
            }
            let name = lossy(symbols.symbol_name(LE, symbol)?);
            match symbol.st_type() {
                elf::STT_FUNC => {
                    by_section.push((symbol.st_value(LE), section, name, symbol.st_other().0 & KERNEL != 0))
                }
                elf::STT_OBJECT if symbol.st_value(LE) >> 32 != 0 => variables.push((name, symbol.st_value(LE))),
                _ => {}
            }
        }
        by_section.sort_by_key(|symbol| symbol.0);
        by_section.dedup_by_key(|symbol| symbol.0);
        let mut functions = Vec::new();
        for group in by_section.chunk_by(|a, b| a.1 == b.1) {
            let section_address = group[0].0;
            let code = range(table.section(group[0].1)?)?;
            let position = |address: u64| code.start + ((address - section_address) as usize).min(code.len());
            let ends = group[1..].iter().map(|next| position(next.0)).chain([code.end]);
            functions.extend(group.iter().zip(ends).map(|((address, _, name, is_kernel), end)| Function {
                name: name.rsplit('$').next().filter(|_| name.starts_with('$')).unwrap_or(name).into(),
                address: *address,
                is_kernel: *is_kernel,
                section_address,
                section_owner: group[0].2.clone(),
                code: position(*address)..end,
                flow: OnceLock::new(),
            }));
        }
        functions.retain(|function| function.length() > 0 && function.address < u64::MAX >> 1);
        let (line_tables, register_maps, frame_table) = Default::default();
        Ok(Cubin { arch, functions, variables, bytes, sections, line_tables, register_maps, frame_table })
    }

    /// Reads an image as the compiler wrote it, as if its functions were loaded above `base`.
    pub fn placed(mut bytes: Vec<u8>, base: u64) -> Result<Cubin, Error> {
        let table = section_table(&bytes)?;
        let symbols = table.symbols(LE, &*bytes, elf::SHT_SYMTAB)?;
        let mut values = Vec::new();
        let mut patches = Vec::new();
        for (index, symbol) in symbols.enumerate() {
            let mut value = symbol.st_value(LE);
            if let (elf::STT_FUNC, Some(section)) = (symbol.st_type(), symbols.symbol_section(LE, symbol, index)?) {
                value = value.wrapping_add(base).wrapping_add(table.section(section)?.sh_offset(LE));
                let entry = table.section(symbols.section())?.sh_offset(LE) as usize + index.0 * size_of::<Sym64<LE>>();
                patches.push((entry + std::mem::offset_of!(Sym64<LE>, st_value), value));
            }
            values.push(value);
        }
        for section in table.iter().filter(|section| [elf::SHT_REL, elf::SHT_RELA].contains(&section.sh_type(LE))) {
            let target = table.section(section.info_link(LE))?;
            if target.sh_flags(LE) != Default::default() {
                continue;
            }
            let width = if section.sh_type(LE) == elf::SHT_RELA { 3 } else { 2 };
            let contents = target.data(LE, &*bytes)?;
            let words: Vec<_> =
                section.data(LE, &*bytes)?.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
            for entry in words.chunks_exact(width).filter(|entry| ADDRESS_TYPES.contains(&(entry[1] as u32))) {
                let stored = contents.get(entry[0] as usize..).and_then(<[u8]>::first_chunk);
                let (stored, value) = (stored.zip(values.get((entry[1] >> 32) as usize)))
                    .ok_or_else(|| Error::Damaged("a relocation is out of range".into()))?;
                let addend = entry.get(2).copied().unwrap_or(u64::from_le_bytes(*stored));
                patches.push(((target.sh_offset(LE) + entry[0]) as usize, value.wrapping_add(addend)));
            }
        }
        patches.into_iter().for_each(|(at, value)| bytes[at..][..8].copy_from_slice(&value.to_le_bytes()));
        Cubin::loaded(bytes)
    }

    /// Empty if there is none of that name.
    pub fn section(&self, name: &str) -> &[u8] {
        self.sections.get(name).map_or(&[], |range| &self.bytes[range.clone()])
    }

    pub(crate) fn code(&self, function: usize) -> &[u8] {
        &self.bytes[self.functions[function].code.clone()]
    }

    /// The function at an address, and the instruction's index in it.
    pub fn find(&self, address: u64) -> Option<(usize, u32)> {
        let function = self.functions.partition_point(|function| function.address <= address).checked_sub(1)?;
        let offset = address - self.functions[function].address;
        let is_inside = offset / INSTRUCTION < self.functions[function].length().into();
        (is_inside && offset.is_multiple_of(INSTRUCTION)).then_some((function, (offset / INSTRUCTION) as u32))
    }

    /// Whether it was built with `-G`.
    pub fn has_variables(&self) -> bool {
        !self.section(".nv_debug_info_reg_sass").is_empty()
    }
}
