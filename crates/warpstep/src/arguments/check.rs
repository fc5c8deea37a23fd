//! The options of `warpstep check` and `warpstep report`.

use super::ProgramArgs;
use super::record::parse_range;
use clap::{Args, ValueEnum};
use std::num::NonZeroU64;
use std::ops::RangeInclusive;
use std::path::PathBuf;

#[derive(Args)]
pub struct MergeArgs {
    #[command(flatten)]
    pub report: ReportArgs,
    /// What `check` wrote as JSON
    #[arg(required = true)]
    pub files: Vec<PathBuf>,
}

#[derive(Args)]
pub struct ReportArgs {
    /// [default: json or sarif if the output's name ends so, else text]
    #[arg(long, value_enum)]
    pub format: Option<ReportFormat>,
    /// Write the report here; %p is the process id, %q{VAR} a variable and %% a percent sign
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Args)]
pub struct CheckArgs {
    #[command(flatten)]
    pub report: ReportArgs,
    #[command(flatten)]
    pub checks: CheckerArgs,
    #[command(flatten)]
    pub program: ProgramArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ReportFormat {
    Text,
    Json,
    Sarif,
}

#[derive(Args, Clone, Default)]
pub struct CheckerArgs {
    /// Also find the operations that make NaNs
    #[arg(long)]
    pub nan: bool,
    /// Also find memory that is never freed
    #[arg(long)]
    pub leaks: bool,
    /// Check only kernels whose names match; may be repeated
    #[arg(long, value_name = "REGEX")]
    pub kernel: Vec<regex_lite::Regex>,
    /// Check only this launch, or those of a range such as 3-5, counting those that match from 0; may be repeated
    #[arg(long, value_name = "N", value_parser = parse_range, value_delimiter = ',')]
    pub launch: Vec<RangeInclusive<u64>>,
    /// Check only this many blocks of each launch, spread from the first to the last
    #[arg(long, value_name = "N")]
    pub blocks: Option<NonZeroU64>,
    /// Leave out the findings that this file names; may be repeated
    #[arg(long, value_name = "FILE")]
    pub suppressions: Vec<PathBuf>,
}
