//! Keeps the latest launch of a program that is being debugged on a real GPU, for `rewind`.

use super::virtual_gpu::{VirtualGpuUse, on_virtual_gpu};
use crate::arguments::ProgramArgs;
use crate::program::recording;
use std::cell::RefCell;
use std::process::Command;
use std::rc::Rc;
use warpstep_engine::{CapturedLaunch, Rewinder};
use warpstep_gpu_interface::Dim3;
use warpstep_protocol::{Error, InterruptFlags};
use warpstep_recording::{CaptureServer, KeepPolicy, Recorder, RecorderOptions};

/// Holds the recorder of the current run, if that was started with capture on.
#[derive(Clone, Default)]
pub struct LaunchCapture(Rc<RefCell<Option<CaptureServer>>>);

impl LaunchCapture {
    /// Drops the last run's launch and, if capture is on, makes the command of the next run record its launches.
    pub fn prepare(&self, command: &mut Command, is_on: bool) -> std::io::Result<()> {
        self.0.take();
        if is_on {
            let header = recording::new_header([command.get_program()], true);
            let plan = RecorderOptions { keep: KeepPolicy::Latest, ..RecorderOptions::default() };
            let server = CaptureServer::start(Recorder::new(tempfile::tempfile()?, header, plan, |_| {})?)?;
            self.0.borrow_mut().insert(server).prepare(command);
        }
        Ok(())
    }

    fn rewind(&self, options: &ProgramArgs, flags: InterruptFlags) -> anyhow::Result<CapturedLaunch> {
        let Some(server) = &*self.0.borrow() else {
            anyhow::bail!("capture is off; `set cuda capture on`, and `run` again")
        };
        let file = tempfile::NamedTempFile::new()?;
        let shape = server.recorder.write_latest(file.reopen()?).map_err(anyhow::Error::msg)?;
        recording::open(file.path())?;
        let purpose = VirtualGpuUse { is_debugged: true, ..VirtualGpuUse::default() };
        let session = on_virtual_gpu(file.path().into(), options, purpose, flags);
        Ok(CapturedLaunch { session, grid: Dim3(shape.grid), block: Dim3(shape.block) })
    }

    pub fn rewinder(self, options: ProgramArgs, flags: InterruptFlags) -> Rewinder {
        Box::new(move || {
            self.rewind(&options, flags.clone()).map_err(|error| Error(format!("Cannot rewind: {error:#}.")))
        })
    }
}
