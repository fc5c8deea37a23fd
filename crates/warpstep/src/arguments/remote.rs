//! The options that send a command to another machine: `--via`, `--remote`, and those that need one of them.

use anyhow::{Context, Result, ensure};
use clap::Args;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use warpstep_monitor::client::Route;
use warpstep_monitor::{Ticket, variables};
use warpstep_system::files::text_from_bytes;

/// Supplies `--remote` when the command line does not.
const REMOTE_VARIABLE: &str = "WARPSTEP_REMOTE";
const DEFAULT_FETCH_LIMIT: &str = "1GB";

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "On another machine")]
pub struct RemoteArgs {
    /// Run through a command that reaches the machine, such as 'ssh gpu1' or 'srun -u --gres=gpu:1'
    #[arg(long, value_name = "COMMAND", conflicts_with = "remote")]
    pub via: Option<String>,
    /// Run at a standing monitor: a ticket, or a file that holds one [env: WARPSTEP_REMOTE]
    #[arg(long, value_name = "TICKET")]
    pub remote: Option<String>,
    /// Also send this file or folder; may be repeated
    #[arg(long, value_name = "PATH")]
    pub sync: Vec<PathBuf>,
    /// Also send this variable, or set it there; may be repeated. Those of CUDA, its frameworks and the locale go anyway
    #[arg(long = "env", value_name = "NAME[=VALUE]")]
    pub variables: Vec<OsString>,
    /// Bring back this file or folder whatever its size, and fail if it does not come; may be repeated
    #[arg(long, value_name = "PATH")]
    pub fetch: Vec<PathBuf>,
    /// How much else of what the program writes comes back. The rest stays on the target [default: 1GB]
    #[arg(long, value_name = "SIZE")]
    pub fetch_limit: Option<String>,
    /// Run in a folder that an earlier session left on the target, so that its files come back with this one's
    #[arg(long, value_name = "NAME")]
    pub recover: Option<PathBuf>,
    /// Wait until no other session is on the GPU, and keep it so, as `profile` does
    #[arg(long)]
    pub exclusive: bool,
    /// Build a .cu file on the target although this machine has nvcc, as for another processor
    #[arg(long)]
    pub build_on_target: bool,
}

pub fn parse_size(text: &str) -> Result<u64> {
    parse_size::parse_size(text).ok().with_context(|| format!("{text} is not a size, such as 20GB"))
}

/// Splits a value of `--env` into the variable's name and, if one is given, its value.
fn split_variable(given: &OsStr) -> (OsString, Option<OsString>) {
    let mut parts = given.as_encoded_bytes().splitn(2, |&byte| byte == b'=').map(text_from_bytes);
    (parts.next().unwrap_or_default(), parts.next())
}

impl RemoteArgs {
    fn ticket(&self) -> Option<String> {
        self.remote.clone().or(std::env::var(REMOTE_VARIABLE).ok().filter(|ticket| !ticket.is_empty()))
    }

    pub fn ticket_file(&self) -> Option<PathBuf> {
        let given = self.ticket().filter(|given| !given.contains("://"))?;
        Some(given.strip_prefix('@').unwrap_or(&given).into())
    }

    /// Whether any option asks for another machine.
    pub fn is_requested(&self) -> bool {
        self.via.is_some()
            || self.ticket().is_some()
            || !self.sync.is_empty()
            || !self.variables.is_empty()
            || !self.fetch.is_empty()
            || self.fetch_limit.is_some()
            || self.recover.is_some()
            || self.exclusive
            || self.build_on_target
    }

    pub fn route(&self) -> Result<Route> {
        if let Some(command) = &self.via {
            ensure!(self.remote.is_none(), "give via or remote, not both");
            ensure!(!command.trim().is_empty(), "--via needs a command, such as 'ssh gpu1'");
            return Ok(Route::Via(command.trim().into()));
        }
        if let Some(file) = self.ticket_file() {
            // Text that names no file may be a mangled ticket, which is secret, so the error does not show it.
            let lines = warpstep_symbols::source::read_lines(&file).with_context(|| {
                format!("--remote takes a ticket, which begins {}, or a file with one", Ticket::SCHEME)
            })?;
            return Ticket::parse(&lines.concat()).map(Route::Ticket);
        }
        let given = self
            .ticket()
            .context("--sync, --env, --fetch, --fetch-limit, --recover and --exclusive need --via or --remote")?;
        Ticket::parse(&given).map(Route::Ticket)
    }

    /// The variables that are sent to the target. If two have one name, the later one wins.
    pub fn environment(&self) -> Result<Vec<(OsString, OsString)>> {
        let mut environment = variables::forwarded_by_default();
        for given in &self.variables {
            let (name, value) = split_variable(given);
            ensure!(!name.is_empty(), "--env takes NAME or NAME=VALUE");
            let value = value.or_else(|| std::env::var_os(&name));
            let value = value.with_context(|| format!("--env {0}: {0} is not set here", name.display()))?;
            environment.push((name, value));
        }
        Ok(environment)
    }

    /// The value of `--fetch-limit`, in bytes.
    pub fn fetch_limit(&self) -> Result<u64> {
        parse_size(self.fetch_limit.as_deref().unwrap_or(DEFAULT_FETCH_LIMIT))
    }

    /// The name of the folder that `--recover` gives, even if its whole path was given.
    pub fn recovered_folder(&self) -> Option<String> {
        self.recover.as_ref().map(|path| path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into())
    }

    /// The options that reach the same machine again. Reports show them, so a ticket is replaced by `TICKET`, and a
    /// variable that looks like a secret is given without its value.
    pub fn public_options(&self) -> Vec<(&'static str, String)> {
        let remote = self.remote.clone().map(|given| if given.contains("://") { "TICKET".into() } else { given });
        let without_secret = |given: &OsString| match split_variable(given) {
            (name, Some(value)) if variables::is_secret(&name, &value) => name.display().to_string(),
            _ => given.display().to_string(),
        };
        let mut options = Vec::new();
        options.extend(self.via.clone().map(|via| ("--via", via)));
        options.extend(remote.map(|remote| ("--remote", remote)));
        options.extend(self.sync.iter().map(|path| ("--sync", path.display().to_string())));
        options.extend(self.variables.iter().map(|given| ("--env", without_secret(given))));
        options
    }
}
