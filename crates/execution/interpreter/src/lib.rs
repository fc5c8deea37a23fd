//! Runs the IR on the CPU, a warp at a time.
//!
//! A [`ExecutionPlan`] prepares a lowered kernel for this interpreter, a [`LaunchedKernel`] adds a launch's arguments, and a [`Grid`]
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

pub use exec::{CopyPiece, Grid, LaunchContext, LaunchStop, OtherWriters, PendingCopy, Place, SavedGrid};
pub use kernel::{DEVICE_LAYOUT, LaunchedKernel};
pub use math::{SharedFactor, evaluate};
pub use memory::{AllocationPurpose, AllocationTable, HostValue, Memory, PAGE, SavedPages, space_of};
pub use observer::{
    AccessEvent, AsyncEnd, AsyncStart, CollectiveEvent, Coverage, Observer, ObserverInterest, ResidentBlock, Screen,
    Screening, WarpSite,
};
pub use plan::{Compilation, ExecutionPlan, mark};
pub use simd::Cpu;
pub use storage::{Registers, Stack};
pub use warpstep_ir::{FunctionFrame, window};
