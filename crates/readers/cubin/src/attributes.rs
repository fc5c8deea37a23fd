//! Reads the `.nv.info` sections, which list attributes of the module and of each kernel, such as its parameters.

use crate::{Cubin, bytes};
use gimli::Reader;

/// Only an attribute of this format is followed by a value, whose length it states.
const SIZED_FORMAT: u8 = 4;
const PARAMETER_BANK: u8 = 0x0a;
const PARAMETER: u8 = 0x17;
const REGISTER_COUNT: u8 = 0x2f;
const BRANCH_TARGETS: u8 = 0x34;

/// The size of an ELF symbol, which begins with the offset of its name.
const SYMBOL_BYTES: usize = 24;

/// No thread has more general-purpose registers. A damaged file may claim billions, and each would get a name.
const MAX_REGISTERS: u32 = 255;

pub struct KernelParameter {
    /// The address in parameter memory.
    pub address: u64,
    pub size: u64,
}

impl Cubin {
    /// Returns each value of an attribute in a section, as 32-bit words.
    fn attribute(&self, section: &str, wanted: u8) -> Vec<Vec<u32>> {
        let mut rest = bytes(self.section(section));
        let mut values = Vec::new();
        while let (Ok(format), Ok(attribute), Ok(length)) = (rest.read_u8(), rest.read_u8(), rest.read_u16()) {
            let Ok(value) = rest.split(if format == SIZED_FORMAT { length.into() } else { 0 }) else { break };
            if attribute == wanted {
                values.push(value.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect());
            }
        }
        values
    }

    fn function_attribute(&self, function: usize, wanted: u8) -> Vec<Vec<u32>> {
        self.attribute(&format!(".nv.info.{}", self.functions[function].section_owner), wanted)
    }

    /// Returns a kernel's parameters, in order.
    pub fn parameters(&self, kernel: usize) -> Vec<KernelParameter> {
        let bank = self.function_attribute(kernel, PARAMETER_BANK);
        let Some(&[_, offset_and_size]) = bank.first().map(Vec::as_slice) else { return Vec::new() };
        let parameter = |value: &Vec<u32>| match value[..] {
            [_, position, size_and_flags] => Some(KernelParameter {
                address: ((offset_and_size & 0xffff) + (position >> 16)).into(),
                size: (size_and_flags >> 18).into(),
            }),
            _ => None,
        };
        let mut parameters: Vec<_> = self.function_attribute(kernel, PARAMETER).iter().filter_map(parameter).collect();
        parameters.sort_by_key(|parameter| parameter.address);
        parameters
    }

    /// Returns the most general-purpose registers that any function of this module uses.
    pub fn register_count(&self) -> Option<u32> {
        self.attribute(".nv.info", REGISTER_COUNT)
            .iter()
            .filter_map(|value| value.get(1).copied())
            .max()
            .map(|count| count.min(MAX_REGISTERS))
    }

    /// Returns how many general-purpose registers each thread of a kernel uses.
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

    /// Returns the addresses to which the indirect branch at `address` may go.
    pub(crate) fn branch_targets(&self, function: usize, address: u64) -> Vec<u64> {
        let start = self.functions[function].section_address;
        for value in self.function_attribute(function, BRANCH_TARGETS) {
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
