//! The registry of live sessions, and the queue for the GPUs.
//!
//! Each session has a folder with a record, and holds a lock in that folder while it lives. So monitors in many
//! processes share one queue, and the sessions of a dead monitor are recognised and cleaned up.
//!
//! A job runs in `work/USER/NAME`, apart from its record, so that its files keep their path however the session ends.

use super::chunk_cache::disk_use;
use super::listing::{self, FolderListing};
use super::sandbox::SCRATCH;
use crate::lock;
use crate::paths::write_atomically;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

const RECORD_FILE: &str = "record.json";
const BASELINE_FILE: &str = "baseline";
const TEMPORARY_FOLDER: &str = "tmp";
const WORK_FOLDER: &str = "work";
/// In a record's list of GPUs, these stand for every real GPU and for the virtual GPU.
pub const ALL_GPUS: &str = "all";
pub const VIRTUAL_GPU: &str = "virtual";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum SessionStage {
    Receiving,
    Waiting { since: SystemTime },
    Running,
    Returning,
}

/// What other sessions and `status` know of a session. It is stored as JSON that later versions must read, so the
/// stored names must stay.
#[derive(Clone, Serialize, Deserialize)]
pub struct SessionRecord {
    version: u32,
    /// The name of the session's folder.
    pub id: String,
    #[serde(rename = "person")]
    pub user: String,
    pub title: String,
    #[serde(rename = "began")]
    pub start_time: SystemTime,
    pub stage: SessionStage,
    pub gpus: Vec<String>,
    pub is_exclusive: bool,
    pub is_connected: bool,
    /// The bytes that the session has on disk or, while it receives files, will have.
    pub bytes: u64,
    /// The name of the kept folder that the job runs in, if not in a new one.
    pub(super) recovers: Option<String>,
    /// The id of the supervisor, from which all of the job's processes descend.
    #[serde(rename = "guardian")]
    pub(super) supervisor: Option<i32>,
}

impl SessionRecord {
    fn work(&self, state: &Path) -> PathBuf {
        state.join(WORK_FOLDER).join(&self.user).join(self.recovers.as_ref().unwrap_or(&self.id))
    }

    /// Whether this waiting session must let `other` go first. Runs that can share a GPU overtake an exclusive one that
    /// waits, since a debugger may hold that up for hours.
    pub fn must_wait_for(&self, other: &SessionRecord) -> bool {
        let is_real = |gpu: &String| gpu != VIRTUAL_GPU;
        let overlap = |first: &String, second: &String| {
            first == second || (is_real(first) && is_real(second) && (first == ALL_GPUS || second == ALL_GPUS))
        };
        let shares_a_gpu = self.gpus.iter().any(|gpu| other.gpus.iter().any(|other_gpu| overlap(gpu, other_gpu)));
        shares_a_gpu
            && match (self.stage, other.stage) {
                (SessionStage::Waiting { .. }, SessionStage::Running) => self.is_exclusive || other.is_exclusive,
                (SessionStage::Waiting { since }, SessionStage::Waiting { since: other_since }) => {
                    self.is_exclusive && (other_since, &other.id) < (since, &self.id)
                }
                _ => false,
            }
    }

    /// The position counts from 1.
    pub fn position_in_queue(&self, all: &[SessionRecord]) -> usize {
        1 + all.iter().filter(|other| other.stage != SessionStage::Running && self.must_wait_for(other)).count()
    }
}

fn read_record(session: &Path) -> Option<SessionRecord> {
    serde_json::from_slice(&fs::read(session.join(RECORD_FILE)).ok()?).ok()
}

/// A confined program that writes in `/tmp` writes in the session's own. If it left data there, that becomes a kept
/// folder, whose path is returned.
fn keep_temporary(state: &Path, session: &Path, record: &SessionRecord) -> Option<PathBuf> {
    let temporary = session.join(TEMPORARY_FOLDER);
    let is_empty = |name: &Path| temporary.join(name).symlink_metadata().is_ok_and(|metadata| metadata.len() == 0);
    let holds_data = FolderListing::default().prune(&temporary, |name| name.starts_with(SCRATCH) || is_empty(name));
    let kept = record.work(state).with_file_name(format!("{}-tmp", record.id));
    (holds_data && fs::rename(&temporary, &kept).is_ok()).then_some(kept)
}

/// Removes what an ended session has left, except for the files that its job wrote.
fn clean_up(state: &Path, session: &Path) {
    if let Some(record) = read_record(session) {
        keep_temporary(state, session, &record);
        let work = record.work(state);
        match FolderListing::load(&session.join(BASELINE_FILE)) {
            Some(baseline) => _ = baseline.prune(&work, |_| false),
            // A monitor of version 1 had the job's folder within the session's, and kept no baseline.
            None if record.version == 1 && matches!(record.stage, SessionStage::Running | SessionStage::Returning) => {
                let _ = fs::create_dir_all(&work).and_then(|()| fs::rename(session.join("work"), &work));
            }
            None if record.recovers.is_none() => listing::remove(&work),
            None => {}
        }
    }
    listing::remove(session);
}

