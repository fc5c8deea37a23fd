//! Writes each picked launch to a recording of its own, so that it can be checked while the program runs on.

use super::hardware::short_name;
use super::output::RecordingOutput;
use super::reachable::{MemorySource, SelectedLaunch};
use super::snapshot_writer::SnapshotWriter;
use super::{Recorder, lock};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::mpsc::SyncSender;
use warpstep_agent_protocol::python_stack;
use warpstep_gpu_interface::FindingFrame;

const MAX_CALLERS: usize = 4;

/// Where the recordings go, and who is told of them. Unless launches are picked by number, only the first of each
/// kernel and shape is taken. Unless kernels are picked by name, those of NVIDIA's and PyTorch's libraries are not.
#[derive(Debug, Clone)]
pub struct Handoff {
    pub directory: PathBuf,
    pub sender: SyncSender<Capture>,
}

pub enum Capture {
    Snapshot(Snapshot),
    /// The library of this name has launched a kernel, which was not taken.
    Library(String),
    /// Why a launch is missing.
    Omission(String),
}

pub struct Snapshot {
    pub path: PathBuf,
    pub process: u32,
    /// Its position among all of the process's launches.
    pub launch: u64,
    pub kernel: String,
    /// The user's Python frames at the launch, innermost first.
    pub callers: Vec<String>,
}

impl Handoff {
    pub(super) fn send(&self, capture: Capture) {
        // The receiver is gone only when warpstep is ending.
        let _ = self.sender.send(capture);
    }
}

impl Recorder {
    pub(super) fn hand_off(
        &self,
        process: u32,
        selected: &SelectedLaunch,
        python: &[u8],
        device: &mut dyn MemorySource,
    ) {
        let Some(handoff) = &self.plan.handoff else { return };
        let (launch, kernel) = (selected.number, short_name(&selected.kernel));
        let path = handoff.directory.join(format!("process-{process}-launch-{launch}.wrec"));
        let describe = |(frame, line): (String, u64)| {
            let (file, function) = python_stack::split_frame(&frame)?;
            Some(
                FindingFrame { function: function.into(), file: Some(file.into()), line: Some(line as u32) }
                    .to_string(),
            )
        };
        let callers = python_stack::splice([], python).into_iter().filter_map(describe).take(MAX_CALLERS).collect();
        match self.write_alone(&path, selected, device) {
            Ok(()) => handoff.send(Capture::Snapshot(Snapshot { path, process, launch, kernel, callers })),
            Err(error) => self.note(process, format!("{kernel} is not recorded in {}: {error}", path.display())),
        }
    }

    fn write_alone(&self, path: &Path, selected: &SelectedLaunch, device: &mut dyn MemorySource) -> io::Result<()> {
        let output = Mutex::new(RecordingOutput::new(File::create_new(path)?, &self.header, self.generated_sources())?);
        SnapshotWriter::new(0, self.plan.all_memory).write_unfinished(&output, selected, device)?;
        lock(&output).writer.finish(None).map(drop)
    }
}
