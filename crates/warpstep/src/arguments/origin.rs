//! Where the user gave the command line, so that messages and reports name files as the user knows them.
//!
//! This matters in a monitor's job, which runs in another directory, on another machine, with renamed files.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

pub struct Origin {
    pub directory: PathBuf,
    pub repository: PathBuf,
    /// Each file's path on this machine, with its path on the user's.
    pub names: Vec<(PathBuf, PathBuf)>,
    /// If the job is to build a `.cu` file, this has the user's name for it, and the folders for its headers.
    pub build: Option<(PathBuf, Vec<PathBuf>)>,
}

static ORIGIN: OnceLock<Origin> = OnceLock::new();

/// A monitor's job calls this once, before it runs the command.
pub fn set(origin: Origin) {
    ORIGIN.get_or_init(|| origin);
}

/// The directory in which the user gave the command.
pub fn users_directory() -> Option<PathBuf> {
    ORIGIN.get().map(|origin| origin.directory.clone()).or_else(|| std::env::current_dir().ok())
}

/// In a job, the root of the user's repository, which this machine cannot look for.
pub fn users_repository() -> Option<PathBuf> {
    ORIGIN.get().map(|origin| origin.repository.clone())
}

/// In a job that builds a `.cu` file, the user's name for that.
pub fn users_program() -> Option<&'static Path> {
    Some(&ORIGIN.get()?.build.as_ref()?.0)
}

/// In such a job, the copies of the folders in which the user's variables have nvcc look for headers.
pub fn sent_include_directories() -> Option<&'static [PathBuf]> {
    Some(&ORIGIN.get()?.build.as_ref()?.1)
}

/// The name that the user gave to a file of the command line.
pub fn users_name(path: &Path) -> &Path {
    let names = ORIGIN.get().map_or(&[][..], |origin| &origin.names);
    names.iter().find(|(local, _)| local == path).map_or(path, |(_, original)| original)
}
