//! A lowered kernel: its instructions, the functions that they belong to, and its shared variables.

use crate::{Address, Base, Op, Pc, Reg, Waypoint};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// The name of a register that holds the local address of its routine's frame. PTX has no such name.
pub const FRAME_REGISTER: &str = "(frame)";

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

/// One activation of a function.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct FunctionFrame {
    pub routine: u32,
    /// Where its registers and stack begin among the thread's.
    pub start: FrameSize,
    pub end: FrameSize,
    /// The index in the program of the call that made it.
    pub call: u32,
    /// The stack bytes that recursive calls have used, up to and including this one.
    pub recursion: u32,
}

impl FunctionFrame {
    /// Lanes in one call may have grown its frame by different amounts.
    #[inline]
    pub fn is_same_call(&self, other: &FunctionFrame) -> bool {
        (self.routine, self.start, self.call) == (other.routine, other.start, other.call)
    }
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

impl Routine {
    /// Whether an access names an argument or a result of a call, as opposed to a local variable.
    pub fn is_argument(&self, address: Address) -> bool {
        let is_variable = |slot: &Slot| address.offset.wrapping_sub(slot.offset.into()) < slot.size.into();
        address.base == Base::Frame && !self.locals.iter().any(is_variable)
    }
}

impl Instr {
    /// Calls `each` with every register that the instruction may read, its guard's too.
    pub fn each_read(&self, mut each: impl FnMut(Reg)) {
        self.guard.into_iter().for_each(|guard| each(Reg::Predicate(guard.predicate)));
        self.op.each_read(&mut each);
    }

    /// The instructions of the same routine that may run next, if this one has the index `at`.
    pub fn successors(&self, at: u32) -> impl Iterator<Item = u32> {
        let targets: &[u32] = match &self.op {
            Op::Jump(target) => std::slice::from_ref(target),
            Op::JumpTable(_, targets) => targets,
            _ => &[],
        };
        targets.iter().copied().chain(self.falls_through().then_some(at + 1))
    }

    /// Whether the instruction that follows this one may run next.
    pub fn falls_through(&self) -> bool {
        self.guard.is_some() || !matches!(self.op, Op::Jump(_) | Op::JumpTable(..) | Op::Return | Op::Exit | Op::Trap)
    }
}

impl std::ops::Add for FrameSize {
    type Output = FrameSize;

    #[inline]
    fn add(self, other: FrameSize) -> FrameSize {
        self.combine(other, |a, b| a + b)
    }
}

impl FrameSize {
    #[inline]
    fn combine(self, other: FrameSize, function: impl Fn(u32, u32) -> u32) -> FrameSize {
        FrameSize {
            predicates: function(self.predicates, other.predicates),
            narrow: function(self.narrow, other.narrow),
            wide: function(self.wide, other.wide),
            stack: function(self.stack, other.stack),
        }
    }

    /// The larger amount of each kind.
    #[inline]
    pub fn max(self, other: FrameSize) -> FrameSize {
        self.combine(other, u32::max)
    }

    /// Where a frame begins that follows one which ends here.
    #[inline]
    pub fn aligned(self, stack_align: u32) -> FrameSize {
        FrameSize { stack: self.stack.next_multiple_of(stack_align), ..self }
    }

    /// The number of predicate, narrow, wide and stack rows. A row holds one word of each thread's stack.
    #[inline(always)]
    pub fn rows(self) -> [usize; 4] {
        [self.predicates as usize, self.narrow as usize, self.wide as usize, self.stack as usize / 4]
    }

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
