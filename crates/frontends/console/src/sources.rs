//! The lines of source files, fetched from the session once for each file.

use crate::render;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use warpstep_protocol::{Debugger, Error, SourceLine};

pub struct SourceCache {
    files: HashMap<String, Result<Vec<String>, Error>>,
    /// Beginnings of paths, each with what replaces it.
    substitutions: Vec<(PathBuf, PathBuf)>,
    /// These are searched for a file that is not where the program says.
    directories: Vec<PathBuf>,
    warn: fn(&str),
}

impl SourceCache {
    /// `warn` is told of each file that is newer than the program.
    pub fn new(warn: fn(&str)) -> SourceCache {
        SourceCache { files: HashMap::new(), substitutions: Vec::new(), directories: Vec::new(), warn }
    }

    pub(crate) fn clear(&mut self) {
        self.files.clear();
    }

    pub(crate) fn substitute(&mut self, from: PathBuf, to: PathBuf) {
        self.substitutions.retain(|(earlier, _)| *earlier != from);
        self.substitutions.push((from, to));
        self.clear();
    }

    pub(crate) fn forget_substitutions(&mut self) {
        self.substitutions.clear();
        self.clear();
    }

    /// Searches this directory before the others. `None` forgets them all.
    pub(crate) fn search(&mut self, directory: Option<PathBuf>) {
        match directory {
            Some(directory) => self.directories.insert(0, directory),
            None => self.directories.clear(),
        }
        self.clear();
    }

    /// Returns the path under which the user keeps a source file of the program.
    pub(crate) fn locate(&self, file: &str) -> String {
        let substituted =
            self.substitutions.iter().find_map(|(from, to)| Some(to.join(Path::new(file).strip_prefix(from).ok()?)));
        let path = substituted.unwrap_or_else(|| file.into());
        let endings = || file.match_indices('/').map(|(at, _)| &file[at + 1..]).chain([file]);
        let elsewhere = self.directories.iter().flat_map(|directory| endings().map(|ending| directory.join(ending)));
        let found = std::iter::once(path.clone()).chain(elsewhere).find(|path| path.is_file());
        found.unwrap_or(path).to_string_lossy().into_owned()
    }

    /// The opposite of [`SourceCache::locate`]: returns the path, or its ending, by which the program knows a file.
    pub(crate) fn path_in_program(&self, path: &str) -> String {
        let below = |directory| Path::new(path).strip_prefix(directory).ok();
        let substituted = self.substitutions.iter().find_map(|(from, to)| Some(from.join(below(to)?)));
        let ending = || self.directories.iter().find_map(below).map(PathBuf::from);
        substituted.or_else(ending).map_or(path.into(), |path| warpstep_system::files::with_slashes(&path))
    }

    pub(crate) fn file(&mut self, session: &dyn Debugger, file: &str) -> Result<&[String], &Error> {
        let fetch = || {
            let (lines, is_newer) = session.source(&self.locate(file))?;
            if is_newer {
                (self.warn)(&format!("{file} is newer than the program, so its lines may not match"));
            }
            Ok(lines)
        };
        if !self.files.contains_key(file) {
            self.files.insert(file.into(), fetch());
        }
        self.files[file].as_deref()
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
