//! The form in which kernels run. Operands are resolved, every access has one address space, and nothing here knows
//! the syntax of PTX. One source instruction becomes one or more of these.

mod access;
mod function;
mod matrix;
mod texture;

pub use access::*;
pub use function::*;
pub use matrix::*;
pub use texture::*;

use crate::math::RowFunction;
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicU8, Ordering};
use warpstep_gpu_interface::{Extent, Pc, Waypoint};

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
    /// Bytes left unused between shared variables, so that an overrun shows.
    pub shared_gaps: u64,
    pub has_cluster_barrier: bool,
    pub calls_runtime: bool,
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
    /// The local variables among those.
    pub locals: Vec<Slot>,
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
    /// Observers hear of it, whatever they attend to.
    pub const PROBE: u8 = 16;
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

/// Where a shared load notes the pattern of its base register.
#[derive(Clone, Copy, Default)]
pub struct Memo {
    pub slot: u8,
    /// The last load to use the slot had the same base, which has not changed since.
    pub is_repeat: bool,
}

impl Memo {
    pub const SLOTS: usize = 2;
}

/// An instruction without a guard, on narrow registers.
#[derive(Clone, Copy)]
pub enum TileStep {
    /// A shared load that repeats the pattern in a slot.
    Load { to: u32, slot: u8, offset: u32 },
    /// Of single-precision numbers, rounded to nearest.
    MultiplyAdd { to: u32, from: [u32; 3] },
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
        memo: Memo,
        /// The instructions that come next, as far as they are such steps and no jump leads to them.
        following: Box<[TileStep]>,
        general: Box<Op>,
    },
    Store(Box<Transfer<Src>>),
    Atomic(Box<Atomic>),
    Repeat(Box<Repeat>),
    Product(Box<Product>),
    Texture(Box<TextureOp>),
    Fence {
        is_for_block: bool,
    },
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
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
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
    Runtime(RuntimeCall),
}

/// What a kernel can ask of the CUDA runtime.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RuntimeCall {
    /// It only orders work, which is in order already.
    Succeed,
    ParameterBuffer,
    Launch,
    Copy,
    Fill,
    PeekAtError,
    TakeError,
    Device,
}

#[derive(Debug, Clone)]
pub struct Barrier {
    pub id: Src,
    /// `None` for the whole block.
    pub threads: Option<Src>,
    pub waits: bool,
    /// All threads must come to this very instruction.
    pub is_aligned: bool,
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

    /// The same operation, without a short cut.
    #[inline(always)]
    pub fn general(&self) -> &Op {
        if let Op::LoadShared { general, .. } = self { general } else { self }
    }

    pub fn address(&self) -> Option<Address> {
        match self.general() {
            Op::Load(load) => Some(load.address),
            Op::Store(store) => Some(store.address),
            Op::Atomic(atomic) => Some(atomic.address),
            _ => None,
        }
    }

    /// The values that this takes, apart from an address.
    pub fn sources(&self) -> Vec<Src> {
        match self {
            Op::Compute(compute, _) => compute.from.into(),
            Op::Store(store) => store.values.clone(),
            Op::Atomic(atomic) => atomic.operands.into(),
            Op::Collective(collective) => collective.from.into(),
            Op::Barrier(barrier) => barrier.poll.map(|(_, vote, _)| vote).into_iter().collect(),
            Op::Product(product) => product.from.iter().flat_map(|(_, sources)| sources).copied().collect(),
            Op::Texture(texture) => texture.coordinates.clone(),
            &Op::JumpTable(index, _) => vec![index],
            _ => Vec::new(),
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
