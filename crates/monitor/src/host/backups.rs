//! Copies of files that a remote run replaces without having seen them.
//!
//! A program that appends to a log starts an empty one on the target, unless the log was sent. The host cannot tell
//! that from a program that writes the file anew, so it replaces the file and keeps the old contents for a while.

use anyhow::{Context, Result, ensure};
use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

const BYTES_PER_RUN: u64 = 16_000_000;
const RUNS_KEPT: usize = 100;

pub struct Backups {
    /// This run's. The folders of other runs are beside it, and sort by their age.
    folder: PathBuf,
    room: u64,
    saved: Vec<PathBuf>,
}

impl Backups {
    pub fn new(parent: &Path) -> Backups {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        Backups { folder: parent.join(format!("{now}-{}", std::process::id())), room: BYTES_PER_RUN, saved: Vec::new() }
    }

    /// Copies the file, if there is room. On an error, the file must not be replaced.
    pub fn save(&mut self, file: &Path, name: &Path, new_size: u64) -> Result<()> {
        let size = file.metadata()?.len();
        let Some(room) = self.room.checked_sub(size) else {
            ensure!(new_size >= size / 2, "it is large, and the program may have meant to append to it");
            return Ok(());
        };
        if self.saved.is_empty() {
            self.remove_oldest();
        }
        let copy = self.folder.join(name);
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(copy.parent().unwrap_or(&self.folder));
        made.and_then(|()| fs::copy(file, &copy)).with_context(|| format!("cannot write {}", copy.display()))?;
        self.room = room;
        self.saved.push(name.into());
        Ok(())
    }

    fn remove_oldest(&self) {
        let runs = self.folder.parent().and_then(|parent| parent.read_dir().ok()).into_iter().flatten().flatten();
        let mut runs: Vec<_> = runs.map(|run| run.path()).collect();
        runs.sort();
        for old in runs.iter().rev().skip(RUNS_KEPT - 1) {
            let _ = fs::remove_dir_all(old);
        }
    }

    pub fn notice(&self) -> Option<String> {
        let first = self.saved.first()?.to_string_lossy().escape_debug().to_string();
        let files = if self.saved.len() > 1 { format!("{first} and {} more", self.saved.len() - 1) } else { first };
        Some(format!(
            "replaced {files}, which the program did not see (--sync sends a file); the earlier contents are in {}",
            self.folder.display()
        ))
    }
}
