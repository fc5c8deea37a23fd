//! `warpstep record`.

use crate::arguments::Launch;
use anyhow::{Result, bail};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Options {
    /// Write here
    #[arg(long, short, value_name = "FILE")]
    pub output: PathBuf,
    #[command(flatten)]
    pub launch: Launch,
}

pub fn record(_: &Options) -> Result<u8> {
    bail!("`record` is not built yet")
}

/// The other subcommands that deal with recordings.
#[derive(clap::Subcommand)]
pub enum Action {
    /// List what a recording holds
    Info { file: PathBuf },
}

pub fn act(_: Action) -> Result<u8> {
    bail!("`info` is not built yet")
}
