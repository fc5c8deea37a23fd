//! Writes each picked launch to a recording of its own, so that it can be checked while the program runs on.

use super::output::RecordingOutput;
use super::reachable::{MemorySource, SelectedLaunch};
use super::snapshot_writer::SnapshotWriter;
use super::{Recorder, lock};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::mpsc::SyncSender;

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
    pub(super) fn write_alone(
        &self,
        path: &Path,
        selected: &SelectedLaunch,
        device: &mut dyn MemorySource,
    ) -> io::Result<()> {
        let output = Mutex::new(RecordingOutput::new(File::create_new(path)?, &self.header, self.generated_sources())?);
        SnapshotWriter::new(0, self.plan.all_memory).write_unfinished(&output, selected, device)?;
        lock(&output).writer.finish(None).map(drop)
    }
}
