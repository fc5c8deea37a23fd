//! Files on Linux and macOS.

use crate::files::{FileStamp, FileStatus};
use std::ffi::{OsStr, OsString};
use std::fs::{DirBuilder, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};
pub use std::os::unix::fs::{FileExt, symlink};
use std::path::Path;

impl From<&Metadata> for FileStamp {
    fn from(file: &Metadata) -> FileStamp {
        FileStamp {
            inode: file.ino(),
            size: file.size(),
            modified: (file.mtime(), file.mtime_nsec()),
            changed: (file.ctime(), file.ctime_nsec()),
        }
    }
}

fn status(file: Metadata) -> FileStatus {
    FileStatus { device: file.dev(), stamp: FileStamp::from(&file) }
}

impl FileStatus {
    pub fn of_open(file: &File) -> io::Result<FileStatus> {
        file.metadata().map(status)
    }

    pub fn of(path: &Path, follows_link: bool) -> io::Result<FileStatus> {
        if follows_link { path.metadata() } else { path.symlink_metadata() }.map(status)
    }
}

/// The bits of `chmod`.
pub fn mode(file: &Metadata) -> u32 {
    file.mode() & 0o777
}

/// Some file systems have no modes, which is no reason to lose a file.
pub fn try_set_mode(file: &File, mode: u32) {
    let _ = file.set_permissions(PermissionsExt::from_mode(mode));
}

/// Only root may give a file away, but others may still keep its group.
pub fn try_copy_owner(file: &File, old: &Metadata) {
    let _ = fchown(file, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(file, None, Some(old.gid())));
}

/// Whether a Linux target should be able to run a copy of the file.
pub fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| mode(&file) & 0o100 != 0)
}

pub fn check_writable(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?)
}

/// Makes temporary files or folders with this mode, less the umask.
pub fn temporary<'a>(mode: u32) -> tempfile::Builder<'a, 'a> {
    let mut builder = tempfile::Builder::new();
    builder.permissions(PermissionsExt::from_mode(mode));
    builder
}

/// Makes a folder and its parents, which other users cannot enter.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Whether a name from Linux means just one ordinary file here.
pub fn is_plain_name(_: &OsStr) -> bool {
    true
}

/// The opposite of [`OsStr::as_encoded_bytes`], for bytes from any system.
pub fn text_from_bytes(bytes: &[u8]) -> OsString {
    OsStr::from_bytes(bytes).into()
}
