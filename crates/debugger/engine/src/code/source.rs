//! Finds the source files and lines of the device code, and reads their text.

use super::{DeviceCode, source_line};
use crate::error::{Error, Result, refuse};
use std::path::Path;
use warpstep_protocol::{LocationSpec, SourceLine};
use warpstep_symbols::{DebugInfo, source};

pub fn read_source(file: &str) -> Result<Vec<String>> {
    source::read_lines(&source::locate(file)).map_err(|error| Error(format!("{file}: {error}")))
}

impl DeviceCode {
    /// Returns the line at which the first kernel begins.
    pub fn first_line(&self) -> Result<SourceLine> {
        self.in_file()?;
        match self.all().find_map(|symbols| symbols.files().first().map(source_line)) {
            Some(line) => Ok(line),
            None => refuse("No device code with source lines is known. Build with -G or -lineinfo."),
        }
    }

    pub fn find_line(&self, location: &LocationSpec) -> Result<SourceLine> {
        let found = match location {
            LocationSpec::Line { file: Some(file), number } => self
                .all()
                .find_map(|symbols| symbols.find_file(file))
                .map(|file| SourceLine { file: file.to_string(), number: *number }),
            _ => self.places(location).into_iter().find_map(|place| self.site(place).line),
        };
        found.ok_or_else(|| Error(format!("No device code with source lines matches {location}.")))
    }

    /// Whether a source file has been changed since the executable was built.
    pub fn is_source_newer(&self, file: &str) -> bool {
        let modified = |path: &Path| path.metadata().and_then(|metadata| metadata.modified()).ok();
        // The age of an interpreter says nothing about the kernels that a script compiles.
        let has_device_code =
            self.in_file.get().is_some_and(|modules| modules.as_ref().is_ok_and(|modules| !modules.is_empty()));
        has_device_code && self.recorded.is_none() && modified(&source::on_disk(file)) > modified(&self.executable)
    }

    /// Returns the names of functions and source files, for completion.
    pub fn location_names(&self) -> Vec<String> {
        let files = self.all().flat_map(DebugInfo::files).map(|line| source_line(&line).file_name().to_string());
        self.all().flat_map(DebugInfo::function_names).map(String::from).chain(files).collect()
    }
}
