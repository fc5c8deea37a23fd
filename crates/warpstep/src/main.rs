//! The `warpstep` command.

mod arch;
mod arguments;
mod check;
mod dap;
mod doctor;
mod exit_status;
mod monitor;
mod new;
mod output;
mod profile;
mod program;
mod prompt;
mod record;
mod render;
mod run;
mod target;
mod toolkit;
mod typed;

use arguments::Action;
use exit_status::FAILURE;
use std::process::ExitCode;

fn act(action: Action) -> anyhow::Result<u8> {
    match action {
        Action::Run(launch) => run::run(&launch),
        Action::Debug(options) => prompt::debug(&options),
        Action::Check(options) => check::check(&options),
        Action::Record(options) => record::record(&options),
        Action::Profile(options) => profile::profile(&options),
        Action::Recording(action) => record::act(action),
        Action::Dap { report } => report.map_or_else(dap::serve, dap::report),
        Action::New { directory, cmake } => new::write_project(&directory, cmake),
        Action::Doctor { install_toolkit } => doctor::report(install_toolkit),
        Action::DriverGuardian => target::guard_helper(),
        Action::DriverHelper => warpstep_real_gpu::serve_as_helper().map(|()| 0).map_err(Into::into),
        Action::Report(options) => check::merge(&options),
        Action::Monitor(options) => monitor::act(options),
        Action::MonitorSupervisor { socket } => warpstep_monitor::server::supervise(&socket).map(|()| 0),
        Action::MonitorJob { socket } => monitor::job::run(&socket, |action, channel| match action {
            Action::Debug(options) => prompt::serve(&options, channel.socket, channel.has_terminal),
            other => act(other),
        }),
    }
}

fn main() -> ExitCode {
    // With a handler, a write past `ulimit -f` is an error that we report. Without one, it kills us.
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Default::default());
    warpstep_log::init().unwrap_or_else(render::complain);
    let mut action = arguments::parse(std::env::args_os().collect());
    let result = monitor::run(&mut action).unwrap_or_else(|| act(action));
    let status = result.unwrap_or_else(|error| {
        render::complain(format_args!("{error:#}"));
        FAILURE
    });
    let Some(problem) = render::failed_write() else { return status.into() };
    render::complain(problem);
    if status == 0 { FAILURE.into() } else { status.into() }
}
