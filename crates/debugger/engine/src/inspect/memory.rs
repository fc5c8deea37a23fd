//! Reads memory by address, for the `x` command and an editor's memory view.

use super::{Inspector, format_for};
use crate::error::{Error, Result, refuse, to_error};
use crate::printf::MAX_STRING;
use warpstep_protocol::MemoryFormat;
use warpstep_symbols::{Object, Scope, format_value, parse_type};

const MAX_UNITS: u64 = 1 << 16;
/// One read returns at most this many bytes.
const MAX_BYTES: usize = 1 << 20;

/// Returns the name of the C type as which `x` reads each unit.
fn unit_type(units: MemoryFormat) -> String {
    match (units.letter, units.size) {
        ('s', _) => "char *".into(),
        ('f', 2) if units.is_bfloat => "nv_bfloat16".into(),
        ('f', size) => ["half", "float", "double"][usize::from(size / 4)].into(),
        (_, size) => format!("int{}_t", size * 8),
    }
}

impl Inspector<'_> {
    /// Returns the value of a pointer or number, or the address of anything else.
    pub fn address(&self, text: &str) -> Result<u64> {
        if let Some(gdb) = self.gdb_for(text) {
            return gdb.address(text);
        }
        let reader = self.reader();
        let object = self.parse(text)?.operand(reader).map_err(to_error)?;
        match (reader.integer(&object), object.address()) {
            (Err(warpstep_symbols::Error::Invalid(_)), Some(address)) => Ok(address),
            (result, _) => result.map_err(to_error),
        }
    }

    /// Returns each unit's address and value, and the address after the last. The list ends early at unreadable memory.
    pub fn examine(&self, mut address: u64, units: MemoryFormat) -> Result<(Vec<(u64, String)>, u64)> {
        if units.count > MAX_UNITS {
            return refuse(format!("At most {MAX_UNITS} units can be shown at once."));
        }
        let reader = self.reader();
        let ty = parse_type(&unit_type(units), &Scope::empty())
            .ok_or_else(|| Error(format!("No unit has {} bytes.", units.size)))?;
        let letter = Some(units.letter).filter(|&letter| letter != 's');
        // Unlike `print/x`, `x/x` pads with zeros.
        let format = format_for(letter.map(|letter| if letter == 'x' { 'z' } else { letter }))?;
        let read = |address| match letter {
            Some(_) => {
                format_value(Ok(Object::at(ty.clone(), address)), format, reader).map(|text| (text, units.size.into()))
            }
            None => reader
                .string(address, MAX_STRING)
                .map(|text| (format!("\"{}\"", text.escape_ascii()), text.len() as u64 + 1)),
        };
        let mut values = Vec::new();
        for _ in 0..units.count {
            let (text, size) = match read(address) {
                Err(_) if !values.is_empty() => break,
                result => result.map_err(to_error)?,
            };
            values.push((address, text));
            address += size;
        }
        Ok((values, address))
    }

    /// The result ends early at memory that cannot be read.
    pub fn read_memory(&self, address: u64, size: usize) -> Result<Vec<u8>> {
        self.side.read_memory(self.inferior, address, size.min(MAX_BYTES))
    }

    /// Counts the bytes from an unreadable address that are unreadable too. It may give up before `limit`.
    pub fn unreadable_length(&self, address: u64, limit: u64) -> u64 {
        // Readable memory begins at a multiple of the step. The driver and gdb are slow to ask, and work in pages.
        let (step, probes) = if self.side.reads_quickly(self.inferior) { (16, 1 << 16) } else { (4096, 256) };
        let is_readable =
            |distance: u64| self.read_memory(address.wrapping_add(distance), 1).is_ok_and(|bytes| !bytes.is_empty());
        let mut length = 0;
        for distance in (1..=probes).map(|probe| probe * step - address % step) {
            length = distance.min(limit);
            if length == limit || is_readable(distance) {
                break;
            }
        }
        length
    }
}
