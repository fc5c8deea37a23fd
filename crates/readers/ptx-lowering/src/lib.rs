//! Translates PTX to the IR. [`describe`] gives the neutral description of a whole module, and [`lower`] translates one
//! kernel of it.
//!
//! Internal to warpstep: no interface here is stable.

mod arithmetic;
mod asynchronous;
mod bits;
mod cluster;
mod control;
mod describe;
mod fence;
mod lowering;
mod matrix;
mod mbarrier;
mod memory;
mod modifiers;
mod names;
mod runtime;
mod tensor_map;
mod texture;
mod unsupported;
mod video;
mod warpgroup;
mod widened;

pub use describe::{describe, outline};
pub use lowering::lower;
pub use runtime::with_driver_functions;
