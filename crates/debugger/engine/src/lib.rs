//! The debugger itself: breakpoints, focus, stepping both ways and inspection, on any GPU and on the host.
//!
//! Front ends hold no debugger logic. They call a [`Session`] through [`warpstep_protocol::Debugger`].
//!
//! Each module uses only those that are listed below it:
//!
//! | Module | Job |
//! | --- | --- |
//! | `session` | holds what all processes share, and routes each request |
//! | `control` | runs and steps one process, and decides when it has stopped |
//! | `inspect`, `why` | evaluate expressions, and trace values back through the history |
//! | `selection` | hides whether the GPU or a host thread is selected |
//! | `inferior`, `history` | hold what belongs to one process |
//! | `host`, `watchpoints`, `breakpoints` | debug host code through gdb; bind and evaluate the user's stop points |
//! | `gpu`, `code` | read a stopped GPU, and give its addresses names |
//!
//! Internal to warpstep: no interface here is stable.

mod breakpoints;
mod code;
mod control;
mod error;
mod gpu;
mod history;
mod host;
mod inferior;
mod inspect;
mod listener;
mod printf;
mod selection;
mod session;
mod target;
mod watchpoints;
mod why;

pub use code::RecordedModules;
pub use session::{CapturedLaunch, Rewinder, Session};
pub use target::{Connect, DebugTarget, Rebuild, StartOptions};
