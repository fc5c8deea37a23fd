//! Makes a recording of any number of processes.
//!
//! One [`Recorder`] owns the file. Each process feeds it through a tap on the virtual GPU, or through a
//! [`CaptureServer`] connection on a real GPU.

mod handoff;
mod hardware;
mod log_tap;
mod output;
mod reachable;
mod snapshot_tap;
mod snapshot_writer;
mod staged;

pub use handoff::{Capture, Handoff, Snapshot};
pub use hardware::CaptureServer;

use crate::file::{Record, RecordingHeader};
use output::RecordingOutput;
use regex_lite::Regex;
use snapshot_writer::{BufferedLaunch, SnapshotWriter};
use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use warpstep_agent_protocol::LaunchEnding;
use warpstep_agent_protocol::capture::{LaunchShape, SOURCES_VARIABLE};
use warpstep_symbols::demangle;
use warpstep_virtual_gpu::ProcessListener;

/// The most notes about omissions that the user is shown.
const MAX_NOTES: usize = 20;

/// What a recording keeps of the selected launches.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum KeepPolicy {
    #[default]
    All,
    /// Only the memory before each launch.
    Inputs,
    /// Only the launches that do not finish.
    Faults,
    /// Only the inputs of the newest launch, and only in memory until [`Recorder::write_latest`].
    Latest,
}

/// Which launches to record, and how much of each.
#[derive(Debug, Clone, Default)]
pub struct RecorderOptions {
    /// Patterns for the kernels' names. If there are none, every kernel matches.
    pub kernels: Vec<Regex>,
    /// The launches to select, numbered from 0 among those whose kernels match. If empty, all are selected.
    pub launches: Vec<RangeInclusive<u64>>,
    pub first_of_each_kernel: bool,
    /// Whether to keep every allocation, and not only those that a launch can reach through pointers.
    pub all_memory: bool,
    pub keep: KeepPolicy,
    /// On a real GPU, this takes the launches in place of the recorder's own file.
    pub handoff: Option<Handoff>,
}

/// What has gone into a finished recording.
pub struct RecordingSummary {
    pub launches: u64,
    pub bytes: u64,
    /// The paths of the source files.
    pub sources: Vec<String>,
    /// Whether any launch was selected, even if it was not kept. A log selects none.
    pub has_selected: bool,
    /// The patterns of [`RecorderOptions::kernels`] that matched no launch.
    pub unmatched: Vec<String>,
}

pub struct Recorder {
    plan: RecorderOptions,
    header: RecordingHeader,
    output: Mutex<RecordingOutput>,
    /// Holds the sources and caches of what the program compiles as it runs.
    temporary_directory: tempfile::TempDir,
    process_count: AtomicU32,
    /// The mangled names of the kernels that have been launched.
    launched_kernels: Mutex<BTreeSet<String>>,
    has_selected: AtomicBool,
    notify_user: fn(&str),
    notes: Mutex<BTreeSet<String>>,
    /// With [`KeepPolicy::Latest`], the newest launch, or a message that says why there is none.
    latest: Mutex<Result<BufferedLaunch, String>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl RecorderOptions {
    pub fn matches(&self, mangled: &str) -> bool {
        let name = demangle(mangled);
        self.kernels.is_empty() || self.kernels.iter().any(|pattern| pattern.is_match(&name))
    }

    /// The patterns that match none of these mangled names.
    pub fn unmatched<'a>(&self, kernels: impl IntoIterator<Item = &'a String>) -> Vec<String> {
        let names: Vec<_> = kernels.into_iter().map(|mangled| demangle(mangled)).collect();
        let unmatched = self.kernels.iter().filter(|pattern| !names.iter().any(|name| pattern.is_match(name)));
        unmatched.map(Regex::to_string).collect()
    }

    fn selects_everything(&self) -> bool {
        self.kernels.is_empty()
            && self.launches.is_empty()
            && !self.first_of_each_kernel
            && self.keep == KeepPolicy::All
    }
}

