//! `warpstep dap --report`: checks or profiles what a configuration from launch.json would debug. The extension uses
//! it, so that those keys are read in one place.

use super::{configuration, get, get_or};
use crate::arguments::Target;
use anyhow::{Context, Result};
use clap::ValueEnum;
use serde_json::Value;
use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Report {
    Check,
    Profile,
}

/// Reads the configuration from standard input, and becomes the command that writes the report as JSON.
pub fn report(report: Report) -> Result<u8> {
    let configuration: Value = serde_json::from_reader(std::io::stdin()).context("the configuration is not JSON")?;
    let launch = configuration::launch(&configuration, &std::env::current_dir()?)?;
    let mut command = Command::new(std::env::current_exe()?);
    match report {
        // A check runs on the virtual GPU, whichever one is debugged.
        Report::Check => command.arg("check").args(get_or(&configuration, "nan", false)?.then_some("--nan")),
        Report::Profile => command.arg("profile").arg(match launch.target {
            Target::Auto => "--target=auto",
            Target::Gpu => "--target=gpu",
            Target::Virtual => "--target=virtual",
        }),
    };
    command.arg("--format=json").arg(format!("--devices={}", launch.devices));
    command.args(launch.seed.map(|seed| format!("--seed={seed}")));
    command.args(launch.arch.map(|arch| format!("--arch={arch}")));
    command.args(launch.install_toolkit.then_some("--install-toolkit"));

    // Tickets and variables may be secret, and anyone can read a command line.
    let place = &launch.place;
    command.envs(place.remote.iter().map(|ticket| ("WARPSTEP_REMOTE", ticket)));
    for (name, value) in &launch.environment {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    if place.is_elsewhere() {
        // A later setting of a name overrides an earlier one.
        let last: BTreeMap<_, _> = launch.environment.iter().cloned().collect();
        command.args(last.iter().filter(|(_, value)| value.is_some()).map(|(name, _)| format!("--env={name}")));
    }
    let fetch_limit: Option<String> = get(&configuration, "fetchLimit")?;
    command.args(fetch_limit.map(|limit| format!("--fetch-limit={limit}")));
    command.args(place.via.iter().map(|via| format!("--via={via}")));
    command.args(place.sync.iter().map(|path| format!("--sync={}", path.display())));
    command.args(place.fetch.iter().map(|path| format!("--fetch={}", path.display())));
    command.args(place.exclusive.then_some("--exclusive"));
    Err(command.arg("--").args(&launch.command).stdin(Stdio::null()).exec()).context("cannot run warpstep")
}
