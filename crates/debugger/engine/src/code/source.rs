//! Finds the source files and lines of the device code, and reads their text.

use super::{DeviceCode, source_line};
use crate::error::{Error, Result, refuse};
use std::path::Path;
use warpstep_protocol::{CodeSite, LocationSpec, NamedValue, SourceLine};
use warpstep_symbols::{DebugInfo, ValueReader, source};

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

    /// Returns the first place of each function whose name matches a regular expression.
    pub fn functions(&self, pattern: &str) -> Result<Vec<CodeSite>> {
        let pattern =
            regex_lite::Regex::new(pattern).map_err(|error| Error(format!("Bad regular expression: {error}.")))?;
        let names = self.all().flat_map(DebugInfo::function_names).filter(|name| pattern.is_match(name));
        let first_site = |name: &str| {
            let site = self.site(*self.places(&LocationSpec::Function(name.into())).first()?);
            Some(CodeSite { function: name.into(), ..site })
        };
        Ok(names.collect::<std::collections::BTreeSet<_>>().into_iter().filter_map(first_site).collect())
    }

    /// Returns the name and type of each parameter and local at a location.
    pub fn declarations(&self, location: &LocationSpec) -> Result<Vec<NamedValue>> {
        let Some(&place) = self.places(location).first() else {
            return refuse(format!("No device code matches {location}."));
        };
        let scope = self.scope(place);
        let variables =
            [true, false].into_iter().flat_map(|parameters| scope.values(parameters, ValueReader::TypesOnly));
        let type_of = |object: warpstep_symbols::Result<warpstep_symbols::Object>| {
            object.map_or_else(|error| format!("<{error}>"), |object| object.ty.to_string())
        };
        Ok(variables.map(|variable| NamedValue { name: variable.name, value: type_of(variable.object) }).collect())
    }

    /// Returns the names of functions and source files, for completion.
    pub fn location_names(&self) -> Vec<String> {
        let files = self.all().flat_map(DebugInfo::files).map(|line| source_line(&line).file_name().to_string());
        self.all().flat_map(DebugInfo::function_names).map(String::from).chain(files).collect()
    }
}
