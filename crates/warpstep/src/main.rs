//! The `warpstep` command. It parses the command line and runs the subcommand, here or on another machine.

mod arch;
mod arguments;
mod check;
mod dap;
mod debug;
mod doctor;
mod exit_status;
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

use arguments::Action;
use exit_status::FAILURE;
use std::process::ExitCode;

/// Runs a subcommand on this machine, and returns the exit status.
fn run_here(command: Action) -> anyhow::Result<u8> {
    match command {
        Action::Run(options) => run::run(&options),
        Action::Debug(options) => debug::debug(&options),
        Action::Check(options) => check::check(&options),
        Action::Record(options) => record::record(&options),
        Action::Profile(options) => profile::profile(&options),
        Action::Recording(command) => record::act(command),
        Action::Dap { report } => report.map_or_else(dap::serve, dap::report),
        Action::New { directory, cmake } => new::write_project(&directory, cmake),
        Action::Doctor { install_toolkit } => doctor::report(install_toolkit),
        Action::DriverGuardian => target::guard_helper(),
        Action::DriverHelper => warpstep_real_gpu::serve_as_helper().map(|()| 0).map_err(Into::into),
        Action::Report(options) => check::merge(&options),
        Action::Monitor(options) => monitor::act(options),
        Action::MonitorSupervisor { socket } => warpstep_monitor::server::supervise(&socket).map(|()| 0),
        Action::MonitorJob { socket } => monitor::job::run(&socket, |command, channel| match command {
            Action::Debug(options) => debug::serve(&options, channel),
            other => run_here(other),
        }),
    }
}

fn main() -> ExitCode {
    // With a handler, a write past `ulimit -f` is an error that warpstep reports. Without one, it kills the process.
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Default::default());
    warpstep_log::init().unwrap_or_else(render::complain);
    let mut command = arguments::parse(std::env::args_os().collect());
    let result = monitor::run(&mut command).unwrap_or_else(|| run_here(command));
    let status = result.unwrap_or_else(|error| {
        render::complain(format_args!("{error:#}"));
        FAILURE
    });
    let Some(problem) = render::failed_write() else { return status.into() };
    render::complain(problem);
    if status == 0 { FAILURE.into() } else { status.into() }
}
