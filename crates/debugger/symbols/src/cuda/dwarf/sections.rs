//! The debug sections as bytes. In PTX they are data directives, and labels and variables have no addresses yet, so
//! each gets a tagged number that leads back to it.

use crate::location::Home;
use rustc_hash::FxHashMap;
use warpstep_cubin::Cubin;
use warpstep_gpu_interface::{Space, Waypoint};
use warpstep_ptx::{Error, Module, SectionItem};

const NAMES: [&str; 4] = ["debug_info", "debug_abbrev", "debug_loc", "debug_str"];
const TAG: u64 = 1 << 62;

pub struct Sections<'a> {
    pub info: Vec<u8>,
    pub abbreviations: Vec<u8>,
    pub locations: Vec<u8>,
    pub strings: Vec<u8>,
    symbols: Vec<&'a str>,
    labels: FxHashMap<&'a str, (usize, Waypoint)>,
    /// For machine code, whose sections hold all units: the line program of the one that is wanted.
    pub line_program: Option<u64>,
    cubin: Option<&'a Cubin>,
}

impl<'a> Sections<'a> {
    pub fn of_cubin(cubin: &'a Cubin, unit: usize) -> Sections<'a> {
        let [info, abbreviations, locations, strings] = NAMES.map(|name| cubin.section(&format!(".{name}")).to_vec());
        let line_program = Some(cubin.units()[unit].offset);
        let (symbols, labels) = Default::default();
        Sections { info, abbreviations, locations, strings, symbols, labels, line_program, cubin: Some(cubin) }
    }

    pub fn assemble(module: &'a Module, unit: usize) -> Result<Sections<'a>, Error> {
        let mut bytes = <[Vec<u8>; 4]>::default();
        let mut offsets = FxHashMap::default();
        let mut references = Vec::new();
        for (section, name) in NAMES.into_iter().enumerate() {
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
                    TAG | (symbols.len() as u64 - 1) << 32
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
        Ok(Sections { info, abbreviations, locations, strings, symbols, labels, line_program: None, cubin: None })
    }

    /// The name and offset that an address stands for.
    fn symbol(&self, address: u64) -> Option<(&'a str, u64)> {
        Some((self.symbols.get((address.checked_sub(TAG)? >> 32) as usize)?, address & u64::from(u32::MAX)))
    }

    pub fn home(&self, space: Space, address: u64) -> Option<Home> {
        match self.cubin {
            Some(_) => Some(Home::At(space, address)),
            None => self.symbol(address).map(|(name, offset)| Home::Symbol(name.into(), offset)),
        }
    }

    /// The function and the point in it that an address stands for.
    pub fn label(&self, address: u64) -> Option<(usize, Waypoint)> {
        match self.cubin {
            Some(cubin) => cubin.find(address).map(|(function, index)| (function, Waypoint(index))),
            None => self.labels.get(self.symbol(address)?.0).copied(),
        }
    }

    /// Like [`Sections::label`], for an address that may be just past the end of the function.
    pub fn end(&self, function: usize, address: u64) -> Option<Waypoint> {
        let Some(cubin) = self.cubin else { return Some(self.label(address)?.1) };
        Some(Waypoint((address.checked_sub(cubin.functions[function].address)? / warpstep_cubin::INSTRUCTION) as u32))
    }
}
