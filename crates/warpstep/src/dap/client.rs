//! What the editor says of itself in `initialize`: what it supports, and how it writes lines, columns and paths.

use anyhow::{Context, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const ESCAPED_IN_URI: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Client {
    lines_start_at1: Option<bool>,
    columns_start_at1: Option<bool>,
    path_format: Option<String>,
    pub supports_variable_type: bool,
    pub supports_run_in_terminal_request: bool,
    pub supports_progress_reporting: bool,
    pub supports_invalidated_event: bool,
}

impl Client {
    pub fn new(arguments: &Value) -> Result<Client> {
        let client = Option::<Client>::deserialize(arguments).context("The arguments of `initialize` are wrong")?;
        Ok(client.unwrap_or_default())
    }

    fn line_offset(&self) -> u32 {
        (self.lines_start_at1 == Some(false)).into()
    }

    /// The editor's number for one of our lines, which begin at 1.
    pub fn line_to(&self, line: u32) -> u32 {
        line.saturating_sub(self.line_offset())
    }

    pub fn line_from(&self, line: u32) -> u32 {
        line.saturating_add(self.line_offset())
    }

    pub fn first_column(&self) -> usize {
        self.columns_start_at1.unwrap_or(true).into()
    }

    fn uses_uris(&self) -> bool {
        self.path_format.as_deref() == Some("uri")
    }

    pub fn path_to(&self, path: &Path) -> String {
        match self.uses_uris() {
            true => format!("file://{}", percent_encode(path.as_os_str().as_bytes(), ESCAPED_IN_URI)),
            false => path.to_string_lossy().into(),
        }
    }

    pub fn path_from(&self, text: String) -> Result<String> {
        if !self.uses_uris() {
            return Ok(text);
        }
        let rest = text.strip_prefix("file:").with_context(|| format!("{text} is not a file URI."))?;
        let path = rest.strip_prefix("//localhost").or(rest.strip_prefix("//")).unwrap_or(rest);
        Ok(percent_decode_str(path).decode_utf8_lossy().into())
    }

    /// The protocol's `Source` for a file that the debug information names.
    pub fn source(&self, file: &str) -> Value {
        let path = warpstep_symbols::source::locate(file);
        let path = std::path::absolute(&path).unwrap_or(path);
        json!({ "name": file.rsplit('/').next(), "path": self.path_to(&path) })
    }
}
