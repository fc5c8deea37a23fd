//! `warpstep record`, which writes a program's launches to a file, and `warpstep info`, which lists them.

mod cupti;
mod hardware;
mod info;

pub use hardware::{capture_on_hardware, run as run_on_hardware};

use crate::arguments::{Launch, RecordArgs, RecordingCommand, origin};
use crate::program::recording;
use crate::render;
use crate::target::{self, Purpose};
use crate::toolkit::Build;
use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use std::path::PathBuf;
use std::sync::Arc;
use warpstep_gpu_interface::Exit;
use warpstep_launcher::signals;
use warpstep_protocol::Signals;
use warpstep_recording::{Header, Keep, Plan, Recorder, Summary, launch_count_text};
use warpstep_symbols::words::counted;

// rename: inspect
pub fn act(RecordingCommand::Info { file, all }: RecordingCommand) -> Result<u8> {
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

fn exit_code(exit: Exit) -> Option<i32> {
    if let Exit::Code(code) = exit { Some(code) } else { None }
}

fn on_virtual_gpu(executable: PathBuf, program: &Launch, recorder: &Arc<Recorder>) -> Result<Exit> {
    let signals = Signals::default();
    signals::forward(&signals.interrupt)?;
    // With one thread, a replay has the same schedule as the recorded run.
    let program = Launch { threads: program.threads.or(Some(1)), ..program.clone() };
    let purpose = Purpose { recorder: Some(recorder.clone()), ..Purpose::default() };
    crate::run::follow(target::on_virtual_gpu(executable, &program, purpose, signals), None)
}

/// Says why a recording of snapshots is not worth keeping, or returns `None` if it is.
fn why_empty(options: &RecordArgs, summary: &Summary) -> Option<&'static str> {
    match summary {
        Summary { launches: 1.., .. } => None,
        Summary { has_selected: false, .. } if options.selection.is_choosing() => Some("no launch was picked"),
        _ if options.on_fault => None,
        Summary { has_selected: false, .. } => Some("no launch was seen"),
        _ => Some("no launch could be recorded"),
    }
}

pub fn record(options: &RecordArgs) -> Result<u8> {
    let program = &options.program;
    let output = crate::output::open(&options.output, program)?;
    let executable = crate::program::executable(program, Build::Debug)?;
    ensure!(recording::opened(&executable).is_none(), "{} is a recording already", executable.display());
    let is_on_hardware = target::wants_gpu(program)?;
    let keep = if options.on_fault { Keep::Faults } else { Keep::All };
    let plan = Plan { keep, all_memory: options.all_memory, ..options.selection.plan() };
    let header = Header {
        devices: program.devices,
        seed: program.seed,
        ..recording::new_header(&program.command, is_on_hardware)
    };

    let staged = output.begin()?;
    let recorder = Recorder::new(staged.file().try_clone()?, header, plan, |text| render::complain(text))
        .map_err(|error| output.explain(error))?;
    // The path is printed before the run, since nothing can be printed after SIGKILL.
    if !output.is_stream() {
        render::complain(format_args!("recording to {}, which stays if warpstep is killed", staged.path().display()));
    }
    let exit = match is_on_hardware {
        true => hardware::run(target::plain_command(&executable, program), &executable, Some(&recorder))?,
        false => on_virtual_gpu(executable, program, &recorder)?,
    };
    let summary = recorder.finish(exit_code(exit)).map_err(|error| output.explain(error))?;
    let status = crate::exit_status::after(exit);
    let failure_status = if status == 0 { crate::exit_status::FAILURE } else { status };

    summary.unmatched.iter().for_each(|pattern| render::complain(unmatched_pattern(pattern)));
    let name = origin::users_name(output.path()).display();
    if let Some(why) = why_empty(options, &summary).filter(|_| recorder.makes_snapshots()) {
        render::complain(format_args!("{why}, so {name} is not written"));
        return Ok(failure_status);
    }
    output.refuse_inputs(&summary.sources)?;
    staged.commit()?;
    let count = launch_count_text(summary.launches);
    let why = if summary.launches == 0 && options.on_fault { ": none faulted" } else { "" };
    render::complain(format_args!("recorded {count} in {name} ({}){why}", HumanBytes(summary.bytes)));
    render::complain(format_args!("the recording holds {}", describe_private_contents(summary.sources.len())));
    Ok(if summary.unmatched.is_empty() { status } else { failure_status })
}
