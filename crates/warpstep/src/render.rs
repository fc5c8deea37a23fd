//! Writes to warpstep's standard output and standard error, and remembers whether that has failed.
//!
//! Colour is dropped where the stream is not a terminal, or if `NO_COLOR` is set.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;
pub use warpstep_console::render::{ERROR, FILE, FUNCTION, NAME, fault, signal, table};

/// The message for the first write that failed.
static FAILED_WRITE: OnceLock<String> = OnceLock::new();

/// A reader that has gone away, as with `| head`, is no reason to fail.
fn note_failure(stream: &str, result: io::Result<()>) {
    if let Some(error) = result.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        FAILED_WRITE.get_or_init(|| format!("cannot write {stream}: {error}"));
    }
}

/// Why a write has failed, if any has. The work goes on after such a failure, and `main` reports it at the end.
pub fn failed_write() -> Option<&'static str> {
    FAILED_WRITE.get().map(String::as_str)
}

/// Standard output as an unbuffered writer that never fails. See [`failed_write`].
pub struct StandardOutput;

impl Write for StandardOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut out = anstream::stdout().lock();
        note_failure("standard output", out.write_all(bytes).and_then(|()| out.flush()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes to standard output.
pub fn write(text: impl Display) {
    let _ = StandardOutput.write_all(text.to_string().as_bytes());
}

/// Writes a line to standard output.
pub fn say(text: impl Display) {
    write(format_args!("{text}\n"));
}

/// Writes a line to standard error.
pub fn say_error(text: impl Display) {
    note_failure("standard error", anstream::stderr().write_all(format!("{text}\n").as_bytes()));
}

/// Writes a line to standard error after `warpstep: `, which tells it apart from the program's own output.
pub fn notice(text: impl Display) {
    say_error(format_args!("warpstep: {text}"));
}
