//! What a checker reports. The field names are the keys of `check --format json`, so they never change.

use crate::ThreadCoordinates;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// Findings are numbered from 1, in the order of discovery.
    pub number: u32,
    pub kind: String,
    pub level: Severity,
    pub title: String,
    pub kernel: Option<String>,
    /// How many threads did it, or for the host how many calls.
    pub count: u64,
    /// The events involved, such as the two accesses of a race. The first is where the finding happened.
    pub sides: Vec<FindingSide>,
    pub details: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    /// The finding is worth knowing, but does not fail the check.
    Note,
}

/// One of the events involved in a finding: what a thread or the host did, and where.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FindingSide {
    pub what: String,
    pub launch: Option<u64>,
    pub thread: Option<ThreadCoordinates>,
    /// The calls that led there, innermost first, from the first that is in the user's own code.
    pub stack: Vec<FindingFrame>,
}

/// One frame of a call stack, in terms of the source code.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FindingFrame {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl std::fmt::Display for FindingFrame {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&crate::brief_name(&self.function))?;
        match self.file.as_ref().zip(self.line) {
            Some((file, line)) => write!(formatter, " at {}:{line}", file.rsplit('/').next().unwrap_or_default()),
            None => Ok(()),
        }
    }
}
