//! The server, which users know as the monitor. It serves one session on its standard streams, for `--via`, or listens
//! for any number of users who have tickets.

mod chunk_cache;
mod job;
pub(crate) mod listener;
mod listing;
mod registry;
mod results;
mod sandbox;
mod session;
mod state;
mod stdio;
mod supervisor;
mod system;

pub use listener::{DEFAULT_PORT, Monitor};
pub use registry::{SessionRecord, SessionStage, all_kept_folders, records};
pub use sandbox::SandboxOptions;
pub use state::{StateDirectory, TicketRights};
pub use stdio::{serve_stdio, stdio_directory};
pub use supervisor::{supervise, take_job_channels};

use crate::protocol::{ClientHello, ClientMessage, ServerMessage, VERSION};
use anyhow::{Result, ensure};
use std::time::Duration;

type ServerLink = crate::link::ReliableLink<ServerMessage, ClientMessage>;

#[derive(Clone, Copy)]
pub struct MonitorLimits {
    /// How long a session is kept after the last message from its client.
    pub keep: Duration,
    /// The most bytes in the folders of all sessions. The cache may take as much again.
    pub disk: u64,
}

fn check_version(hello: &ClientHello) -> Result<()> {
    ensure!(hello.version == VERSION, "it is warpstep {VERSION}; use the same version at both ends");
    Ok(())
}
