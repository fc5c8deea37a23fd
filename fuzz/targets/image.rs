//! Fuzzes the readers of fat binaries and archives.
#![no_main]

use warpstep_ptx::fatbin;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = (fatbin::ptx(bytes), fatbin::cubin(bytes), fatbin::split_section(bytes), fatbin::with_ptx(bytes, ""));
});
