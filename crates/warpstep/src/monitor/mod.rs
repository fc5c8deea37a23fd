//! Runs commands on another machine, for `--via` and `--remote`.
//!
//! The target runs the user's command line as a job, with each path changed to where that file was sent. For `debug`,
//! the job serves its session, and the prompt stays on the client.

mod client;
mod files;
mod request;
mod sent_source;
mod sources;

pub use client::{attach_for_editor, debug_remotely, launch_for_editor, run_remotely};
pub use files::named_by as files_named_by;
pub use request::{JobRequest, SessionChannel};
pub use sent_source::builds_on_target;
pub use sources::fetch_through as fetch_sources_through;
