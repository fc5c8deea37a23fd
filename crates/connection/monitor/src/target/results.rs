//! Sends the host what a job has changed in its folder. No process of the job is left, so the folder holds still.

use super::Link;
use super::folders::{Node, Snapshot};
use crate::protocol::{Change, MAX_FILES, MAX_PIECE, Packed, ToHost, Wanted};
use crate::{TICK, tree};
use anyhow::{Context, Result, bail, ensure};
use indicatif::DecimalBytes;
use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError};

/// Returns the paths that the host has taken. `answers` brings its list of the others.
pub fn send(
    link: &Link,
    work: &Path,
    baseline: &Snapshot,
    wanted: &Wanted,
    answers: &Receiver<Vec<u32>>,
) -> Result<HashSet<PathBuf>> {
    link.send(ToHost::Returning)?;
    let withhold = |name: &Path, why: String| link.send(ToHost::Withheld(name.into(), why));
    let now = Snapshot::take(work);
    let mut wanted = wanted.clone();
    for name in wanted.fetches.clone() {
        // An output that is absent is no error, since the job has said why. A fetched link needs what it points to.
        if work.join(&name).symlink_metadata().is_err() {
            withhold(name.as_ref(), format!("there is no {name}"))?;
        } else if let Ok(real) = tree::resolve(work, name.as_ref()).and_then(|real| tree::plain(&real)) {
            wanted.fetches.push(real);
        }
    }

    let changed = now.0.iter().filter(|&(name, &node)| node != Node::Special && !baseline.has(name, node));
    let chosen = choose(changed.map(|(name, &node)| (name.as_path(), node)).collect(), &wanted, withhold)?;
    let mut sent = Vec::new();
    for (name, node) in chosen {
        match describe(work, name, node) {
            Ok((change, contents)) => {
                link.send(ToHost::Change(name.into(), change))?;
                contents.map(|contents| send_contents(link, contents)).transpose()?;
                sent.push(name);
            }
            Err(error) => withhold(name, format!("{error:#}"))?,
        }
    }
    let removed: Vec<_> = baseline.0.keys().rev().filter(|name| !now.0.contains_key(*name)).collect();
    for name in &removed {
        link.send(ToHost::Change(name.into(), Change::Removal))?;
    }
    if sent.is_empty() {
        return Ok(HashSet::new());
    }

    link.send(ToHost::Returned)?;
    let declined: HashSet<u32> = loop {
        match answers.recv_timeout(TICK) {
            Ok(numbers) => break numbers.into_iter().collect(),
            Err(RecvTimeoutError::Timeout) if link.why_closed().is_none() => {}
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
    mut changed: Vec<(&'a Path, Node)>,
    wanted: &Wanted,
    withhold: impl Fn(&Path, String) -> Result<()>,
) -> Result<Vec<(&'a Path, Node)>> {
    let cost = |name: &Path, node: Node| match node {
        Node::File(stamp) if !wanted.names(name) => stamp.size,
        _ => 0,
    };
    changed.sort_by_cached_key(|&(name, node)| (!wanted.names(name), cost(name, node)));
    let mut room = wanted.limit;
    let mut chosen = Vec::new();
    for (name, node) in changed {
        let size = cost(name, node);
        if chosen.len() == MAX_FILES {
            withhold(name, format!("{} is past the limit of {MAX_FILES} files", name.display()))?;
        } else if size > room {
            let [size, limit] = [size, wanted.limit].map(DecimalBytes);
            withhold(name, format!("{} ({size}) is past the --fetch-limit of {limit}", name.display()))?;
        } else {
            room -= size;
            chosen.push((name, node));
        }
    }
    chosen.sort_by_key(|&(name, _)| name);
    Ok(chosen)
}

/// The change for a path, and a file's contents. The error names the path.
fn describe(work: &Path, name: &Path, node: Node) -> Result<(Change, Option<std::io::Take<File>>)> {
    let path = work.join(name);
    let cannot_read = || format!("{} cannot be read", name.display());
    match node {
        Node::Folder => Ok((Change::Folder, None)),
        Node::File(stamp) => {
            let file = File::open(path).with_context(cannot_read)?;
            Ok((Change::File { size: stamp.size, mode: file.metadata()?.mode() }, Some(file.take(stamp.size))))
        }
        Node::Link => {
            let folder = name.parent().unwrap_or(name);
            let mut contents = path.read_link().with_context(cannot_read)?;
            // The folder has another path on the host.
            if let Ok(inside) = contents.strip_prefix(work) {
                contents = folder.iter().map(|_| "..").chain(["."]).collect::<PathBuf>().join(inside);
            }
            ensure!(tree::points_inside(folder, &contents), "{} leaves the folder, by a link", name.display());
            Ok((Change::Link(contents.into()), None))
        }
        Node::Special | Node::Unreadable => bail!(cannot_read()),
    }
}

fn send_contents(link: &Link, mut contents: std::io::Take<File>) -> Result<()> {
    while contents.limit() > 0 {
        let mut bytes = vec![0; contents.limit().min(MAX_PIECE as u64) as usize];
        contents.read_exact(&mut bytes)?;
        link.send(ToHost::Contents(Packed::new(&bytes)?))?;
    }
    Ok(())
}
