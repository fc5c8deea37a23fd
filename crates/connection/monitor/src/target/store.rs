//! Files on the target. Each person has a cache of pieces, named by their hash, from which a session's folder is made.

use super::Link;
use crate::protocol::{BATCH, Entry, MAX_FILES, MAX_PIECE, MIN_PIECE, Order, Outlets, Piece, ToHost, ToTarget};
use crate::tree::{self, write_whole};
use anyhow::{Context, Result, bail, ensure};
use indicatif::DecimalBytes;
use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// What the smallest file takes on disk.
const PAGE: u64 = 4096;
const MAX_PATH: usize = 4096;
/// Another session may trim the cache between our looking and our reading.
const ROUNDS: usize = 3;

fn files_in(folder: &Path) -> impl Iterator<Item = (PathBuf, Metadata)> {
    let all = walkdir::WalkDir::new(folder).into_iter().flatten();
    all.filter_map(|found| found.metadata().ok().map(|metadata| (found.into_path(), metadata)))
}

pub fn disk_use(folder: &Path) -> u64 {
    files_in(folder).map(|(_, found)| found.blocks() * 512).sum()
}

pub fn too_much(limit: u64) -> String {
    format!("the sessions' files pass the monitor's limit of {}, which its --disk sets", DecimalBytes(limit))
}

#[derive(Default)]
pub struct Manifest {
    files: Vec<(Entry, Vec<Piece>)>,
    pub bytes: u64,
}

impl Manifest {
    pub fn receive(link: &Link, limit: u64) -> Result<(Manifest, Order, Outlets)> {
        let mut manifest = Manifest::default();
        loop {
            match (link.receive()?, manifest.files.last_mut()) {
                (ToTarget::Order(order, outlets), _) => return Ok((manifest, *order, outlets)),
                (ToTarget::Entry(entry), _) => {
                    ensure!(entry.path.len() < MAX_PATH, "a path is longer than {MAX_PATH} bytes");
                    tree::plain(entry.path.as_ref())?;
                    manifest.files.push((entry, Vec::new()));
                    manifest.bytes += PAGE;
                }
                (ToTarget::Pieces(more), Some((_, pieces))) => {
                    for piece in more {
                        let follows_whole = pieces.last().is_none_or(|last| last.size as usize >= MIN_PIECE);
                        ensure!(
                            follows_whole && piece.size as usize <= MAX_PIECE,
                            "a piece has a size that none can have"
                        );
                        manifest.bytes += u64::from(piece.size);
                        pieces.push(piece);
                    }
                }
                _ => bail!("the host is out of step"),
            }
            ensure!(manifest.files.len() <= MAX_FILES, "there are more than {MAX_FILES} files");
            ensure!(manifest.bytes <= limit, too_much(limit));
        }
    }

    /// Forgets the files that are in the folder already, so that none is replaced.
    pub fn leave_out_existing(&mut self, work: &Path) {
        self.files.retain(|(entry, _)| work.join(&entry.path).symlink_metadata().is_err());
    }

    /// `caches` holds everyone's.
    pub fn place(&self, link: &Link, caches: &Path, person: &str, work: &Path, limit: u64) -> Result<()> {
        let cache = caches.join(person);
        let path_of = |piece: &Piece| cache.join(blake3::Hash::from(piece.hash).to_string());
        for _ in 0..ROUNDS {
            let mut seen = HashSet::new();
            let all = self.files.iter().flat_map(|(_, pieces)| pieces);
            // Its time says when it was last used.
            let is_here =
                |piece| File::open(path_of(piece)).and_then(|file| file.set_modified(SystemTime::now())).is_ok();
            let missing: Vec<_> = all.zip(0..).filter(|&(piece, _)| seen.insert(piece) && !is_here(piece)).collect();
            if !missing.is_empty() {
                trim(caches, limit.saturating_sub(missing.iter().map(|(piece, _)| PAGE.max(piece.size.into())).sum()));
            }
            for (batch, number) in missing.chunks(BATCH).zip(1..) {
                let pieces = batch.iter().map(|&(_, index)| index).collect();
                link.send(ToHost::Missing { pieces, is_last: number * BATCH >= missing.len() })?;
            }
            for (piece, _) in missing {
                let ToTarget::Contents(packed) = link.receive()? else { bail!("the host is out of step") };
                let bytes = packed.unpack()?;
                ensure!(Piece::of(&bytes) == *piece, "a piece is not what its hash says");
                write_whole(&path_of(piece), &bytes)?;
            }
            if self.assemble(work, path_of)? {
                return Ok(());
            }
        }
        bail!("the cache keeps losing files; it may be too small for so many sessions")
    }

    /// False if a piece is gone or damaged.
    fn assemble(&self, work: &Path, path_of: impl Fn(&Piece) -> PathBuf) -> Result<bool> {
        let mut is_whole = true;
        for (entry, pieces) in &self.files {
            let path = tree::within(work, &entry.path)?;
            let context = || format!("cannot write {}", entry.path);
            if entry.is_directory {
                fs::create_dir_all(path).with_context(context)?;
                continue;
            }
            let mut file = tree::staging(&path, entry.mode()).with_context(context)?;
            for piece in pieces {
                match fs::read(path_of(piece)) {
                    Ok(bytes) if Piece::of(&bytes) == *piece => file.write_all(&bytes).with_context(context)?,
                    _ => (is_whole, _) = (false, fs::remove_file(path_of(piece))),
                }
            }
            if is_whole {
                // A little in the past, since a write in the same tick of the clock would not show.
                file.as_file().set_modified(SystemTime::now() - std::time::Duration::from_secs(2))?;
                file.persist(&path).with_context(context)?;
            }
        }
        Ok(is_whole)
    }
}

/// Removes the pieces that have gone unused for longest.
fn trim(caches: &Path, limit: u64) {
    let mut pieces: Vec<_> = files_in(caches).filter(|(_, found)| found.is_file()).collect();
    pieces.sort_by_key(|(_, found)| std::cmp::Reverse(found.modified().ok()));
    let mut total = 0;
    for (path, found) in pieces {
        total += found.len().max(PAGE);
        if total > limit {
            let _ = fs::remove_file(path);
        }
    }
}
