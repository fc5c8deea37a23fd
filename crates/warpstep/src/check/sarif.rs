//! Findings as SARIF 2.1.0. GitHub's code scanning refuses a location without a file, and finds a file only by its
//! plain path from the repository's root.

use super::{Reproducible, Summary, text};
use crate::monitor::job::{users_directory, users_repository};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use warpstep_check::KINDS;
use warpstep_engine::data::Side;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// The root of the Git repository that holds a directory, or else the directory itself.
pub fn repository_root(directory: &Path) -> PathBuf {
    directory.ancestors().find(|ancestor| ancestor.join(".git").exists()).unwrap_or(directory).into()
}

struct Repository {
    /// Where the command was given.
    directory: PathBuf,
    root: PathBuf,
}

/// Resolves links, `.` and `..`. A file that is not on this machine has only its name to go by.
fn normalise(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| {
        let mut plain = PathBuf::new();
        for part in path.components() {
            match part {
                Component::ParentDir => _ = plain.pop(),
                _ => plain.push(part),
            }
        }
        plain
    })
}

impl Repository {
    /// From the root if the file lies within, and otherwise absolute.
    fn path(&self, file: &str) -> PathBuf {
        let path = normalise(&self.directory.join(file));
        path.strip_prefix(&self.root).map_or_else(|_| path.clone(), Into::into)
    }

    /// The innermost line of a side's stack that is in the repository, so not in a library's header, or else any.
    fn location(&self, side: &Side) -> Option<Value> {
        let lines = side.stack.iter().filter_map(|place| Some((place, self.path(place.file.as_ref()?), place.line?)));
        let (place, path, line) = lines.min_by_key(|(_, path, _)| path.is_absolute())?;
        let mut location = location(&path, line, &text::label(side));
        location["logicalLocations"] = json!([{ "name": place.function, "kind": "function" }]);
        Some(location)
    }
}

/// In a message, brackets make links and braces placeholders.
fn plain(text: &str) -> String {
    text.replace('\\', r"\\").replace('[', r"\[").replace(']', r"\]").replace('{', "{{").replace('}', "}}")
}

fn location(path: &Path, line: u32, message: &str) -> Value {
    let scheme = if path.is_absolute() { "file://" } else { "" };
    let uri = format!("{scheme}{}", percent_encode(path.as_os_str().as_bytes(), ESCAPED));
    json!({
        "message": { "text": plain(message) },
        "physicalLocation": { "artifactLocation": { "uri": uri }, "region": { "startLine": line.max(1) } },
    })
}

/// `program` stands for the place of a finding that has no line.
fn result(Reproducible { finding, debug, reports }: &Reproducible, repository: &Repository, program: &Path) -> Value {
    let mut sentences: Vec<_> = [&finding.title].into_iter().chain(&finding.details).map(|text| plain(text)).collect();
    let mut locations = Vec::new();
    let mut related = Vec::new();
    for (id, side) in finding.sides.iter().enumerate() {
        let Some(mut location) = repository.location(side) else {
            let function = side.stack.first().map(|place| format!(", in {}", place.function)).unwrap_or_default();
            sentences.push(plain(&(text::label(side) + &function)));
            continue;
        };
        location["id"] = id.into();
        if id < super::parties(finding).len() {
            locations.push(location.clone());
        }
        if id > 0 {
            sentences.push(format!("See [{}]({id})", plain(&side.what)));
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

pub fn log(summary: &Summary) -> Value {
    let directory = users_directory().unwrap_or_default();
    let repository = Repository { root: users_repository().unwrap_or_else(|| repository_root(&directory)), directory };
    // In `python3 test.py`, the script is the program.
    let words = summary.command.iter().map(|word| repository.path(word));
    let mut own = words.filter(|path| path.is_relative() && repository.root.join(path).is_file());
    let name = || summary.command.first().and_then(|word| Path::new(word).file_name()).unwrap_or("program".as_ref());
    let program = own.next().unwrap_or_else(|| name().into());

    let rule = |(name, summary): &(&str, &str)| {
        let text = json!({ "text": summary });
        json!({ "id": name, "shortDescription": text, "fullDescription": text, "help": text })
    };
    let gaps: Vec<_> =
        summary.unchecked.iter().map(|gap| json!({ "level": "error", "message": { "text": plain(gap) } })).collect();
    json!({
        "$schema": "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "warpstep", "version": env!("CARGO_PKG_VERSION"), "rules": KINDS.iter().map(rule).collect::<Vec<_>>() } },
            "invocations": [{ "executionSuccessful": gaps.is_empty(), "toolExecutionNotifications": gaps }],
            "results": summary.findings.iter().map(|found| result(found, &repository, &program)).collect::<Vec<_>>(),
        }],
    })
}
