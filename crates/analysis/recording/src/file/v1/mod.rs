//! Versions 1 and 2 of the format: how a recording's header and records become bytes, and back.
//!
//! [`schema`] has the types as they are stored, and changes only by a variant at the end of an enum, which leaves
//! stored files as they were. [`read`] and [`write`] convert between those and the types that warpstep works with,
//! which are free to change.

mod read;
mod schema;
#[cfg(test)]
mod tests;
mod write;

use super::{Record, RecordingHeader};
use schema::{HeaderV1, RecordV1};

pub fn decode_header(bytes: &[u8]) -> postcard::Result<RecordingHeader> {
    postcard::from_bytes::<HeaderV1>(bytes).map(RecordingHeader::from)
}

/// Decodes the first record in `bytes`, and also returns the bytes after it.
pub fn decode_record(bytes: &[u8]) -> postcard::Result<(Record, &[u8])> {
    postcard::take_from_bytes::<RecordV1>(bytes).map(|(record, rest)| (record.into(), rest))
}

pub fn encode_header(header: RecordingHeader) -> postcard::Result<Vec<u8>> {
    postcard::to_stdvec(&HeaderV1::from(header))
}

/// Appends the record to `bytes`.
pub fn encode_record(record: Record, bytes: &mut Vec<u8>) -> postcard::Result<()> {
    postcard::to_io(&RecordV1::from(record), bytes).map(drop)
}

fn convert_all<T, U: From<T>>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(U::from).collect()
}
