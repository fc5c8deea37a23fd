//! `warpstep monitor`: serves jobs from other machines, and manages the tickets that let users in.

use crate::arguments::{AdminCommand, MonitorArgs, parse_size};
use crate::render::{self, say};
use anyhow::{Context, Result, ensure};
use indicatif::{DecimalBytes, HumanDuration};
use std::path::PathBuf;
use std::time::Duration;
use warpstep_monitor::server::{
    self, DEFAULT_PORT, Monitor, MonitorLimits, SandboxOptions, SessionRecord, SessionStage, StateDirectory,
    TicketRights,
};

/// The default state directory of `--listen`.
fn listener_directory() -> Result<PathBuf> {
    Ok(dirs::state_dir().context("there is no home directory; give --state")?.join("warpstep/monitor"))
}

/// The default state directory of `--stdio`.
fn stdio_directory() -> Result<PathBuf> {
    crate::toolkit::cache().map(server::stdio_directory)
}

fn listening_address(given: &str) -> String {
    match given.strip_prefix(':').unwrap_or(given) {
        "" => format!("127.0.0.1:{DEFAULT_PORT}"),
        port if port.bytes().all(|byte| byte.is_ascii_digit()) => format!("127.0.0.1:{port}"),
        host if !host.contains(':') => format!("{host}:{DEFAULT_PORT}"),
        _ => given.into(),
    }
}

pub fn serve_or_administer(options: MonitorArgs) -> Result<u8> {
    let MonitorArgs {
        stdio,
        listen,
        state: given_directory,
        keep,
        disk,
        allow_read,
        allow_write,
        trusted,
        admin_command,
    } = options;
    ensure!(admin_command.is_none() || !(stdio || listen.is_some()), "--stdio and --listen take no subcommand");
    let disk = disk.or(std::env::var("WARPSTEP_DISK").ok()).unwrap_or("20GB".into());
    let limits = MonitorLimits { keep: Duration::from_secs(keep.into()), disk: parse_size(&disk)? };
    let directory =
        given_directory.clone().map_or_else(if stdio { stdio_directory } else { listener_directory }, Ok)?;
    match admin_command {
        Some(AdminCommand::Invite { name, address, attach }) => {
            invite(&StateDirectory::open(directory)?, &name, address, attach)?
        }
        Some(AdminCommand::Revoke { name }) => StateDirectory(directory).revoke(&name)?,
        Some(AdminCommand::Status) => show_status(directory, given_directory.is_some())?,
        None if stdio => server::serve_stdio(&StateDirectory::open(directory)?, limits)?,
        None => {
            let address = listening_address(&listen.unwrap_or_default());
            let sandbox_options = SandboxOptions {
                is_trusted: trusted,
                readable: allow_read,
                writable: allow_write,
                private: [listener_directory(), stdio_directory()].into_iter().flatten().collect(),
                nvcc: crate::toolkit::find_nvcc(),
            };
            let (monitor, address) =
                Monitor::bind(&address, StateDirectory::open(directory)?, limits, &sandbox_options)?;
            render::notice(format_args!("listening on {address}"));
            render::notice(monitor.describe_isolation());
            monitor.serve(render::notice)
        }
    }
    Ok(0)
}

fn invite(state: &StateDirectory, name: &str, address: Option<String>, may_attach: bool) -> Result<()> {
    let is_valid = |address: &String| {
        !address.contains(['/', '@', ' ', '\n'])
            && address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
    };
    ensure!(address.as_ref().is_none_or(is_valid), "--address is HOST:PORT");
    let address = address.or(state.address());
    say(state.invite(name, address.clone().unwrap_or(listening_address("")), TicketRights { may_attach })?);
    if address.is_none() {
        render::notice("no monitor has listened yet, so the ticket has the default address; --address gives another");
    }
    Ok(())
}

/// Without `--state`, this also shows the sessions that came through `--via`, which have a directory of their own.
fn show_status(directory: PathBuf, is_directory_given: bool) -> Result<()> {
    ensure!(!is_directory_given || directory.is_dir(), "there is no monitor's folder {}", directory.display());
    let folders = [directory.clone()].into_iter().chain(stdio_directory().ok().filter(|_| !is_directory_given));
    let mut records = Vec::new();
    let mut kept = Vec::new();
    for folder in folders.filter(|folder| folder.is_dir()) {
        records.extend(server::records(&folder)?);
        kept.extend(server::all_kept_folders(&folder)?);
    }
    say(status_table(&records, &StateDirectory(directory).users()));
    for (folder, bytes) in kept {
        say(format_args!("Kept: {} ({})", folder.display(), DecimalBytes(bytes)));
    }
    Ok(())
}

fn status_table(records: &[SessionRecord], users: &[String]) -> String {
    let row = |record: &SessionRecord| {
        let stage = match record.stage {
            SessionStage::Receiving => "receiving files".into(),
            SessionStage::Returning => "returning files".into(),
            SessionStage::Running => if record.is_exclusive { "holds it alone" } else { "holds it" }.into(),
            SessionStage::Waiting { .. } => format!("waiting, number {}", record.position_in_queue(records)),
        };
        let stage = if record.is_connected { stage } else { stage + ", host away" };
        let age = format!("{:#}", HumanDuration(record.start_time.elapsed().unwrap_or_default()));
        vec![record.user.clone(), record.gpus.join(","), stage, age, record.title.clone()]
    };
    let heading = ["Who", "GPU", "State", "For", "Command"].map(String::from).to_vec();
    let rows: Vec<_> = [heading].into_iter().chain(records.iter().map(row)).collect();
    let table = if records.is_empty() { "No sessions.".into() } else { render::table(&rows) };
    if users.is_empty() { table } else { format!("{table}\nTickets: {}", users.join(", ")) }
}
