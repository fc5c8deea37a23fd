//! The layout of the generic address space, and the facts about a device that lowering builds into code.

use crate::Space;
use std::ops::Range;

/// The size of the window through which generic addresses reach shared, local or parameter memory.
pub const WINDOW_SIZE: u64 = 1 << 36;
/// The generic address of the first window.
pub const FIRST_WINDOW: u64 = 0x2100_0000_0000;
/// The bits of a shared address from here up are its segment. Segment 0 is the block's own shared memory, and
/// segment N is that of the cluster's block of rank N - 1.
pub const SEGMENT_SHIFT: u32 = 24;
/// The segment that the driver reserves in each block for cooperative groups. No overrun reaches this far.
pub const RESERVED_SEGMENT: u32 = 0x80;

/// The generic address of a space's address 0. Global and constant addresses are generic as they are.
#[inline(always)]
pub fn window(space: Space) -> u64 {
    match space {
        Space::Generic | Space::Global | Space::Constant => 0,
        Space::Shared => FIRST_WINDOW,
        Space::Local => FIRST_WINDOW + WINDOW_SIZE,
        Space::Parameter => FIRST_WINDOW + 2 * WINDOW_SIZE,
    }
}

/// The space whose window a generic address is in, or has just missed. Any other address counts as global.
#[inline(always)]
pub fn window_of(address: u64) -> Space {
    let index = address.wrapping_sub(FIRST_WINDOW - WINDOW_SIZE / 2) / WINDOW_SIZE;
    [Space::Shared, Space::Local, Space::Parameter].get(index as usize).copied().unwrap_or(Space::Global)
}

/// The device that a kernel is lowered for. Each executor supplies its own.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeviceLayout {
    pub sms: u32,
    pub warps_per_sm: u32,
    /// The generic addresses of constant memory.
    pub constants: Range<u64>,
    /// The shared address at which a block's variables begin.
    pub shared_start: u64,
    /// The most local memory that a thread may have, in bytes.
    pub local_per_thread: u64,
}
