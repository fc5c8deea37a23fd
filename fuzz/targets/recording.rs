//! Fuzzes the reader of recordings. The input's frames get valid checksums, so that mutations reach the records.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = warpstep_recording::fuzzing::read_input(bytes);
});
