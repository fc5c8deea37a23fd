//! `warpstep record`, which writes a program's launches to a file, and `warpstep info`, which lists them.

pub mod cupti;
mod hardware;
mod info;

pub use hardware::{capture_on_hardware, run as run_on_hardware};

use crate::arguments::{ProgramArgs, RecordArgs, RecordingCommand, origin};
use crate::program::recording;
use crate::render;
use crate::target::{self, VirtualGpuUse};
use crate::toolkit::BuildMode;
use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use std::path::PathBuf;
use std::sync::Arc;
use warpstep_gpu_interface::ProgramExit;
use warpstep_launcher::signals;
use warpstep_protocol::InterruptFlags;
use warpstep_recording::{KeepPolicy, Recorder, RecorderOptions, RecordingHeader, RecordingSummary, launch_count_text};
use warpstep_symbols::words::counted;

pub fn inspect(RecordingCommand::Info { file, all }: RecordingCommand) -> Result<u8> {
    info::show(&file, all).map(|()| 0)
}

/// Says what someone who is given a recording can read in it.
fn describe_private_contents(source_files: usize) -> String {
    let sources = counted(source_files as u64, "whole source file");
    format!("the command line, {sources}, and the contents of GPU memory")
}

pub fn unmatched_pattern(pattern: &str) -> String {
    format!("--kernel '{pattern}' matches no kernel that was launched")
}

fn exit_code(exit: ProgramExit) -> Option<i32> {
    if let ProgramExit::Code(code) = exit { Some(code) } else { None }
}

fn on_virtual_gpu(executable: PathBuf, program: &ProgramArgs, recorder: &Arc<Recorder>) -> Result<ProgramExit> {
    let signals = InterruptFlags::default();
    signals::forward(&signals.interrupt)?;
    // With one thread, a replay has the same schedule as the recorded run.
    let program = ProgramArgs { threads: program.threads.or(Some(1)), ..program.clone() };
    let purpose = VirtualGpuUse { recorder: Some(recorder.clone()), ..VirtualGpuUse::default() };
    crate::run::run_to_end(target::on_virtual_gpu(executable, &program, purpose, signals), None)
}

/// Says why a recording of snapshots is not worth keeping, or returns `None` if it is.
fn why_empty(options: &RecordArgs, summary: &RecordingSummary) -> Option<&'static str> {
    match summary {
        RecordingSummary { launches: 1.., .. } => None,
        RecordingSummary { has_selected: false, .. } if options.selection.has_filters() => Some("no launch was picked"),
        _ if options.on_fault => None,
        RecordingSummary { has_selected: false, .. } => Some("no launch was seen"),
        _ => Some("no launch could be recorded"),
    }
}

pub fn record(options: &RecordArgs) -> Result<u8> {
    let program = &options.program;
    let output = crate::output::open(&options.output, program)?;
    let executable = crate::program::executable(program, BuildMode::Debug)?;
    ensure!(recording::opened(&executable).is_none(), "{} is a recording already", executable.display());
    let is_on_hardware = target::wants_gpu(program)?;
    let keep = if options.on_fault { KeepPolicy::Faults } else { KeepPolicy::All };
    let plan = RecorderOptions { keep, all_memory: options.all_memory, ..options.selection.recorder_options() };
    let header = RecordingHeader {
        devices: program.devices,
        seed: program.seed,
        ..recording::new_header(&program.command, is_on_hardware)
    };

    let staged = output.begin()?;
    let recorder = Recorder::new(staged.file().try_clone()?, header, plan, |text| render::notice(text))
        .map_err(|error| output.explain(error))?;
    // The path is printed before the run, since nothing can be printed after SIGKILL.
    if !output.is_stream() {
        render::notice(format_args!("recording to {}, which stays if warpstep is killed", staged.path().display()));
    }
    let exit = match is_on_hardware {
        true => hardware::run(target::plain_command(&executable, program), &executable, Some(&recorder))?,
        false => on_virtual_gpu(executable, program, &recorder)?,
    };
    let summary = recorder.finish(exit_code(exit)).map_err(|error| output.explain(error))?;
    let status = crate::exit_status::after(exit);
    let failure_status = if status == 0 { crate::exit_status::FAILURE } else { status };

    summary.unmatched.iter().for_each(|pattern| render::notice(unmatched_pattern(pattern)));
    let name = origin::users_name(output.path()).display();
    if let Some(why) = why_empty(options, &summary).filter(|_| recorder.makes_snapshots()) {
        render::notice(format_args!("{why}, so {name} is not written"));
        return Ok(failure_status);
    }
    output.refuse_inputs(&summary.sources)?;
    staged.commit()?;
    let count = launch_count_text(summary.launches);
    let why = if summary.launches == 0 && options.on_fault { ": none faulted" } else { "" };
    render::notice(format_args!("recorded {count} in {name} ({}){why}", HumanBytes(summary.bytes)));
    render::notice(format_args!("the recording holds {}", describe_private_contents(summary.sources.len())));
    Ok(if summary.unmatched.is_empty() { status } else { failure_status })
}
