//! The Debug Adapter Protocol (DAP) server, through which an editor drives a debugging session.
//!
//! The server turns the editor's requests into calls of [`warpstep_protocol::Debugger`], and the session's stops into
//! events. It knows neither the engine nor the operating system: the binary builds programs and opens sessions for it
//! through [`Backend`], and hands it byte streams through [`EditorConnection`].
//!
//! Internal to warpstep: no interface here is stable.

mod backend;
mod configuration;
mod connection;
mod fuzzing;
mod json;
mod messages;
mod server;

pub use backend::{Backend, LaunchPlan};
pub use configuration::{GpuChoice, ProgramConfiguration, RemoteConfiguration};
pub use connection::{CapturedOutput, EditorConnection};
pub use fuzzing::parse_untrusted_input;
pub use server::serve;
