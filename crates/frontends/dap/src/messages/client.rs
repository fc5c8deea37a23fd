//! The arguments of `initialize`: what the editor supports, and how it writes lines, columns and paths.

use crate::json::ignore_if_wrong;
use anyhow::{Context, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde::Deserialize;
use serde_json::Value;
use std::path::Path;
use warpstep_system::files::with_slashes;

const ESCAPED_IN_URI: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClientCapabilities {
    lines_start_at1: Option<bool>,
    columns_start_at1: Option<bool>,
    #[serde(deserialize_with = "ignore_if_wrong")]
    path_format: Option<PathFormat>,
    pub supports_variable_type: bool,
    pub supports_run_in_terminal_request: bool,
    pub supports_progress_reporting: bool,
    pub supports_invalidated_event: bool,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum PathFormat {
    Path,
    Uri,
}

impl ClientCapabilities {
    pub fn parse(arguments: &Value) -> Result<ClientCapabilities> {
        let given = Option::deserialize(arguments).context("The arguments of `initialize` are wrong")?;
        Ok(given.unwrap_or_default())
    }

    fn line_offset(&self) -> u32 {
        (self.lines_start_at1 == Some(false)).into()
    }

    /// Converts one of the session's line numbers, which begin at 1.
    pub fn line_to_editor(&self, line: u32) -> u32 {
        line.saturating_sub(self.line_offset())
    }

    pub fn line_from_editor(&self, line: u32) -> u32 {
        line.saturating_add(self.line_offset())
    }

    pub fn first_column(&self) -> usize {
        self.columns_start_at1.unwrap_or(true).into()
    }

    fn uses_uris(&self) -> bool {
        self.path_format == Some(PathFormat::Uri)
    }

    pub fn path_to_editor(&self, path: &Path) -> String {
        match self.uses_uris() {
            true if let Some((drive, rest)) = with_slashes(path).split_once(":/").filter(|it| it.0.len() == 1) => {
                format!("file:///{drive}:/{}", percent_encode(rest.as_bytes(), ESCAPED_IN_URI))
            }
            true => format!("file://{}", percent_encode(path.as_os_str().as_encoded_bytes(), ESCAPED_IN_URI)),
            false => path.to_string_lossy().into(),
        }
    }

    pub fn path_from_editor(&self, text: &str) -> Result<String> {
        if !self.uses_uris() {
            return Ok(text.into());
        }
        let rest = text.strip_prefix("file:").with_context(|| format!("{text} is not a file URI."))?;
        let path = rest.strip_prefix("//localhost").or(rest.strip_prefix("//")).unwrap_or(rest);
        let path = percent_decode_str(path).decode_utf8_lossy();
        let has_drive = matches!(path.as_bytes(), [b'/', _, b':', b'/', ..]);
        Ok(path[usize::from(has_drive)..].into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn by_default_lines_and_columns_begin_at_1_and_paths_are_plain() {
        let client = ClientCapabilities::parse(&Value::Null).unwrap();
        assert_eq!((client.line_to_editor(7), client.line_from_editor(7), client.first_column()), (7, 7, 1));
        assert_eq!(client.path_to_editor(Path::new("/a b.cu")), "/a b.cu");
    }

    #[test]
    fn a_uri_has_a_slash_before_its_drive() {
        let client = ClientCapabilities::parse(&json!({ "pathFormat": "uri" })).unwrap();
        assert_eq!(client.path_to_editor(Path::new("C:/a b.cu")), "file:///C:/a%20b.cu");
        assert_eq!(client.path_from_editor("file:///c%3A/a%20b.cu").unwrap(), "c:/a b.cu");
    }

    #[test]
    fn an_editor_may_count_from_0() {
        let client = ClientCapabilities::parse(&json!({ "linesStartAt1": false, "columnsStartAt1": false })).unwrap();
        assert_eq!((client.line_to_editor(7), client.line_from_editor(7), client.first_column()), (6, 8, 0));
    }

    /// RFC 8089 gives these three forms of a local file's URI.
    #[test]
    fn an_editor_may_use_file_uris() {
        let client = ClientCapabilities::parse(&json!({ "pathFormat": "uri" })).unwrap();
        assert_eq!(client.path_to_editor(Path::new("/é a.cu")), "file:///%C3%A9%20a.cu");
        for start in ["file:", "file://", "file://localhost"] {
            assert_eq!(client.path_from_editor(&format!("{start}/%C3%A9%20a.cu")).unwrap(), "/é a.cu");
        }
        assert!(client.path_from_editor("/a.cu").is_err());
    }
}