impl Recorder {
    /// Starts the file. The kind of recording follows from `plan`, and overrides what `header` says.
    pub fn new(
        file: File,
        mut header: RecordingHeader,
        plan: RecorderOptions,
        notify_user: fn(&str),
    ) -> io::Result<Arc<Recorder>> {
        header.is_snapshots = header.is_from_hardware || !plan.selects_everything();
        header.has_results = plan.keep == KeepPolicy::All;
        header.devices = if header.is_snapshots { 1 } else { header.devices };
        let temporary_directory = tempfile::tempdir()?;
        std::fs::create_dir(temporary_directory.path().join("sources"))?;
        let output = RecordingOutput::new(file, &header, temporary_directory.path().join("sources"))?.into();
        let latest = Mutex::new(Err("no launch has been captured".into()));
        Ok(Arc::new(Recorder {
            plan,
            header,
            output,
            temporary_directory,
            process_count: AtomicU32::new(0),
            launched_kernels: Mutex::default(),
            has_selected: AtomicBool::new(false),
            notify_user,
            notes: Mutex::default(),
            latest,
        }))
    }

    fn generated_sources(&self) -> PathBuf {
        self.temporary_directory.path().join("sources")
    }

    /// Sets the variables that the program needs on either GPU. CuPy gets an empty cache, since cached kernels have
    /// neither source nor PTX.
    pub fn prepare(&self, command: &mut Command) {
        command
            .env(SOURCES_VARIABLE, self.generated_sources())
            .env("CUPY_CACHE_DIR", self.temporary_directory.path().join("cupy"));
    }

    fn output(&self) -> MutexGuard<'_, RecordingOutput> {
        lock(&self.output)
    }

    fn new_process(&self) -> u32 {
        self.process_count.fetch_add(1, Ordering::Relaxed)
    }

    /// Notes that this kernel was launched, and returns whether its launches may be selected.
    fn matches(&self, mangled: &str) -> bool {
        lock(&self.launched_kernels).insert(mangled.into());
        self.plan.matches(mangled)
    }

    fn mark_selected(&self) {
        self.has_selected.store(true, Ordering::Relaxed);
    }

    /// Tells the user of an omission, once, and writes that into the recording.
    fn note(&self, process: u32, text: String) {
        let mut notes = lock(&self.notes);
        let text = if notes.len() < MAX_NOTES { text } else { "more is left out than is listed".into() };
        if notes.insert(text.clone()) {
            (self.notify_user)(&text);
            self.plan.handoff.iter().for_each(|handoff| handoff.send(Capture::Omission(text.clone())));
            self.output().writer.record(process, Record::Note(text));
        }
    }

    /// Whether this is a recording of snapshots. Otherwise it is a log.
    pub fn makes_snapshots(&self) -> bool {
        self.header.is_snapshots
    }

    /// Returns the tap that records a new process on the virtual GPU.
    pub fn tap(self: &Arc<Self>) -> Box<dyn ProcessListener> {
        match self.header.is_snapshots {
            true => Box::new(snapshot_tap::SnapshotTap::new(self.clone())),
            false => Box::new(log_tap::LogTap::new(self.clone())),
        }
    }

    pub fn finish(&self, exit_code: Option<i32>) -> io::Result<RecordingSummary> {
        let mut output = self.output();
        Ok(RecordingSummary {
            launches: output.launches,
            bytes: output.writer.finish(exit_code)?,
            sources: output.stored_sources.clone(),
            has_selected: self.has_selected.load(Ordering::Relaxed),
            unmatched: self.plan.unmatched(&*lock(&self.launched_kernels)),
        })
    }

    /// With [`KeepPolicy::Latest`], writes a recording of that launch. Returns its shape.
    pub fn write_latest(&self, file: File) -> Result<LaunchShape, String> {
        let mut latest = lock(&self.latest);
        let buffered = latest.as_mut().map_err(|problem| problem.clone())?;
        let write = || {
            let output = Mutex::new(RecordingOutput::new(file, &self.header, self.generated_sources())?);
            SnapshotWriter::new(0, self.plan.all_memory).write_buffered(&output, buffered, LaunchEnding::Unfinished)?;
            lock(&output).writer.finish(None)
        };
        write().map_err(|error| error.to_string())?;
        Ok(buffered.selected.shape)
    }
}
