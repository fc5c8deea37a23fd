//! Reaches a session in another process over a Unix socket: one under `warpstep run`, or one behind a monitor.
//!
//! The messages themselves belong to [`warpstep_protocol`].
//!
//! Internal to warpstep: no interface here is stable.

mod attach;
mod reconnecting;
mod socket;

pub use attach::{AttachListener, AttachedDebugger, attach};
pub use reconnecting::{Connector, ReconnectingSession, serve_reconnecting};
pub use socket::{connection, event_sender};
