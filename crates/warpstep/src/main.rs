//! The `warpstep` command. It parses the command line and runs the subcommand, here or on another machine.
// Some options and requests are read only by the parts that Linux alone has.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

mod arch;
mod arguments;
mod check;
mod dap;
mod debug;
mod doctor;
mod exit_status;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "linux/elsewhere.rs")]
mod linux;
mod manual;
mod monitor;
mod new;
mod output;
mod profile;
mod program;
mod record;
mod render;
mod run;
mod target;
mod toolkit;
mod typed;

use arguments::CliCommand;
use exit_status::FAILURE;
use std::process::ExitCode;
use warpstep_system::signals;

/// Runs a subcommand on this machine, and returns the exit status.
fn run_here(command: CliCommand) -> anyhow::Result<u8> {
    match command {
        CliCommand::Run(options) => run::run(&options),
        CliCommand::Debug(options) => debug::debug(&options),
        CliCommand::Join { command } => linux::join(command),
        CliCommand::Check(options) => check::check(&options),
        CliCommand::Record(options) => record::record(&options),
        CliCommand::Profile(options) => profile::profile(&options),
        CliCommand::Recording(command) => record::inspect(command),
        CliCommand::Dap { report } => report.map_or_else(dap::serve, dap::report),
        CliCommand::New { directory, cmake } => new::write_project(&directory, cmake),
        CliCommand::Doctor { install_toolkit } => doctor::report(install_toolkit),
        CliCommand::Completions { shell } => manual::write_completions(shell),
        CliCommand::Man { directory } => manual::write_pages(&directory),
        CliCommand::DriverGuardian => target::guard_helper(),
        CliCommand::DriverHelper => warpstep_real_gpu::serve_as_helper().map(|()| 0).map_err(Into::into),
        CliCommand::Report(options) => check::merge(&options),
        CliCommand::Monitor(options) => linux::serve_or_administer(options),
        CliCommand::MonitorSupervisor { socket } => linux::supervise(&socket).map(|()| 0),
        CliCommand::MonitorJob { socket } => linux::run_job(&socket, |command, channel| match command {
            CliCommand::Debug(options) => debug::serve(&options, channel),
            other => run_here(other),
        }),
    }
}

fn main() -> ExitCode {
    // With a handler, a write past `ulimit -f` is an error that warpstep reports. Without one, it kills the process.
    let _ = signals::set_flag_on(signals::SIGXFSZ, Default::default());
    if let Err(problem) = warpstep_log::init() {
        render::notice(problem);
        return FAILURE.into();
    }
    let mut command = arguments::parse(std::env::args_os().collect());
    let result = monitor::run_remotely(&mut command).unwrap_or_else(|| run_here(command));
    let status = result.unwrap_or_else(|error| {
        render::notice(format_args!("{error:#}"));
        FAILURE
    });
    let Some(problem) = render::failed_write() else { return status.into() };
    render::notice(problem);
    if status == 0 { FAILURE.into() } else { status.into() }
}
