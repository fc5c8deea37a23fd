//! A session that lives in another process: under `warpstep run`, or behind a monitor.
//!
//! Internal to warpstep: no interface here is stable.

mod client;
mod debugger;
mod door;
mod foresight;
mod lasting;
mod server;

pub use client::{Remote, Wait};
pub use debugger::Debugger;
pub use door::Door;
pub use lasting::{Lasting, Reach, serve_lasting};
pub use server::teller;
