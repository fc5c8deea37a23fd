//! Makes a recording, of any number of processes.

mod camera;
mod hardware;
mod log;
mod picks;
mod reach;
mod sink;

pub use hardware::Server;

use crate::file::{Header, Record};
use camera::{Camera, Held};
use regex_lite::Regex;
use sink::Sink;
use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use warpstep_agent_protocol::Ending;
use warpstep_agent_protocol::capture::{SOURCES_VARIABLE, Shape};
use warpstep_symbols::plain_name;
use warpstep_virtual_gpu::Tap;

/// Beyond these, the user is told of no more omissions.
const MAX_NOTES: usize = 20;

/// What is kept of the launches that are picked.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Keep {
    #[default]
    All,
    /// Without their results.
    Inputs,
    /// Those that do not finish.
    Faults,
    /// The newest one's inputs, in memory: see [`Recorder::write_latest`].
    Latest,
}

#[derive(Debug, Clone, Default)]
pub struct Plan {
    /// Empty for all.
    pub kernels: Vec<Regex>,
    pub launches: Vec<RangeInclusive<u64>>,
    pub first_of_each_kernel: bool,
    pub all_memory: bool,
    pub keep: Keep,
}

/// What has gone into a finished recording.
pub struct Summary {
    pub launches: u64,
    pub bytes: u64,
    /// The paths of the source files.
    pub sources: Vec<String>,
    /// Whether any launch was picked, kept or not. A log picks none.
    pub has_picked: bool,
    /// Those of [`Plan::kernels`] that no launch has matched.
    pub unmatched: Vec<String>,
}

pub struct Recorder {
    plan: Plan,
    header: Header,
    sink: Mutex<Sink>,
    /// For what the program compiles as it runs.
    scratch: tempfile::TempDir,
    processes: AtomicU32,
    /// The names of the kernels that have been launched.
    seen: Mutex<BTreeSet<String>>,
    has_picked: AtomicBool,
    tell: fn(&str),
    told: Mutex<BTreeSet<String>>,
    /// Or why there is none.
    latest: Mutex<Result<Held, String>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Plan {
    pub fn matches(&self, mangled: &str) -> bool {
        let name = plain_name(mangled);
        self.kernels.is_empty() || self.kernels.iter().any(|pattern| pattern.is_match(&name))
    }

    /// The patterns that match none of these mangled names.
    pub fn unmatched<'a>(&self, kernels: impl IntoIterator<Item = &'a String>) -> Vec<String> {
        let names: Vec<_> = kernels.into_iter().map(|mangled| plain_name(mangled)).collect();
        let unmatched = self.kernels.iter().filter(|pattern| !names.iter().any(|name| pattern.is_match(name)));
        unmatched.map(Regex::to_string).collect()
    }

    fn is_everything(&self) -> bool {
        self.kernels.is_empty() && self.launches.is_empty() && !self.first_of_each_kernel && self.keep == Keep::All
    }
}

impl Recorder {
    /// The plan decides what kind of recording the header says that it is.
    pub fn new(file: File, mut header: Header, plan: Plan, tell: fn(&str)) -> io::Result<Arc<Recorder>> {
        header.is_snapshots = header.is_from_hardware || !plan.is_everything();
        header.has_results = plan.keep == Keep::All;
        header.devices = if header.is_snapshots { 1 } else { header.devices };
        let scratch = tempfile::tempdir()?;
        std::fs::create_dir(scratch.path().join("sources"))?;
        let sink = Sink::new(file, &header, scratch.path().join("sources"))?.into();
        let (processes, seen, has_picked, told) = Default::default();
        let latest = Mutex::new(Err("no launch has been captured".into()));
        Ok(Arc::new(Recorder { plan, header, sink, scratch, processes, seen, has_picked, tell, told, latest }))
    }

    fn generated_sources(&self) -> PathBuf {
        self.scratch.path().join("sources")
    }

    /// Sets what the program needs on either GPU. What CuPy finds in its cache has neither source nor PTX, so it gets
    /// an empty one.
    pub fn prepare(&self, command: &mut Command) {
        command.env(SOURCES_VARIABLE, self.generated_sources()).env("CUPY_CACHE_DIR", self.scratch.path().join("cupy"));
    }

    fn sink(&self) -> MutexGuard<'_, Sink> {
        lock(&self.sink)
    }

    fn new_process(&self) -> u32 {
        self.processes.fetch_add(1, Ordering::Relaxed)
    }

    /// Whether launches of this kernel may be picked.
    fn matches(&self, mangled: &str) -> bool {
        lock(&self.seen).insert(mangled.into());
        self.plan.matches(mangled)
    }

    fn note_pick(&self) {
        self.has_picked.store(true, Ordering::Relaxed);
    }

    fn note(&self, process: u32, text: String) {
        let mut told = lock(&self.told);
        let text = if told.len() < MAX_NOTES { text } else { "more is left out than is listed".into() };
        if told.insert(text.clone()) {
            (self.tell)(&text);
            self.sink().writer.record(process, &Record::Note(text));
        }
    }

    /// Otherwise it makes a log.
    pub fn makes_snapshots(&self) -> bool {
        self.header.is_snapshots
    }

    /// For a new process on the virtual GPU.
    pub fn tap(self: &Arc<Self>) -> Box<dyn Tap> {
        match self.header.is_snapshots {
            true => Box::new(picks::Picks::new(self.clone())),
            false => Box::new(log::Log::new(self.clone())),
        }
    }

    pub fn finish(&self, exit_code: Option<i32>) -> io::Result<Summary> {
        let mut sink = self.sink();
        Ok(Summary {
            launches: sink.launches,
            bytes: sink.writer.finish(exit_code)?,
            sources: sink.stored_sources.clone(),
            has_picked: self.has_picked.load(Ordering::Relaxed),
            unmatched: self.plan.unmatched(&*lock(&self.seen)),
        })
    }

    /// With [`Keep::Latest`], writes a recording of that launch. Returns its shape.
    pub fn write_latest(&self, file: File) -> Result<Shape, String> {
        let mut latest = lock(&self.latest);
        let held = latest.as_mut().map_err(|problem| problem.clone())?;
        let write = || {
            let sink = Mutex::new(Sink::new(file, &self.header, self.generated_sources())?);
            Camera::new(0, self.plan.all_memory).write_held(&sink, held, Ending::Unfinished)?;
            lock(&sink).writer.finish(None)
        };
        write().map_err(|error| error.to_string())?;
        Ok(held.subject.shape)
    }
}
