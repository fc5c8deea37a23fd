//! Where each PTX register is kept, from `.nv_debug_info_reg_sass`.

use crate::{Bytes, Cubin, INSTRUCTION, bytes, read_text};
use gimli::Reader;
use rustc_hash::FxHashMap;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Bank {
    General,
    Predicate,
    Uniform,
    UniformPredicate,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Register(pub Bank, pub u32);

/// Where 32 bits of a PTX register are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    Whole(Register),
    /// Sixteen bits, from this one up.
    Half(Register, u32),
    /// In local memory, at an offset from a register or from 0.
    Spilled(Option<Register>, u32),
}

pub struct Entry {
    /// 0 for the low word.
    part: u32,
    storage: Storage,
    /// Instruction indexes.
    start: u32,
    end: u32,
}

/// By function, then by PTX register.
pub type Maps = FxHashMap<String, FxHashMap<String, Vec<Entry>>>;

impl Bank {
    pub const ALL: [Bank; 4] = [Bank::General, Bank::Predicate, Bank::Uniform, Bank::UniformPredicate];

    pub fn prefix(self) -> &'static str {
        ["R", "P", "UR", "UP"][self as usize]
    }
}

impl Register {
    pub const STACK: Register = Register(Bank::General, 1);

    /// Reads a name such as `UR4`.
    pub fn named(name: &str) -> Option<Register> {
        Bank::ALL.into_iter().find_map(|bank| Some(Register(bank, name.strip_prefix(bank.prefix())?.parse().ok()?)))
    }
}

impl Storage {
    /// The top byte is a `CUDBGRegClass`.
    pub(crate) fn decode(code: u32) -> Option<Storage> {
        let number = code & 0xff_ffff;
        let half = |bank| Storage::Half(Register(bank, number / 2), number % 2 * 16);
        Some(match code >> 24 {
            2 => Storage::Whole(Register(Bank::Predicate, number)),
            4 => half(Bank::General),
            5 => Storage::Whole(Register(Bank::General, number)),
            6 => Storage::Spilled(None, number),
            7 => Storage::Spilled(Some(Register(Bank::General, number >> 16)), number & 0xffff),
            9 => Storage::Whole(Register(Bank::UniformPredicate, number)),
            10 => half(Bank::Uniform),
            11 => Storage::Whole(Register(Bank::Uniform, number)),
            _ => return None,
        })
    }
}

fn read_function(rest: &mut Bytes<'_>) -> gimli::Result<(String, FxHashMap<String, Vec<Entry>>)> {
    let function = read_text(rest)?;
    let mut map = FxHashMap::<_, Vec<_>>::default();
    for _ in 0..rest.read_u32()? {
        let part = rest.read_u32()?;
        let name = read_text(rest)?;
        let code = rest.read_u32()?;
        let [start, end] = [rest.read_u32()?, rest.read_u32()?].map(|offset| offset / INSTRUCTION as u32);
        map.entry(name).or_default().extend(Storage::decode(code).map(|storage| Entry { part, storage, start, end }));
    }
    Ok((function, map))
}

impl Cubin {
    /// For each word of a PTX register, low first, the places that hold it just before an instruction runs.
    pub fn storage(&self, function: usize, index: u32, name: &str) -> Vec<Vec<Storage>> {
        let maps = self.register_maps.get_or_init(|| {
            let mut rest = bytes(self.section(".nv_debug_info_reg_sass"));
            std::iter::from_fn(|| read_function(&mut rest).ok()).collect()
        });
        let Some(entries) = maps.get(&self.functions[function].name).and_then(|map| map.get(name)) else {
            return Vec::new();
        };
        // A range starts either at the instruction that will write the value, or at a block that the value flows into.
        let flows_in = |entry: &Entry| {
            let flows = self.flow(function).iter().zip(0..);
            let mut before = flows.filter(|(flow, _)| flow.successors.contains(&index)).peekable();
            let holds_after = |at| {
                let same = |other: &&Entry| (other.part, other.storage) == (entry.part, entry.storage);
                entries.iter().filter(same).any(|other| {
                    (other.start..other.end).contains(&at)
                        || (other.end == at && self.flow(function)[at as usize].successors != [at + 1])
                })
            };
            before.peek().is_some() && before.all(|(_, at)| holds_after(at))
        };
        let holds =
            |entry: &&Entry| index <= entry.end && (entry.start < index || (entry.start == index && flows_in(entry)));
        let parts = if entries.iter().any(|entry| entry.part == 1) { 2 } else { 1 };
        let places =
            |part| entries.iter().filter(|entry| entry.part == part).filter(holds).map(|entry| entry.storage).collect();
        (0..parts).map(places).collect()
    }
}
