//! Receives a job's files. Each user has a cache of chunks, named by their hashes, from which a job's folder is
//! assembled. So only the chunks that have changed since an earlier run cross the network.

use super::ServerLink;
use crate::paths::{self, write_atomically};
use crate::protocol::{
    CHUNKS_PER_MESSAGE, ClientMessage, FileChunk, FileEntry, JobSpec, MAX_CHUNK_BYTES, MAX_FILES, MIN_CHUNK_BYTES,
    OutputLayout, ServerMessage,
};
use anyhow::{Context, Result, bail, ensure};
use indicatif::DecimalBytes;
use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// What the smallest file takes on disk.
const MIN_FILE_BYTES: u64 = 4096;
const MAX_PATH: usize = 4096;
/// Several attempts may be needed, since another session can evict a chunk between the check for it and the read.
const MAX_ATTEMPTS: usize = 3;

fn files_in(folder: &Path) -> impl Iterator<Item = (PathBuf, Metadata)> {
    let all = walkdir::WalkDir::new(folder).into_iter().flatten();
    all.filter_map(|entry| entry.metadata().ok().map(|metadata| (entry.into_path(), metadata)))
}

pub fn disk_use(folder: &Path) -> u64 {
    files_in(folder).map(|(_, metadata)| metadata.blocks() * 512).sum()
}

pub fn disk_limit_message(limit: u64) -> String {
    format!("the sessions' files pass the monitor's limit of {}, which its --disk sets", DecimalBytes(limit))
}

/// The files that a client wants in the job's folder, each with its chunks.
#[derive(Default)]
pub struct FileManifest {
    files: Vec<(FileEntry, Vec<FileChunk>)>,
    pub bytes: u64,
}

impl FileManifest {
    pub fn receive(link: &ServerLink, limit: u64) -> Result<(FileManifest, JobSpec, OutputLayout)> {
        let mut manifest = FileManifest::default();
        loop {
            match (link.receive()?, manifest.files.last_mut()) {
                (ClientMessage::Start(spec, output_layout), _) => return Ok((manifest, *spec, output_layout)),
                (ClientMessage::Entry(entry), _) => {
                    ensure!(entry.path.len() < MAX_PATH, "a path is longer than {MAX_PATH} bytes");
                    paths::relative_name(entry.path.as_ref())?;
                    manifest.files.push((entry, Vec::new()));
                    manifest.bytes += MIN_FILE_BYTES;
                }
                (ClientMessage::Chunks(more), Some((_, chunks))) => {
                    for chunk in more {
                        let follows_full_chunk = chunks.last().is_none_or(|last| last.size as usize >= MIN_CHUNK_BYTES);
                        ensure!(
                            follows_full_chunk && chunk.size as usize <= MAX_CHUNK_BYTES,
                            "a piece has a size that none can have"
                        );
                        manifest.bytes += u64::from(chunk.size);
                        chunks.push(chunk);
                    }
                }
                _ => bail!("the host is out of step"),
            }
            ensure!(manifest.files.len() <= MAX_FILES, "there are more than {MAX_FILES} files");
            ensure!(manifest.bytes <= limit, disk_limit_message(limit));
        }
    }

    /// Forgets the files that are in the folder already, so that none is replaced.
    pub fn leave_out_existing(&mut self, work: &Path) {
        self.files.retain(|(entry, _)| work.join(&entry.path).symlink_metadata().is_err());
    }

    /// Fetches the chunks that the cache lacks, and writes the files into `work`. `caches` holds every user's cache.
    pub fn fetch_and_assemble(
        &self,
        link: &ServerLink,
        caches: &Path,
        user: &str,
        work: &Path,
        limit: u64,
    ) -> Result<()> {
        let cache = caches.join(user);
        let path_of = |chunk: &FileChunk| cache.join(blake3::Hash::from(chunk.hash).to_string());
        for _ in 0..MAX_ATTEMPTS {
            let mut seen = HashSet::new();
            let all = self.files.iter().flat_map(|(_, chunks)| chunks);
            // A chunk's modification time records when it was last used.
            let is_cached =
                |chunk| File::open(path_of(chunk)).and_then(|file| file.set_modified(SystemTime::now())).is_ok();
            let missing: Vec<_> = all.zip(0..).filter(|&(chunk, _)| seen.insert(chunk) && !is_cached(chunk)).collect();
            if !missing.is_empty() {
                evict(
                    caches,
                    limit.saturating_sub(missing.iter().map(|(chunk, _)| MIN_FILE_BYTES.max(chunk.size.into())).sum()),
                );
            }
            for (batch, number) in missing.chunks(CHUNKS_PER_MESSAGE).zip(1..) {
                let chunks = batch.iter().map(|&(_, index)| index).collect();
                link.send(ServerMessage::Missing { chunks, is_last: number * CHUNKS_PER_MESSAGE >= missing.len() })?;
            }
            for (chunk, _) in missing {
                let ClientMessage::Contents(compressed) = link.receive()? else { bail!("the host is out of step") };
                let bytes = compressed.decompress()?;
                ensure!(FileChunk::of(&bytes) == *chunk, "a piece is not what its hash says");
                write_atomically(&path_of(chunk), &bytes)?;
            }
            if self.assemble(work, path_of)? {
                return Ok(());
            }
        }
        bail!("the cache keeps losing files; it may be too small for so many sessions")
    }

    /// Returns false if a chunk is missing or damaged.
    fn assemble(&self, work: &Path, path_of: impl Fn(&FileChunk) -> PathBuf) -> Result<bool> {
        let mut is_complete = true;
        for (entry, chunks) in &self.files {
            let path = paths::join_inside(work, &entry.path)?;
            let context = || format!("cannot write {}", entry.path);
            if entry.is_directory {
                fs::create_dir_all(path).with_context(context)?;
                continue;
            }
            let mut file = paths::staging_file(&path, entry.mode()).with_context(context)?;
            for chunk in chunks {
                match fs::read(path_of(chunk)) {
                    Ok(bytes) if FileChunk::of(&bytes) == *chunk => file.write_all(&bytes).with_context(context)?,
                    _ => {
                        is_complete = false;
                        let _ = fs::remove_file(path_of(chunk));
                    }
                }
            }
            if is_complete {
                // The time is set a little in the past, since a write within the same clock tick would not be noticed.
                file.as_file().set_modified(SystemTime::now() - std::time::Duration::from_secs(2))?;
                file.persist(&path).with_context(context)?;
            }
        }
        Ok(is_complete)
    }
}

/// Removes the least recently used chunks, until the caches fit in `limit`.
fn evict(caches: &Path, limit: u64) {
    let mut chunks: Vec<_> = files_in(caches).filter(|(_, metadata)| metadata.is_file()).collect();
    chunks.sort_by_key(|(_, metadata)| std::cmp::Reverse(metadata.modified().ok()));
    let mut total = 0;
    for (path, metadata) in chunks {
        total += metadata.len().max(MIN_FILE_BYTES);
        if total > limit {
            let _ = fs::remove_file(path);
        }
    }
}
