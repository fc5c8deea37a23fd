//! A lowered kernel: its instructions, the functions that they belong to, and its shared variables.

use crate::{Op, Pc, Reg, Waypoint};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// A kernel with every function that it can call.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Program {
    /// The instructions of all routines, one routine after the other.
    pub code: Vec<Instr>,
    /// The kernel comes first.
    pub routines: Vec<Routine>,
    /// The shared variables in use, by their index in the module.
    pub shared: BTreeMap<usize, SharedVariable>,
    pub static_shared_end: u64,
    pub dynamic_shared_start: u64,
    /// The bytes left unused between shared variables, so that an overrun shows.
    pub shared_gaps: u64,
}

/// Where a kernel keeps a shared variable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SharedVariable {
    pub start: u64,
    /// This is 0 for an array in dynamic shared memory.
    pub size: u64,
}

/// A lowered function.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Routine {
    /// Its index in the module.
    pub function: usize,
    /// The address of its first source instruction, which is what a pointer to it holds.
    pub address: u64,
    /// The index in [`Program::code`] at which it begins. Its last instruction is a return.
    pub entry: u32,
    /// The index in [`Program::code`] at which each source instruction begins.
    pub starts: Vec<u32>,
    pub size: FrameSize,
    pub stack_align: u32,
    /// The part of the stack that the source asked for, without the parameters that we keep there too.
    pub local_bytes: u32,
    pub parameters: Vec<Slot>,
    pub results: Vec<Slot>,
    /// The registers that a debugger may ask for by name.
    pub registers: FxHashMap<String, Reg>,
    pub frame_variables: FxHashMap<String, Slot>,
    /// The slots of the local variables, as opposed to parameters.
    pub locals: Vec<Slot>,
    /// The wide register in which each waypoint notes when it was passed. These are the routine's first wide registers.
    pub waypoints: FxHashMap<Waypoint, u32>,
}

/// An amount of each kind of per-thread storage: a frame's size, or where it begins.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct FrameSize {
    pub predicates: u32,
    pub narrow: u32,
    pub wide: u32,
    pub stack: u32,
}

/// Bytes of a stack frame. The offset is a multiple of four.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Slot {
    pub offset: u32,
    pub size: u32,
}

/// One operation in its place. A source instruction becomes one or more of these.
#[derive(Debug, Clone, PartialEq)]
pub struct Instr {
    pub op: Op,
    pub guard: Option<Guard>,
    /// The address of the source instruction that it was made from.
    pub pc: Pc,
    /// Whether it is the first of those made from that source instruction.
    pub starts_instruction: bool,
    /// Whether a branch in the source leads here, so that divergent lanes may meet.
    pub is_branch_target: bool,
}

/// A predicate register that selects the lanes which run an instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Guard {
    pub predicate: u32,
    pub is_negated: bool,
}

impl Program {
    /// The part of [`Program::code`] that belongs to each routine.
    pub fn routine_ranges(&self) -> impl Iterator<Item = Range<usize>> {
        let entries = self.routines.iter().map(|routine| routine.entry as usize);
        let ends = entries.clone().skip(1).chain([self.code.len()]);
        entries.zip(ends).map(|(entry, end)| entry..end)
    }
}

impl FrameSize {
    /// The kind of a register of the frame that begins here, and its row among the thread's rows of that kind.
    #[inline(always)]
    pub fn row(self, register: Reg) -> (usize, usize) {
        match register {
            Reg::Predicate(index) => (0, (self.predicates + index) as usize),
            Reg::Narrow(index) => (1, (self.narrow + index) as usize),
            Reg::Wide(index) => (2, (self.wide + index) as usize),
        }
    }
}
