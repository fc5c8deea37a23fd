//! The debugger's text commands, such as `break` and `print`, and the text that they produce.
//!
//! A [`Console`] parses a line, calls a session through [`warpstep_protocol::Debugger`], and writes the result to a
//! writer that its caller provides. The terminal's prompt and an editor's Debug Console both use it. It holds no
//! debugger logic.
//!
//! Internal to warpstep: no interface here is stable.

mod commands;
mod completion;
mod console;
mod coordinates;
pub mod render;
mod run_line;
mod show;
mod sources;
mod syntax;

pub use commands::{Resumption, repetition, resumption};
pub use completion::Completer;
pub use console::{Console, Services};
pub use sources::SourceCache;
