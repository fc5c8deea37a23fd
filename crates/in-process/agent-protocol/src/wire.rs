//! Frames the messages between the agent and warpstep: a 32-bit length, then the message in postcard's encoding. Both
//! ends come from one build, so there is no version.

use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{self, Read};
use warpstep_system::sockets::LocalSocket;

const HEADER: usize = 4;

pub fn frame(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = postcard::to_extend(message, vec![0; HEADER]).map_err(io::Error::other)?;
    let length = u32::try_from(frame.len() - HEADER).map_err(io::Error::other)?;
    frame[..HEADER].copy_from_slice(&length.to_le_bytes());
    Ok(frame)
}

pub fn write(stream: &LocalSocket, message: &impl Serialize) -> io::Result<()> {
    warpstep_system::sockets::send_all(stream, &frame(message)?)
}

pub fn read<T: DeserializeOwned>(mut stream: impl Read) -> io::Result<T> {
    let mut header = [0; HEADER];
    stream.read_exact(&mut header)?;
    let mut body = Vec::new();
    stream.take(u32::from_le_bytes(header).into()).read_to_end(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}

/// Whether `bytes` begins with a whole message.
pub fn is_complete(bytes: &[u8]) -> bool {
    bytes.split_first_chunk().is_some_and(|(header, body)| body.len() >= u32::from_le_bytes(*header) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_complete_and_readable_only_with_its_last_byte() {
        let bytes = frame(&(7u8, "ab")).unwrap();
        assert_eq!(bytes, [4, 0, 0, 0, 7, 2, b'a', b'b']);
        for length in 0..=bytes.len() {
            assert_eq!(is_complete(&bytes[..length]), length == bytes.len());
            assert_eq!(read::<(u8, String)>(&bytes[..length]).is_ok(), length == bytes.len());
        }
    }

    #[test]
    fn messages_arrive_in_order_and_a_closed_socket_is_an_error() {
        let (ours, theirs) = warpstep_system::sockets::pair().unwrap();
        write(&ours, &"first").and(write(&ours, &2u64)).unwrap();
        assert_eq!(read::<String>(&theirs).unwrap(), "first");
        assert_eq!(read::<u64>(&theirs).unwrap(), 2);
        drop(theirs);
        assert_eq!(write(&ours, &3u64).unwrap_err().kind(), io::ErrorKind::BrokenPipe);
    }
}
