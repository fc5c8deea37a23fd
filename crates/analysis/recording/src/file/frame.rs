//! The container: a signature, then frames that are each compressed and checksummed.

use super::{Error, PIECE, Result, corrupt};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;
use twox_hash::XxHash3_64;

pub const MAGIC: [u8; 12] = *b"\x89warpstep\r\n\x1a";
pub const VERSION: u32 = 1;
/// Where the first frame is.
pub const START: u64 = 16;
pub const HEAD: usize = 28;
const MAX_RECORDS: u32 = 16 << 20;
/// Records that would shrink more are stored plain, so that a small file is always quick to open.
pub const MAX_RATIO: u32 = 256;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Header,
    Data,
    Records,
    /// Records of which the last is a launch. A recording that is cut short ends at one of these.
    Launch,
    /// The last records.
    End,
}

#[derive(Debug, Clone, Copy)]
pub struct Frame {
    pub offset: u64,
    pub kind: Kind,
    pub process: u32,
    /// Of the payload as it is in the file, and unpacked. If they are equal, it is not compressed.
    pub stored: u32,
    pub size: u32,
    pub checksum: u64,
}

pub fn is_recording(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == MAGIC
}

pub fn checksum(bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot(bytes)
}

impl Frame {
    /// Its own checksum depends on its place, so a frame that is lost or moved is noticed.
    pub fn head(&self) -> Vec<u8> {
        let words = [self.kind as u32, self.process, self.stored, self.size].map(u32::to_le_bytes);
        let mut head = [words.as_flattened(), &self.checksum.to_le_bytes()].concat();
        head.extend((XxHash3_64::oneshot_with_seed(self.offset, &head) as u32).to_le_bytes());
        head
    }

    pub fn end(&self) -> u64 {
        self.offset + HEAD as u64 + u64::from(self.stored)
    }

    /// `None` if a file of this length ends before the frame does.
    pub fn at(file: &File, offset: u64, length: u64) -> Result<Option<Frame>> {
        if offset + HEAD as u64 > length {
            return Ok(None);
        }
        let mut head = [0; HEAD];
        file.read_exact_at(&mut head, offset)?;
        let [kind, process, stored, size, low, high] =
            std::array::from_fn(|index| u32::from_le_bytes(head.as_chunks().0[index]));
        let kinds = [Kind::Header, Kind::Data, Kind::Records, Kind::Launch, Kind::End];
        let checksum = u64::from(high) << 32 | u64::from(low);
        let frame = (kinds.get(kind as usize))
            .map(|&kind| Frame { offset, kind, process, stored, size, checksum })
            .filter(|frame| frame.head() == head)
            .ok_or_else(|| corrupt(format!("the frame at byte {offset} has a damaged head")))?;
        let limit =
            if frame.kind == Kind::Data { PIECE as u32 } else { MAX_RECORDS.min(stored.saturating_mul(MAX_RATIO)) };
        if size > limit || stored > size {
            return Err(Error::TooLarge(format!("a frame of {} bytes at byte {offset}", size.max(stored))));
        }
        Ok((frame.end() <= length).then_some(frame))
    }

    pub fn verified(&self, file: &File) -> Result<Vec<u8>> {
        let mut payload = vec![0; self.stored as usize];
        file.read_exact_at(&mut payload, self.offset + HEAD as u64)?;
        match checksum(&payload) == self.checksum {
            true => Ok(payload),
            false => Err(corrupt(format!("the frame at byte {} fails its checksum", self.offset))),
        }
    }

    pub fn contents(&self, file: &File) -> Result<Vec<u8>> {
        let payload = self.verified(file)?;
        let size = self.size as usize;
        let contents = if payload.len() == size { Some(payload) } else { zstd::bulk::decompress(&payload, size).ok() };
        (contents.filter(|contents| contents.len() == size))
            .ok_or_else(|| corrupt(format!("the frame at byte {} does not decompress", self.offset)))
    }
}
