//! The lines of source files, fetched from the session once for each file.

use crate::render;
use std::collections::HashMap;
use warpstep_protocol::{Debugger, Error, SourceLine};

pub struct SourceCache {
    files: HashMap<String, Result<Vec<String>, Error>>,
    warn: fn(&str),
}

impl SourceCache {
    /// `warn` is told of each file that is newer than the program.
    pub fn new(warn: fn(&str)) -> SourceCache {
        SourceCache { files: HashMap::new(), warn }
    }

    pub(crate) fn clear(&mut self) {
        self.files.clear();
    }

    pub(crate) fn file(&mut self, session: &dyn Debugger, file: &str) -> Result<&[String], &Error> {
        let fetch = || {
            let (lines, is_newer) = session.source(file)?;
            if is_newer {
                (self.warn)(&format!("{file} is newer than the program, so its lines may not match"));
            }
            Ok(lines)
        };
        self.files.entry(file.into()).or_insert_with(fetch).as_deref()
    }

    /// The text of a line, or why it cannot be shown.
    pub(crate) fn text(&mut self, session: &dyn Debugger, line: &SourceLine) -> String {
        let text = match self.file(session, &line.file) {
            Ok(lines) => lines.get((line.number as usize).wrapping_sub(1)),
            Err(error) => Some(&error.0),
        };
        text.map_or("(past the end of the file)", String::as_str).into()
    }

    /// A line as `list` shows it, after its number.
    pub fn numbered_line(&mut self, session: &dyn Debugger, line: &SourceLine) -> String {
        render::numbered_line(line.number, &self.text(session, line))
    }
}
