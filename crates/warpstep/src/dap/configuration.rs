//! Turns a configuration from launch.json into the options that the command line would give.

use crate::arguments::{ProgramArgs, RemoteArgs, TargetChoice};
use anyhow::{Result, anyhow, ensure};
use warpstep_agent_protocol::limits::MAX_DEVICES;
use warpstep_dap::{GpuChoice, ProgramConfiguration, RemoteConfiguration};

pub fn program_args(program: &ProgramConfiguration) -> Result<ProgramArgs> {
    ensure!((1..=MAX_DEVICES).contains(&program.devices), "\"devices\" must be from 1 to {MAX_DEVICES}.");
    let arch = program.arch.as_deref().map(str::parse).transpose();
    Ok(ProgramArgs {
        target: match program.gpu {
            GpuChoice::Auto => TargetChoice::Auto,
            GpuChoice::Gpu => TargetChoice::Gpu,
            GpuChoice::Virtual => TargetChoice::Virtual,
        },
        devices: program.devices,
        arch: arch.map_err(|remedy: String| anyhow!("\"arch\" is wrong; {remedy}."))?,
        seed: program.seed,
        install_toolkit: program.install_toolkit,
        command: [program.path.clone().into()].into_iter().chain(program.arguments.iter().map(Into::into)).collect(),
        environment: program.environment.clone(),
        remote: remote_args(&program.remote),
        ..ProgramArgs::default()
    })
}

pub fn remote_args(configuration: &RemoteConfiguration) -> RemoteArgs {
    let RemoteConfiguration { via, ticket, sync, fetch, fetch_limit, exclusive, build_on_target } =
        configuration.clone();
    RemoteArgs { via, remote: ticket, sync, fetch, fetch_limit, exclusive, build_on_target, ..RemoteArgs::default() }
}
