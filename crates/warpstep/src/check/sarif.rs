//! Writes findings as SARIF 2.1.0. GitHub's code scanning refuses a location without a file, and finds a file only by
//! its normalised path from the repository's root.

use super::summary::{CheckSummary, ReportedFinding, culprit_sides};
use super::text;
use crate::arguments::origin::{users_directory, users_repository};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};
use std::path::{Component, Path, PathBuf};
use warpstep_check::FindingKind;
use warpstep_gpu_interface::FindingSide;
use warpstep_symbols::source;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// The root of the Git repository that holds a directory, or else the directory itself.
pub fn repository_root(directory: &Path) -> PathBuf {
    directory.ancestors().find(|ancestor| ancestor.join(".git").exists()).unwrap_or(directory).into()
}

struct Repository {
    /// The directory in which the user gave the command.
    directory: PathBuf,
    root: PathBuf,
}

/// Resolves links, `.` and `..`. For a file that is not on this machine, only the last two can be resolved.
fn normalise(path: &Path) -> PathBuf {
    warpstep_system::files::canonicalize(path).unwrap_or_else(|_| {
        let mut resolved = PathBuf::new();
        for part in path.components() {
            match part {
                Component::ParentDir => _ = resolved.pop(),
                _ => resolved.push(part),
            }
        }
        resolved
    })
}

impl Repository {
    /// The path from the repository's root, or the absolute path of a file outside it.
    fn path(&self, file: &str) -> PathBuf {
        let path = normalise(&if source::has_drive(file) { file.into() } else { self.directory.join(file) });
        path.strip_prefix(&self.root).map_or_else(|_| path.clone(), Into::into)
    }

    /// The innermost line of a side's stack that is in the repository, which skips the headers of libraries. If there
    /// is none, it is the innermost line.
    fn location(&self, side: &FindingSide) -> Option<Value> {
        let lines = side.stack.iter().filter_map(|place| Some((place, self.path(place.file.as_ref()?), place.line?)));
        let (place, path, line) =
            lines.min_by_key(|(_, path, _)| path.has_root() || source::has_drive(&path.to_string_lossy()))?;
        let mut location = location(&path, line, &text::label(side));
        location["logicalLocations"] = json!([{ "name": place.function, "kind": "function" }]);
        Some(location)
    }
}

/// In a SARIF message, brackets make links and braces make placeholders.
fn escape_message(text: &str) -> String {
    text.replace('\\', r"\\").replace('[', r"\[").replace(']', r"\]").replace('{', "{{").replace('}', "}}")
}

fn location(path: &Path, line: u32, message: &str) -> Value {
    let text = warpstep_system::files::with_slashes(path);
    let uri = match text.split_once(':').filter(|_| source::has_drive(&text)) {
        Some((drive, rest)) => format!("file:///{drive}:{}", percent_encode(rest.as_bytes(), ESCAPED)),
        None => {
            let bytes = if path.to_str().is_some() { text.as_bytes() } else { path.as_os_str().as_encoded_bytes() };
            format!("{}{}", if path.has_root() { "file://" } else { "" }, percent_encode(bytes, ESCAPED))
        }
    };
    json!({
        "message": { "text": escape_message(message) },
        "physicalLocation": { "artifactLocation": { "uri": uri }, "region": { "startLine": line.max(1) } },
    })
}

/// A finding that has no line is placed at `program`.
fn result(
    ReportedFinding { finding, debug, reports }: &ReportedFinding,
    repository: &Repository,
    program: &Path,
) -> Value {
    let mut sentences: Vec<_> =
        [&finding.title].into_iter().chain(&finding.details).map(|text| escape_message(text)).collect();
    let mut locations = Vec::new();
    let mut related = Vec::new();
    for (id, side) in finding.sides.iter().enumerate() {
        let Some(mut location) = repository.location(side) else {
            let function = side.stack.first().map(|place| format!(", in {}", place.function)).unwrap_or_default();
            sentences.push(escape_message(&(text::label(side) + &function)));
            continue;
        };
        location["id"] = id.into();
        if id < culprit_sides(finding).len() {
            locations.push(location.clone());
        }
        if id > 0 {
            sentences.push(format!("See [{}]({id})", escape_message(&side.what)));
            related.push(location);
        }
    }
    if locations.is_empty() {
        let unknown = || location(program, 1, "the line is not known; build with -g and -lineinfo");
        locations.push(related.first().cloned().unwrap_or_else(unknown));
    }
    json!({
        "ruleId": finding.kind,
        "level": finding.level,
        "message": { "text": sentences.join(". ") + "." },
        "locations": locations,
        "relatedLocations": related,
        "occurrenceCount": finding.count.max(1),
        "properties": { "kernel": finding.kernel, "debug": debug, "reports": reports },
    })
}

pub fn log(summary: &CheckSummary) -> Value {
    let directory = users_directory().unwrap_or_default();
    let repository = Repository { root: users_repository().unwrap_or_else(|| repository_root(&directory)), directory };
    // In `python3 test.py`, the script is the program.
    let words = summary.command.iter().map(|word| repository.path(word));
    let mut files_in_repository = words.filter(|path| path.is_relative() && repository.root.join(path).is_file());
    let name = || summary.command.first().and_then(|word| Path::new(word).file_name()).unwrap_or("program".as_ref());
    let program = files_in_repository.next().unwrap_or_else(|| name().into());

    let rule = |kind: &FindingKind| {
        let text = json!({ "text": kind.summary() });
        json!({ "id": kind.name(), "shortDescription": text, "fullDescription": text, "help": text })
    };
    let gaps: Vec<_> = summary
        .unchecked
        .iter()
        .map(|gap| json!({ "level": "error", "message": { "text": escape_message(gap) } }))
        .collect();
    json!({
        "$schema": "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "warpstep", "version": env!("CARGO_PKG_VERSION"), "rules": FindingKind::ALL.iter().map(rule).collect::<Vec<_>>() } },
            "invocations": [{ "executionSuccessful": gaps.is_empty(), "toolExecutionNotifications": gaps }],
            "results": summary.findings.iter().map(|found| result(found, &repository, &program)).collect::<Vec<_>>(),
        }],
    })
}
