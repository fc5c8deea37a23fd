//! Who is here, and who has which GPU. Each session has a folder with a record, and holds a lock in it while it lives.
//! So monitors in many processes share one queue, and what a dead one left is known and removed.

use crate::lock;
use crate::tree::write_whole;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

const RECORD: &str = "record.json";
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
}

impl Record {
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

/// Also what a program has made read-only.
fn remove(folder: &Path) {
    let _ = fs::set_permissions(folder, PermissionsExt::from_mode(0o700));
    if fs::remove_dir_all(folder).is_err() {
        let inner = fs::read_dir(folder).into_iter().flatten().flatten();
        inner.filter(|found| found.file_type().is_ok_and(|kind| kind.is_dir())).for_each(|found| remove(&found.path()));
        let _ = fs::remove_dir_all(folder);
    }
}

/// Takes the lock on all records, and reads those of the living.
fn survey(state: &Path) -> Result<(File, Vec<Record>)> {
    let context = || format!("cannot use {}", state.display());
    let (guard, sessions) = (File::create(state.join("sessions.lock")).with_context(context)?, state.join("sessions"));
    guard.lock().and_then(|()| fs::create_dir_all(&sessions)).with_context(context)?;
    let mut records: Vec<Record> = Vec::new();
    for folder in fs::read_dir(sessions)?.flatten().map(|found| found.path()) {
        let held = File::options().write(true).open(folder.join("lock")).map(|file| file.try_lock().is_err());
        if held.unwrap_or_else(|error| error.kind() != std::io::ErrorKind::NotFound) {
            records.extend(
                fs::read(folder.join(RECORD)).ok().and_then(|text| serde_json::from_slice::<Record>(&text).ok()),
            );
        } else {
            remove(&folder);
        }
    }
    records.sort_by_key(|record| record.began);
    Ok((guard, records))
}

/// Oldest first.
pub fn records(state: &Path) -> Result<Vec<Record>> {
    Ok(survey(state)?.1)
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
        let (_guard, id) = (survey(state)?, crate::secret()?[..12].to_string());
        let folder = state.join("sessions").join(&id);
        fs::create_dir_all(folder.join("work"))?;
        let file = File::create(folder.join("lock"))?;
        file.lock()?;
        let (title, gpus, is_exclusive, bytes) = Default::default();
        let (began, stage, person) = (SystemTime::now(), Stage::Receiving, person.into());
        let record =
            Record { version: 1, id, person, title, began, stage, gpus, is_exclusive, is_connected: true, bytes };
        write_whole(&folder.join(RECORD), &serde_json::to_vec(&record)?)?;
        Ok(Seat { state: state.into(), folder, record: record.into(), _lock: file })
    }

    /// Where the job runs.
    pub fn work(&self) -> PathBuf {
        self.folder.join("work")
    }

    /// No other record changes meanwhile.
    pub fn update<T>(&self, change: impl FnOnce(&mut Record, &[Record]) -> T) -> Result<T> {
        let ((_guard, mut others), mut record) = (survey(&self.state)?, lock(&self.record));
        others.retain(|other| other.id != record.id);
        let before = serde_json::to_vec(&*record)?;
        let (result, after) = (change(&mut record, &others), serde_json::to_vec(&*record)?);
        if before != after {
            write_whole(&self.folder.join(RECORD), &after)?;
        }
        Ok(result)
    }

    pub fn clear(&self) {
        remove(&self.work());
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        remove(&self.folder);
    }
}