/// Takes the lock on all records, reads those of live sessions, and cleans up the others.
fn lock_and_read_records(state: &Path) -> Result<(File, Vec<SessionRecord>)> {
    let context = || format!("cannot use {}", state.display());
    let guard = File::create(state.join("sessions.lock")).with_context(context)?;
    let sessions = state.join("sessions");
    guard.lock().and_then(|()| fs::create_dir_all(&sessions)).with_context(context)?;
    let mut records: Vec<SessionRecord> = Vec::new();
    for folder in fs::read_dir(sessions)?.flatten().map(|entry| entry.path()) {
        let is_locked = File::options().write(true).open(folder.join("lock")).map(|file| file.try_lock().is_err());
        if is_locked.unwrap_or_else(|error| error.kind() != std::io::ErrorKind::NotFound) {
            records.extend(read_record(&folder));
        } else {
            clean_up(state, &folder);
        }
    }
    records.sort_by_key(|record| record.start_time);
    Ok((guard, records))
}

/// The records of the live sessions, oldest first.
pub fn records(state: &Path) -> Result<Vec<SessionRecord>> {
    Ok(lock_and_read_records(state)?.1)
}

/// The folders that one user's ended sessions have left.
pub fn kept_folders(state: &Path, user: &str, live: &[SessionRecord]) -> Vec<PathBuf> {
    let all = fs::read_dir(state.join(WORK_FOLDER).join(user)).into_iter().flatten().flatten();
    let mut kept: Vec<_> = all.map(|entry| entry.path()).collect();
    kept.retain(|folder| live.iter().all(|record| record.work(state) != *folder));
    kept.sort();
    kept
}

/// Everyone's kept folders, each with its size in bytes.
pub fn all_kept_folders(state: &Path) -> Result<Vec<(PathBuf, u64)>> {
    let live = records(state)?;
    let users = fs::read_dir(state.join(WORK_FOLDER)).into_iter().flatten().flatten();
    let kept = users.flat_map(|user| kept_folders(state, &user.file_name().to_string_lossy(), &live));
    Ok(kept.map(|folder| (folder.clone(), disk_use(&folder))).collect())
}

/// A session's entry in the registry. Dropping it removes the entry.
pub struct Registration {
    state: PathBuf,
    folder: PathBuf,
    record: Mutex<SessionRecord>,
    _lock: File,
}

impl Registration {
    pub fn register(state: &Path, user: &str) -> Result<Registration> {
        let _guard = lock_and_read_records(state)?;
        let id = crate::random_secret()?[..12].to_string();
        let folder = state.join("sessions").join(&id);
        fs::create_dir_all(folder.join(TEMPORARY_FOLDER))?;
        let file = File::create(folder.join("lock"))?;
        file.lock()?;
        let record = SessionRecord {
            version: 2,
            id,
            user: user.into(),
            title: String::new(),
            start_time: SystemTime::now(),
            stage: SessionStage::Receiving,
            gpus: Vec::new(),
            is_exclusive: false,
            is_connected: true,
            bytes: 0,
            recovers: None,
            supervisor: None,
        };
        write_atomically(&folder.join(RECORD_FILE), &serde_json::to_vec(&record)?)?;
        Ok(Registration { state: state.into(), folder, record: record.into(), _lock: file })
    }

    /// Where the job runs.
    pub fn work(&self) -> PathBuf {
        lock(&self.record).work(&self.state)
    }

    /// A confined job's `/tmp`.
    pub fn temporary(&self) -> PathBuf {
        self.folder.join(TEMPORARY_FOLDER)
    }

    /// Call this when the job is over.
    pub fn keep_temporary(&self) -> Option<PathBuf> {
        keep_temporary(&self.state, &self.folder, &lock(&self.record))
    }

    /// Stores the listing of the files that were sent, so that the job's own files can be told apart even if this
    /// process is killed.
    pub fn save_baseline(&self, baseline: &FolderListing) -> Result<()> {
        baseline.save(&self.folder.join(BASELINE_FILE))
    }

    /// Changes this session's record. `change` also gets the other sessions' records, which cannot change meanwhile.
    pub fn update<T>(&self, change: impl FnOnce(&mut SessionRecord, &[SessionRecord]) -> T) -> Result<T> {
        let (_guard, mut others) = lock_and_read_records(&self.state)?;
        let mut record = lock(&self.record);
        others.retain(|other| other.id != record.id);
        let before = serde_json::to_vec(&*record)?;
        let result = change(&mut record, &others);
        let after = serde_json::to_vec(&*record)?;
        if before != after {
            write_atomically(&self.folder.join(RECORD_FILE), &after)?;
        }
        Ok(result)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        clean_up(&self.state, &self.folder);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_keeps_its_stored_names() {
        let stored = r#"{"version":2,"id":"a1","person":"ann","title":"run app","began":{"secs_since_epoch":5,"nanos_since_epoch":0},"stage":"Running","gpus":["0"],"is_exclusive":false,"is_connected":true,"bytes":9,"recovers":null,"guardian":42}"#;
        let record: SessionRecord = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&record).unwrap(), stored);
    }
}
