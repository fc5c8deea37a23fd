//! The container of a recording: a signature and a version, then frames that are each compressed and checksummed.

use super::{CHUNK_BYTES, RecordingError, Result, VERSION, corrupt};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use twox_hash::XxHash3_64;
use warpstep_system::files::FileExt;

pub const MAGIC: [u8; 12] = *b"\x89warpstep\r\n\x1a";
pub const FIRST_FRAME_OFFSET: u64 = 16;
pub const HEAD_BYTES: usize = 28;
const MAX_RECORD_FRAME_BYTES: u32 = 16 << 20;
/// Records that would compress by more than this are stored uncompressed, so that a small file is always quick to open.
pub const MAX_COMPRESSION_RATIO: u32 = 256;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FrameKind {
    Header,
    Data,
    Records,
    /// Records of which the last is a launch. A recording that is cut short ends at one of these.
    Launch,
    /// The last records.
    End,
}

impl FrameKind {
    /// Each kind is stored as its index here.
    pub const ALL: [FrameKind; 5] =
        [FrameKind::Header, FrameKind::Data, FrameKind::Records, FrameKind::Launch, FrameKind::End];
}

/// A frame's head, and where it is in the file.
#[derive(Debug, Clone, Copy)]
pub struct FileFrame {
    pub offset: u64,
    pub kind: FrameKind,
    pub process: u32,
    /// The payload's size in the file. The payload is compressed if this differs from `size`.
    pub stored_size: u32,
    pub size: u32,
    pub checksum: u64,
}

pub fn is_recording(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == MAGIC
}

/// The bytes before the first frame of a new recording.
pub fn file_prefix() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

pub fn checksum(bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot(bytes)
}

impl FileFrame {
    /// The head ends in a checksum that depends on its offset, so that a frame that is lost or moved is noticed.
    pub fn encode_head(&self) -> Vec<u8> {
        let words = [self.kind as u32, self.process, self.stored_size, self.size].map(u32::to_le_bytes);
        let mut head = [words.as_flattened(), &self.checksum.to_le_bytes()].concat();
        head.extend((XxHash3_64::oneshot_with_seed(self.offset, &head) as u32).to_le_bytes());
        head
    }

    pub fn end(&self) -> u64 {
        self.offset + HEAD_BYTES as u64 + u64::from(self.stored_size)
    }

    /// Reads the head at `offset`. Returns `None` if a file of this length ends before the frame does.
    pub fn read_at(file: &File, offset: u64, length: u64) -> Result<Option<FileFrame>> {
        if offset + HEAD_BYTES as u64 > length {
            return Ok(None);
        }
        let mut head = [0; HEAD_BYTES];
        file.read_exact_at(&mut head, offset)?;
        let [kind, process, stored_size, size, low, high] =
            std::array::from_fn(|index| u32::from_le_bytes(head.as_chunks().0[index]));
        let checksum = u64::from(high) << 32 | u64::from(low);
        let frame = (FrameKind::ALL.get(kind as usize))
            .map(|&kind| FileFrame { offset, kind, process, stored_size, size, checksum })
            .filter(|frame| frame.encode_head() == head)
            .ok_or_else(|| corrupt(format!("the frame at byte {offset} has a damaged head")))?;
        let limit = if frame.kind == FrameKind::Data {
            CHUNK_BYTES as u32
        } else {
            MAX_RECORD_FRAME_BYTES.min(stored_size.saturating_mul(MAX_COMPRESSION_RATIO))
        };
        if size > limit || stored_size > size {
            return Err(RecordingError::TooLarge(format!(
                "a frame of {} bytes at byte {offset}",
                size.max(stored_size)
            )));
        }
        Ok((frame.end() <= length).then_some(frame))
    }

    pub fn verified_payload(&self, file: &File) -> Result<Vec<u8>> {
        let mut payload = vec![0; self.stored_size as usize];
        file.read_exact_at(&mut payload, self.offset + HEAD_BYTES as u64)?;
        match checksum(&payload) == self.checksum {
            true => Ok(payload),
            false => Err(corrupt(format!("the frame at byte {} fails its checksum", self.offset))),
        }
    }

    /// The payload, verified and decompressed.
    pub fn contents(&self, file: &File) -> Result<Vec<u8>> {
        let payload = self.verified_payload(file)?;
        let size = self.size as usize;
        let contents = if payload.len() == size { Some(payload) } else { zstd::bulk::decompress(&payload, size).ok() };
        (contents.filter(|contents| contents.len() == size))
            .ok_or_else(|| corrupt(format!("the frame at byte {} does not decompress", self.offset)))
    }
}
