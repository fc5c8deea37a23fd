//! Work on another machine: `--via` and `--remote` at one end, and `warpstep monitor` at the other.
//!
//! The target runs the user's own command line once more, as a job, with the names of files changed to where they were
//! sent. For `debug`, the job serves its session, and the prompt stays on the host.

mod errand;
mod files;
pub mod job;
mod sources;

pub use errand::{attach, debug, for_debugging, run};

use crate::render::{self, say};
use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use indicatif::HumanDuration;
use std::path::PathBuf;
use std::time::Duration;
use warpstep_monitor::Ticket;
use warpstep_monitor::host::Route;
use warpstep_monitor::target::{self, Limits, Monitor, PORT, Record, Stage, State};

/// Stands for `--remote` where no place is named.
const REMOTE: &str = "WARPSTEP_REMOTE";

// The keys of launch.json have the same names.
#[derive(Args, Clone, Default, serde::Deserialize)]
#[serde(default)]
#[command(next_help_heading = "On another machine")]
pub struct Place {
    /// Run through a command that reaches the machine, such as 'ssh gpu1' or 'srun -u --gres=gpu:1'
    #[arg(long, value_name = "COMMAND", conflicts_with = "remote")]
    pub via: Option<String>,
    /// Run at a standing monitor: a ticket, or a file that holds one [env: WARPSTEP_REMOTE]
    #[arg(long, value_name = "TICKET")]
    pub remote: Option<String>,
    /// Also send this file or folder; may be repeated
    #[arg(long, value_name = "PATH")]
    pub sync: Vec<PathBuf>,
    /// Bring back this file or folder at the end; may be repeated
    #[arg(long, value_name = "PATH")]
    pub fetch: Vec<PathBuf>,
    /// Wait until no other session is on the GPU, and keep it so, as `profile` does
    #[arg(long)]
    pub exclusive: bool,
}

impl Place {
    fn ticket(&self) -> Option<String> {
        self.remote.clone().or(std::env::var(REMOTE).ok().filter(|ticket| !ticket.is_empty()))
    }

    pub fn is_elsewhere(&self) -> bool {
        self.via.is_some()
            || self.ticket().is_some()
            || !self.sync.is_empty()
            || !self.fetch.is_empty()
            || self.exclusive
    }

    fn route(&self) -> Result<Route> {
        if let Some(command) = &self.via {
            ensure!(self.remote.is_none(), "give via or remote, not both");
            ensure!(!command.trim().is_empty(), "--via needs a command, such as 'ssh gpu1'");
            return Ok(Route::Via(command.trim().into()));
        }
        let given = self.ticket().context("--sync, --fetch and --exclusive need --via or --remote")?;
        if given.contains("://") {
            return Ticket::parse(&given).map(Route::Ticket);
        }
        // What is neither may be a mangled ticket, so it is not shown.
        let lines = warpstep_symbols::source::read_lines(given.strip_prefix('@').unwrap_or(&given).as_ref());
        let lines = lines
            .with_context(|| format!("--remote takes a ticket, which begins {}, or a file with one", Ticket::SCHEME))?;
        Ticket::parse(&lines.concat()).map(Route::Ticket)
    }

    /// The options that lead there again. A ticket is a secret, so a word stands for it.
    pub fn options(&self) -> Vec<(&'static str, String)> {
        let remote = self.remote.clone().map(|given| if given.contains("://") { "TICKET".into() } else { given });
        let sync = self.sync.iter().map(|path| ("--sync", path.display().to_string()));
        self.via
            .clone()
            .map(|via| ("--via", via))
            .into_iter()
            .chain(remote.map(|remote| ("--remote", remote)))
            .chain(sync)
            .collect()
    }
}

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
    #[command(subcommand)]
    duty: Option<Duty>,
}

#[derive(Subcommand)]
enum Duty {
    /// Print a ticket for one person, in place of any that they had. It gives the rights of the monitor's account
    Invite {
        name: String,
        /// How they reach the monitor [default: where it listens]
        #[arg(long, value_name = "HOST:PORT")]
        address: Option<String>,
    },
    /// Make a person's ticket invalid, and end their sessions
    Revoke { name: String },
    /// Say who holds which GPU, and who waits
    Status,
}

fn standing_directory() -> Result<PathBuf> {
    Ok(dirs::state_dir().context("there is no home directory; give --state")?.join("warpstep/monitor"))
}

fn stdio_directory() -> Result<PathBuf> {
    crate::toolkit::cache().map(target::stdio_directory)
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
    let Options { stdio, listen, state: given, keep, disk, duty } = options;
    ensure!(duty.is_none() || !(stdio || listen.is_some()), "--stdio and --listen take no subcommand");
    let disk = disk.or(std::env::var("WARPSTEP_DISK").ok()).unwrap_or("20GB".into());
    let disk = parse_size::parse_size(&disk).ok().with_context(|| format!("{disk} is not a size, such as 20GB"))?;
    let limits = Limits { keep: Duration::from_secs(keep.into()), disk };
    let directory = given.clone().map_or_else(if stdio { stdio_directory } else { standing_directory }, Ok)?;
    match duty {
        Some(Duty::Invite { name, address }) => {
            let (state, is_fit) = (State::open(directory)?, |address: &String| {
                !address.contains(['/', '@', ' ', '\n'])
                    && address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
            });
            ensure!(address.as_ref().is_none_or(is_fit), "--address is HOST:PORT");
            let known = address.or(state.address());
            say(state.invite(&name, known.clone().unwrap_or(listening_address("")))?);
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
            let records: Vec<_> = folders
                .filter(|folder| folder.is_dir())
                .map(|folder| target::records(&folder))
                .collect::<Result<_>>()?;
            say(status(&records.concat(), &State(directory).people()));
        }
        None if stdio => target::serve_stdio(&State::open(directory)?, limits)?,
        None => {
            let address = listening_address(&listen.unwrap_or_default());
            let (monitor, address) = Monitor::bind(&address, State::open(directory)?, limits)?;
            render::complain(format_args!("listening on {address}"));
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
