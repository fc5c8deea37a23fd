//! Turns the data directives of the debug sections into bytes. Labels and variables have no addresses yet, so each gets
//! a tagged number that leads back to it.

use rustc_hash::FxHashMap;
use warpstep_gpu::Waypoint;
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
}

impl<'a> Sections<'a> {
    pub fn assemble(module: &'a Module, unit: usize) -> Result<Sections<'a>, Error> {
        let (mut bytes, mut offsets, mut references) = (<[Vec<u8>; 4]>::default(), FxHashMap::default(), Vec::new());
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
        Ok(Sections { info, abbreviations, locations, strings, symbols, labels })
    }

    /// The name and offset that an address stands for.
    pub fn symbol(&self, address: u64) -> Option<(&'a str, u64)> {
        Some((self.symbols.get((address.checked_sub(TAG)? >> 32) as usize)?, address & u64::from(u32::MAX)))
    }

    /// The function and label that an address stands for.
    pub fn label(&self, address: u64) -> Option<(usize, Waypoint)> {
        self.labels.get(self.symbol(address)?.0).copied()
    }
}
