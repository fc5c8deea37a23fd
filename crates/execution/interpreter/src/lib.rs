//! Runs the IR on the CPU, a warp at a time.
//!
//! A [`Plan`] prepares a lowered kernel for this interpreter, a [`Kernel`] adds a launch's arguments, and a [`Grid`]
//! runs it on a [`Memory`]. Checkers, profilers and debuggers watch through the [`Observer`] trait. [`evaluate`] defines
//! each arithmetic operation. Nothing here knows a source language.
//!
//! Internal to warpstep: no interface here is stable.

mod exec;
mod kernel;
mod math;
mod memory;
mod observer;
mod plan;
mod simd;
mod storage;

pub use exec::{Grid, LaunchContext, SavedGrid, Stop};
pub use kernel::{DEVICE_LAYOUT, Kernel};
pub use math::evaluate;
pub use memory::{AllocationPurpose, AllocationTable, HalfWarp, Memory, PAGE, SavedPages, space_of};
pub use observer::{AccessEvent, Attention, Coverage, Meeting, Observer, Seat, Site};
pub use plan::{Plan, mark};
pub use simd::Cpu;
pub use storage::{Frame, Registers, Stack};
pub use warpstep_ir::window;
