//! The form in which kernels run. Operands are resolved, every access has one address space, and nothing here knows
//! the syntax of PTX. One source instruction becomes one or more of these.

mod matrix;
mod texture;

pub use matrix::*;
pub use texture::*;

use crate::math::RowFunction;
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicU8, Ordering};
use warpstep_gpu::{Extent, Pc, Space, Waypoint};

/// A kernel with every function that it can call.
pub struct Program {
    pub code: Vec<Instr>,
    /// The kernel comes first.
    pub routines: Vec<Routine>,
    pub routine_at: FxHashMap<Pc, u32>,
    /// The shared variables in use, by their index in the module. The dynamic ones have size 0.
    pub shared: FxHashMap<usize, Extent>,
    pub static_shared_end: u64,
    pub dynamic_shared_start: u64,
    pub has_cluster_barrier: bool,
}

#[derive(Default)]
pub struct Routine {
    /// Its index in the module.
    pub function: usize,
    pub address: u64,
    pub entry: u32,
    /// Where each source instruction begins in the code.
    pub starts: Vec<u32>,
    pub size: FrameSize,
    pub stack_align: u32,
    /// The part of the stack that the source asked for, without the parameters that we keep there too.
    pub local_bytes: u32,
    pub parameters: Vec<Slot>,
    pub results: Vec<Slot>,
    pub registers: FxHashMap<String, Reg>,
    pub frame_variables: FxHashMap<String, Slot>,
    /// The wide register in which each waypoint notes when it was passed.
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

/// Bytes of a stack frame; the offset is a multiple of four.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Slot {
    pub offset: u32,
    pub size: u32,
}

/// Reasons to look up from the fast path before an instruction.
pub mod mark {
    /// The first of those made from one source instruction.
    pub const BEGINS: u8 = 1;
    /// A branch leads here, so divergent lanes may meet.
    pub const JOIN: u8 = 2;
    pub const BREAKPOINT: u8 = 4;
    pub const GOAL: u8 = 8;
}

pub struct Instr {
    pub op: Op,
    pub guard: Option<Guard>,
    pub marks: AtomicU8,
    /// Among divergent lanes, those at the lowest rank run first. Only a loop leads to a lower rank.
    pub rank: u32,
    pub pc: Pc,
}

#[derive(Debug, Clone, Copy)]
pub struct Guard {
    pub predicate: u32,
    /// All ones if the predicate is negated.
    pub invert: u32,
}

pub enum Op {
    Nothing,
    Compute(Box<Compute>, RowFunction),
    Read(Reg, Special),
    Load(Box<Transfer<Option<Reg>>>),
    /// The commonest load, ready for a short cut: one word that is or may be in shared memory.
    /// A register plus the offset gives its place in the block's storage.
    LoadShared {
        to: u32,
        base: Reg,
        offset: u64,
        general: Box<Op>,
    },
    Store(Box<Transfer<Src>>),
    Atomic(Box<Atomic>),
    Repeat(Box<Repeat>),
    Product(Box<Product>),
    Texture(Box<TextureOp>),
    Fence,
    ClusterArrive,
    ClusterWait,
    Jump(u32),
    JumpTable(Src, Box<[u32]>),
    Call(Box<Call>),
    Return,
    Exit,
    Trap,
    /// A hint that the thread is waiting for another.
    Sleep,
    Barrier(Box<Barrier>),
    Collective(Box<Collective>),
    /// Notes the time in a wide register.
    Waypoint(u32),
    Unsupported(Box<str>),
}

