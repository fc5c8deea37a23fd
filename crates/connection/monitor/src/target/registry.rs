//! Who is here, and who has which GPU. Each session has a folder with a record, and holds a lock in it while it lives.
//! So monitors in many processes share one queue, and what a dead one left is known and cleaned up.
//!
//! A job runs in `work/PERSON/NAME`, apart from its record, so that its files keep their path however the session ends.

use super::confinement::SCRATCH;
use super::folders::{self, Snapshot};
use super::store::disk_use;
use crate::lock;
use crate::tree::write_whole;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

const RECORD: &str = "record.json";
const BASELINE: &str = "baseline";
const TEMPORARY: &str = "tmp";
const WORK: &str = "work";
pub const ALL_GPUS: &str = "all";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Receiving,
    Waiting { since: SystemTime },
    Running,
    Returning,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// Its folder's name.
    pub id: String,
    pub person: String,
    pub title: String,
    pub began: SystemTime,
    pub stage: Stage,
    pub gpus: Vec<String>,
    pub is_exclusive: bool,
    pub is_connected: bool,
    /// On disk, or promised.
    pub bytes: u64,
    /// The name of the kept folder that the job runs in, if not in a new one.
    pub(super) recovers: Option<String>,
    /// The id of the process from which all of the job's descend.
    pub(super) guardian: Option<i32>,
}

impl Record {
    fn work(&self, state: &Path) -> PathBuf {
        state.join(WORK).join(&self.person).join(self.recovers.as_ref().unwrap_or(&self.id))
    }

    /// Runs that can share go past one that waits, since a debugger may hold that up for hours.
    pub fn is_behind(&self, other: &Record) -> bool {
        let is_real = |gpu: &String| gpu != "virtual";
        let meets = |(own, theirs): (&String, &String)| {
            own == theirs || (is_real(own) && is_real(theirs) && (own == ALL_GPUS || theirs == ALL_GPUS))
        };
        let shares = self.gpus.iter().any(|own| other.gpus.iter().any(|theirs| meets((own, theirs))));
        shares
            && match (self.stage, other.stage) {
                (Stage::Waiting { .. }, Stage::Running) => self.is_exclusive || other.is_exclusive,
                (Stage::Waiting { since }, Stage::Waiting { since: theirs }) => {
                    self.is_exclusive && (theirs, &other.id) < (since, &self.id)
                }
                _ => false,
            }
    }

    /// From 1.
    pub fn place_in_queue(&self, all: &[Record]) -> usize {
        1 + all.iter().filter(|other| other.stage != Stage::Running && self.is_behind(other)).count()
    }
}

fn read_record(session: &Path) -> Option<Record> {
    serde_json::from_slice(&fs::read(session.join(RECORD)).ok()?).ok()
}

/// A program that was told to write in `/tmp` has written in the session's own. That becomes a kept folder, whose path
/// is returned.
fn keep_temporary(state: &Path, session: &Path, record: &Record) -> Option<PathBuf> {
    let temporary = session.join(TEMPORARY);
    let is_empty = |name: &Path| temporary.join(name).symlink_metadata().is_ok_and(|found| found.len() == 0);
    let holds_data = Snapshot::default().prune(&temporary, |name| name.starts_with(SCRATCH) || is_empty(name));
    let kept = record.work(state).with_file_name(format!("{}-tmp", record.id));
    (holds_data && fs::rename(&temporary, &kept).is_ok()).then_some(kept)
}

/// Removes what a session that is over has left, except for the files that its job wrote.
fn clean_up(state: &Path, session: &Path) {
    if let Some(record) = read_record(session) {
        keep_temporary(state, session, &record);
        let work = record.work(state);
        match Snapshot::load(&session.join(BASELINE)) {
            Some(baseline) => _ = baseline.prune(&work, |_| false),
            // A monitor of version 1 had the job's folder within the session's, and kept no baseline.
            None if record.version == 1 && matches!(record.stage, Stage::Running | Stage::Returning) => {
                let _ = fs::create_dir_all(&work).and_then(|()| fs::rename(session.join("work"), &work));
            }
            None if record.recovers.is_none() => folders::remove(&work),
            None => {}
        }
    }
    folders::remove(session);
}

