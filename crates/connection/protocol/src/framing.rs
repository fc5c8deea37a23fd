//! Messages on a byte stream. Each is a 32-bit little-endian length, then that many bytes of postcard.

use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{self, ErrorKind, Read, Write};

const HEADER_BYTES: usize = 4;
/// No request or reply comes near this size, so a greater length means that the stream holds something else.
pub const MAX_MESSAGE_BYTES: usize = 1 << 30;

fn check_length(length: usize) -> io::Result<()> {
    if length > MAX_MESSAGE_BYTES {
        return Err(io::Error::new(ErrorKind::InvalidData, format!("a message of {length} bytes is too large")));
    }
    Ok(())
}

pub(crate) fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(message).expect("postcard can encode all of the protocol's data")
}

pub fn write(stream: &mut dyn Write, message: &impl Serialize) -> io::Result<()> {
    let body = encode(message);
    check_length(body.len())?;
    stream.write_all(&[&(body.len() as u32).to_le_bytes()[..], &body].concat())?;
    stream.flush()
}

/// Reads one message and no byte beyond it. The error is `UnexpectedEof` if the stream ends first, and `InvalidData` if
/// the bytes are not a `T`.
pub fn read<T: DeserializeOwned>(stream: &mut dyn Read) -> io::Result<T> {
    let mut header = [0; HEADER_BYTES];
    stream.read_exact(&mut header)?;
    let length = u32::from_le_bytes(header) as usize;
    check_length(length)?;
    // The buffer grows as bytes arrive, so a wrong length allocates nothing.
    let mut body = Vec::new();
    if stream.take(length as u64).read_to_end(&mut body)? < length {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    postcard::from_bytes(&body).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
}
