//! A session that lives in another process: how a debugger reaches a program under `warpstep run`.
//!
//! Internal to warpstep: no interface here is stable.

mod debugger;
mod socket;

pub use debugger::Debugger;
pub use socket::{Door, Remote};
