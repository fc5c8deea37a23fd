//! Files' identities, modes and names.

pub use crate::own::files::*;
/// Unlike the standard library's, this gives a path that people and other programs can use on Windows too.
pub use dunce::canonicalize;
use std::path::{MAIN_SEPARATOR, Path};

/// Whether the system's usual file system takes `K.CU` for `k.cu`.
pub const IGNORES_CASE: bool = cfg!(any(windows, target_os = "macos"));

/// The folders of a home that hold settings and programs that start at login, although no dot begins their names.
pub const SETTINGS_FOLDERS: &[&str] = cfg_select! {
    windows => { &["AppData"] }
    target_os = "macos" => { &["Library"] }
    _ => { &[] }
};

/// Two stamps of one path differ if the file was written or replaced between them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileStamp {
    pub inode: u64,
    pub size: u64,
    /// The time of the last write, in seconds and nanoseconds since 1970. Tools such as `cp -p` set it back.
    pub modified: (i64, i64),
    /// The time of the last change to the file or its attributes, which such tools leave alone.
    pub changed: (i64, i64),
}

pub struct FileStatus {
    /// The file system. Its number may change when the machine restarts.
    pub device: u64,
    pub stamp: FileStamp,
}

impl FileStamp {
    /// Follows symbolic links. Returns `None` if the file cannot be reached.
    pub fn of(path: &Path) -> Option<FileStamp> {
        FileStatus::of(path, true).ok().map(|status| status.stamp)
    }
}

impl FileStatus {
    /// This is the same for all names of one file.
    pub fn identity(&self) -> (u64, u64) {
        (self.device, self.stamp.inode)
    }
}

/// Writes a path as Linux reads it. A drive letter stays, as in `C:/work/k.cu`.
pub fn with_slashes(path: &Path) -> String {
    path.to_string_lossy().replace(MAIN_SEPARATOR, "/")
}
