//! The IR's memory operations: loads, stores and atomics, with their addresses and memory orders.

use crate::{LaneFunction, Op, Operation, Reg, Space, Src, Type};

/// A base plus an offset, within one address space.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Address {
    pub space: Space,
    pub base: Base,
    pub offset: u64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Base {
    Zero,
    /// The start of the current call's stack frame.
    Frame,
    Narrow(u32),
    Wide(u32),
}

/// A load or store of one to four adjacent values.
#[derive(Debug, Clone, PartialEq)]
pub struct MemoryAccess<T> {
    pub address: Address,
    pub ty: Type,
    pub values: Vec<T>,
    pub order: MemoryOrder,
}

/// How an access is ordered with the accesses of other threads.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct MemoryOrder {
    pub strength: Strength,
    pub scope: MemoryScope,
    /// The thread's later accesses follow what was released with the value that it reads.
    pub acquires: bool,
    /// The access is a load that may stand for an atomic load of a smaller value within it.
    pub may_be_widened: bool,
    /// The access is a load through a cache that does not see what the running kernel writes, as with `__ldg`.
    pub is_non_coherent: bool,
    /// The access is to an image of a shader, which fences tell apart from buffers.
    pub is_texel: bool,
}

/// The threads among which an atomic is atomic, or a fence gives order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum MemoryScope {
    System,
    #[default]
    Device,
    Cluster,
    Block,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fence {
    Memory {
        scope: MemoryScope,
        acquires: bool,
        releases: bool,
    },
    /// In a shader, a barrier passes a thread's writes on only if this has named their kind of memory since.
    Storage {
        shared: bool,
        buffers: bool,
        images: bool,
    },
    /// Begins or ends a section that the fragments of one pixel run one after the other.
    Interlock {
        begins: bool,
    },
    /// Lets later bulk copies and warpgroup products see the ordinary stores to these spaces that came before it.
    AsyncProxy {
        shared: bool,
        global: bool,
    },
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    #[default]
    Weak,
    Volatile,
    Relaxed,
    /// A thread that reads the stored value also sees what the storing thread did before.
    Release,
}

impl MemoryOrder {
    pub fn relaxed() -> MemoryOrder {
        MemoryOrder { strength: Strength::Relaxed, ..MemoryOrder::default() }
    }

    /// Whether threads can synchronise through such an access.
    #[inline(always)]
    pub fn is_strong(self) -> bool {
        self.strength != Strength::Weak
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Atomic {
    pub address: Address,
    /// This computes the new value from the old value and the operands.
    pub function: LaneFunction,
    /// Two 16-bit halves are updated as one word.
    pub is_packed: bool,
    pub operands: [Src; 2],
    pub to: Option<Reg>,
    pub order: MemoryOrder,
}

/// A rule of an instruction that is lowered to accesses which are smaller than its own unit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Alignment {
    pub address: Address,
    pub bytes: u32,
    pub writes: bool,
    /// Hardware often gets the right result in spite of the rule, so only an observer hears of a breach.
    pub is_tolerated: bool,
}

impl Atomic {
    #[inline]
    pub fn swaps_word(&self) -> bool {
        self.function.operation == Operation::CompareAndSwap && self.function.ty.size() == 4
    }
}

impl Op {
    #[inline(always)]
    pub fn memory_order(&self) -> MemoryOrder {
        match self {
            Op::Load(load) => load.order,
            Op::Store(store) => store.order,
            Op::Atomic(atomic) => atomic.order,
            _ => MemoryOrder::default(),
        }
    }

    /// Hardware has no atomics on bytes, and few on 16 bits. Libraries load the aligned word around such a value, and
    /// compare and swap it with the other bytes unchanged. Those bytes may be another variable's, or out of bounds.
    ///
    /// For an access that may be of that kind, the result has a bit for each byte that a lane is sure to need: the bytes that
    /// a swap changes, and none for a load. `value` gives the lane's operands.
    #[inline(always)]
    pub fn needed_bytes(&self, value: impl Fn(Src) -> u64) -> Option<u8> {
        match self {
            Op::Load(load) if load.order.may_be_widened => Some(0),
            Op::Atomic(atomic) if atomic.swaps_word() => {
                let changes = (value(atomic.operands[0]) ^ value(atomic.operands[1])).to_le_bytes();
                Some((0..4).fold(0, |bytes, byte| bytes | u8::from(changes[byte] != 0) << byte))
            }
            _ => None,
        }
    }
}

impl Address {
    /// The address that a register or constant holds.
    #[inline]
    pub fn at(space: Space, value: Src) -> Address {
        let (base, offset) = match value {
            Src::Reg(Reg::Wide(index)) => (Base::Wide(index), 0),
            Src::Reg(Reg::Narrow(index)) => (Base::Narrow(index), 0),
            Src::Reg(Reg::Predicate(_)) => (Base::Zero, 0),
            Src::Constant(offset) => (Base::Zero, offset),
        };
        Address { space, base, offset }
    }

    #[inline]
    pub fn register(self) -> Option<Reg> {
        match self.base {
            Base::Narrow(index) => Some(Reg::Narrow(index)),
            Base::Wide(index) => Some(Reg::Wide(index)),
            Base::Zero | Base::Frame => None,
        }
    }

    #[inline]
    pub fn plus(self, bytes: u64) -> Address {
        Address { offset: self.offset.wrapping_add(bytes), ..self }
    }
}
