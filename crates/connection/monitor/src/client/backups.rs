//! Backs up the files that a remote run replaces without having seen them.
//!
//! A program that appends to a log starts an empty one on the server, unless the log was sent. The client cannot tell
//! that from a program that rewrites the file, so it replaces the file and keeps the old contents for a while.

use anyhow::{Context, Result};
use std::fs;
use std::path::{Path, PathBuf};

/// This equals the default of `--fetch-limit`.
const BYTES_PER_RUN: u64 = 1_000_000_000;
/// The backups of earlier runs are kept, newest first, within both of these limits.
const RUNS_KEPT: usize = 100;
const BYTES_KEPT: u64 = 2 * BYTES_PER_RUN;

fn bytes_in(path: &Path) -> u64 {
    match path.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| bytes_in(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}

pub struct Backups {
    /// This run's folder. Those of other runs are beside it, and their names sort by age.
    folder: PathBuf,
    bytes_left: u64,
    saved: Vec<PathBuf>,
}

impl Backups {
    pub fn new(parent: &Path) -> Backups {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        Backups {
            folder: parent.join(format!("{now}-{}", std::process::id())),
            bytes_left: BYTES_PER_RUN,
            saved: Vec::new(),
        }
    }

    /// Copies the file. If that fails, the caller must not replace it.
    pub fn save(&mut self, file: &Path, name: &Path) -> Result<()> {
        let bytes_left = self.bytes_left.checked_sub(file.metadata()?.len());
        let bytes_left =
            bytes_left.context("it is too large to back up, and the program may have meant to append to it")?;
        if self.saved.is_empty() {
            self.remove_oldest();
        }
        let copy = self.folder.join(name);
        let made = warpstep_system::files::create_private_folder(copy.parent().unwrap_or(&self.folder));
        made.and_then(|()| fs::copy(file, &copy)).with_context(|| format!("cannot write {}", copy.display()))?;
        self.bytes_left = bytes_left;
        self.saved.push(name.into());
        Ok(())
    }

    fn remove_oldest(&self) {
        let runs = self.folder.parent().and_then(|parent| parent.read_dir().ok()).into_iter().flatten().flatten();
        let mut runs: Vec<_> = runs.map(|run| run.path()).collect();
        runs.sort();
        let mut bytes = 0;
        for (old, age) in runs.iter().rev().zip(1..) {
            bytes += bytes_in(old);
            if age >= RUNS_KEPT || bytes > BYTES_KEPT {
                let _ = fs::remove_dir_all(old);
            }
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
