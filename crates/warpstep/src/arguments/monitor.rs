//! The options of `warpstep monitor`.

use clap::{Args, Subcommand};
use std::path::PathBuf;

#[derive(Args)]
#[command(subcommand_negates_reqs = true)]
pub struct MonitorArgs {
    /// Serve one session on standard input and output; --via starts this
    #[arg(long, conflicts_with = "listen", required_unless_present = "listen")]
    pub stdio: bool,
    /// Serve the holders of tickets. A port alone is on loopback [default: 7463]
    #[arg(long, value_name = "[HOST:]PORT", num_args = 0..=1, default_missing_value = "")]
    pub listen: Option<String>,
    /// The folder for the certificate, the tickets' hashes and the sessions' files [default: in the user's own]
    #[arg(long, value_name = "DIR", global = true)]
    pub state: Option<PathBuf>,
    /// How long a session is kept when its host is gone
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    pub keep: u32,
    /// For the files of all sessions, and as much again for the cache [env: WARPSTEP_DISK] [default: 20GB]
    #[arg(long, value_name = "SIZE")]
    pub disk: Option<String>,
    /// Let sessions read this, though it is in the account's home or a temporary folder; may be repeated
    #[arg(long, value_name = "PATH", requires = "listen")]
    pub allow_read: Vec<PathBuf>,
    /// Let all sessions write this; may be repeated
    #[arg(long, value_name = "PATH", requires = "listen")]
    pub allow_write: Vec<PathBuf>,
    /// Do not confine sessions: the holders of tickets trust each other with this account
    #[arg(long, requires = "listen", conflicts_with_all = ["allow_read", "allow_write"])]
    pub trusted: bool,
    #[command(subcommand)]
    pub admin_command: Option<AdminCommand>,
}

#[derive(Subcommand)]
pub enum AdminCommand {
    /// Print a ticket for one person, in place of any that they had
    Invite {
        name: String,
        /// How they reach the monitor [default: where it listens]
        #[arg(long, value_name = "HOST:PORT")]
        address: Option<String>,
        /// Let them attach to running processes. Such a session is not confined, so this trusts them with the account
        #[arg(long)]
        attach: bool,
    },
    /// Make a person's ticket invalid, and end their sessions
    Revoke { name: String },
    /// Say who holds which GPU, who waits, and which folders are kept
    Status,
}
