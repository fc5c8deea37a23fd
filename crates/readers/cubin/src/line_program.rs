//! Runs DWARF 2 line programs. gimli cannot, because NVIDIA adds a word to the header and has its own opcodes for
//! inlining.
#![allow(non_upper_case_globals, reason = "DWARF's own names, as gimli spells them")]

use crate::{Bytes, bytes, read_c_string};
use gimli::Reader;
use gimli::constants::*;

const INLINED_CALL: DwLne = DwLne(0x90);
const FUNCTION_NAME: DwLne = DwLne(0x91);
/// Every program begins with these bytes, which set the address.
const FIRST_INSTRUCTION: [u8; 3] = [0, 9, 2];

#[derive(Clone, Copy, Default)]
pub struct LineRow {
    pub address: u64,
    pub file: u32,
    pub line: u32,
    /// For inlined code, the number of the call's row in the sequence, counted from 1. It is 0 for other code.
    pub call: u32,
    /// For inlined code, the offset of the callee's name in `.debug_str`.
    pub name: u64,
}

pub struct LineProgram {
    /// The program's offset in its section.
    pub offset: u64,
    /// Rows number these from 1.
    pub files: Vec<String>,
    /// The last row of each sequence only marks its end.
    pub sequences: Vec<Vec<LineRow>>,
}

pub fn read_all(section: &[u8]) -> gimli::Result<Vec<LineProgram>> {
    let mut rest = bytes(section);
    let mut programs = Vec::new();
    while !rest.is_empty() {
        let offset = rest.offset_from(bytes(section)) as u64;
        let length = rest.read_u32()?;
        if length > 0 {
            programs.push(read(rest.split(length as usize)?, offset)?);
        }
    }
    Ok(programs)
}

fn read_files(rest: &mut Bytes<'_>) -> gimli::Result<Vec<String>> {
    let mut directories = Vec::new();
    let mut files = Vec::new();
    while let Some(directory) = Some(read_c_string(rest)?).filter(|text| !text.is_empty()) {
        directories.push(directory);
    }
    while let Some(name) = Some(read_c_string(rest)?).filter(|text| !text.is_empty()) {
        let directory = rest.read_uleb128()?;
        let _time = rest.read_uleb128()?;
        let _size = rest.read_uleb128()?;
        let directory = directories.get((directory as usize).wrapping_sub(1)).map_or("", String::as_str);
        // These are Linux's paths on any host.
        let is_whole = directory.is_empty() || name.starts_with('/');
        files.push(if is_whole { name } else { format!("{}/{name}", directory.trim_end_matches('/')) });
    }
    Ok(files)
}

fn read(mut rest: Bytes<'_>, offset: u64) -> gimli::Result<LineProgram> {
    let version = rest.read_u16()?;
    let _header_length = rest.read_u32()?;
    if !(2..=3).contains(&version) {
        return Err(gimli::Error::UnknownVersion(version.into()));
    }
    let address_unit = u64::from(rest.read_u8()?);
    let _is_statement = rest.read_u8()?;
    let line_base = rest.read_i8()?;
    let line_range = rest.read_u8()?.max(1);
    let first_special = rest.read_u8()?.max(1);
    let operand_counts = rest.split(usize::from(first_special) - 1)?;
    let files = read_files(&mut rest)?;
    // NVIDIA's extra word is where this unit's names begin in `.debug_str`.
    let names_start = if rest.starts_with(&FIRST_INSTRUCTION) || rest.is_empty() { 0 } else { rest.read_u32()?.into() };

    let initial_row = LineRow { file: 1, line: 1, ..LineRow::default() };
    let mut row = initial_row;
    let mut rows = Vec::new();
    let mut sequences = Vec::new();
    let advance =
        |row: &mut LineRow, steps: u64| row.address = row.address.wrapping_add(steps.wrapping_mul(address_unit));
    while let Ok(opcode) = rest.read_u8() {
        match DwLns(opcode) {
            _ if let Some(special) = opcode.checked_sub(first_special) => {
                advance(&mut row, (special / line_range).into());
                row.line = row.line.wrapping_add_signed(i32::from(line_base) + i32::from(special % line_range));
                rows.push(row);
            }
            DW_LNS_copy => rows.push(row),
            DW_LNS_advance_pc => advance(&mut row, rest.read_uleb128()?),
            DW_LNS_advance_line => row.line = row.line.wrapping_add(rest.read_sleb128()? as u32),
            DW_LNS_set_file => row.file = rest.read_uleb128()? as u32,
            DW_LNS_const_add_pc => advance(&mut row, ((255 - first_special) / line_range).into()),
            DW_LNS_fixed_advance_pc => row.address = row.address.wrapping_add(rest.read_u16()?.into()),
            DwLns(0) => {
                let length = rest.read_uleb128()?;
                let mut operands = rest.split(length as usize)?;
                let name =
                    |operands: &mut Bytes<'_>| operands.read_uleb128().map(|name| name.wrapping_add(names_start));
                match DwLne(operands.read_u8()?) {
                    DW_LNE_end_sequence => {
                        rows.push(std::mem::replace(&mut row, initial_row));
                        sequences.push(std::mem::take(&mut rows));
                    }
                    DW_LNE_set_address => row.address = operands.read_u64()?,
                    INLINED_CALL => {
                        row.call = operands.read_uleb128()? as u32;
                        row.name = name(&mut operands)?;
                    }
                    FUNCTION_NAME => row.name = name(&mut operands)?,
                    _ => {}
                }
            }
            _ => (0..operand_counts[usize::from(opcode) - 1]).try_for_each(|_| rest.skip_leb128())?,
        }
    }
    Ok(LineProgram { offset, files, sequences })
}
