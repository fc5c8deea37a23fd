//! Compiles the hot parts of a kernel to native vector code, with Cranelift.
//!
//! The interpreter gathers a [`Profile`] of a kernel, from which [`NativeKernel::compile`] makes code. That code runs one
//! group of lanes on the interpreter's own registers, and leaves for the interpreter at anything unusual: a branch that
//! divides the lanes, a barrier, a fault, a breakpoint, or a guess from the profile that turns out wrong.
//!
//! Internal to warpstep: no interface here is stable.

mod calls;
mod emit;
mod flow;
mod forms;
mod kernel;
mod liveness;
mod profile;
mod rows;
mod runtime;
mod shape;
mod state;
mod variables;

pub use calls::{CallContext, MAX_DEPTH};
pub use kernel::{Exit, ExitKind, NativeKernel};
pub use liveness::Liveness;
pub use profile::{Piece, Profile};
pub use rows::{LaneRow, WarpRows};
pub use runtime::{Host, Outcome, Runtime};
pub use shape::Shape;
pub use state::{State, Window, WindowRequest, activity};

use warpstep_ir::{LaneFunction, Program};

const LANES: usize = 32;

/// A kernel, with what the compiler must know of the interpreter to behave like it.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub program: &'a Program,
    pub liveness: &'a Liveness,
    /// Each instruction's place in the order of divergent lanes.
    pub ranks: &'a [u32],
    /// The lowest rank that each instruction leads to without a jump. A jump to one that is no higher closes a loop.
    pub lowest_ahead: &'a [u32],
    pub evaluate: fn(LaneFunction, [u64; 4]) -> u64,
}

/// The use that code is compiled for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Options {
    /// Registers get their values even if nothing reads them, because a debugger may.
    pub keeps_dead_registers: bool,
    /// The code notes what has been assigned, and stops for breakpoints and deadlines.
    pub is_traced: bool,
    pub observation: Observation,
}

/// Which accesses to shared and global memory the host must make itself, so that observers hear of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Observation {
    None,
    /// All but the loads for which the host gives a [`Window`].
    Writes,
    All,
}

impl Options {
    fn is_observed(self) -> bool {
        self.observation != Observation::None
    }

    /// A debugger's watchpoints can be on arguments too, which checks have no interest in.
    fn observes_arguments(self) -> bool {
        self.is_observed() && self.is_traced
    }

    fn tracks_stack(self) -> bool {
        self.is_traced || self.observation == Observation::All
    }
}
