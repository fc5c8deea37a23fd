//! `warpstep dap --report`, which checks or profiles the program that a configuration from launch.json would debug.
//!
//! The VS Code extension uses it, so that only warpstep needs to understand the configuration's keys.

use super::configuration::program_args;
use crate::arguments::{EditorReport, ProgramArgs, TargetChoice};
use crate::debug::CONSOLE_SERVICES;
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use warpstep_dap::ProgramConfiguration;

/// Reads the configuration from standard input, and replaces this process by the command that writes the JSON report.
pub fn report(report: EditorReport) -> Result<u8> {
    let configuration = serde_json::from_reader(std::io::stdin()).context("the configuration is not JSON")?;
    let program = ProgramConfiguration::parse(&configuration)?;
    let program = program.resolve(&std::env::current_dir()?, CONSOLE_SERVICES.read_script)?;
    let args = program_args(&program)?;

    let mut command = Command::new(std::env::current_exe()?);
    match report {
        // A check runs on the virtual GPU, whichever GPU is debugged.
        EditorReport::Check => command.arg("check").args(program.checks_nans.then_some("--nan")),
        EditorReport::Profile => command.arg("profile").arg(match args.target {
            TargetChoice::Auto => "--target=auto",
            TargetChoice::Gpu => "--target=gpu",
            TargetChoice::Virtual => "--target=virtual",
        }),
    };
    command.arg("--format=json").arg(format!("--devices={}", args.devices));
    command.args(args.seed.map(|seed| format!("--seed={seed}")));
    command.args(args.arch.map(|arch| format!("--arch={arch}")));
    command.args(args.install_toolkit.then_some("--install-toolkit"));
    add_remote_options(&mut command, &args);
    // Anyone can read a command line, so the values of variables, which may be secret, go in the environment.
    for (name, value) in &args.environment {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    Err(warpstep_system::processes::replace_with(command.arg("--").args(&args.command).stdin(Stdio::null())))
        .context("cannot run warpstep")
}

fn add_remote_options(command: &mut Command, args: &ProgramArgs) {
    let remote = &args.remote;
    // A ticket is a secret, so it stays off the command line.
    command.envs(remote.remote.iter().map(|ticket| ("WARPSTEP_REMOTE", ticket)));
    if remote.is_requested() {
        // Only the last change to each variable counts.
        let last: BTreeMap<_, _> = args.environment.iter().cloned().collect();
        command.args(last.iter().filter(|(_, value)| value.is_some()).map(|(name, _)| format!("--env={name}")));
    }
    command.args(remote.fetch_limit.iter().map(|limit| format!("--fetch-limit={limit}")));
    command.args(remote.via.iter().map(|via| format!("--via={via}")));
    command.args(remote.sync.iter().map(|path| format!("--sync={}", path.display())));
    command.args(remote.fetch.iter().map(|path| format!("--fetch={}", path.display())));
    command.args(remote.build_on_target.then_some("--build-on-target"));
    command.args(remote.exclusive.then_some("--exclusive"));
}
