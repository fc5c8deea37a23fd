//! Loads, stores and atomics.

use super::{Function, Reg, Src, Type};
use warpstep_gpu::Space;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Address {
    pub space: Space,
    pub base: Base,
    pub offset: u64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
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
    pub order: Order,
}

/// What an access promises to other threads.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Order {
    pub strength: Strength,
    /// The promise is only to the threads of its block.
    pub is_for_block: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    #[default]
    Weak,
    Volatile,
    Relaxed,
    /// Whoever sees it also sees what the thread did before.
    Release,
}

impl Order {
    pub const RELAXED: Order = Order { strength: Strength::Relaxed, is_for_block: false };
    pub const RELEASE: Order = Order { strength: Strength::Release, is_for_block: false };

    /// Whether it is the kind of access through which threads wait for each other.
    #[inline(always)]
    pub fn is_strong(self) -> bool {
        self.strength != Strength::Weak
    }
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
    pub order: Order,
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

    pub fn register(self) -> Option<Reg> {
        match self.base {
            Base::Narrow(index) => Some(Reg::Narrow(index)),
            Base::Wide(index) => Some(Reg::Wide(index)),
            Base::Zero | Base::Frame => None,
        }
    }

    pub fn plus(self, bytes: u64) -> Address {
        Address { offset: self.offset.wrapping_add(bytes), ..self }
    }
}
