//! Writes a recording as a stream. The file is whole up to each launch as soon as that is given.

use super::frame::{Frame, Kind, MAGIC, MAX_RATIO, START, VERSION, checksum};
use super::{Header, PIECE, Piece, Record};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use twox_hash::XxHash3_128;

/// Smaller data costs less in a record than in a frame.
const MIN_STORED: usize = 64;
const RECORDS_PER_FRAME: usize = 256 << 10;

/// After an error it writes nothing more, and [`Writer::finish`] returns that error.
pub struct Writer {
    file: io::Result<BufWriter<File>>,
    offset: u64,
    compressor: zstd::bulk::Compressor<'static>,
    /// The number of each data frame, by the hash of its contents.
    stored: HashMap<u128, u32>,
    /// Records of this process that are in no frame yet.
    pending: Vec<u8>,
    process: u32,
}

impl Writer {
    pub fn new(mut file: File, header: &Header) -> io::Result<Writer> {
        file.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        let mut writer = Writer {
            file: Ok(BufWriter::with_capacity(1 << 20, file)),
            offset: START,
            compressor: zstd::bulk::Compressor::new(1)?,
            stored: HashMap::new(),
            pending: postcard::to_stdvec(header).map_err(io::Error::other)?,
            process: 0,
        };
        writer.close_frame(Kind::Header);
        Ok(writer)
    }

    fn frame(&mut self, kind: Kind, contents: &[u8]) {
        let Ok(file) = &mut self.file else { return };
        let packed = self.compressor.compress(contents).ok().filter(|packed| {
            packed.len() < contents.len() && (kind == Kind::Data || packed.len() * MAX_RATIO as usize >= contents.len())
        });
        let payload = packed.as_deref().unwrap_or(contents);
        let stored = payload.len() as u32;
        let size = contents.len() as u32;
        let frame =
            Frame { offset: self.offset, kind, process: self.process, stored, size, checksum: checksum(payload) };
        self.offset = frame.end();
        let written = file.write_all(&frame.head()).and_then(|()| file.write_all(payload));
        if let Err(error) = written.and_then(|()| if kind == Kind::Data { Ok(()) } else { file.flush() }) {
            self.file = Err(error);
        }
    }

    fn close_frame(&mut self, kind: Kind) {
        let records = std::mem::take(&mut self.pending);
        self.frame(kind, &records);
    }

    /// For at most [`PIECE`] bytes.
    pub fn piece(&mut self, bytes: &[u8]) -> Piece {
        static ZEROS: [u8; PIECE] = [0; PIECE];
        let size = bytes.len() as u32;
        if *bytes == ZEROS[..bytes.len()] {
            return Piece::Zeros(size);
        }
        if bytes.len() < MIN_STORED {
            return Piece::Inline(bytes.to_vec().into());
        }
        let next = self.stored.len() as u32;
        let frame = *self.stored.entry(XxHash3_128::oneshot(bytes)).or_insert(next);
        if frame == next {
            self.frame(Kind::Data, bytes);
        }
        Piece::Stored { frame, size }
    }

    pub fn pieces(&mut self, bytes: &[u8]) -> Vec<Piece> {
        bytes.chunks(PIECE).map(|chunk| self.piece(chunk)).collect()
    }

    pub fn record(&mut self, process: u32, record: &Record) {
        if (process != self.process && !self.pending.is_empty()) || self.pending.len() > RECORDS_PER_FRAME {
            self.close_frame(Kind::Records);
        }
        self.process = process;
        if let Err(error) = postcard::to_io(record, &mut self.pending) {
            self.file = Err(io::Error::other(error));
        }
        if let Record::Launch(_) = record {
            self.close_frame(Kind::Launch);
        }
    }

    /// Returns the file's size.
    pub fn finish(&mut self, exit_code: Option<i32>) -> io::Result<u64> {
        self.record(self.process, &Record::Exit(exit_code));
        self.close_frame(Kind::End);
        std::mem::replace(&mut self.file, Err(io::ErrorKind::BrokenPipe.into())).map(|_| self.offset)
    }
}
