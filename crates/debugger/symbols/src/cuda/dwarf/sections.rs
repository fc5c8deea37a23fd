//! The DWARF sections as bytes. In PTX they are data directives that we assemble. Labels and variables have no
//! addresses there, so each gets a tagged number from which its name can be recovered.

use crate::location::Storage;
use rustc_hash::FxHashMap;
use warpstep_cubin::Cubin;
use warpstep_gpu_interface::{Space, Waypoint};
use warpstep_ptx::{Error, Module, SectionItem};

const SECTION_NAMES: [&str; 4] = ["debug_info", "debug_abbrev", "debug_loc", "debug_str"];
const SYMBOL_TAG: u64 = 1 << 62;

pub struct DwarfSections<'a> {
    pub info: Vec<u8>,
    pub abbreviations: Vec<u8>,
    pub locations: Vec<u8>,
    pub strings: Vec<u8>,
    symbols: Vec<&'a str>,
    labels: FxHashMap<&'a str, (usize, Waypoint)>,
    /// A cubin's sections hold all its units. This is the offset of the wanted unit's line program, which identifies
    /// it.
    pub line_program: Option<u64>,
    cubin: Option<&'a Cubin>,
}

impl<'a> DwarfSections<'a> {
    pub fn of_cubin(cubin: &'a Cubin, unit: usize) -> DwarfSections<'a> {
        let [info, abbreviations, locations, strings] =
            SECTION_NAMES.map(|name| cubin.section(&format!(".{name}")).to_vec());
        let line_program = Some(cubin.units()[unit].offset);
        let symbols = Vec::new();
        let labels = FxHashMap::default();
        DwarfSections { info, abbreviations, locations, strings, symbols, labels, line_program, cubin: Some(cubin) }
    }

    pub fn assemble(module: &'a Module, unit: usize) -> Result<DwarfSections<'a>, Error> {
        let mut bytes = <[Vec<u8>; 4]>::default();
        let mut offsets = FxHashMap::default();
        let mut references = Vec::new();
        for (section, name) in SECTION_NAMES.into_iter().enumerate() {
            let bytes = &mut bytes[section];
            module.units[unit].read_section(name, |item| match item {
                SectionItem::Label(label) => drop(offsets.insert(label, bytes.len() as u64)),
                SectionItem::Data { size, symbol, offset } => {
                    references.extend(symbol.map(|symbol| (section, bytes.len(), size as usize, symbol, offset)));
                    bytes.extend(&offset.to_le_bytes()[..size as usize]);
                }
            })?;
        }
        let mut symbols = Vec::new();
        for (section, at, size, symbol, offset) in references {
            let value = match offsets.get(symbol) {
                Some(&start) => start,
                None if symbol.starts_with("debug_") && size == 4 => continue,
                None => {
                    symbols.push(symbol);
                    SYMBOL_TAG | (symbols.len() as u64 - 1) << 32
                }
            };
            bytes[section][at..][..size].copy_from_slice(&value.wrapping_add(offset).to_le_bytes()[..size]);
        }

        let functions =
            module.functions.iter().enumerate().filter(|(_, function)| function.unit == unit && !symbols.is_empty());
        let labels = functions
            .flat_map(|(index, function)| {
                function.label_names().map(move |(name, label)| (name, (index, Waypoint(label))))
            })
            .collect();
        let [info, abbreviations, locations, strings] = bytes;
        Ok(DwarfSections { info, abbreviations, locations, strings, symbols, labels, line_program: None, cubin: None })
    }

    /// Returns the name and offset that a tagged address stands for.
    fn symbol(&self, address: u64) -> Option<(&'a str, u64)> {
        Some((self.symbols.get((address.checked_sub(SYMBOL_TAG)? >> 32) as usize)?, address & u64::from(u32::MAX)))
    }

    pub fn storage(&self, space: Space, address: u64) -> Option<Storage> {
        match self.cubin {
            Some(_) => Some(Storage::At(space, address)),
            None => self.symbol(address).map(|(name, offset)| Storage::Symbol(name.into(), offset)),
        }
    }

    /// Returns the function, and the point in it, that an address stands for.
    pub fn label(&self, address: u64) -> Option<(usize, Waypoint)> {
        match self.cubin {
            Some(cubin) => cubin.find(address).map(|(function, index)| (function, Waypoint(index))),
            None => self.labels.get(self.symbol(address)?.0).copied(),
        }
    }

    /// Like [`DwarfSections::label`], for an address that may be just past the end of the function.
    pub fn end(&self, function: usize, address: u64) -> Option<Waypoint> {
        let Some(cubin) = self.cubin else { return Some(self.label(address)?.1) };
        Some(Waypoint(
            (address.checked_sub(cubin.functions[function].address)? / warpstep_cubin::INSTRUCTION_SIZE) as u32,
        ))
    }
}
