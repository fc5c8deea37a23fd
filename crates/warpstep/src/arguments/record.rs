//! The options of `warpstep record` and `warpstep info`.

use super::ProgramArgs;
use regex_lite::Regex;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use warpstep_recording::{KeepPolicy, RecorderOptions};

#[derive(clap::Args)]
#[command(after_help = "A recording holds the command line, whole source files and the contents of GPU memory.")]
pub struct RecordArgs {
    /// Write here; %p is the process id, %q{VAR} a variable and %% a percent sign
    #[arg(long, short, value_name = "FILE")]
    pub output: PathBuf,
    #[command(flatten)]
    pub selection: LaunchSelection,
    /// Keep only a launch that faults, or that is running when the program ends
    #[arg(long)]
    pub on_fault: bool,
    /// Keep all memory with each launch, not only that to which a pointer leads
    #[arg(long)]
    pub all_memory: bool,
    #[command(flatten)]
    pub program: ProgramArgs,
}

// Which launches `record` or `profile` looks at.
#[derive(clap::Args, Clone, Default)]
pub struct LaunchSelection {
    /// Pick only launches of kernels whose names match; may be repeated
    #[arg(long, value_name = "REGEX")]
    pub kernel: Vec<Regex>,
    /// Pick only this launch, or those of a range such as 3-5, counting those that match from 0; may be repeated
    #[arg(long, value_name = "N", value_parser = parse_range, value_delimiter = ',')]
    pub launch: Vec<RangeInclusive<u64>>,
    #[arg(skip)]
    pub first_of_each_kernel: bool,
    #[arg(skip)]
    pub inputs_only: bool,
}

// The other subcommands that deal with recordings.
#[derive(clap::Subcommand)]
pub enum RecordingCommand {
    /// List what a recording holds
    Info {
        file: PathBuf,
        /// List every launch, however many there are
        #[arg(long)]
        all: bool,
    },
}

pub(super) fn parse_range(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.parse().ok().zip(last.parse().ok()).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or("give a number from 0, or a range such as 3-5")
}

impl LaunchSelection {
    /// Whether `--kernel` or `--launch` narrows the launches.
    pub fn has_filters(&self) -> bool {
        !(self.kernel.is_empty() && self.launch.is_empty())
    }

    pub fn recorder_options(&self) -> RecorderOptions {
        RecorderOptions {
            kernels: self.kernel.clone(),
            launches: self.launch.clone(),
            first_of_each_kernel: self.first_of_each_kernel,
            all_memory: false,
            handoff: None,
            keep: if self.inputs_only { KeepPolicy::Inputs } else { KeepPolicy::All },
        }
    }
}
