//! Writes shell completions and man pages, from the definition of the command line.

use crate::arguments::CliCommand;
use crate::render::StandardOutput;
use anyhow::{Context, Result};
use clap::CommandFactory;
use std::path::Path;

pub fn write_completions(shell: clap_complete::Shell) -> Result<u8> {
    let all = CliCommand::command();
    // The scripts would offer hidden commands too.
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = clap::Command::new("warpstep").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    clap_complete::generate(shell, &mut command, "warpstep", &mut StandardOutput);
    Ok(0)
}

pub fn write_pages(directory: &Path) -> Result<u8> {
    let written =
        std::fs::create_dir_all(directory).and_then(|()| clap_mangen::generate_to(CliCommand::command(), directory));
    written.with_context(|| format!("cannot write into {}", directory.display())).map(|()| 0)
}
