//! The protocol's framing: each message is a `Content-Length` header, an empty line, and a body of JSON.

use anyhow::{Result, anyhow};
use std::io::{BufRead, Read};

const MAX_BODY_BYTES: u64 = 16 << 20;
const MAX_HEADER_LINE_BYTES: u64 = 1 << 10;

/// Reads the next message's body, or returns `None` at the end of the input. Reading can go on after an error.
pub fn read_body(input: &mut dyn BufRead) -> Option<Result<Vec<u8>>> {
    let mut length = None;
    loop {
        let mut line = Vec::new();
        input.take(MAX_HEADER_LINE_BYTES).read_until(b'\n', &mut line).ok().filter(|&size| size > 0)?;
        // Anything before the header is skipped, so that one bad message does not spoil the next.
        match String::from_utf8_lossy(&line).to_lowercase().rsplit_once("content-length:") {
            Some((_, digits)) => length = Some(digits.trim().parse::<u64>().ok()),
            None if line.trim_ascii().is_empty() && length.is_some() => break,
            None => {}
        }
    }
    let Some(length) = length.flatten().filter(|&length| length <= MAX_BODY_BYTES) else {
        return Some(Err(anyhow!("Content-Length must be a number, of at most {MAX_BODY_BYTES}.")));
    };
    let mut body = Vec::new();
    input.take(length).read_to_end(&mut body).ok().filter(|&size| size as u64 == length)?;
    Some(Ok(body))
}

pub fn with_header(body: &str) -> String {
    format!("Content-Length: {}\r\n\r\n{body}", body.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    /// Each message's body, or `None` for an error.
    fn read_all(input: &str) -> Vec<Option<String>> {
        let mut input = input.as_bytes();
        std::iter::from_fn(|| read_body(&mut input)).map(|body| String::from_utf8(body.ok()?).ok()).collect()
    }

    #[test]
    fn other_headers_and_any_letter_case_are_accepted() {
        assert_eq!(read_all("content-length:2\r\nContent-Type: json\r\n\r\n{}"), [Some("{}".into())]);
    }

    #[test]
    fn a_bad_length_does_not_spoil_the_next_message() {
        for length in ["x", "-1", "16777217"] {
            let input = format!("Content-Length: {length}\r\n\r\n{{}}Content-Length: 2\r\n\r\n[]");
            assert_eq!(read_all(&input), [None, Some("[]".into())], "{length}");
        }
    }

    #[test]
    fn a_truncated_body_is_the_end_of_the_input() {
        assert_eq!(read_all("Content-Length: 3\r\n\r\n{}"), []);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn framed_bodies_are_read_back(bodies in prop::collection::vec("(Content-Length: 1|\r\n|.){0,8}", 0..4)) {
            let input: String = bodies.iter().map(|body| with_header(body)).collect();
            prop_assert_eq!(read_all(&input), bodies.into_iter().map(Some).collect::<Vec<_>>());
        }
    }
}
