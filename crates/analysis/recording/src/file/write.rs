//! Writes a recording as a stream. The file is flushed after each launch, so it can be opened even if warpstep is killed.

use super::frame::{FIRST_FRAME_OFFSET, FileFrame, FrameKind, MAX_COMPRESSION_RATIO, checksum, file_prefix};
use super::{CHUNK_BYTES, Chunk, Record, RecordingHeader, v1};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use twox_hash::XxHash3_128;

/// Smaller data costs less in a record than in a frame.
const MIN_DATA_FRAME_BYTES: usize = 64;
const RECORD_BYTES_PER_FRAME: usize = 256 << 10;

/// After an error it writes nothing more, and [`RecordingWriter::finish`] returns that error.
pub struct RecordingWriter {
    file: io::Result<BufWriter<File>>,
    offset: u64,
    compressor: zstd::bulk::Compressor<'static>,
    /// The number of each data frame, by the hash of its contents.
    data_frames: HashMap<u128, u32>,
    /// The encoded records of `process` that are not in a frame yet.
    pending: Vec<u8>,
    process: u32,
}

impl RecordingWriter {
    pub fn new(mut file: File, header: &RecordingHeader) -> io::Result<RecordingWriter> {
        file.write_all(&file_prefix())?;
        let mut writer = RecordingWriter {
            file: Ok(BufWriter::with_capacity(1 << 20, file)),
            offset: FIRST_FRAME_OFFSET,
            compressor: zstd::bulk::Compressor::new(1)?,
            data_frames: HashMap::new(),
            pending: v1::encode_header(header.clone()).map_err(io::Error::other)?,
            process: 0,
        };
        writer.flush_records(FrameKind::Header);
        Ok(writer)
    }

    fn write_frame(&mut self, kind: FrameKind, contents: &[u8]) {
        let Ok(file) = &mut self.file else { return };
        let compressed = self.compressor.compress(contents).ok().filter(|compressed| {
            compressed.len() < contents.len()
                && (kind == FrameKind::Data || compressed.len() * MAX_COMPRESSION_RATIO as usize >= contents.len())
        });
        let payload = compressed.as_deref().unwrap_or(contents);
        let stored_size = payload.len() as u32;
        let size = contents.len() as u32;
        let frame = FileFrame {
            offset: self.offset,
            kind,
            process: self.process,
            stored_size,
            size,
            checksum: checksum(payload),
        };
        self.offset = frame.end();
        let written = file.write_all(&frame.encode_head()).and_then(|()| file.write_all(payload));
        if let Err(error) = written.and_then(|()| if kind == FrameKind::Data { Ok(()) } else { file.flush() }) {
            self.file = Err(error);
        }
    }

    fn flush_records(&mut self, kind: FrameKind) {
        let records = std::mem::take(&mut self.pending);
        self.write_frame(kind, &records);
    }

    /// Stores at most [`CHUNK_BYTES`], unless equal bytes are stored already, and returns the reference for a record.
    pub fn store_chunk(&mut self, bytes: &[u8]) -> Chunk {
        static ZEROS: [u8; CHUNK_BYTES] = [0; CHUNK_BYTES];
        let size = bytes.len() as u32;
        if *bytes == ZEROS[..bytes.len()] {
            return Chunk::Zeros(size);
        }
        if bytes.len() < MIN_DATA_FRAME_BYTES {
            return Chunk::Inline(bytes.to_vec().into());
        }
        let next = self.data_frames.len() as u32;
        let frame = *self.data_frames.entry(XxHash3_128::oneshot(bytes)).or_insert(next);
        if frame == next {
            self.write_frame(FrameKind::Data, bytes);
        }
        Chunk::Stored { frame, size }
    }

    pub fn store_chunks(&mut self, bytes: &[u8]) -> Vec<Chunk> {
        bytes.chunks(CHUNK_BYTES).map(|chunk| self.store_chunk(chunk)).collect()
    }

    pub fn record(&mut self, process: u32, record: Record) {
        if (process != self.process && !self.pending.is_empty()) || self.pending.len() > RECORD_BYTES_PER_FRAME {
            self.flush_records(FrameKind::Records);
        }
        self.process = process;
        let is_launch = matches!(record, Record::Launch(_));
        if let Err(error) = v1::encode_record(record, &mut self.pending) {
            self.file = Err(io::Error::other(error));
        }
        if is_launch {
            self.flush_records(FrameKind::Launch);
        }
    }

    /// Returns the file's size.
    pub fn finish(&mut self, exit_code: Option<i32>) -> io::Result<u64> {
        self.record(self.process, Record::Exit(exit_code));
        self.flush_records(FrameKind::End);
        std::mem::replace(&mut self.file, Err(io::ErrorKind::BrokenPipe.into())).map(|_| self.offset)
    }
}
