//! A cubin as an ELF file: its sections, functions and variables.

use crate::{Error, INSTRUCTION_SIZE, call_frames, lines, registers};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::OnceLock;
use warpstep_ptx::InstructionFlow;

/// This bit of a symbol's `st_other` marks a kernel.
const KERNEL_FLAG: u8 = 0x10;
/// The relocation types that store a 64-bit address.
const ADDRESS_RELOCATIONS: [u32; 2] = [2, 4];

/// The machine code of one module. Each kind of debug information is read when it is first needed.
pub struct Cubin {
    /// The architecture, such as 90 for `sm_90`.
    pub arch: u32,
    /// The functions that have addresses, in the order of those. The driver loads a function when it is first used.
    pub functions: Vec<CubinFunction>,
    /// The global and constant variables, with their addresses.
    pub variables: Vec<(String, u64)>,
    bytes: Vec<u8>,
    sections: FxHashMap<String, Range<usize>>,
    pub(crate) line_tables: OnceLock<lines::LineTables>,
    pub(crate) register_maps: OnceLock<registers::RegisterMaps>,
    pub(crate) frame_table: OnceLock<Vec<call_frames::FrameDescription>>,
}

pub struct CubinFunction {
    pub name: String,
    pub address: u64,
    pub is_kernel: bool,
    /// The address of the function's section. The optimiser puts a kernel's callees in the kernel's section.
    pub(crate) section_address: u64,
    /// The name of the first function in that section, after which the section's attributes are named.
    pub(crate) section_owner: String,
    /// Where the instructions are in the file.
    pub(crate) code: Range<usize>,
    pub(crate) flow: OnceLock<Vec<InstructionFlow>>,
}

impl CubinFunction {
    /// Returns the number of instructions.
    pub fn length(&self) -> u32 {
        (self.code.len() as u64 / INSTRUCTION_SIZE) as u32
    }

    pub fn address_of(&self, index: u32) -> u64 {
        self.address + u64::from(index) * INSTRUCTION_SIZE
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
    /// Reads a cubin, unless it is damaged or has yet to be linked. Until then, the registers of callees are missing.
    pub fn from_linked_image(bytes: Vec<u8>) -> Option<Cubin> {
        let is_linked = FileHeader64::<LE>::parse(&*bytes).ok()?.e_type(LE) == elf::ET_EXEC;
        is_linked.then(|| Cubin::from_loaded_image(bytes).ok())?
    }

    /// Reads an image that the driver has relocated.
    pub fn from_loaded_image(bytes: Vec<u8>) -> Result<Cubin, Error> {
        let header = FileHeader64::<LE>::parse(&*bytes)?;
        let table = section_table(&bytes)?;
        // Version 8 of the ABI moved the architecture to the second byte of the flags.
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
        let mut function_symbols = Vec::new();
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
                    function_symbols.push((symbol.st_value(LE), section, name, symbol.st_other().0 & KERNEL_FLAG != 0))
                }
                elf::STT_OBJECT if symbol.st_value(LE) >> 32 != 0 => variables.push((name, symbol.st_value(LE))),
                _ => {}
            }
        }
        function_symbols.sort_by_key(|symbol| symbol.0);
        function_symbols.dedup_by_key(|symbol| symbol.0);
        let mut functions = Vec::new();
        for group in function_symbols.chunk_by(|a, b| a.1 == b.1) {
            let section_address = group[0].0;
            let code = range(table.section(group[0].1)?)?;
            let position = |address: u64| code.start + ((address - section_address) as usize).min(code.len());
            let ends = group[1..].iter().map(|next| position(next.0)).chain([code.end]);
            functions.extend(group.iter().zip(ends).map(|((address, _, name, is_kernel), end)| CubinFunction {
                // A callee in a kernel's section is named `$kernel$callee`.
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

        Ok(Cubin {
            arch,
            functions,
            variables,
            bytes,
            sections,
            line_tables: OnceLock::new(),
            register_maps: OnceLock::new(),
            frame_table: OnceLock::new(),
        })
    }

    /// Reads an image as the compiler wrote it, as if its functions were loaded above `base`.
    pub fn from_compiled_image(mut bytes: Vec<u8>, base: u64) -> Result<Cubin, Error> {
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
            // An entry is an offset, a symbol and type, and perhaps an addend.
            for entry in words.chunks_exact(width).filter(|entry| ADDRESS_RELOCATIONS.contains(&(entry[1] as u32))) {
                let stored = contents.get(entry[0] as usize..).and_then(<[u8]>::first_chunk);
                let (stored, value) = (stored.zip(values.get((entry[1] >> 32) as usize)))
                    .ok_or_else(|| Error::Damaged("a relocation is out of range".into()))?;
                let addend = entry.get(2).copied().unwrap_or(u64::from_le_bytes(*stored));
                patches.push(((target.sh_offset(LE) + entry[0]) as usize, value.wrapping_add(addend)));
            }
        }
        patches.into_iter().for_each(|(at, value)| bytes[at..][..8].copy_from_slice(&value.to_le_bytes()));
        Cubin::from_loaded_image(bytes)
    }

    /// Returns a section's contents, which are empty if there is no section of that name.
    pub fn section(&self, name: &str) -> &[u8] {
        self.sections.get(name).map_or(&[], |range| &self.bytes[range.clone()])
    }

    pub(crate) fn code(&self, function: usize) -> &[u8] {
        &self.bytes[self.functions[function].code.clone()]
    }

    /// Returns the function that contains an address, and the index of the instruction there.
    pub fn find(&self, address: u64) -> Option<(usize, u32)> {
        let function = self.functions.partition_point(|function| function.address <= address).checked_sub(1)?;
        let offset = address - self.functions[function].address;
        let is_inside = offset / INSTRUCTION_SIZE < self.functions[function].length().into();
        (is_inside && offset.is_multiple_of(INSTRUCTION_SIZE)).then_some((function, (offset / INSTRUCTION_SIZE) as u32))
    }

    /// Whether the module was built with `-G`.
    pub fn has_variables(&self) -> bool {
        !self.section(".nv_debug_info_reg_sass").is_empty()
    }
}
