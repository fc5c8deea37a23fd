//! The entry point for fuzzing everything that the DAP server parses.

use crate::configuration::env_file;
use crate::messages::client::ClientCapabilities;
use crate::messages::requests::DapRequest;
use crate::messages::{Incoming, ReceivedRequest, framing};

/// Parses `input` as a stream of framed messages, as one message's JSON, and as an "envFile". It must never panic. It
/// starts no program and touches no file.
///
/// Returns how many well-formed requests it found.
pub fn parse_untrusted_input(input: &[u8]) -> usize {
    let lines: Vec<String> = String::from_utf8_lossy(input).lines().map(String::from).collect();
    let _ = env_file::parse(&lines);

    let mut stream = input;
    let framed = std::iter::from_fn(|| framing::read_body(&mut stream)).flatten();
    let mut client = ClientCapabilities::default();
    let mut count = 0;
    // A fuzzer seldom guesses the right Content-Length, so the input also counts as a body without a header.
    for body in framed.chain([input.to_vec()]) {
        let Ok(Incoming::Request(ReceivedRequest { content: Ok(request), .. })) = Incoming::parse(&body) else {
            continue;
        };
        count += 1;
        // These arguments are read further once the editor's way of writing paths and positions is known.
        match request {
            DapRequest::Initialize(given) => client = given,
            DapRequest::Source(path) => drop(client.path_from_editor(&path)),
            DapRequest::Completions(arguments) => drop(arguments.text_before_cursor(&client)),
            _ => {}
        }
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn framed_and_bare_requests_both_reach_the_parser() {
        let body = r#"{"type":"request","command":"launch","arguments":{"program":"/absent","cwd":"/absent"}}"#;
        assert_eq!(parse_untrusted_input(body.as_bytes()), 1);
        assert_eq!(parse_untrusted_input(framing::with_header(body).repeat(2).as_bytes()), 2);
        assert_eq!(parse_untrusted_input(b"\xff\0"), 0);
    }
}
