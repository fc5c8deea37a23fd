//! Reads DWARF location expressions and location lists.
//!
//! nvcc's location lists follow the order of the text, not of execution: in an `else` they name a register that only
//! the `if` has written. But each range does *begin* where the variable moves. So the GPU records when each thread
//! passes those points, and the latest one tells where the variable is.

use super::sections::DwarfSections;
use super::tree::{DwarfEntry, EntryValue};
use crate::location::{Storage, VariableLocation};
use gimli::constants::*;
use gimli::{EndianSlice, LittleEndian, Reader};
use warpstep_gpu_interface::{FRAME_BASE, Space, Waypoint};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

impl VariableLocation {
    /// Reads the location of a variable of `size` bytes.
    pub(super) fn read(entry: &DwarfEntry<'_>, size: u64, sections: &DwarfSections<'_>) -> VariableLocation {
        // These are the values of NVIDIA's `ptxStorageKind`.
        let space = match entry.number(DW_AT_address_class) {
            Some(6) => Space::Local,
            Some(7) => Space::Parameter,
            Some(8) => Space::Shared,
            _ => Space::Global,
        };
        let result = match (entry.value(DW_AT_location), entry.value(DW_AT_const_value)) {
            (Some(EntryValue::Bytes(expression)), _) => {
                read_expression(Bytes::new(expression, LittleEndian), space, size, sections)
                    .map(VariableLocation::Fixed)
            }
            (Some(EntryValue::Number(offset)), _) => read_location_list(offset as usize, space, size, sections)
                .map(|moves| VariableLocation::Moving(moves, None)),
            (_, Some(EntryValue::Number(bits))) => Ok(VariableLocation::Fixed(Storage::Constant(bits))),
            (_, Some(EntryValue::Bytes(bytes))) if bytes.len() <= 8 => Bytes::new(bytes, LittleEndian)
                .read_uint(bytes.len())
                .map(|bits| VariableLocation::Fixed(Storage::Constant(bits))),
            _ => Ok(VariableLocation::Fixed(Storage::Unknown("optimized out".into()))),
        };
        result
            .unwrap_or_else(|error| VariableLocation::Fixed(Storage::Unknown(format!("unreadable location: {error}"))))
    }
}

fn read_location_list(
    offset: usize,
    space: Space,
    size: u64,
    sections: &DwarfSections<'_>,
) -> gimli::Result<Vec<(Waypoint, Storage)>> {
    let mut bytes = Bytes::new(&sections.locations, LittleEndian);
    let mut moves = Vec::new();
    bytes.skip(offset)?;
    let mut previous_end = None;
    loop {
        let start = bytes.read_u64()?;
        let end = bytes.read_u64()?;
        if (start, end) == (0, 0) {
            return Ok(moves);
        }
        let length = bytes.read_u16()?;
        let storage = read_expression(bytes.split(length.into())?, space, size, sections)?;
        let last = sections.label(end).map(|(_, waypoint)| waypoint.0);
        match (sections.label(start), last) {
            (Some((_, waypoint)), _) => moves.push((waypoint, storage)),
            // ptxas loses the start of some ranges. The move is then somewhere after the previous range.
            (None, Some(last)) => {
                let lost = Storage::Unknown("optimized out: the compiler did not record where it moves".into());
                let first = previous_end.unwrap_or(moves.last().map_or(0, |(waypoint, _)| waypoint.0 + 1));
                moves.extend((first..=last).map(|index| (Waypoint(index), lost.clone())));
            }
            (None, None) => return Err(gimli::Error::AddressOverflow),
        }
        previous_end = last;
    }
}

/// Reads a register operand, whose number is the bytes of the PTX register's name.
fn register(bytes: &mut Bytes<'_>) -> gimli::Result<String> {
    Ok(String::from_utf8_lossy(&bytes.read_uleb128()?.to_be_bytes()).trim_start_matches('\0').into())
}

/// Reads a location expression. gimli cannot evaluate these, because a register's number here is its name.
fn read_expression(
    mut bytes: Bytes<'_>,
    space: Space,
    size: u64,
    sections: &DwarfSections<'_>,
) -> gimli::Result<Storage> {
    let mut storage = Storage::Unknown("optimized out".into());
    let mut is_value = false;
    while !bytes.is_empty() {
        let operation = DwOp(bytes.read_u8()?);
        storage = match (operation, storage) {
            (DW_OP_regx, Storage::Unknown(_)) => Storage::Register(register(&mut bytes)?.into()),
            // By the standard this is an address, but nvcc also writes it for a register too narrow to hold one.
            (DW_OP_bregx, Storage::Unknown(_)) => match (register(&mut bytes)?, bytes.read_sleb128()?) {
                (name, 0) if !name.starts_with("%rd") || bytes.slice() == [DW_OP_stack_value.0] => {
                    Storage::Register(name.into())
                }
                (name, offset) => Storage::Indirect(space, name.into(), offset as u64),
            },
            (DW_OP_addr, Storage::Unknown(_)) if let Some(storage) = sections.storage(space, bytes.read_u64()?) => {
                storage
            }
            (DW_OP_fbreg, Storage::Unknown(_)) => Storage::Symbol(FRAME_BASE.into(), bytes.read_sleb128()? as u64),
            (DW_OP_nop, storage) => storage,
            // nvcc may describe a variable by its copy in a wider integer, whose first piece then holds all of it.
            (DW_OP_piece, storage @ Storage::Register(_)) if bytes.read_uleb128()? >= size => return Ok(storage),
            (DW_OP_plus_uconst, Storage::At(space, address)) => {
                Storage::At(space, address.wrapping_add(bytes.read_uleb128()?))
            }
            (DW_OP_plus_uconst, Storage::Symbol(name, offset)) => {
                Storage::Symbol(name, offset.wrapping_add(bytes.read_uleb128()?))
            }
            (DW_OP_constu, Storage::Unknown(_)) => Storage::Constant(bytes.read_uleb128()?),
            (DW_OP_consts, Storage::Unknown(_)) => Storage::Constant(bytes.read_sleb128()? as u64),
            (DwOp(code), Storage::Unknown(_)) if (DW_OP_lit0.0..=DW_OP_lit31.0).contains(&code) => {
                Storage::Constant((code - DW_OP_lit0.0).into())
            }
            (DW_OP_not, Storage::Constant(bits)) => Storage::Constant(!bits),
            (DW_OP_stack_value, storage @ (Storage::Constant(_) | Storage::Register(_))) => {
                is_value = true;
                storage
            }
            _ => return Ok(Storage::Unknown(format!("its location uses {operation}, which warpstep cannot follow"))),
        };
    }
    Ok(if matches!(storage, Storage::Constant(_)) && !is_value {
        Storage::Unknown("it is at a fixed address".into())
    } else {
        storage
    })
}
