//! Ranks that a launcher starts on other machines. Each runs under `warpstep join`, which links it to the session.

use crate::arguments::{self, CliCommand, ProgramArgs, TargetChoice};
use crate::exit_status;
use crate::target::{debugger_interrupt_flags, first_session, serve_over};
use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::path::Path;
use warpstep_monitor::{Ticket, ranks};
use warpstep_process_group::GroupEntrance;
use warpstep_protocol::{GpuProcess, StopReason};
use warpstep_remote_session::connection;

/// This variable carries the session's ticket through the launcher.
const TICKET_VARIABLE: &str = "WARPSTEP_SESSION";

/// The options that choose a rank's GPU.
fn gpu_options(options: &ProgramArgs) -> Vec<String> {
    let target = match options.target {
        TargetChoice::Auto => "auto",
        TargetChoice::Gpu => "gpu",
        TargetChoice::Virtual => "virtual",
    };
    let given = [options.arch.map(|arch| format!("--arch={arch}")), options.seed.map(|seed| format!("--seed={seed}"))];
    [format!("--target={target}"), format!("--devices={}", options.devices)]
        .into_iter()
        .chain(given.into_iter().flatten())
        .collect()
}

/// Opens a port if the user has asked for one, or if the command runs `warpstep join`.
pub fn listen_if_wanted(options: &mut ProgramArgs, entrance: &GroupEntrance) -> Result<()> {
    let joins = |words: &[OsString]| Path::new(&words[0]).ends_with("warpstep") && words[1] == "join";
    let default = options.command.windows(2).any(joins).then_some("0.0.0.0");
    let Some(address) = options.listen.as_deref().or(default) else { return Ok(()) };
    let address =
        address.parse().map_or_else(|_| address.to_string(), |ip| std::net::SocketAddr::new(ip, 0).to_string());
    let entrance = entrance.clone();
    let admit = move |link, machine, process: GpuProcess| {
        connection(link).into_iter().for_each(|link| entrance.add(link, process, Some(String::clone(&machine))));
    };
    let ticket = ranks::listen(&address, gpu_options(options), admit)?;
    options.environment.push((TICKET_VARIABLE.into(), Some(ticket.to_string())));
    options.has_remote_ranks = true;
    Ok(())
}

/// `warpstep join`: runs a program under the session that has started its launcher, and returns its exit status.
pub fn join(command: Vec<OsString>) -> Result<u8> {
    let ticket = std::env::var(TICKET_VARIABLE).ok().with_context(|| {
        format!(
            "{TICKET_VARIABLE} is not set. Start the launcher under `warpstep debug`, with --listen if a script runs \
             `warpstep join`, and let it pass that variable on; Open MPI needs `-x {TICKET_VARIABLE}`"
        )
    })?;
    let ticket = Ticket::parse(&ticket)?;
    let (link, given) = ranks::connect(&ticket, GpuProcess::of(std::process::id()))?;
    let words = ["warpstep", "run"].map(String::from).into_iter().chain(given).chain(["--".into()]).map(OsString::from);
    let CliCommand::Run(mut options) = arguments::parse(words.chain(command).collect()) else {
        bail!("the session has sent options that make no sense")
    };
    options.environment.push((TICKET_VARIABLE.into(), None));
    let flags = debugger_interrupt_flags()?;
    let make_link = move |process| Ok(ranks::connect(&ticket, process)?.0);
    let mut session = first_session(&options, None, Box::new(make_link), flags.clone())?;
    // These have been applied to the launcher.
    session.adjust_starts(|start| start.redirections.clear());
    serve_over(link, &mut session, flags)?;
    Ok(match session.last_exit() {
        Some(StopReason::Exited { exit, .. }) => exit_status::after(exit),
        _ => exit_status::FAILURE,
    })
}