/// An index into the frame's registers of one width. Narrow registers hold up to 32 bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reg {
    Predicate(u32),
    Narrow(u32),
    Wide(u32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Src {
    Reg(Reg),
    Constant(u64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Bool,
    U8,
    S8,
    U16,
    S16,
    U32,
    S32,
    U64,
    S64,
    F16,
    Bf16,
    F32,
    F64,
}

/// A pure function of up to four operands, applied to each lane.
#[derive(Debug, Clone, Copy)]
pub struct Compute {
    pub function: Function,
    pub to: Reg,
    pub from: [Src; 4],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Function {
    pub operation: Operation,
    pub ty: Type,
    pub mode: Mode,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Mode {
    pub rounding: Rounding,
    /// Subnormal operands and results become zero.
    pub flush: bool,
    /// Floats are clamped to [0, 1], integers to their range.
    pub saturate: bool,
    /// Negative results become zero.
    pub rectify: bool,
    /// `Min` and `Max` return NaN if either operand is one.
    pub keep_nan: bool,
    pub approximate: bool,
    /// Results beyond the largest finite number become that number.
    pub finite: bool,
    /// `Min` and `Max` take magnitudes, and give the sign of the operands' product.
    pub xor_sign: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Rounding {
    #[default]
    Nearest,
    Zero,
    Down,
    Up,
}

/// The outcomes for which a comparison is true.
pub mod outcome {
    pub const LESS: u8 = 1;
    pub const EQUAL: u8 = 2;
    pub const GREATER: u8 = 4;
    pub const UNORDERED: u8 = 8;
}

/// The classes of float for which a test is true.
pub mod class {
    pub const NAN: u8 = 1;
    pub const INFINITE: u8 = 2;
    pub const SUBNORMAL: u8 = 4;
    /// Zero is among them.
    pub const NORMAL: u8 = 8;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Move,
    /// The third operand picks the first or the second.
    Select,
    /// The operand's bits from this position up.
    Extract(u8),
    /// The low bits of the first operand, this many, with the second above them.
    Pack(u8),
    Add,
    Subtract,
    Multiply,
    MultiplyAdd,
    /// The upper half of the product, plus the third operand.
    MultiplyHigh,
    /// The whole product, plus the third operand, in twice the width.
    MultiplyWide,
    Multiply24 {
        high: bool,
    },
    Divide,
    Remainder,
    Absolute,
    Negate,
    Min,
    Max,
    AbsoluteDifference,
    AddWithCarry,
    CarryOut,
    SubtractWithBorrow,
    BorrowOut,
    And,
    Or,
    Xor,
    Not,
    /// The fourth operand is the truth table.
    Lookup3,
    ShiftLeft,
    ShiftRight,
    Funnel {
        left: bool,
        clamp: bool,
    },
    CountOnes,
    LeadingZeros,
    FindTopBit {
        as_shift: bool,
    },
    FindNthBit,
    Reverse,
    BitFieldExtract,
    BitFieldInsert,
    PermuteBytes,
    /// `ty` gives the first operand's sign; it has `parts` parts, which meet the second's bytes from `first_byte` on.
    DotProduct {
        parts: u8,
        first_byte: u8,
        signed_bytes: bool,
    },
    Compare(u8),
    Classify(u8),
    /// From this type to `ty`.
    Convert(Type),
    /// From `ty` to an 8-bit float, and from one to `ty`.
    ToByte(ByteFloat),
    FromByte(ByteFloat),
    ToTf32 {
        ties_away: bool,
    },
    RoundToIntegral,
    CopySign,
    Reciprocal,
    SquareRoot,
    ReciprocalSquareRoot,
    Sine,
    Cosine,
    Log2,
    Exp2,
    Tanh,
    Exchange,
    CompareAndSwap,
    WrappingIncrement,
    WrappingDecrement,
    /// The next state of an mbarrier, after this many arrivals and more bytes to expect.
    Arrive {
        drops: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ByteFloat {
    E4m3,
    E5m2,
}

/// Where an mbarrier keeps its counts. The lowest field is the arrivals that each phase expects.
pub mod mbarrier {
    pub const COUNT_BITS: u32 = 20;
    pub const PENDING: u32 = 20;
    pub const BYTES: u32 = 40;
    pub const PHASE: u32 = 63;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Special {
    Thread(usize),
    BlockExtent(usize),
    Block(usize),
    GridExtent(usize),
    Lane,
    /// The lanes that compare with this one as the [`outcome`] bits say.
    LaneMask(u8),
    Active,
    Warp,
    Sm,
    LaunchNumber,
    Clock,
    DynamicSharedSize,
    TotalSharedSize,
    Cluster(usize),
    ClusterCount(usize),
    BlockInCluster(usize),
    ClusterExtent(usize),
    ClusterRank,
    ClusterSize,
    IsExplicitCluster,
    /// The bits of the grid barrier's address, from this position up.
    Workspace(u8),
    /// The local address of this offset in the frame.
    Frame(u32),
}

#[derive(Debug, Clone, Copy)]
pub struct Address {
    pub space: Space,
    pub base: Base,
    pub offset: u64,
}

#[derive(Debug, Clone, Copy)]
pub enum Base {
    Zero,
    Frame,
    Narrow(u32),
    Wide(u32),
}

/// A load or store of one to four adjacent values.
#[derive(Debug, Clone)]
pub struct Transfer<T> {
    pub address: Address,
    pub ty: Type,
    pub values: Vec<T>,
    /// Volatile or ordered: the kind of load that waits for another thread.
    pub is_polling: bool,
}

#[derive(Debug, Clone)]
pub struct Atomic {
    pub address: Address,
    /// Applied to the old value and the operands.
    pub function: Function,
    /// Two halves are updated as one word.
    pub is_packed: bool,
    pub operands: [Src; 2],
    pub to: Option<Reg>,
}

/// Computations and accesses, which each lane runs a number of times of its own.
pub struct Repeat {
    pub times: Src,
    pub body: Vec<Op>,
    /// The lanes run it one after the other, and nothing comes between its accesses.
    pub is_atomic: bool,
}

#[derive(Debug, Clone)]
pub struct Call {
    pub callee: Callee,
    pub arguments: Vec<Slot>,
    pub results: Vec<Slot>,
}

#[derive(Debug, Clone, Copy)]
pub enum Callee {
    Routine(u32),
    Pointer(Src),
    Printf,
    Malloc,
    Free,
    AssertFailed,
}

#[derive(Debug, Clone)]
pub struct Barrier {
    pub id: Src,
    /// `None` for the whole block.
    pub threads: Option<Src>,
    pub waits: bool,
    pub poll: Option<(Poll, Src, Reg)>,
}

/// How one predicate from each thread is combined.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Poll {
    All,
    Any,
    Uniform,
    Count,
    Ballot,
}

/// An operation among the lanes of a warp, which wait for each other.
#[derive(Debug, Clone)]
pub struct Collective {
    pub kind: CollectiveKind,
    pub members: Src,
    pub from: [Src; 3],
    /// The result, and whether it is valid.
    pub to: [Option<Reg>; 2],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CollectiveKind {
    Meet,
    Shuffle(Shuffle),
    Vote(Poll),
    MatchAny(Type),
    MatchAll(Type),
    Reduce(Function),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

impl Type {
    pub fn bits(self) -> u32 {
        match self {
            Type::Bool => 1,
            Type::U8 | Type::S8 => 8,
            Type::U16 | Type::S16 | Type::F16 | Type::Bf16 => 16,
            Type::U32 | Type::S32 | Type::F32 => 32,
            Type::U64 | Type::S64 | Type::F64 => 64,
        }
    }

    pub fn size(self) -> u32 {
        self.bits().div_ceil(8)
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Type::S8 | Type::S16 | Type::S32 | Type::S64)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Type::F16 | Type::Bf16 | Type::F32 | Type::F64)
    }

    /// Extends the type's own bits to 64, by sign if it has one. Registers may hold anything above those bits.
    #[inline]
    pub fn extend(self, value: u64) -> u64 {
        let spare = 64 - self.bits();
        if self.is_signed() { ((value << spare) as i64 >> spare) as u64 } else { value << spare >> spare }
    }
}

impl Function {
    pub fn plain(operation: Operation, ty: Type) -> Function {
        Function { operation, ty, mode: Mode::default() }
    }
}

impl Address {
    /// The address that a register or constant holds.
    pub fn at(space: Space, value: Src) -> Address {
        let (base, offset) = match value {
            Src::Reg(Reg::Wide(index)) => (Base::Wide(index), 0),
            Src::Reg(Reg::Narrow(index)) => (Base::Narrow(index), 0),
            Src::Reg(Reg::Predicate(_)) => (Base::Zero, 0),
            Src::Constant(offset) => (Base::Zero, offset),
        };
        Address { space, base, offset }
    }

    pub fn plus(self, bytes: u64) -> Address {
        Address { offset: self.offset.wrapping_add(bytes), ..self }
    }
}

impl Instr {
    #[inline(always)]
    pub fn marks(&self) -> u8 {
        self.marks.load(Ordering::Relaxed)
    }
}

impl Op {
    /// Calls `each` with the registers that this writes.
    #[inline(always)]
    pub fn destinations(&self, mut each: impl FnMut(Reg)) {
        match self {
            Op::Compute(compute, _) => each(compute.to),
            Op::Read(to, _) => each(*to),
            Op::LoadShared { to, .. } => each(Reg::Narrow(*to)),
            Op::Waypoint(register) => each(Reg::Wide(*register)),
            Op::Load(load) => load.values.iter().flatten().copied().for_each(each),
            Op::Atomic(atomic) => atomic.to.into_iter().for_each(each),
            Op::Product(product) => product.to.iter().copied().for_each(each),
            Op::Texture(texture) => texture.to.iter().flatten().copied().for_each(each),
            Op::Barrier(barrier) => barrier.poll.into_iter().for_each(|(_, _, to)| each(to)),
            Op::Collective(collective) => collective.to.into_iter().flatten().for_each(each),
            _ => {}
        }
    }
}

impl Program {
    /// Sets or clears a mark on those of the source instructions that are part of this program.
    pub fn mark(&self, pcs: &[Pc], mark: u8, is_set: bool) {
        for routine in &self.routines {
            for start in pcs.iter().filter_map(|pc| routine.starts.get(pc.since(Pc(routine.address))? as usize)) {
                let instr = &self.code[*start as usize];
                instr.marks.store(if is_set { instr.marks() | mark } else { instr.marks() & !mark }, Ordering::Relaxed);
            }
        }
    }
}
