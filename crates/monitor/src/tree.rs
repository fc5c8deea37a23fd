//! Paths that stay within a folder. Both ends apply these rules to all that they send and receive.
//!
//! A link never travels: one that stays within the folder stands for what it points to, and any other is refused.

use crate::protocol::{Entry, MAX_FILES};
use anyhow::{Context, Result, bail, ensure};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use tempfile::NamedTempFile;

/// In a session's folder, for what has no place among the user's files.
pub const OURS: &str = ".warpstep";
/// In [`OURS`], and searched first.
pub const LIBRARIES: &str = ".warpstep/lib";

/// A relative path without `.` or `..`. The folder itself is empty.
pub fn plain(path: &Path) -> Result<String> {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => plain.push(name),
            Component::CurDir => {}
            _ => bail!("{} leaves the folder", path.display()),
        }
    }
    plain.into_os_string().into_string().ok().with_context(|| format!("the name {} is not UTF-8", path.display()))
}

/// Where that path is in `root`, whether or not it exists yet.
pub fn within(root: &Path, path: &str) -> Result<PathBuf> {
    let whole = root.join(plain(path.as_ref())?);
    let existing = whole.ancestors().find(|part| part.symlink_metadata().is_ok()).unwrap_or(root);
    let real = existing.canonicalize().with_context(|| format!("cannot follow {path}"))?;
    ensure!(real.starts_with(root.canonicalize()?), "{path} leaves the folder, by a link");
    Ok(whole)
}

/// A file or folder, and the name that it gets at the other end.
#[derive(Clone)]
pub struct Parcel {
    pub(crate) entry: Entry,
    pub from: PathBuf,
}

impl Parcel {
    pub fn new(from: &Path, to: String) -> Result<Parcel> {
        let found = from.metadata().with_context(|| format!("cannot read {}", from.display()))?;
        ensure!(found.is_dir() || found.is_file(), "{} is neither a file nor a folder", from.display());
        let is_executable = found.permissions().mode() & 0o100 != 0;
        Ok(Parcel { entry: Entry { path: to, is_directory: found.is_dir(), is_executable }, from: from.into() })
    }
}

/// All that is at `path` in `root`, but for sockets and the like.
pub fn list(root: &Path, path: &str) -> Result<Vec<Parcel>> {
    let (top, mut parcels) = (within(root, path)?, Vec::new());
    ensure!(top.exists(), "there is no {path}");
    let walk = walkdir::WalkDir::new(top).follow_links(true).sort_by_file_name().into_iter();
    for found in walk.filter_entry(|found| found.depth() == 0 || found.file_name() != OURS) {
        let found = found?;
        let name = plain(found.path().strip_prefix(root)?)?;
        if found.path_is_symlink() {
            within(root, &name)?;
        }
        if found.depth() == 0 || found.file_type().is_dir() || found.file_type().is_file() {
            parcels.push(Parcel::new(found.path(), name)?);
        }
        ensure!(parcels.len() <= MAX_FILES, "there are more than {MAX_FILES} files");
    }
    Ok(parcels)
}

/// For the contents of `path`, which appears whole or not at all.
pub(crate) fn staging(path: &Path, mode: u32) -> std::io::Result<NamedTempFile> {
    let directory = path.parent().unwrap_or(Path::new("."));
    std::fs::create_dir_all(directory)?;
    tempfile::Builder::new().prefix(".warpstep-").permissions(PermissionsExt::from_mode(mode)).tempfile_in(directory)
}

pub(crate) fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut file = staging(path, 0o600)?;
        std::io::Write::write_all(&mut file, bytes)?;
        file.persist(path).map(drop).map_err(std::io::Error::from)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

impl Entry {
    pub(crate) fn mode(&self) -> u32 {
        if self.is_executable { 0o777 } else { 0o666 }
    }
}
