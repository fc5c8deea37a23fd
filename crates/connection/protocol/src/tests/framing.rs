//! Tests of messages on a byte stream that is whole, cut short or corrupt.

use super::*;
use crate::framing::{MAX_MESSAGE_BYTES, read, write};
use crate::message::{FrontEndMessage, SessionMessage};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::io::ErrorKind;

fn framed(message: &impl serde::Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes, message).unwrap();
    bytes
}

/// `warpstep run` greets a debugger with a string, which every version must be able to read.
#[test]
fn a_string_has_the_frame_that_all_versions_read() {
    assert_eq!(framed(&"warp"), b"\x05\0\0\0\x04warp");
}

#[test]
fn a_message_that_is_cut_anywhere_is_an_early_end() {
    let bytes = framed(&evaluate("threadIdx.x"));
    for length in 0..bytes.len() {
        assert_eq!(read::<Request>(&mut &bytes[..length]).unwrap_err().kind(), ErrorKind::UnexpectedEof, "{length}");
    }
}

#[test]
fn an_oversized_message_is_refused_before_its_body_is_read() {
    let bytes = [(MAX_MESSAGE_BYTES as u32 + 1).to_le_bytes(), *b"body"].concat();
    let mut stream = &bytes[..];
    assert_eq!(read::<Request>(&mut stream).unwrap_err().kind(), ErrorKind::InvalidData);
    assert_eq!(stream, b"body");
}

fn location() -> impl Strategy<Value = LocationSpec> {
    prop_oneof![
        Just(LocationSpec::Here),
        any::<(Option<String>, u32)>().prop_map(|(file, number)| LocationSpec::Line { file, number }),
        any::<u64>().prop_map(|address| LocationSpec::Address(Pc(address))),
    ]
}

fn request() -> impl Strategy<Value = Request> {
    prop_oneof![
        Just(Request::Kill {}),
        any::<(String, Option<char>)>().prop_map(|(text, letter)| Request::Print { text, letter }),
        any::<(u64, Vec<u8>)>().prop_map(|(address, bytes)| Request::WriteMemory { address, bytes }),
        location().prop_map(|goal| Request::Proceed { motion: Motion::Reverse(Motion::Until(Some(goal)).into()) }),
        (location(), any::<(u64, bool)>()).prop_map(|(location, (skipped_hits, stops_once))| {
            let hit_condition = Some(HitCondition { skipped_hits, stops_once });
            Request::AddBreakpoint { request: BreakpointRequest { hit_condition, ..BreakpointRequest::at(location) } }
        }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn requests_are_read_back_in_order(requests in prop::collection::vec(request(), 0..5)) {
        let bytes: Vec<u8> = requests.iter().flat_map(framed).collect();
        let mut stream = &bytes[..];
        for request in requests {
            prop_assert_eq!(read::<Request>(&mut stream).unwrap(), request);
        }
        prop_assert!(stream.is_empty());
    }

    /// The bytes are small, so that many are valid tags and lengths.
    #[test]
    fn any_body_is_a_message_or_invalid_data(body in prop::collection::vec(0..8u8, 0..40)) {
        let bytes = [&(body.len() as u32).to_le_bytes()[..], &body].concat();
        let errors = [read::<FrontEndMessage>(&mut &bytes[..]).err(), read::<SessionMessage>(&mut &bytes[..]).err()];
        prop_assert!(errors.iter().flatten().all(|error| error.kind() == ErrorKind::InvalidData));
    }
}
