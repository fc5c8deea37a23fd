//! What is in a job's folder, and which of it the job has written.

use crate::tree::write_whole;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Differs after any write to a file.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    inode: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Node {
    Folder,
    File(Stamp),
    Link,
    /// A socket or a pipe, which holds no data.
    Special,
    /// What it is, or what it holds, could not be found out.
    Unreadable,
}

impl Node {
    fn of(found: &Metadata) -> Node {
        if found.is_dir() {
            Node::Folder
        } else if found.is_file() {
            Node::File(Stamp {
                size: found.len(),
                inode: found.ino(),
                modified: (found.mtime(), found.mtime_nsec()),
                changed: (found.ctime(), found.ctime_nsec()),
            })
        } else if found.is_symlink() {
            Node::Link
        } else {
            Node::Special
        }
    }
}

/// All paths below a folder, relative to it. A folder comes before what it holds.
#[derive(Default, Serialize, Deserialize)]
pub struct Snapshot(pub BTreeMap<PathBuf, Node>);

impl Snapshot {
    /// Follows no link. Folders that a program has locked are unlocked, so that their files can be read and removed.
    pub fn take(root: &Path) -> Snapshot {
        let mut nodes = BTreeMap::new();
        let mut pending = vec![PathBuf::new()];
        while let Some(folder) = pending.pop() {
            let path = root.join(&folder);
            if let Ok(found) = path.metadata()
                && found.mode() & 0o700 != 0o700
            {
                let _ = fs::set_permissions(&path, PermissionsExt::from_mode(found.mode() | 0o700));
            }
            let Ok(entries) = path.read_dir() else {
                nodes.entry(folder).and_modify(|node| *node = Node::Unreadable);
                continue;
            };
            for entry in entries.flatten() {
                let name = folder.join(entry.file_name());
                let node = entry.metadata().map_or(Node::Unreadable, |found| Node::of(&found));
                if node == Node::Folder {
                    pending.push(name.clone());
                }
                nodes.insert(name, node);
            }
        }
        Snapshot(nodes)
    }

    pub fn without(mut self, earlier: &Snapshot) -> Snapshot {
        self.0.retain(|path, _| !earlier.0.contains_key(path));
        self
    }

    pub fn has(&self, path: &Path, node: Node) -> bool {
        self.0.get(path) == Some(&node)
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        write_whole(path, &postcard::to_stdvec(self)?)
    }

    pub fn load(path: &Path) -> Option<Snapshot> {
        postcard::from_bytes(&fs::read(path).ok()?).ok()
    }

    /// Removes from `root` what the host has too: the files that are as in this snapshot, and those that were delivered.
    /// Empty folders go as well. Returns whether anything is left.
    pub fn prune(&self, root: &Path, was_delivered: impl Fn(&Path) -> bool) -> bool {
        for (name, node) in Snapshot::take(root).0.into_iter().rev() {
            if node == Node::Folder {
                let _ = fs::remove_dir(root.join(name));
            } else if node == Node::Special || self.has(&name, node) || was_delivered(&name) {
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
        Snapshot::default().prune(folder, |_| true);
    }
}
