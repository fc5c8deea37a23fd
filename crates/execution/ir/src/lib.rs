//! The intermediate representation (IR) of kernels, and the description of the module that they come from.
//!
//! Everything here is plain data. Readers of source languages produce it, and executors consume it, so neither has to
//! know of the other.
//!
//! Internal to warpstep: no interface here is stable.

mod address;
mod module;

pub use address::*;
pub use module::*;
