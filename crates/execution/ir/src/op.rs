//! The operations of the IR. Operands are resolved, every access has one address space, and nothing here knows the
//! syntax of a source language.

use crate::{
    Address, Alignment, AsyncCopy, AsyncGroup, AsyncWait, Atomic, Compute, CopyCompletion, Fence, LaneFunction,
    MatrixProduct, MemoryAccess, Slot, TextureAction, TextureOp, Type,
};

#[derive(Debug, Clone, PartialEq)]
pub enum Op {
    Nop,
    Compute(Box<Compute>),
    ReadSpecial(Reg, SpecialRegister),
    Load(Box<MemoryAccess<Option<Reg>>>),
    Store(Box<MemoryAccess<Src>>),
    Atomic(Box<Atomic>),
    Repeat(Box<Repeat>),
    MatrixProduct(Box<MatrixProduct>),
    Texture(Box<TextureOp>),
    AsyncCopy(Box<AsyncCopy>),
    /// Closes the thread's current group of asynchronous operations.
    Commit(AsyncGroup),
    Wait(AsyncWait),
    /// Comes after a test of this mbarrier, with the test's result. Copies that nobody waits for need not end.
    AwaitMbarrier(Address, Src),
    /// Makes one arrival at an mbarrier, once the thread's copies of [`AsyncGroup::Plain`] so far have ended.
    ArriveAfterCopies(Address),
    RequireAlignment(Alignment),
    Fence(Fence),
    /// Unless it `releases`, an arrival orders only what a fence has released before.
    ClusterArrive {
        releases: bool,
    },
    ClusterWait,
    /// Lets the next kernel of the stream start, if that was launched to start early.
    LaunchDependents,
    /// Waits for the kernels that this one may have started ahead of.
    AwaitPrerequisites,
    Jump(u32),
    JumpTable(Src, Box<[u32]>),
    Call(Box<Call>),
    Return,
    GrowStack(StackGrowth),
    /// Ends the frame where [`SpecialRegister::StackEnd`] said that it ended.
    ShrinkStack(Src),
    Exit,
    Trap,
    /// A breakpoint in the program. Without a debugger it is a trap.
    Break,
    /// A hint that the thread is waiting for another, for this many nanoseconds.
    Sleep(Src),
    Barrier(Box<Barrier>),
    Collective(Box<Collective>),
    /// Saves the clock in a wide register, so that a debugger can tell which label a thread passed last.
    Waypoint(u32),
    /// Faults with this message, which names the source instruction.
    Unsupported(Box<str>),
}

/// An index into the frame's registers of one width. Narrow registers hold up to 32 bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reg {
    Predicate(u32),
    Narrow(u32),
    Wide(u32),
}

/// A source operand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Src {
    Reg(Reg),
    Constant(u64),
}

/// A read-only value such as `threadIdx.x`. A `usize` is the axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SpecialRegister {
    /// The number of the barrier that the four warps of a warpgroup have to themselves.
    WarpgroupBarrier,
    Thread(usize),
    BlockExtent(usize),
    Block(usize),
    GridExtent(usize),
    Lane,
    /// The lanes that compare with this one as the [`crate::outcome`] bits say.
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
    GridWorkspace(u8),
    /// The local address of this offset in the frame.
    Frame(u32),
    /// The local address at which the frame ends.
    StackEnd,
}

/// Adds bytes to the running function's frame, and gives their local address.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct StackGrowth {
    pub to: Reg,
    pub size: Src,
    pub alignment: u32,
}

