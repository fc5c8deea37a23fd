//! Lists a job's folder. Comparing two listings shows which files the job has written or removed.

use crate::paths::write_atomically;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use warpstep_user_files::FileStamp;

/// How a [`FileStamp`] is stored in a session's baseline. A newer monitor may read that, so the order of fields must stay.
#[derive(Serialize, Deserialize)]
#[serde(remote = "FileStamp")]
struct StoredStamp {
    size: u64,
    inode: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

/// What is at a path. Baselines store this by the position of its variant.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum ListedKind {
    Folder,
    File(#[serde(with = "StoredStamp")] FileStamp),
    Symlink,
    /// A socket or a pipe, which holds no data.
    Special,
    /// The entry's metadata, or the folder's contents, could not be read.
    Unreadable,
}

impl ListedKind {
    fn of(metadata: &Metadata) -> ListedKind {
        if metadata.is_dir() {
            ListedKind::Folder
        } else if metadata.is_file() {
            ListedKind::File(metadata.into())
        } else if metadata.is_symlink() {
            ListedKind::Symlink
        } else {
            ListedKind::Special
        }
    }
}

/// All paths below a folder, relative to it. A folder comes before what it holds.
#[derive(Default, Serialize, Deserialize)]
pub struct FolderListing(pub BTreeMap<PathBuf, ListedKind>);

impl FolderListing {
    /// Follows no link. Folders whose permissions a program has removed get them back, so that their files can be read
    /// and removed.
    pub fn take(root: &Path) -> FolderListing {
        let mut kinds = BTreeMap::new();
        let mut pending = vec![PathBuf::new()];
        while let Some(folder) = pending.pop() {
            let path = root.join(&folder);
            if let Ok(metadata) = path.metadata()
                && metadata.mode() & 0o700 != 0o700
            {
                let _ = fs::set_permissions(&path, PermissionsExt::from_mode(metadata.mode() | 0o700));
            }
            let Ok(entries) = path.read_dir() else {
                kinds.entry(folder).and_modify(|kind| *kind = ListedKind::Unreadable);
                continue;
            };
            for entry in entries.flatten() {
                let name = folder.join(entry.file_name());
                let kind = entry.metadata().map_or(ListedKind::Unreadable, |metadata| ListedKind::of(&metadata));
                if kind == ListedKind::Folder {
                    pending.push(name.clone());
                }
                kinds.insert(name, kind);
            }
        }
        FolderListing(kinds)
    }

    pub fn without(mut self, earlier: &FolderListing) -> FolderListing {
        self.0.retain(|path, _| !earlier.0.contains_key(path));
        self
    }

    /// Whether the path is listed, and is unchanged.
    pub fn has(&self, path: &Path, kind: ListedKind) -> bool {
        self.0.get(path) == Some(&kind)
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        write_atomically(path, &postcard::to_stdvec(self)?)
    }

    pub fn load(path: &Path) -> Option<FolderListing> {
        postcard::from_bytes(&fs::read(path).ok()?).ok()
    }

    /// Removes from `root` what the client has too: files that are unchanged since this listing, and those that were
    /// delivered. Empty folders are removed as well. Returns whether anything is left.
    pub fn prune(&self, root: &Path, was_delivered: impl Fn(&Path) -> bool) -> bool {
        for (name, kind) in FolderListing::take(root).0.into_iter().rev() {
            if kind == ListedKind::Folder {
                let _ = fs::remove_dir(root.join(name));
            } else if kind == ListedKind::Special
                || self.has(&name, kind)
                || was_delivered(&name)
                || name.starts_with(crate::paths::BUILD_FOLDER)
            {
                let _ = fs::remove_file(root.join(name));
            }
        }
        let _ = fs::remove_dir(root);
        root.exists()
    }
}

/// Removes a folder with all that it holds, even what a program has made read-only.
pub fn remove(folder: &Path) {
    if fs::remove_dir_all(folder).is_err() {
        FolderListing::default().prune(folder, |_| true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_baseline_keeps_its_stored_layout() {
        // In postcard: one entry, its name, variant 1, the size, the inode, and four zigzagged numbers.
        let stored = [1, 1, b'a', 1, 7, 8, 2, 4, 6, 8];
        let listing: FolderListing = postcard::from_bytes(&stored).unwrap();
        let stamp = FileStamp { size: 7, inode: 8, modified: (1, 2), changed: (3, 4) };
        assert!(listing.has("a".as_ref(), ListedKind::File(stamp)));
        assert_eq!(postcard::to_stdvec(&listing).unwrap(), stored);
    }
}
