//! Keeps the latest launch of a program that is being debugged on a real GPU, for `rewind`.

use super::virtual_gpu::{Purpose, on_virtual_gpu};
use crate::arguments::Launch;
use crate::program::recording;
use std::cell::RefCell;
use std::process::Command;
use std::rc::Rc;
use warpstep_engine::{Captured, Rewinder};
use warpstep_gpu_interface::Dim3;
use warpstep_protocol::{Error, Signals};
use warpstep_recording::{Keep, Plan, Recorder, Server};

/// Holds the recorder of the current run, if that was started with capture on.
#[derive(Clone, Default)]
pub struct LaunchCapture(Rc<RefCell<Option<Server>>>);

impl LaunchCapture {
    /// Drops the last run's launch and, if capture is on, makes the command of the next run record its launches.
    pub fn prepare(&self, command: &mut Command, is_on: bool) -> std::io::Result<()> {
        self.0.take();
        if is_on {
            let header = recording::new_header([command.get_program()], true);
            let plan = Plan { keep: Keep::Latest, ..Plan::default() };
            let server = Server::start(Recorder::new(tempfile::tempfile()?, header, plan, |_| {})?)?;
            self.0.borrow_mut().insert(server).prepare(command);
        }
        Ok(())
    }

    fn rewind(&self, options: &Launch, flags: Signals) -> anyhow::Result<Captured> {
        let Some(server) = &*self.0.borrow() else {
            anyhow::bail!("capture is off; `set cuda capture on`, and `run` again")
        };
        let file = tempfile::NamedTempFile::new()?;
        let shape = server.recorder.write_latest(file.reopen()?).map_err(anyhow::Error::msg)?;
        recording::open(file.path())?;
        let purpose = Purpose { is_debugged: true, ..Purpose::default() };
        let session = on_virtual_gpu(file.path().into(), options, purpose, flags);
        Ok(Captured { session, grid: Dim3(shape.grid), block: Dim3(shape.block) })
    }

    pub fn rewinder(self, options: Launch, flags: Signals) -> Rewinder {
        Box::new(move || {
            self.rewind(&options, flags.clone()).map_err(|error| Error(format!("Cannot rewind: {error:#}.")))
        })
    }
}
