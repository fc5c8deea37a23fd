//! Lets a fuzzer reach the whole reader. Mutating a real file would almost always just break a checksum, so the input
//! here is a list of plain frames, which get valid checksums and compression before the reader sees them.
//!
//! Each frame of the input is a byte for its kind, a byte for its process, its length in three bytes, and its contents.
//! An input that begins with a recording's signature is given to the reader as it is, which tests the container.

use super::frame::{FIRST_FRAME_OFFSET, FileFrame, FrameKind, MAGIC, checksum, file_prefix};
use super::read::complete_frames;
use super::{Record, RecordCursor, Recording, Result};
use std::fs::File;
use std::io::Write;
use std::path::Path;

/// In the byte for a frame's kind, this bit has the frame compressed.
const COMPRESS: u8 = 0x80;

/// Opens a fuzzer's input as a recording, and reads every record and every chunk of data in it. Nothing is replayed.
pub fn read_input(input: &[u8]) -> Result<Recording> {
    let mut file = tempfile::tempfile()?;
    file.write_all(&if input.starts_with(&MAGIC) { input.to_vec() } else { build_file(input)? })?;
    let recording = Recording::from_file(file)?;
    for mut cursor in (0..recording.processes.len()).map(RecordCursor::at_start_of) {
        while let Some(record) = cursor.next(&recording)? {
            let chunks = match record {
                Record::Source { text, .. } => text,
                Record::Module { images, .. } => images.concat(),
                Record::Memory { data, .. } | Record::Constant { data, .. } => vec![data],
                _ => continue,
            };
            chunks.iter().try_for_each(|chunk| recording.chunk_bytes(chunk).map(drop))?;
        }
    }
    Ok(recording)
}

/// Turns a real recording into an input for [`read_input`], to seed a fuzzer's corpus.
pub fn input_from_recording(path: &Path) -> Result<Vec<u8>> {
    let file = File::open(path)?;
    let mut input = Vec::new();
    for frame in complete_frames(&file, file.metadata()?.len())? {
        let flag = if frame.stored_size < frame.size { COMPRESS } else { 0 };
        input.extend([frame.kind as u8 | flag, frame.process as u8]);
        input.extend(&frame.size.to_le_bytes()[..3]);
        input.extend(frame.contents(&file)?);
    }
    Ok(input)
}

fn build_file(mut input: &[u8]) -> Result<Vec<u8>> {
    let mut file = file_prefix();
    let mut offset = FIRST_FRAME_OFFSET;
    while let Some((&[kind, process, low, middle, high], rest)) = input.split_first_chunk() {
        let length = u32::from_le_bytes([low, middle, high, 0]) as usize;
        let contents;
        (contents, input) = rest.split_at(length.min(rest.len()));
        let compressed = (kind & COMPRESS != 0).then(|| zstd::bulk::compress(contents, 1)).transpose()?;
        let payload = compressed.as_deref().filter(|compressed| compressed.len() < contents.len()).unwrap_or(contents);
        let frame = FileFrame {
            offset,
            kind: FrameKind::ALL[usize::from(kind & !COMPRESS) % FrameKind::ALL.len()],
            process: process.into(),
            stored_size: payload.len() as u32,
            size: contents.len() as u32,
            checksum: checksum(payload),
        };
        file.extend(frame.encode_head());
        file.extend(payload);
        offset = frame.end();
    }
    Ok(file)
}
