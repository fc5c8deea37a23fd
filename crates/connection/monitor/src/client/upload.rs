//! Sends the list of a job's files, and then those chunks of them that the server's cache lacks.

use super::ClientLink;
use crate::paths::FileToSend;
use crate::protocol::{
    CHUNKS_PER_MESSAGE, ClientMessage, CompressedChunk, FileChunk, JobSpec, MAX_CHUNK_BYTES, MEAN_CHUNK_BYTES,
    MIN_CHUNK_BYTES, OutputLayout, ServerMessage,
};
use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::fs::File;
use std::path::PathBuf;
use warpstep_system::files::FileExt;

/// The bar is hidden unless standard error is a terminal, and for small transfers.
pub fn progress_bar(name: &str, bytes: u64) -> ProgressBar {
    let bar = if bytes < MAX_CHUNK_BYTES as u64 { ProgressBar::hidden() } else { ProgressBar::new(bytes) };
    let style = ProgressStyle::with_template(
        "{bar:30} {decimal_bytes}/{decimal_total_bytes} {decimal_bytes_per_sec} {wide_msg}",
    );
    bar.with_style(style.expect("the template is valid"))
        .with_message(name.to_owned())
        .with_finish(ProgressFinish::AndClear)
}

/// Returns when the job has started, with the job's folder on the target.
pub fn send(
    link: &ClientLink,
    files: &[FileToSend],
    spec: JobSpec,
    output_layout: OutputLayout,
    warn: fn(String),
) -> Result<String> {
    let mut all_chunks = Vec::new();
    for FileToSend { entry, from } in files {
        link.send(ClientMessage::Entry(entry.clone()))?;
        if !entry.is_directory {
            let first = all_chunks.len();
            let context = || format!("cannot read {}", from.display());
            for chunk in fastcdc::v2020::StreamCDC::new(
                File::open(from).with_context(context)?,
                MIN_CHUNK_BYTES,
                MEAN_CHUNK_BYTES,
                MAX_CHUNK_BYTES,
            ) {
                let chunk = chunk.with_context(context)?;
                all_chunks.push((FileChunk::of(&chunk.data), from, chunk.offset));
                link.close_reason().map_or(Ok(()), |why| Err(anyhow::anyhow!(why)))?;
            }
            for batch in all_chunks[first..].chunks(CHUNKS_PER_MESSAGE) {
                link.send(ClientMessage::Chunks(batch.iter().map(|(chunk, ..)| *chunk).collect()))?;
            }
        }
    }
    link.send(ClientMessage::Start(spec.into(), output_layout))?;
    let mut missing = Vec::new();
    loop {
        match link.receive()? {
            ServerMessage::Started(folder) => return Ok(folder),
            ServerMessage::Notice(text) => warn(text),
            ServerMessage::Missing { chunks, is_last } => {
                missing.extend(chunks.iter().filter_map(|&index| all_chunks.get(index as usize)));
                ensure!(missing.len() <= all_chunks.len(), "the target is out of step");
                if is_last {
                    send_chunks(link, &std::mem::take(&mut missing))?;
                }
            }
            _ => bail!("the target is out of step"),
        }
    }
}

fn send_chunks(link: &ClientLink, chunks: &[&(FileChunk, &PathBuf, u64)]) -> Result<()> {
    let bar = progress_bar("", chunks.iter().map(|(chunk, ..)| u64::from(chunk.size)).sum());
    for (chunk, path, offset) in chunks {
        let mut bytes = vec![0; chunk.size as usize];
        let is_read = File::open(path).and_then(|file| file.read_exact_at(&mut bytes, *offset)).is_ok();
        ensure!(is_read && FileChunk::of(&bytes) == *chunk, "{} changed while it was sent", path.display());
        bar.set_message(path.display().to_string());
        link.send(ClientMessage::Contents(CompressedChunk::new(&bytes)?))?;
        bar.inc(chunk.size.into());
    }
    Ok(())
}
