//! Runs commands on another machine: `--via` and `--remote` on the client, and `warpstep monitor` on the target.
//!
//! The target runs the user's command line as a job, with each path changed to where that file was sent. For `debug`,
//! the job serves its session, and the prompt stays on the client.

mod client;
mod command;
mod files;
pub mod job;
mod sources;

pub use client::{attach_for_editor, debug_remotely, launch_for_editor, run_remotely};
pub use command::serve_or_administer;
