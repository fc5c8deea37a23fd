//! Opens a recording that is given in place of a program, and describes a program for a new recording.

use crate::arguments::ProgramArgs;
use crate::{render, toolkit};
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use warpstep_recording::{Recording, RecordingHeader, RecordingReplay, launch_count_text};

/// Opening a recording reads all of it, so each is opened once.
static OPENED: Mutex<BTreeMap<PathBuf, Arc<Recording>>> = Mutex::new(BTreeMap::new());

pub fn read(path: &Path) -> Result<Recording> {
    Recording::open(path).with_context(|| format!("cannot open {}", path.display()))
}

pub fn truncation_notice(recording: &Recording) -> Option<String> {
    let count = launch_count_text(recording.launch_count);
    recording.is_cut_short.then(|| format!("the recording was cut short; it is whole for {count}"))
}

/// Also redirects reads of source files to the copies that the recording holds.
pub fn open(path: &Path) -> Result<Arc<Recording>> {
    let recording = Arc::new(read(path)?);
    truncation_notice(&recording).into_iter().for_each(render::notice);
    match toolkit::cache().and_then(|cache| Ok(recording.unpack_sources(&cache.join("sources"))?)) {
        Ok(copies) => warpstep_symbols::source::redirect(copies),
        Err(error) => render::notice(format_args!("cannot put the recording's sources in the cache: {error:#}")),
    }
    OPENED.lock().unwrap_or_else(PoisonError::into_inner).insert(path.into(), recording.clone());
    Ok(recording)
}

/// The recording at `path`, if [`open`] has opened it.
pub fn opened(path: &Path) -> Option<Arc<Recording>> {
    OPENED.lock().unwrap_or_else(PoisonError::into_inner).get(path).cloned()
}

/// Starts a replay. What its kernels print goes where a program's output would.
pub fn replay(
    recording: Arc<Recording>,
    program: &ProgramArgs,
    reports_results: bool,
    needs_stdout: bool,
) -> std::io::Result<RecordingReplay> {
    let output: Box<dyn Write> = match &program.terminal {
        Some(terminal) => Box::new(warpstep_system::streams::open_terminal(terminal)?),
        None if needs_stdout => Box::new(std::io::stderr()),
        None => Box::new(std::io::stdout()),
    };
    Ok(RecordingReplay::new(recording, reports_results, output))
}

/// The header for a recording of the program that these words start.
pub fn new_header<S: AsRef<OsStr>>(words: impl IntoIterator<Item = S>, is_from_hardware: bool) -> RecordingHeader {
    let command = words.into_iter().map(|word| word.as_ref().to_string_lossy().into()).collect();
    RecordingHeader {
        warpstep: env!("CARGO_PKG_VERSION").into(),
        command,
        is_from_hardware,
        devices: 1,
        ..RecordingHeader::default()
    }
}
