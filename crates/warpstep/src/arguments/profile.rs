//! The options of `warpstep profile`.

use super::{LaunchSelection, ProgramArgs};
use anyhow::{Context, Result};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "PROGRAM may also be a recording, or a profile in JSON to write in another format or compare.")]
pub struct ProfileArgs {
    /// [default: by the ending of --output, or else text]
    #[arg(long, value_enum)]
    pub format: Option<ProfileFormat>,
    /// Write the profile here; %p is the process id, %q{VAR} a variable and %% a percent sign
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub selection: LaunchSelection,
    /// Count only this many blocks of each launch, and scale the counts [default: all, unless that takes long]
    #[arg(long, value_name = "BLOCKS", value_parser = clap::value_parser!(u64).range(1..))]
    pub sample: Option<u64>,
    /// Count every block, however long it takes
    #[arg(long, conflicts_with = "sample")]
    pub exact: bool,
    /// Count the inlined code of this function, file or directory at the lines that call it
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub fold: Vec<String>,
    /// Count nothing, so that no launch is held up
    #[arg(long, conflicts_with_all = ["sample", "exact", "kernel", "launch"])]
    pub timeline_only: bool,
    /// Compare with this profile in JSON, and exit with 1 if a kernel has got worse
    #[arg(long, value_name = "OLD.json")]
    pub baseline: Option<PathBuf>,
    /// How much a count may grow over the baseline's
    #[arg(long, value_name = "PERCENT", default_value = "5", requires = "baseline", value_parser = parse_percentage)]
    pub threshold: f64,
    /// How much a kernel's time may grow [default: times are shown, not judged]
    #[arg(long, value_name = "PERCENT", requires = "baseline", value_parser = parse_percentage)]
    pub time_threshold: Option<f64>,
    #[command(flatten)]
    pub program: ProgramArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum ProfileFormat {
    Text,
    Json,
    Html,
    Perfetto,
}

fn parse_percentage(text: &str) -> Result<f64> {
    let number = text.trim_end_matches('%').parse().ok().filter(|number: &f64| (0.0..f64::INFINITY).contains(number));
    number.context("expected a number that is 0 or more")
}
