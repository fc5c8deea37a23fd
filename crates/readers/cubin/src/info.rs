//! The `.nv.info` sections: lists of attributes of the module and of each kernel.

use crate::{Cubin, bytes};
use gimli::Reader;

/// The only format whose value has a length.
const SIZED: u8 = 4;
const PARAMETER_BANK: u8 = 0x0a;
const PARAMETER: u8 = 0x17;
const REGISTER_COUNT: u8 = 0x2f;
const BRANCH_TARGETS: u8 = 0x34;

/// An ELF symbol, which begins with the offset of its name.
const SYMBOL_BYTES: usize = 24;

pub struct Parameter {
    /// In parameter memory.
    pub address: u64,
    pub size: u64,
}

impl Cubin {
    /// Each value of an attribute, as 32-bit words.
    fn attribute(&self, section: &str, wanted: u8) -> Vec<Vec<u32>> {
        let mut rest = bytes(self.section(section));
        let mut values = Vec::new();
        while let (Ok(format), Ok(attribute), Ok(length)) = (rest.read_u8(), rest.read_u8(), rest.read_u16()) {
            let Ok(value) = rest.split(if format == SIZED { length.into() } else { 0 }) else { break };
            if attribute == wanted {
                values.push(value.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect());
            }
        }
        values
    }

    fn own_attribute(&self, function: usize, wanted: u8) -> Vec<Vec<u32>> {
        self.attribute(&format!(".nv.info.{}", self.functions[function].section_owner), wanted)
    }

    pub fn parameters(&self, kernel: usize) -> Vec<Parameter> {
        let bank = self.own_attribute(kernel, PARAMETER_BANK);
        let Some(&[_, extent]) = bank.first().map(Vec::as_slice) else { return Vec::new() };
        let parameter = |value: &Vec<u32>| match value[..] {
            [_, place, shape] => {
                Some(Parameter { address: ((extent & 0xffff) + (place >> 16)).into(), size: (shape >> 18).into() })
            }
            _ => None,
        };
        let mut parameters: Vec<_> = self.own_attribute(kernel, PARAMETER).iter().filter_map(parameter).collect();
        parameters.sort_by_key(|parameter| parameter.address);
        parameters
    }

    /// The most general registers that a function of this module uses.
    pub fn register_count(&self) -> Option<u32> {
        self.attribute(".nv.info", REGISTER_COUNT).iter().filter_map(|value| value.get(1).copied()).max()
    }

    /// The general registers of each thread of a kernel.
    pub fn registers_of(&self, kernel: &str) -> Option<u32> {
        let is_kernel = |symbol: u32| {
            let entry = self.section(".symtab").get(symbol as usize * SYMBOL_BYTES..)?.first_chunk()?;
            let name = self.section(".strtab").get(u32::from_le_bytes(*entry) as usize..)?;
            Some(name.strip_prefix(kernel.as_bytes())?.first() == Some(&0))
        };
        self.attribute(".nv.info", REGISTER_COUNT).into_iter().find_map(|value| match value[..] {
            [symbol, count] => is_kernel(symbol)?.then_some(count),
            _ => None,
        })
    }

    /// Where the indirect branch at an address may go.
    pub(crate) fn branch_targets(&self, function: usize, address: u64) -> Vec<u64> {
        let start = self.functions[function].section_address;
        for value in self.own_attribute(function, BRANCH_TARGETS) {
            let mut rest = &value[..];
            while let [branch, _, count, after @ ..] = rest
                && let Some((targets, after)) = after.split_at_checked(*count as usize)
            {
                if start + u64::from(*branch) == address {
                    return targets.iter().map(|&target| start + u64::from(target)).collect();
                }
                rest = after;
            }
        }
        Vec::new()
    }
}
