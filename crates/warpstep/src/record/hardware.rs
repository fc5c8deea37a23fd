//! Runs a program on a real GPU, with CUPTI and without a debugger.

use super::{cupti, exit_code};
use crate::arguments::LaunchSelection;
use crate::program::recording;
use crate::target;
use anyhow::{Context, Result};
use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use warpstep_gpu_interface::ProgramExit;
use warpstep_launcher::{UserProgram, signals};
use warpstep_recording::{CaptureServer, Recorder};

pub fn run(mut command: Command, executable: &Path, recorder: Option<&Arc<Recorder>>) -> Result<ProgramExit> {
    let server = recorder.cloned().map(CaptureServer::start).transpose()?;
    signals::forward(&Arc::default())?;
    cupti::inject(&mut command, executable)?;
    server.iter().for_each(|server| server.prepare(&mut command));
    let mut program = UserProgram::start(command, &[target::AGENT], false)
        .map_err(|error| target::cannot_start(executable, error))?;
    loop {
        if let Some(exit) = program.exit() {
            return Ok(exit);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Runs the program, and records the selected launches in a new file. The inner error is from writing that file.
pub fn capture_on_hardware(
    command: Command,
    executable: &Path,
    selection: &LaunchSelection,
    path: &Path,
) -> Result<(ProgramExit, std::io::Result<()>)> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let recorder = File::create_new(path)
        .and_then(|file| Recorder::new(file, recording::new_header(words, true), selection.recorder_options(), |_| {}))
        .with_context(|| format!("cannot write {}", path.display()))?;
    let exit = run(command, executable, Some(&recorder))?;
    Ok((exit, recorder.finish(exit_code(exit)).map(drop)))
}
