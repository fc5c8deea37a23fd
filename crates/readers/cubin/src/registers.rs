//! Reads `.nv_debug_info_reg_sass`, which says in which machine register or stack slot each PTX register is kept.

use crate::{Bytes, Cubin, INSTRUCTION_SIZE, bytes, read_c_string};
use gimli::Reader;
use rustc_hash::FxHashMap;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum RegisterBank {
    General,
    Predicate,
    Uniform,
    UniformPredicate,
}

/// A register of the hardware: its bank, and its number in that.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct MachineRegister(pub RegisterBank, pub u32);

/// Where 32 bits of a PTX register are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RegisterStorage {
    Whole(MachineRegister),
    /// In 16 bits of a register, starting at this bit.
    Half(MachineRegister, u32),
    /// In local memory, at an offset from a register's value or from 0.
    Spilled(Option<MachineRegister>, u32),
}

/// A run of instructions during which one word of a PTX register is in one place.
pub struct LiveRange {
    /// Which 32 bits of the PTX register this is. The low word is 0.
    word: u32,
    storage: RegisterStorage,
    /// The indexes of the first and the last instruction.
    start: u32,
    end: u32,
}

/// The live ranges by function name, and then by the name of the PTX register.
pub type RegisterMaps = FxHashMap<String, FxHashMap<String, Vec<LiveRange>>>;

impl RegisterBank {
    pub const ALL: [RegisterBank; 4] =
        [RegisterBank::General, RegisterBank::Predicate, RegisterBank::Uniform, RegisterBank::UniformPredicate];

    pub fn prefix(self) -> &'static str {
        ["R", "P", "UR", "UP"][self as usize]
    }
}

impl MachineRegister {
    pub const STACK: MachineRegister = MachineRegister(RegisterBank::General, 1);

    /// Reads a name such as `UR4`.
    pub fn named(name: &str) -> Option<MachineRegister> {
        RegisterBank::ALL
            .into_iter()
            .find_map(|bank| Some(MachineRegister(bank, name.strip_prefix(bank.prefix())?.parse().ok()?)))
    }
}

impl RegisterStorage {
    /// Decodes a register number of the debug information, whose top byte is a `CUDBGRegClass`.
    pub(crate) fn decode(code: u32) -> Option<RegisterStorage> {
        let number = code & 0xff_ffff;
        let half = |bank| RegisterStorage::Half(MachineRegister(bank, number / 2), number % 2 * 16);
        Some(match code >> 24 {
            2 => RegisterStorage::Whole(MachineRegister(RegisterBank::Predicate, number)),
            4 => half(RegisterBank::General),
            5 => RegisterStorage::Whole(MachineRegister(RegisterBank::General, number)),
            6 => RegisterStorage::Spilled(None, number),
            7 => RegisterStorage::Spilled(Some(MachineRegister(RegisterBank::General, number >> 16)), number & 0xffff),
            9 => RegisterStorage::Whole(MachineRegister(RegisterBank::UniformPredicate, number)),
            10 => half(RegisterBank::Uniform),
            11 => RegisterStorage::Whole(MachineRegister(RegisterBank::Uniform, number)),
            _ => return None,
        })
    }
}

fn read_function(rest: &mut Bytes<'_>) -> gimli::Result<(String, FxHashMap<String, Vec<LiveRange>>)> {
    let function = read_c_string(rest)?;
    let mut map = FxHashMap::<_, Vec<_>>::default();
    for _ in 0..rest.read_u32()? {
        let word = rest.read_u32()?;
        let name = read_c_string(rest)?;
        let code = rest.read_u32()?;
        let [start, end] = [rest.read_u32()?, rest.read_u32()?].map(|offset| offset / INSTRUCTION_SIZE as u32);
        map.entry(name).or_default().extend(RegisterStorage::decode(code).map(|storage| LiveRange {
            word,
            storage,
            start,
            end,
        }));
    }
    Ok((function, map))
}

impl Cubin {
    /// Returns, for each word of a PTX register, the places that hold it just before an instruction runs. The low word
    /// comes first.
    pub fn storage(&self, function: usize, index: u32, name: &str) -> Vec<Vec<RegisterStorage>> {
        let maps = self.register_maps.get_or_init(|| {
            let mut rest = bytes(self.section(".nv_debug_info_reg_sass"));
            std::iter::from_fn(|| read_function(&mut rest).ok()).collect()
        });
        let Some(ranges) = maps.get(&self.functions[function].name).and_then(|map| map.get(name)) else {
            return Vec::new();
        };
        // A range starts either at the instruction that will write the value, or at a block that the value flows into.
        let flows_in = |range: &LiveRange| {
            let flows = self.flow(function).iter().zip(0..);
            let mut before = flows.filter(|(flow, _)| flow.successors.contains(&index)).peekable();
            let holds_after = |at| {
                let same = |other: &&LiveRange| (other.word, other.storage) == (range.word, range.storage);
                ranges.iter().filter(same).any(|other| {
                    (other.start..other.end).contains(&at)
                        || (other.end == at && self.flow(function)[at as usize].successors != [at + 1])
                })
            };
            before.peek().is_some() && before.all(|(_, at)| holds_after(at))
        };
        let holds = |range: &&LiveRange| {
            index <= range.end && (range.start < index || (range.start == index && flows_in(range)))
        };
        let word_count = if ranges.iter().any(|range| range.word == 1) { 2 } else { 1 };
        let storage_of =
            |word| ranges.iter().filter(|range| range.word == word).filter(holds).map(|range| range.storage).collect();
        (0..word_count).map(storage_of).collect()
    }
}
