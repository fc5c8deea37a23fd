//! `warpstep record`, and opening what it wrote.

mod cupti;
mod hardware;
mod info;
mod open;
mod rewind;

pub use hardware::on_hardware;
pub use open::{open, opened, replay};
pub use rewind::Capture;

use crate::arguments::Launch;
use crate::output::Output;
use crate::render;
use crate::target::{self, Purpose};
use crate::toolkit::Build;
use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use regex_lite::Regex;
use std::fs::File;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use warpstep_engine::Signals;
use warpstep_gpu::Exit;
use warpstep_recording::{Header, Keep, Plan, Recorder, launches};

#[derive(clap::Args)]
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

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// The file is written in place, so that what there is of it survives even if warpstep does not.
fn recorder(path: &Path, header: Header, plan: Plan) -> Result<Arc<Recorder>> {
    let tell: fn(&str) = if plan.keep == Keep::Inputs { |_| {} } else { |text| render::complain(text) };
    File::create(path).and_then(|file| Recorder::new(file, header, plan, tell)).with_context(|| cannot_write(path))
}

/// A batch system ends a job with `SIGTERM`.
pub fn catch_interrupts(flag: &Arc<AtomicBool>) -> Result<()> {
    for signal in [signal_hook::consts::SIGINT, signal_hook::consts::SIGTERM] {
        signal_hook::flag::register(signal, flag.clone())?;
    }
    Ok(())
}

fn code_of(exit: Exit) -> Option<i32> {
    if let Exit::Code(code) = exit { Some(code) } else { None }
}

fn on_virtual_gpu(executable: PathBuf, launch: &Launch, recorder: &Arc<Recorder>) -> Result<Exit> {
    let signals = Signals::default();
    catch_interrupts(&signals.interrupt)?;
    // With one thread a replay has the same schedule.
    let launch = Launch { threads: launch.threads.or(Some(1)), ..launch.clone() };
    let purpose = Purpose { recorder: Some(recorder.clone()), ..Purpose::default() };
    crate::run::follow(target::on_virtual_gpu(executable, &launch, purpose, signals), None)
}

pub fn record(options: &Options) -> Result<u8> {
    let (launch, output) = (&options.launch, Output::new(&options.output)?);
    let (executable, path) = (crate::program::executable(launch, Build::Debug)?, output.path());
    ensure!(opened(&executable).is_none(), "{} is a recording already", executable.display());
    let is_output =
        |word: &Path| word.canonicalize().is_ok_and(|real| path.canonicalize().is_ok_and(|own| own == real));
    ensure!(
        !is_output(&executable) && !launch.command.iter().any(|word| is_output(word.as_ref())),
        "{} is the program or one of its arguments; choose another --output",
        path.display()
    );
    let is_on_hardware = target::wants_gpu(launch)?;
    let keep = if options.on_fault { Keep::Faults } else { Keep::All };
    let plan = Plan { keep, all_memory: options.all_memory, ..options.selection.plan() };
    let header = Header { devices: launch.devices, seed: launch.seed, ..header(&launch.command, is_on_hardware) };
    let recorder = recorder(path, header, plan)?;
    let exit = match is_on_hardware {
        true => hardware::run(target::plain_command(&executable, launch), &executable, Some(&recorder)),
        false => on_virtual_gpu(executable, launch, &recorder),
    };
    let exit = exit.inspect_err(|_| drop(path.is_file().then(|| std::fs::remove_file(path))))?;
    let (count, bytes) = recorder.finish(code_of(exit)).with_context(|| cannot_write(path))?;
    let status = crate::run::status(exit);
    let why = match count {
        0 if options.on_fault => ": none faulted",
        0 if options.selection.kernel.len() + options.selection.launch.len() > 0 => ": none was picked",
        _ => "",
    };
    let name = crate::monitor::job::users_name(path).display();
    render::complain(format_args!("recorded {} in {name} ({}){why}", launches(count), HumanBytes(bytes)));
    Ok(status)
}
