//! Keeps the paths of transferred files within one folder. Both ends apply these rules to all that they send and receive.
//!
//! On the way to the server, a symbolic link that stays within the folder is replaced by what it points to. On the way
//! back, it stays a link. Any other link is refused.

use crate::protocol::{FileEntry, MAX_FILES};
use anyhow::{Context, Result, bail, ensure};
use std::path::{Component, Path, PathBuf};
use tempfile::NamedTempFile;
use warpstep_system::files;

/// The folder, within a job's, for files that have no place among the user's own.
pub const RESERVED_FOLDER: &str = ".warpstep";
/// Holds the program's shared libraries. The loader searches it first.
pub const LIBRARY_FOLDER: &str = ".warpstep/lib";

/// What the job builds here does not go back, and is not kept.
pub const BUILD_FOLDER: &str = ".warpstep/build";

/// Returns the path without `.` components, and fails if it is absolute or has `..`. The folder itself is the empty
/// path.
pub(crate) fn normalise(path: &Path) -> Result<PathBuf> {
    let mut normalise = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) if !files::is_plain_name(name) => bail!("this system has no file of that name"),
            Component::Normal(name) => normalise.push(name),
            Component::CurDir => {}
            _ => bail!("{} leaves the folder", path.display()),
        }
    }
    Ok(normalise)
}

/// Like [`normalise`], but also requires UTF-8, and writes the path as the target does.
pub fn relative_name(path: &Path) -> Result<String> {
    ensure!(path.to_str().is_some(), "the name {} is not UTF-8", path.display());
    Ok(files::with_slashes(&normalise(path)?))
}

/// Where a path in `root` leads once its links are followed, relative to `root`. It need not exist yet.
pub(crate) fn resolve(root: &Path, path: &Path) -> Result<PathBuf> {
    let joined = root.join(normalise(path)?);
    let existing = joined.ancestors().find(|part| part.symlink_metadata().is_ok()).unwrap_or(root);
    let real = existing.canonicalize().with_context(|| format!("cannot follow {}", path.display()))?;
    let Ok(inside) = real.strip_prefix(root.canonicalize()?) else {
        bail!("{} leaves the folder, by a link", path.display())
    };
    Ok(inside.components().chain(joined.strip_prefix(existing)?.components()).collect())
}

/// Joins `path` to `root`, and fails if it leads outside. It need not exist yet.
pub fn join_inside(root: &Path, path: &str) -> Result<PathBuf> {
    resolve(root, path.as_ref())?;
    Ok(root.join(normalise(path.as_ref())?))
}

/// Whether a link in `folder`, which is relative to the root, points within the root. A `..` after a name is refused,
/// since that name may be a link itself.
pub(crate) fn points_inside(folder: &Path, link_target: &Path) -> bool {
    let parts: Vec<_> = link_target.components().filter(|part| *part != Component::CurDir).collect();
    let climbs = parts.iter().take_while(|part| **part == Component::ParentDir).count();
    climbs <= folder.components().count() && parts[climbs..].iter().all(|part| matches!(part, Component::Normal(_)))
}

/// A file or folder, and the name that it gets at the other end.
#[derive(Clone)]
pub struct FileToSend {
    pub(crate) entry: FileEntry,
    pub from: PathBuf,
}

impl FileToSend {
    pub fn new(from: &Path, to: String) -> Result<FileToSend> {
        let metadata = from.metadata().with_context(|| format!("cannot read {}", from.display()))?;
        ensure!(metadata.is_dir() || metadata.is_file(), "{} is neither a file nor a folder", from.display());
        let is_executable = files::is_executable(from);
        Ok(FileToSend {
            entry: FileEntry { path: to, is_directory: metadata.is_dir(), is_executable },
            from: from.into(),
        })
    }
}

/// Lists everything at and below `path` in `root`, except special files such as sockets.
pub fn list(root: &Path, path: &str) -> Result<Vec<FileToSend>> {
    let top = join_inside(root, path)?;
    let mut files = Vec::new();
    ensure!(top.exists(), "there is no {path}");
    let walk = walkdir::WalkDir::new(top).follow_links(true).sort_by_file_name().into_iter();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || entry.file_name() != RESERVED_FOLDER) {
        let entry = entry?;
        let name = relative_name(entry.path().strip_prefix(root)?)?;
        if entry.path_is_symlink() {
            join_inside(root, &name)?;
        }
        if entry.depth() == 0 || entry.file_type().is_dir() || entry.file_type().is_file() {
            files.push(FileToSend::new(entry.path(), name)?);
        }
        ensure!(files.len() <= MAX_FILES, "there are more than {MAX_FILES} files");
    }
    Ok(files)
}

/// A temporary file beside `path`, to be renamed to it once it is complete.
pub(crate) fn staging_file(path: &Path, mode: u32) -> std::io::Result<NamedTempFile> {
    let directory = path.parent().unwrap_or(Path::new("."));
    std::fs::create_dir_all(directory)?;
    files::temporary(mode).prefix(".warpstep-").tempfile_in(directory)
}

/// Writes one of the monitor's own files, whole or not at all. No other user may read it.
pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut file = staging_file(path, 0o600)?;
        std::io::Write::write_all(&mut file, bytes)?;
        file.persist(path).map(drop).map_err(std::io::Error::from)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

impl FileEntry {
    pub(crate) fn mode(&self) -> u32 {
        if self.is_executable { 0o777 } else { 0o666 }
    }
}
