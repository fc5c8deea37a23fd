//! Sends the client what a job has changed in its folder. No process of the job is left, so nothing changes meanwhile.

use super::ServerLink;
use super::listing::{FolderListing, ListedKind};
use crate::protocol::{CompressedChunk, FileChange, MAX_CHUNK_BYTES, MAX_FILES, ServerMessage, WantedFiles};
use crate::{POLL_INTERVAL, paths};
use anyhow::{Context, Result, bail, ensure};
use indicatif::DecimalBytes;
use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError};

/// Returns the paths that the client has accepted. Its list of declined changes arrives on `answers`.
pub fn send(
    link: &ServerLink,
    work: &Path,
    baseline: &FolderListing,
    wanted: &WantedFiles,
    answers: &Receiver<Vec<u32>>,
) -> Result<HashSet<PathBuf>> {
    link.send(ServerMessage::Returning)?;
    let withhold = |name: &Path, why: String| link.send(ServerMessage::Withheld(crate::SentText(name.into()), why));
    let current = FolderListing::take(work);
    let mut wanted = wanted.clone();
    for name in wanted.fetches.clone() {
        // A missing output is no error, since the job has said why. A fetched link also needs what it points to.
        if work.join(&name).symlink_metadata().is_err() {
            withhold(name.as_ref(), format!("there is no {name}"))?;
        } else if let Ok(real) = paths::resolve(work, name.as_ref()).and_then(|real| paths::relative_name(&real)) {
            wanted.fetches.push(real);
        }
    }

    let changed = current.0.iter().filter(|&(name, &kind)| kind != ListedKind::Special && !baseline.has(name, kind));
    let changed = changed.filter(|(name, _)| !name.starts_with(paths::BUILD_FOLDER));
    let chosen = choose(changed.map(|(name, &kind)| (name.as_path(), kind)).collect(), &wanted, withhold)?;
    let mut sent = Vec::new();
    for (name, kind) in chosen {
        match describe(work, name, kind) {
            Ok((change, contents)) => {
                link.send(ServerMessage::Change(crate::SentText(name.into()), change))?;
                contents.map(|contents| send_contents(link, contents)).transpose()?;
                sent.push(name);
            }
            Err(error) => withhold(name, format!("{error:#}"))?,
        }
    }
    let removed: Vec<_> = baseline.0.keys().rev().filter(|name| !current.0.contains_key(*name)).collect();
    for name in &removed {
        link.send(ServerMessage::Change(crate::SentText(name.into()), FileChange::Removal))?;
    }
    if sent.is_empty() {
        return Ok(HashSet::new());
    }

    link.send(ServerMessage::Returned)?;
    let declined: HashSet<u32> = loop {
        match answers.recv_timeout(POLL_INTERVAL) {
            Ok(numbers) => break numbers.into_iter().collect(),
            Err(RecvTimeoutError::Timeout) if link.close_reason().is_none() => {}
            Err(_) => bail!("the host has left"),
        }
    };
    Ok(sent
        .into_iter()
        .zip(0..)
        .filter(|(_, number)| !declined.contains(number))
        .map(|(name, _)| name.into())
        .collect())
}

/// Takes what was asked for by name, and then the smallest files, up to the limits. The result is sorted by path.
fn choose<'a>(
    mut changed: Vec<(&'a Path, ListedKind)>,
    wanted: &WantedFiles,
    withhold: impl Fn(&Path, String) -> Result<()>,
) -> Result<Vec<(&'a Path, ListedKind)>> {
    let cost = |name: &Path, kind: ListedKind| match kind {
        ListedKind::File(stamp) if !wanted.is_named(name) => stamp.size,
        _ => 0,
    };
    changed.sort_by_cached_key(|&(name, kind)| (!wanted.is_named(name), cost(name, kind)));
    let mut bytes_left = wanted.limit;
    let mut chosen = Vec::new();
    for (name, kind) in changed {
        let size = cost(name, kind);
        if chosen.len() == MAX_FILES {
            withhold(name, format!("{} is past the limit of {MAX_FILES} files", name.display()))?;
        } else if size > bytes_left {
            let [size, limit] = [size, wanted.limit].map(DecimalBytes);
            withhold(name, format!("{} ({size}) is past the --fetch-limit of {limit}", name.display()))?;
        } else {
            bytes_left -= size;
            chosen.push((name, kind));
        }
    }
    chosen.sort_by_key(|&(name, _)| name);
    Ok(chosen)
}

/// The change for a path, and a file's contents. The error names the path.
fn describe(work: &Path, name: &Path, kind: ListedKind) -> Result<(FileChange, Option<std::io::Take<File>>)> {
    let path = work.join(name);
    let cannot_read = || format!("{} cannot be read", name.display());
    match kind {
        ListedKind::Folder => Ok((FileChange::Folder, None)),
        ListedKind::File(stamp) => {
            let file = File::open(path).with_context(cannot_read)?;
            Ok((FileChange::File { size: stamp.size, mode: file.metadata()?.mode() }, Some(file.take(stamp.size))))
        }
        ListedKind::Symlink => {
            let folder = name.parent().unwrap_or(name);
            let mut contents = path.read_link().with_context(cannot_read)?;
            // An absolute link is made relative, since the folder has another path on the client.
            if let Ok(inside) = contents.strip_prefix(work) {
                contents = folder.iter().map(|_| "..").chain(["."]).collect::<PathBuf>().join(inside);
            }
            ensure!(paths::points_inside(folder, &contents), "{} leaves the folder, by a link", name.display());
            Ok((FileChange::Symlink(crate::SentText(contents.into())), None))
        }
        ListedKind::Special | ListedKind::Unreadable => bail!(cannot_read()),
    }
}

fn send_contents(link: &ServerLink, mut contents: std::io::Take<File>) -> Result<()> {
    while contents.limit() > 0 {
        let mut bytes = vec![0; contents.limit().min(MAX_CHUNK_BYTES as u64) as usize];
        contents.read_exact(&mut bytes)?;
        link.send(ServerMessage::Contents(CompressedChunk::new(&bytes)?))?;
    }
    Ok(())
}
