//! Call frames, from `.debug_frame`. gimli cannot read it, since register numbers pass 16 bits.
#![allow(non_upper_case_globals, reason = "DWARF's own names, as gimli spells them")]

use crate::{Bytes, Cubin, Register, Storage, bytes, read_text};
use gimli::Reader;
use gimli::constants::*;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Where a function keeps its caller's value of a register.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Saved {
    In(Register),
    /// In local memory, at an offset from the frame's base.
    At(i64),
}

/// A call frame at one instruction.
#[derive(Clone)]
pub struct Frame {
    /// The frame's base, which was the caller's stack pointer, is this far above this register.
    pub base: (Register, u64),
    /// Registers that are not here are lost.
    pub saved: FxHashMap<Register, Saved>,
}

/// The code that it covers, and where its rules and their common part are in the section.
pub struct Description {
    code: Range<u64>,
    common: Range<usize>,
    rules: Range<usize>,
}

fn descriptions(section: &[u8]) -> Vec<Description> {
    let mut rest = bytes(section);
    let mut common = 0..0;
    let mut found = Vec::new();
    let range = |part: Bytes<'_>| part.offset_from(bytes(section))..part.offset_from(bytes(section)) + part.len();
    let mut next = || {
        let (length, format) = rest.read_initial_length()?;
        let mut entry = rest.split(length)?;
        // Each description follows its common entry.
        if entry.read_uint(format.word_size().into())? as u32 == u32::MAX {
            common = range(entry);
        } else {
            let start = entry.read_u64()?;
            let size = entry.read_u64()?;
            found.push(Description {
                code: start..start.saturating_add(size),
                common: common.clone(),
                rules: range(entry),
            });
        }
        Ok::<_, gimli::Error>(())
    };
    while next().is_ok() {}
    found
}

fn register(rules: &mut Bytes<'_>) -> Option<Option<Register>> {
    let storage = Storage::decode(rules.read_uleb128().ok()? as u32);
    Some(if let Some(Storage::Whole(register)) = storage { Some(register) } else { None })
}

/// Follows the rules up to `offset` bytes into the code.
fn follow(mut rules: Bytes<'_>, initial: &Frame, offset: u64, (code_unit, data_unit): (u64, i64)) -> Option<Frame> {
    let mut frame = initial.clone();
    let mut at = 0u32;
    while let Ok(operation) = rules.read_u8().map(DwCfa) {
        match operation {
            DW_CFA_nop => {}
            DW_CFA_advance_loc4 => at = at.wrapping_add(rules.read_u32().ok()?.wrapping_mul(code_unit as u32)),
            DW_CFA_def_cfa => frame.base = (register(&mut rules)??, rules.read_uleb128().ok()?),
            _ => {
                let target = register(&mut rules)?;
                let saved = match operation {
                    DW_CFA_undefined => None,
                    DW_CFA_same_value => target.map(Saved::In),
                    DW_CFA_register => register(&mut rules)?.map(Saved::In),
                    DW_CFA_offset_extended => {
                        Some(Saved::At((rules.read_uleb128().ok()? as i64).wrapping_mul(data_unit)))
                    }
                    DW_CFA_restore_extended => target.and_then(|target| initial.saved.get(&target).copied()),
                    _ => return None,
                };
                match (target, saved) {
                    (Some(target), Some(saved)) => drop(frame.saved.insert(target, saved)),
                    (Some(target), None) => drop(frame.saved.remove(&target)),
                    (None, _) => {}
                }
            }
        }
        if u64::from(at) > offset {
            break;
        }
    }
    Some(frame)
}

impl Cubin {
    /// `None` if there are no rules for the address, or some that we do not know.
    pub fn frame(&self, address: u64) -> Option<Frame> {
        let section = self.section(".debug_frame");
        let table = self.frame_table.get_or_init(|| descriptions(section));
        let covering = table.iter().filter(|description| description.code.contains(&address));
        let description = covering.max_by_key(|description| description.code.start)?;
        let mut common = bytes(&section[description.common.clone()]);
        let _version = common.read_u8().ok()?;
        let _augmentation = read_text(&mut common).ok()?;
        let units = (common.read_uleb128().ok()?, common.read_sleb128().ok()?);
        let _return_address = common.read_uleb128().ok()?;
        let initial = follow(common, &Frame { base: (Register::STACK, 0), saved: FxHashMap::default() }, 0, units)?;
        follow(bytes(&section[description.rules.clone()]), &initial, address - description.code.start, units)
    }
}
