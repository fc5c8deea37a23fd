//! `warpstep record`, and opening what it wrote.

mod cupti;
mod hardware;
mod info;
mod open;
mod rewind;

pub use hardware::{capture_on_hardware, run as run_on_hardware};
pub use open::{open, opened, replay};
pub use rewind::Capture;

use crate::arguments::Launch;
use crate::render;
use crate::target::{self, Purpose};
use crate::toolkit::Build;
use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use regex_lite::Regex;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use warpstep_engine::Signals;
use warpstep_gpu_interface::Exit;
use warpstep_launcher::signals;
use warpstep_recording::{Header, Keep, Plan, Recorder, Summary, launches};
use warpstep_symbols::words::counted;

#[derive(clap::Args)]
#[command(after_help = "A recording holds the command line, whole source files and the contents of GPU memory.")]
pub struct Options {
    /// Write here; %p is the process id, %q{VAR} a variable and %% a percent sign
    #[arg(long, short, value_name = "FILE")]
    pub output: PathBuf,
    #[command(flatten)]
    pub selection: Selection,
    /// Keep only a launch that faults, or that is running when the program ends
    #[arg(long)]
    pub on_fault: bool,
    /// Keep all memory with each launch, not only that to which a pointer leads
    #[arg(long)]
    pub all_memory: bool,
    #[command(flatten)]
    pub launch: Launch,
}

#[derive(clap::Args, Clone, Default)]
pub struct Selection {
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

/// The other subcommands that deal with recordings.
#[derive(clap::Subcommand)]
pub enum Action {
    /// List what a recording holds
    Info {
        file: PathBuf,
        /// List every launch, however many there are
        #[arg(long)]
        all: bool,
    },
}

pub fn act(Action::Info { file, all }: Action) -> Result<u8> {
    info::show(&file, all).map(|()| 0)
}

fn parse_range(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.parse().ok().zip(last.parse().ok()).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or("give a number from 0, or a range such as 3-5")
}

impl Selection {
    pub fn is_choosing(&self) -> bool {
        !(self.kernel.is_empty() && self.launch.is_empty())
    }

    pub fn plan(&self) -> Plan {
        Plan {
            kernels: self.kernel.clone(),
            launches: self.launch.clone(),
            first_of_each_kernel: self.first_of_each_kernel,
            all_memory: false,
            keep: if self.inputs_only { Keep::Inputs } else { Keep::All },
        }
    }
}

fn header<S: AsRef<std::ffi::OsStr>>(words: impl IntoIterator<Item = S>, is_from_hardware: bool) -> Header {
    let command = words.into_iter().map(|word| word.as_ref().to_string_lossy().into()).collect();
    Header { warpstep: env!("CARGO_PKG_VERSION").into(), command, is_from_hardware, devices: 1, ..Header::default() }
}

/// What someone who is given a recording can read in it.
fn disclosure(source_files: usize) -> String {
    let sources = counted(source_files as u64, "whole source file");
    format!("the command line, {sources}, and the contents of GPU memory")
}

pub fn unmatched_pattern(pattern: &str) -> String {
    format!("--kernel '{pattern}' matches no kernel that was launched")
}

fn code_of(exit: Exit) -> Option<i32> {
    if let Exit::Code(code) = exit { Some(code) } else { None }
}

fn on_virtual_gpu(executable: PathBuf, launch: &Launch, recorder: &Arc<Recorder>) -> Result<Exit> {
    let signals = Signals::default();
    signals::forward(&signals.interrupt)?;
    // With one thread a replay has the same schedule.
    let launch = Launch { threads: launch.threads.or(Some(1)), ..launch.clone() };
    let purpose = Purpose { recorder: Some(recorder.clone()), ..Purpose::default() };
    crate::run::follow(target::on_virtual_gpu(executable, &launch, purpose, signals), None)
}

/// Why snapshots are of no use, if they are of none.
fn why_empty(options: &Options, summary: &Summary) -> Option<&'static str> {
    match summary {
        Summary { launches: 1.., .. } => None,
        Summary { has_picked: false, .. } if options.selection.is_choosing() => Some("no launch was picked"),
        _ if options.on_fault => None,
        Summary { has_picked: false, .. } => Some("no launch was seen"),
        _ => Some("no launch could be recorded"),
    }
}

pub fn record(options: &Options) -> Result<u8> {
    let launch = &options.launch;
    let output = crate::output::open(&options.output, launch)?;
    let executable = crate::program::executable(launch, Build::Debug)?;
    ensure!(opened(&executable).is_none(), "{} is a recording already", executable.display());
    let is_on_hardware = target::wants_gpu(launch)?;
    let keep = if options.on_fault { Keep::Faults } else { Keep::All };
    let plan = Plan { keep, all_memory: options.all_memory, ..options.selection.plan() };
    let header = Header { devices: launch.devices, seed: launch.seed, ..header(&launch.command, is_on_hardware) };

    let staged = output.begin()?;
    let recorder = Recorder::new(staged.file().try_clone()?, header, plan, |text| render::complain(text))
        .map_err(|error| output.explain(error))?;
    // This is said first, since nothing can be said after SIGKILL.
    if !output.is_stream() {
        render::complain(format_args!("recording to {}, which stays if warpstep is killed", staged.path().display()));
    }
    let exit = match is_on_hardware {
        true => hardware::run(target::plain_command(&executable, launch), &executable, Some(&recorder))?,
        false => on_virtual_gpu(executable, launch, &recorder)?,
    };
    let summary = recorder.finish(code_of(exit)).map_err(|error| output.explain(error))?;
    let status = crate::run::status(exit);
    let failure = if status == 0 { crate::FAILURE } else { status };

    summary.unmatched.iter().for_each(|pattern| render::complain(unmatched_pattern(pattern)));
    let name = crate::monitor::job::users_name(output.path()).display();
    if let Some(why) = why_empty(options, &summary).filter(|_| recorder.makes_snapshots()) {
        render::complain(format_args!("{why}, so {name} is not written"));
        return Ok(failure);
    }
    output.refuse_inputs(&summary.sources)?;
    staged.commit()?;
    let count = launches(summary.launches);
    let why = if summary.launches == 0 && options.on_fault { ": none faulted" } else { "" };
    render::complain(format_args!("recorded {count} in {name} ({}){why}", HumanBytes(summary.bytes)));
    render::complain(format_args!("the recording holds {}", disclosure(summary.sources.len())));
    Ok(if summary.unmatched.is_empty() { status } else { failure })
}