/// A loop within one source instruction, such as `st.bulk`. Each lane has its own count.
#[derive(Debug, Clone, PartialEq)]
pub struct Repeat {
    pub times: Src,
    pub body: Vec<Op>,
    /// The lanes run the body one after the other, and nothing comes between its accesses.
    pub is_atomic: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Call {
    pub callee: Callee,
    pub arguments: Vec<Slot>,
    pub results: Vec<Slot>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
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
    /// The call only orders work, which the virtual GPU runs in order anyway.
    Succeed,
    ParameterBuffer,
    Launch,
    Copy,
    Fill,
    PeekAtError,
    TakeError,
    Device,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Barrier {
    pub id: Src,
    /// The number of threads that take part, or `None` for the whole block.
    pub threads: Option<Src>,
    /// This is false for `bar.arrive`.
    pub waits: bool,
    /// All threads must come to this very instruction.
    pub is_aligned: bool,
    /// For `bar.red`: how the predicates are combined, the thread's predicate, and the result.
    pub reduction: Option<(VoteKind, Src, Reg)>,
}

/// How one predicate from each thread is combined.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VoteKind {
    All,
    Any,
    Uniform,
    Count,
    Ballot,
}

/// An operation among the lanes of a warp, which wait for each other.
#[derive(Debug, Clone, PartialEq)]
pub struct Collective {
    pub kind: CollectiveKind,
    pub members: Src,
    pub from: [Src; 3],
    /// The result, and the predicate that says whether it is valid.
    pub to: [Option<Reg>; 2],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CollectiveKind {
    WarpSync,
    Shuffle(Shuffle),
    Vote(VoteKind),
    MatchAny(Type),
    MatchAll(Type),
    Reduce(LaneFunction),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

impl Shuffle {
    /// The lane that a shuffle reads from, or `None` if that lies outside this lane's segment.
    #[inline(always)]
    pub fn source_lane(self, lane: usize, distance: u64, limits: u64) -> Option<usize> {
        let own = lane as i32;
        let distance = distance as i32 & 31;
        let clamp = limits as i32 & 31;
        let segment = limits as i32 >> 8 & 31;
        let bound = own & segment | clamp & !segment;
        let source = match self {
            Shuffle::Up => own - distance,
            Shuffle::Down => own + distance,
            Shuffle::Butterfly => own ^ distance,
            Shuffle::Index => own & segment | distance & !segment,
        };
        (if self == Shuffle::Up { source >= bound } else { source <= bound }).then_some(source as usize)
    }
}

impl Src {
    #[inline]
    pub fn register(&self) -> Option<Reg> {
        if let Src::Reg(register) = *self { Some(register) } else { None }
    }
}

impl From<Compute> for Op {
    fn from(compute: Compute) -> Op {
        Op::Compute(Box::new(compute))
    }
}

impl Op {
    /// Calls `each` with the registers that the operation writes.
    #[inline(always)]
    pub fn destinations(&self, mut each: impl FnMut(Reg)) {
        match self {
            Op::Compute(compute) => each(compute.to),
            Op::ReadSpecial(to, _) => each(*to),
            Op::GrowStack(growth) => each(growth.to),
            Op::Waypoint(register) => each(Reg::Wide(*register)),
            Op::Load(load) => load.values.iter().flatten().copied().for_each(each),
            Op::Atomic(atomic) => atomic.to.into_iter().for_each(each),
            Op::MatrixProduct(product) => product.to.iter().copied().for_each(each),
            Op::Texture(texture) => texture.to.iter().flatten().copied().for_each(each),
            Op::Barrier(barrier) => barrier.reduction.into_iter().for_each(|(_, _, to)| each(to)),
            Op::Collective(collective) => collective.to.into_iter().flatten().for_each(each),
            _ => {}
        }
    }

    /// Like [`Op::destinations`], with the registers that the body of a [`Repeat`] may write.
    pub fn each_write(&self, mut each: impl FnMut(Reg)) {
        match self {
            Op::Repeat(repeat) => repeat.body.iter().for_each(|op| op.destinations(&mut each)),
            _ => self.destinations(each),
        }
    }

    /// Calls `each` with every register that the operation may read, for any purpose.
    pub fn each_read(&self, each: &mut dyn FnMut(Reg)) {
        let at = |address: Address| address.register().map(Src::Reg);
        let mut read =
            |sources: &[Option<Src>]| sources.iter().flatten().filter_map(Src::register).for_each(&mut *each);
        read(&[self.address().and_then(at)]);
        match self {
            Op::Compute(compute) => return read(&compute.from.map(Some)),
            Op::Repeat(repeat) => {
                read(&[Some(repeat.times)]);
                return repeat.body.iter().for_each(|op| op.each_read(each));
            }
            Op::MatrixProduct(product) => {
                read(&[product.sparsity.map(|sparsity| sparsity.metadata)]);
                if let Some(operands) = product.warpgroup {
                    read(&[operands.a.map(|a| a.descriptor), Some(operands.b.descriptor), Some(operands.accumulates)]);
                }
            }
            Op::Texture(texture) => {
                let level = if let TextureAction::Sample { level, .. } = texture.action { level } else { None };
                read(&[Some(texture.handle), texture.layer, level]);
            }
            Op::AsyncCopy(copy) => {
                let mbarrier = if let CopyCompletion::Mbarrier(address) = copy.completion { at(address) } else { None };
                read(&[copy.multicast, mbarrier]);
            }
            &Op::AwaitMbarrier(address, result) => read(&[at(address), Some(result)]),
            &Op::ArriveAfterCopies(address) | &Op::RequireAlignment(Alignment { address, .. }) => read(&[at(address)]),
            Op::Call(call) if let Callee::Pointer(pointer) = call.callee => read(&[Some(pointer)]),
            &Op::GrowStack(StackGrowth { size: source, .. }) | &Op::ShrinkStack(source) | &Op::Sleep(source) => {
                read(&[Some(source)])
            }
            Op::Barrier(barrier) => read(&[Some(barrier.id), barrier.threads]),
            Op::Collective(collective) => read(&[Some(collective.members)]),
            _ => {}
        }
        self.sources().into_iter().for_each(|source| read(&[Some(source)]));
    }

    /// The bytes that each lane of a load, a store or an atomic uses, and 0 for any other operation.
    #[inline(always)]
    pub fn access_size(&self) -> u32 {
        match self {
            Op::Load(load) => load.ty.size() * load.values.len() as u32,
            Op::Store(store) => store.ty.size() * store.values.len() as u32,
            Op::Atomic(atomic) => atomic.function.ty.size() << u32::from(atomic.is_packed),
            _ => 0,
        }
    }

    #[inline]
    pub fn address(&self) -> Option<Address> {
        match self {
            Op::Load(load) => Some(load.address),
            Op::Store(store) => Some(store.address),
            Op::Atomic(atomic) => Some(atomic.address),
            _ => None,
        }
    }

    /// The values that the operation reads, apart from an address.
    pub fn sources(&self) -> Vec<Src> {
        match self {
            Op::Compute(compute) => compute.from.into(),
            Op::Store(store) => store.values.clone(),
            Op::Atomic(atomic) => atomic.operands.into(),
            Op::Collective(collective) => collective.from.into(),
            Op::Barrier(barrier) => barrier.reduction.map(|(_, vote, _)| vote).into_iter().collect(),
            Op::MatrixProduct(product) => product.from.iter().flat_map(|(_, sources)| sources).copied().collect(),
            Op::Texture(texture) => texture.coordinates.clone(),
            Op::AsyncCopy(copy) => copy.sources(),
            &Op::JumpTable(index, _) => vec![index],
            _ => Vec::new(),
        }
    }
}
