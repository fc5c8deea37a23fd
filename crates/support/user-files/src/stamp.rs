//! Tells whether a file has changed, without reading it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Two stamps of one path differ if the file was written or replaced between them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileStamp {
    pub inode: u64,
    pub size: u64,
    /// The time of the last write, in seconds and nanoseconds. Tools such as `cp -p` set it back.
    pub modified: (i64, i64),
    /// The time of the last change to the inode, which no tool can set back.
    pub changed: (i64, i64),
}

impl FileStamp {
    /// Follows symbolic links. Returns `None` if the file cannot be reached.
    pub fn of(path: &Path) -> Option<FileStamp> {
        path.metadata().ok().as_ref().map(FileStamp::from)
    }
}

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
