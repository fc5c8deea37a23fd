//! A recording in the place of a program.

use crate::arguments::Launch;
use crate::{render, toolkit};
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use warpstep_recording::{Recording, Replay, launches};

/// Opening one reads all of it.
static OPENED: Mutex<BTreeMap<PathBuf, Arc<Recording>>> = Mutex::new(BTreeMap::new());

pub fn read(path: &Path) -> Result<Recording> {
    Recording::open(path).with_context(|| format!("cannot open {}", path.display()))
}

pub fn cut_short(recording: &Recording) -> Option<String> {
    let count = launches(recording.launch_count);
    recording.is_cut_short.then(|| format!("the recording was cut short; it is whole for {count}"))
}

/// From now on, its sources stand for the files of those names.
pub fn open(path: &Path) -> Result<Arc<Recording>> {
    let recording = Arc::new(read(path)?);
    cut_short(&recording).into_iter().for_each(render::complain);
    match toolkit::cache().and_then(|cache| Ok(recording.unpack_sources(&cache.join("sources"))?)) {
        Ok(copies) => warpstep_symbols::source::redirect(copies),
        Err(error) => render::complain(format_args!("cannot put the recording's sources in the cache: {error:#}")),
    }
    OPENED.lock().unwrap_or_else(PoisonError::into_inner).insert(path.into(), recording.clone());
    Ok(recording)
}

pub fn opened(path: &Path) -> Option<Arc<Recording>> {
    OPENED.lock().unwrap_or_else(PoisonError::into_inner).get(path).cloned()
}

/// What its kernels print goes where a program's output would.
pub fn replay(recording: Arc<Recording>, launch: &Launch, judges: bool, needs_stdout: bool) -> std::io::Result<Replay> {
    let output: Box<dyn Write> = match &launch.terminal {
        Some(terminal) => Box::new(std::fs::File::from(crate::target::open_terminal(terminal)?)),
        None if needs_stdout => Box::new(std::io::stderr()),
        None => Box::new(std::io::stdout()),
    };
    Ok(Replay::new(recording, judges, output))
}
