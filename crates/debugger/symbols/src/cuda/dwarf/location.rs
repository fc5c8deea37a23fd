//! Where a variable lives.
//!
//! nvcc's location lists follow the order of the text, not of execution: in an `else` they name a register that only
//! the `if` has written. What holds is that each range *begins* where the variable moves. So the GPU notes when each
//! thread passes those points, and the latest one tells where the variable is.

use super::sections::Sections;
use super::tree::{Entry, Value};
use crate::location::{Home, Location};
use gimli::constants::*;
use gimli::{EndianSlice, LittleEndian, Reader};
use warpstep_gpu_interface::{FRAME_BASE, Space, Waypoint};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

impl Location {
    /// Of a variable of `size` bytes.
    pub(super) fn read(entry: &Entry<'_>, size: u64, sections: &Sections<'_>) -> Location {
        // The values of `ptxStorageKind`.
        let space = match entry.number(DW_AT_address_class) {
            Some(6) => Space::Local,
            Some(7) => Space::Parameter,
            Some(8) => Space::Shared,
            _ => Space::Global,
        };
        let result = match (entry.value(DW_AT_location), entry.value(DW_AT_const_value)) {
            (Some(Value::Bytes(expression)), _) => {
                home(Bytes::new(expression, LittleEndian), space, size, sections).map(Location::Fixed)
            }
            (Some(Value::Number(offset)), _) => {
                list(offset as usize, space, size, sections).map(|moves| Location::Moving(moves, None))
            }
            (_, Some(Value::Number(bits))) => Ok(Location::Fixed(Home::Constant(bits))),
            (_, Some(Value::Bytes(bytes))) if bytes.len() <= 8 => {
                Bytes::new(bytes, LittleEndian).read_uint(bytes.len()).map(|bits| Location::Fixed(Home::Constant(bits)))
            }
            _ => Ok(Location::Fixed(Home::Unknown("optimized out".into()))),
        };
        result.unwrap_or_else(|error| Location::Fixed(Home::Unknown(format!("unreadable location: {error}"))))
    }
}

fn list(offset: usize, space: Space, size: u64, sections: &Sections<'_>) -> gimli::Result<Vec<(Waypoint, Home)>> {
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
        let home = home(bytes.split(length.into())?, space, size, sections)?;
        let last = sections.label(end).map(|(_, waypoint)| waypoint.0);
        match (sections.label(start), last) {
            (Some((_, waypoint)), _) => moves.push((waypoint, home)),
            // ptxas loses some starts. That move is somewhere after the range before.
            (None, Some(last)) => {
                let lost = Home::Unknown("optimized out: the compiler did not record where it moves".into());
                let first = previous_end.unwrap_or(moves.last().map_or(0, |(waypoint, _)| waypoint.0 + 1));
                moves.extend((first..=last).map(|index| (Waypoint(index), lost.clone())));
            }
            (None, None) => return Err(gimli::Error::AddressOverflow),
        }
        previous_end = last;
    }
}

fn register(bytes: &mut Bytes<'_>) -> gimli::Result<String> {
    Ok(String::from_utf8_lossy(&bytes.read_uleb128()?.to_be_bytes()).trim_start_matches('\0').into())
}

/// gimli cannot evaluate these, since a register's number here is its name.
fn home(mut bytes: Bytes<'_>, space: Space, size: u64, sections: &Sections<'_>) -> gimli::Result<Home> {
    let mut home = Home::Unknown("optimized out".into());
    let mut is_value = false;
    while !bytes.is_empty() {
        let operation = DwOp(bytes.read_u8()?);
        home = match (operation, home) {
            (DW_OP_regx, Home::Unknown(_)) => Home::Register(register(&mut bytes)?.into()),
            // By the standard this is an address, but nvcc also writes it for a register too narrow to hold one.
            (DW_OP_bregx, Home::Unknown(_))
                if let (name, 0) = (register(&mut bytes)?, bytes.read_sleb128()?)
                    && (!name.starts_with("%rd") || bytes.slice() == [DW_OP_stack_value.0]) =>
            {
                Home::Register(name.into())
            }
            (DW_OP_addr, Home::Unknown(_)) if let Some(home) = sections.home(space, bytes.read_u64()?) => home,
            (DW_OP_fbreg, Home::Unknown(_)) => Home::Symbol(FRAME_BASE.into(), bytes.read_sleb128()? as u64),
            (DW_OP_nop, home) => home,
            // nvcc may describe a variable by its copy in a wider integer, whose first piece then holds all of it.
            (DW_OP_piece, home @ Home::Register(_)) if bytes.read_uleb128()? >= size => return Ok(home),
            (DW_OP_plus_uconst, Home::At(space, address)) => {
                Home::At(space, address.wrapping_add(bytes.read_uleb128()?))
            }
            (DW_OP_plus_uconst, Home::Symbol(name, offset)) => {
                Home::Symbol(name, offset.wrapping_add(bytes.read_uleb128()?))
            }
            (DW_OP_constu, Home::Unknown(_)) => Home::Constant(bytes.read_uleb128()?),
            (DW_OP_consts, Home::Unknown(_)) => Home::Constant(bytes.read_sleb128()? as u64),
            (DwOp(code), Home::Unknown(_)) if (DW_OP_lit0.0..=DW_OP_lit31.0).contains(&code) => {
                Home::Constant((code - DW_OP_lit0.0).into())
            }
            (DW_OP_not, Home::Constant(bits)) => Home::Constant(!bits),
            (DW_OP_stack_value, home @ (Home::Constant(_) | Home::Register(_))) => {
                is_value = true;
                home
            }
            _ => return Ok(Home::Unknown(format!("its location uses {operation}, which warpstep cannot follow"))),
        };
    }
    Ok(if matches!(home, Home::Constant(_)) && !is_value {
        Home::Unknown("it is at a fixed address".into())
    } else {
        home
    })
}
