//! Fuzzes the parser of gdb's machine interface, and checks that it reads back what `quote` writes.
#![no_main]

use warpstep_gdb_client::{MiRecord, parse_line, quote};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for line in bytes.split(|&byte| byte == b'\n') {
        let _ = parse_line(line);
    }
    let console_line = format!("~{}", quote(bytes));
    assert_eq!(parse_line(console_line.as_bytes()), Some(MiRecord::Console(String::from_utf8_lossy(bytes).into())));
});
