//! `warpstep profile`.

use crate::arguments::Launch;
use anyhow::{Result, bail};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Options {
    /// Write here
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub launch: Launch,
}

pub fn profile(_: &Options) -> Result<u8> {
    bail!("`profile` is not built yet")
}
