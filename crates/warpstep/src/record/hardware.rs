//! Runs a program on a real GPU, with CUPTI and without a debugger.

use super::{Selection, cannot_write, catch_interrupts, code_of, cupti, header, recorder};
use crate::target;
use anyhow::{Context, Result};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use warpstep_gpu::Exit;
use warpstep_program::Program;
use warpstep_recording::{Recorder, Server};

/// After Ctrl-C, which reaches the program too, it has this long to end by itself.
const GRACE: Duration = Duration::from_secs(2);

pub fn run(mut command: Command, executable: &Path, recorder: Option<&Arc<Recorder>>) -> Result<Exit> {
    let (interrupt, server) = (Arc::<AtomicBool>::default(), recorder.cloned().map(Server::start).transpose()?);
    catch_interrupts(&interrupt)?;
    cupti::inject(&mut command, executable)?;
    server.iter().for_each(|server| server.prepare(&mut command));
    let mut program =
        Program::start(command, &[target::AGENT], false).map_err(|error| target::cannot_start(executable, error))?;
    let mut interrupted = None::<Instant>;
    loop {
        if let Some(exit) = program.exit() {
            return Ok(exit);
        }
        if interrupt.load(Ordering::Relaxed) && interrupted.get_or_insert_with(Instant::now).elapsed() > GRACE {
            return Ok(Exit::Signal(signal_hook::consts::SIGKILL));
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// With `capture`, also records those launches in that file.
pub fn on_hardware(command: Command, executable: &Path, capture: Option<(&Selection, &Path)>) -> Result<Exit> {
    let Some((selection, path)) = capture else { return run(command, executable, None) };
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let recorder = recorder(path, header(words, true), selection.plan())?;
    let exit = run(command, executable, Some(&recorder))?;
    recorder.finish(code_of(exit)).with_context(|| cannot_write(path))?;
    Ok(exit)
}
