//! Paths that stay within a folder. Both ends apply these rules to all that they send and receive.
//!
//! On the way to the target, a link that stays within the folder stands for what it points to. On the way back, it
//! stays a link. Any other link is refused.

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
pub(crate) fn normal(path: &Path) -> Result<PathBuf> {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => normal.push(name),
            Component::CurDir => {}
            _ => bail!("{} leaves the folder", path.display()),
        }
    }
    Ok(normal)
}

/// A relative path without `.` or `..`, as text.
pub fn plain(path: &Path) -> Result<String> {
    let name = normal(path)?.into_os_string().into_string();
    name.ok().with_context(|| format!("the name {} is not UTF-8", path.display()))
}

/// Where a path in `root` leads once its links are followed, relative to `root`. It need not exist yet.
pub(crate) fn resolve(root: &Path, path: &Path) -> Result<PathBuf> {
    let whole = root.join(normal(path)?);
    let existing = whole.ancestors().find(|part| part.symlink_metadata().is_ok()).unwrap_or(root);
    let real = existing.canonicalize().with_context(|| format!("cannot follow {}", path.display()))?;
    let Ok(inside) = real.strip_prefix(root.canonicalize()?) else {
        bail!("{} leaves the folder, by a link", path.display())
    };
    Ok(inside.components().chain(whole.strip_prefix(existing)?.components()).collect())
}

/// Where that path is in `root`, whether or not it exists yet.
pub fn within(root: &Path, path: &str) -> Result<PathBuf> {
    resolve(root, path.as_ref())?;
    Ok(root.join(normal(path.as_ref())?))
}

/// Whether a link in `folder`, which is relative to the root, points within the root. A `..` after a name is refused,
/// since that name may be a link itself.
pub(crate) fn points_inside(folder: &Path, contents: &Path) -> bool {
    let parts: Vec<_> = contents.components().filter(|part| *part != Component::CurDir).collect();
    let climbs = parts.iter().take_while(|part| **part == Component::ParentDir).count();
    climbs <= folder.components().count() && parts[climbs..].iter().all(|part| matches!(part, Component::Normal(_)))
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
    let top = within(root, path)?;
    let mut parcels = Vec::new();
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

/// For the monitor's own files, which nobody else may read.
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
