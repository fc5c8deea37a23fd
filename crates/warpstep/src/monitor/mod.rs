//! Work on another machine: `--via` and `--remote` at one end, and `warpstep monitor` at the other.
//!
//! The target runs the user's own command line once more, as a job, with the names of files changed to where they were
//! sent. For `debug`, the job serves its session, and the prompt stays on the host.

mod errand;
mod files;
pub mod job;
mod place;
mod sources;

pub use errand::{attach, debug, for_debugging, run};
pub use place::Place;

use crate::render::{self, say};
use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use indicatif::{DecimalBytes, HumanDuration};
use std::path::PathBuf;
use std::time::Duration;
use warpstep_monitor::target::{self, Limits, Monitor, PORT, Record, Rights, Sharing, Stage, State};

#[derive(Args)]
#[command(subcommand_negates_reqs = true)]
pub struct Options {
    /// Serve one session on standard input and output; --via starts this
    #[arg(long, conflicts_with = "listen", required_unless_present = "listen")]
    stdio: bool,
    /// Serve the holders of tickets. A port alone is on loopback [default: 7463]
    #[arg(long, value_name = "[HOST:]PORT", num_args = 0..=1, default_missing_value = "")]
    listen: Option<String>,
    /// The folder for the certificate, the tickets' hashes and the sessions' files [default: in the user's own]
    #[arg(long, value_name = "DIR", global = true)]
    state: Option<PathBuf>,
    /// How long a session is kept when its host is gone
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    keep: u32,
    /// For the files of all sessions, and as much again for the cache [env: WARPSTEP_DISK] [default: 20GB]
    #[arg(long, value_name = "SIZE")]
    disk: Option<String>,
    /// Let sessions read this, though it is in the account's home or a temporary folder; may be repeated
    #[arg(long, value_name = "PATH", requires = "listen")]
    allow_read: Vec<PathBuf>,
    /// Let all sessions write this; may be repeated
    #[arg(long, value_name = "PATH", requires = "listen")]
    allow_write: Vec<PathBuf>,
    /// Do not confine sessions: the holders of tickets trust each other with this account
    #[arg(long, requires = "listen", conflicts_with_all = ["allow_read", "allow_write"])]
    trusted: bool,
    #[command(subcommand)]
    duty: Option<Duty>,
}

#[derive(Subcommand)]
enum Duty {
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

fn standing_directory() -> Result<PathBuf> {
    Ok(dirs::state_dir().context("there is no home directory; give --state")?.join("warpstep/monitor"))
}

fn stdio_directory() -> Result<PathBuf> {
    crate::toolkit::cache().map(target::stdio_directory)
}

fn parse_size(text: &str) -> Result<u64> {
    parse_size::parse_size(text).ok().with_context(|| format!("{text} is not a size, such as 20GB"))
}

fn listening_address(given: &str) -> String {
    match given.strip_prefix(':').unwrap_or(given) {
        "" => format!("127.0.0.1:{PORT}"),
        port if port.bytes().all(|byte| byte.is_ascii_digit()) => format!("127.0.0.1:{port}"),
        host if !host.contains(':') => format!("{host}:{PORT}"),
        _ => given.into(),
    }
}

pub fn act(options: Options) -> Result<u8> {
    let Options { stdio, listen, state: given, keep, disk, allow_read, allow_write, trusted, duty } = options;
    ensure!(duty.is_none() || !(stdio || listen.is_some()), "--stdio and --listen take no subcommand");
    let disk = disk.or(std::env::var("WARPSTEP_DISK").ok()).unwrap_or("20GB".into());
    let limits = Limits { keep: Duration::from_secs(keep.into()), disk: parse_size(&disk)? };
    let directory = given.clone().map_or_else(if stdio { stdio_directory } else { standing_directory }, Ok)?;
    match duty {
        Some(Duty::Invite { name, address, attach }) => {
            let state = State::open(directory)?;
            let is_fit = |address: &String| {
                !address.contains(['/', '@', ' ', '\n'])
                    && address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
            };
            ensure!(address.as_ref().is_none_or(is_fit), "--address is HOST:PORT");
            let known = address.or(state.address());
            say(state.invite(&name, known.clone().unwrap_or(listening_address("")), Rights { may_attach: attach })?);
            if known.is_none() {
                render::complain(
                    "no monitor has listened yet, so the ticket has the default address; --address gives another",
                );
            }
        }
        Some(Duty::Revoke { name }) => State(directory).revoke(&name)?,
        Some(Duty::Status) => {
            ensure!(given.is_none() || directory.is_dir(), "there is no monitor's folder {}", directory.display());
            let folders = [directory.clone()].into_iter().chain(stdio_directory().ok().filter(|_| given.is_none()));
            let mut records = Vec::new();
            let mut kept = Vec::new();
            for folder in folders.filter(|folder| folder.is_dir()) {
                records.extend(target::records(&folder)?);
                kept.extend(target::all_kept_folders(&folder)?);
            }
            say(status(&records, &State(directory).people()));
            for (folder, bytes) in kept {
                say(format_args!("Kept: {} ({})", folder.display(), DecimalBytes(bytes)));
            }
        }
        None if stdio => target::serve_stdio(&State::open(directory)?, limits)?,
        None => {
            let address = listening_address(&listen.unwrap_or_default());
            let sharing = Sharing {
                is_trusted: trusted,
                readable: allow_read,
                writable: allow_write,
                private: [standing_directory(), stdio_directory()].into_iter().flatten().collect(),
                nvcc: crate::toolkit::find(),
            };
            let (monitor, address) = Monitor::bind(&address, State::open(directory)?, limits, &sharing)?;
            render::complain(format_args!("listening on {address}"));
            render::complain(monitor.describe_isolation());
            monitor.serve(render::complain)
        }
    }
    Ok(0)
}

fn status(records: &[Record], people: &[String]) -> String {
    let row = |record: &Record| {
        let stage = match record.stage {
            Stage::Receiving => "receiving files".into(),
            Stage::Returning => "returning files".into(),
            Stage::Running => if record.is_exclusive { "holds it alone" } else { "holds it" }.into(),
            Stage::Waiting { .. } => format!("waiting, number {}", record.place_in_queue(records)),
        };
        let stage = if record.is_connected { stage } else { stage + ", host away" };
        let age = format!("{:#}", HumanDuration(record.began.elapsed().unwrap_or_default()));
        vec![record.person.clone(), record.gpus.join(","), stage, age, record.title.clone()]
    };
    let heading = ["Who", "GPU", "State", "For", "Command"].map(String::from).to_vec();
    let rows: Vec<_> = [heading].into_iter().chain(records.iter().map(row)).collect();
    let table = if records.is_empty() { "No sessions.".into() } else { render::table(&rows) };
    if people.is_empty() { table } else { format!("{table}\nTickets: {}", people.join(", ")) }
}
