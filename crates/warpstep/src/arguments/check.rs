//! The options of `warpstep check` and `warpstep report`.

use super::Launch;
use clap::{Args, ValueEnum};
use std::path::PathBuf;

#[derive(Args)]
// rename: MergeArgs
pub struct Merge {
    #[command(flatten)]
    pub report: Delivery,
    /// What `check` wrote as JSON
    #[arg(required = true)]
    pub files: Vec<PathBuf>,
}

#[derive(Args)]
// rename: ReportArgs
pub struct Delivery {
    /// [default: json or sarif if the output's name ends so, else text]
    #[arg(long, value_enum)]
    pub format: Option<Format>,
    /// Write the report here; %p is the process id, %q{VAR} a variable and %% a percent sign
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Args)]
// rename: CheckArgs
pub struct Check {
    #[command(flatten)]
    pub report: Delivery,
    #[command(flatten)]
    pub checks: Checks,
    #[command(flatten)]
    // rename: program
    pub launch: Launch,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
// rename: ReportFormat
pub enum Format {
    Text,
    Json,
    Sarif,
}

#[derive(Args, Clone, Default)]
// rename: CheckerArgs
pub struct Checks {
    /// Also find the operations that make NaNs
    #[arg(long)]
    pub nan: bool,
    /// Also find memory that is never freed
    #[arg(long)]
    pub leaks: bool,
    /// Check only kernels whose names match; may be repeated
    #[arg(long, value_name = "REGEX")]
    pub kernel: Vec<regex_lite::Regex>,
    /// Leave out the findings that this file names; may be repeated
    #[arg(long, value_name = "FILE")]
    pub suppressions: Vec<PathBuf>,
}
