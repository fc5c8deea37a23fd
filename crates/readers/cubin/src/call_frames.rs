//! Reads `.debug_frame`, which says how to recover a caller's registers. gimli cannot read it, because NVIDIA's
//! register numbers do not fit in 16 bits.
#![allow(non_upper_case_globals, reason = "DWARF's own names, as gimli spells them")]

use crate::{Bytes, Cubin, MachineRegister, RegisterStorage, bytes, read_c_string};
use gimli::Reader;
use gimli::constants::*;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Where a function keeps its caller's value of a register.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SavedRegister {
    /// In another register, or still in the same one.
    In(MachineRegister),
    /// In local memory, at an offset from the frame's base.
    At(i64),
}

/// How to recover the caller's registers at one instruction.
#[derive(Clone)]
pub struct UnwindRules {
    /// The frame's base, which is the caller's stack pointer, is this many bytes above this register's value.
    pub base: (MachineRegister, u64),
    /// The caller's value of a register that is not listed here is lost.
    pub saved: FxHashMap<MachineRegister, SavedRegister>,
}

/// A DWARF frame description entry: the addresses that it covers, and where its instructions and its common information
/// entry are in the section.
pub struct FrameDescription {
    code: Range<u64>,
    common_entry: Range<usize>,
    instructions: Range<usize>,
}

fn read_descriptions(section: &[u8]) -> Vec<FrameDescription> {
    let mut rest = bytes(section);
    let mut common_entry = 0..0;
    let mut found = Vec::new();
    let range = |part: Bytes<'_>| part.offset_from(bytes(section))..part.offset_from(bytes(section)) + part.len();
    let mut next = || {
        let (length, format) = rest.read_initial_length()?;
        let mut entry = rest.split(length)?;
        // nvcc writes a common entry before each description, so the pointer to it is not needed.
        if entry.read_uint(format.word_size().into())? as u32 == u32::MAX {
            common_entry = range(entry);
        } else {
            let start = entry.read_u64()?;
            let size = entry.read_u64()?;
            found.push(FrameDescription {
                code: start..start.saturating_add(size),
                common_entry: common_entry.clone(),
                instructions: range(entry),
            });
        }
        Ok::<_, gimli::Error>(())
    };
    while next().is_ok() {}
    found
}

/// Reads a register operand. The inner `None` is for storage other than a whole register, which is ignored.
fn read_register(instructions: &mut Bytes<'_>) -> Option<Option<MachineRegister>> {
    let storage = RegisterStorage::decode(instructions.read_uleb128().ok()? as u32);
    Some(if let Some(RegisterStorage::Whole(register)) = storage { Some(register) } else { None })
}

/// Runs call frame instructions until they have described the code at `offset` bytes into the function.
fn run_instructions(
    mut instructions: Bytes<'_>,
    initial: &UnwindRules,
    offset: u64,
    (code_unit, data_unit): (u64, i64),
) -> Option<UnwindRules> {
    let mut rules = initial.clone();
    let mut at = 0u32;
    while let Ok(operation) = instructions.read_u8().map(DwCfa) {
        match operation {
            DW_CFA_nop => {}
            DW_CFA_advance_loc4 => at = at.wrapping_add(instructions.read_u32().ok()?.wrapping_mul(code_unit as u32)),
            DW_CFA_def_cfa => rules.base = (read_register(&mut instructions)??, instructions.read_uleb128().ok()?),
            _ => {
                let target = read_register(&mut instructions)?;
                let saved = match operation {
                    DW_CFA_undefined => None,
                    DW_CFA_same_value => target.map(SavedRegister::In),
                    DW_CFA_register => read_register(&mut instructions)?.map(SavedRegister::In),
                    DW_CFA_offset_extended => {
                        Some(SavedRegister::At((instructions.read_uleb128().ok()? as i64).wrapping_mul(data_unit)))
                    }
                    DW_CFA_restore_extended => target.and_then(|target| initial.saved.get(&target).copied()),
                    _ => return None,
                };
                match (target, saved) {
                    (Some(target), Some(saved)) => drop(rules.saved.insert(target, saved)),
                    (Some(target), None) => drop(rules.saved.remove(&target)),
                    (None, _) => {}
                }
            }
        }
        if u64::from(at) > offset {
            break;
        }
    }
    Some(rules)
}

impl Cubin {
    /// Returns `None` if the address has no rules, or if they use an instruction that we do not know.
    pub fn unwind_rules(&self, address: u64) -> Option<UnwindRules> {
        let section = self.section(".debug_frame");
        let table = self.frame_table.get_or_init(|| read_descriptions(section));
        let covering = table.iter().filter(|description| description.code.contains(&address));
        let description = covering.max_by_key(|description| description.code.start)?;
        let mut common_entry = bytes(&section[description.common_entry.clone()]);
        let _version = common_entry.read_u8().ok()?;
        let _augmentation = read_c_string(&mut common_entry).ok()?;
        let units = (common_entry.read_uleb128().ok()?, common_entry.read_sleb128().ok()?);
        let _return_address = common_entry.read_uleb128().ok()?;
        let initial = run_instructions(
            common_entry,
            &UnwindRules { base: (MachineRegister::STACK, 0), saved: FxHashMap::default() },
            0,
            units,
        )?;
        run_instructions(
            bytes(&section[description.instructions.clone()]),
            &initial,
            address - description.code.start,
            units,
        )
    }
}
