//! Writes to standard error on systems where the log is never loaded into another program.

use std::io::Write;

pub fn write(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}