/// Takes the lock on all records, and reads those of the living.
fn survey(state: &Path) -> Result<(File, Vec<Record>)> {
    let context = || format!("cannot use {}", state.display());
    let guard = File::create(state.join("sessions.lock")).with_context(context)?;
    let sessions = state.join("sessions");
    guard.lock().and_then(|()| fs::create_dir_all(&sessions)).with_context(context)?;
    let mut records: Vec<Record> = Vec::new();
    for folder in fs::read_dir(sessions)?.flatten().map(|found| found.path()) {
        let held = File::options().write(true).open(folder.join("lock")).map(|file| file.try_lock().is_err());
        if held.unwrap_or_else(|error| error.kind() != std::io::ErrorKind::NotFound) {
            records.extend(read_record(&folder));
        } else {
            clean_up(state, &folder);
        }
    }
    records.sort_by_key(|record| record.began);
    Ok((guard, records))
}

/// Oldest first.
pub fn records(state: &Path) -> Result<Vec<Record>> {
    Ok(survey(state)?.1)
}

/// The folders that sessions which are over have left on the target, for one person.
pub fn kept_folders(state: &Path, person: &str, live: &[Record]) -> Vec<PathBuf> {
    let all = fs::read_dir(state.join(WORK).join(person)).into_iter().flatten().flatten();
    let mut kept: Vec<_> = all.map(|found| found.path()).collect();
    kept.retain(|folder| live.iter().all(|record| record.work(state) != *folder));
    kept.sort();
    kept
}

/// Everyone's kept folders, each with its size in bytes.
pub fn all_kept_folders(state: &Path) -> Result<Vec<(PathBuf, u64)>> {
    let live = records(state)?;
    let people = fs::read_dir(state.join(WORK)).into_iter().flatten().flatten();
    let kept = people.flat_map(|person| kept_folders(state, &person.file_name().to_string_lossy(), &live));
    Ok(kept.map(|folder| (folder.clone(), disk_use(&folder))).collect())
}

/// A session's place, until it is dropped.
pub struct Seat {
    state: PathBuf,
    folder: PathBuf,
    record: Mutex<Record>,
    _lock: File,
}

impl Seat {
    pub fn take(state: &Path, person: &str) -> Result<Seat> {
        let _guard = survey(state)?;
        let id = crate::secret()?[..12].to_string();
        let folder = state.join("sessions").join(&id);
        fs::create_dir_all(folder.join(TEMPORARY))?;
        let file = File::create(folder.join("lock"))?;
        file.lock()?;
        let record = Record {
            version: 2,
            id,
            person: person.into(),
            title: String::new(),
            began: SystemTime::now(),
            stage: Stage::Receiving,
            gpus: Vec::new(),
            is_exclusive: false,
            is_connected: true,
            bytes: 0,
            recovers: None,
            guardian: None,
        };
        write_whole(&folder.join(RECORD), &serde_json::to_vec(&record)?)?;
        Ok(Seat { state: state.into(), folder, record: record.into(), _lock: file })
    }

    /// Where the job runs.
    pub fn work(&self) -> PathBuf {
        lock(&self.record).work(&self.state)
    }

    /// A confined job's `/tmp`.
    pub fn temporary(&self) -> PathBuf {
        self.folder.join(TEMPORARY)
    }

    /// Call this when the job is over.
    pub fn keep_temporary(&self) -> Option<PathBuf> {
        keep_temporary(&self.state, &self.folder, &lock(&self.record))
    }

    /// Stores the baseline, so that the job's own files can be told apart even if this process is killed.
    pub fn save_baseline(&self, baseline: &Snapshot) -> Result<()> {
        baseline.save(&self.folder.join(BASELINE))
    }

    /// No other record changes meanwhile.
    pub fn update<T>(&self, change: impl FnOnce(&mut Record, &[Record]) -> T) -> Result<T> {
        let (_guard, mut others) = survey(&self.state)?;
        let mut record = lock(&self.record);
        others.retain(|other| other.id != record.id);
        let before = serde_json::to_vec(&*record)?;
        let result = change(&mut record, &others);
        let after = serde_json::to_vec(&*record)?;
        if before != after {
            write_whole(&self.folder.join(RECORD), &after)?;
        }
        Ok(result)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        clean_up(&self.state, &self.folder);
    }
}
