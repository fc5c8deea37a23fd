//! The result of a check as plain data. It is also the JSON report, from which the other formats are made.

use super::verdict::Verdict;
use serde::{Deserialize, Serialize};
use warpstep_check::FindingKind;
use warpstep_gpu_interface::{Finding, FindingSide};

pub const VERSION: u32 = 1;

/// Keys are only ever added, so that older readers and older files keep working.
#[derive(Default, Serialize, Deserialize)]
pub struct CheckSummary {
    pub version: u32,
    #[serde(skip_deserializing)]
    pub verdict: Verdict,
    pub command: Vec<String>,
    /// This is `None` if the program was killed or interrupted.
    pub exit_code: Option<i32>,
    pub launches: u64,
    pub findings: Vec<ReportedFinding>,
    pub suppressed: u64,
    /// Why the check is not complete.
    pub unchecked: Vec<String>,
    /// What the check was not meant to cover, such as the blocks outside a sample.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ReportedFinding {
    #[serde(flatten)]
    pub finding: Finding,
    /// A shell command that stops at the finding in the debugger.
    pub debug: String,
    /// In a merged report, the files that had the finding.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reports: Vec<String>,
}

/// The sides that are to blame: both accesses of a race, and otherwise the first side. The other sides only explain.
pub fn culprit_sides(finding: &Finding) -> &[FindingSide] {
    let is_race = FindingKind::from_name(&finding.kind).is_some_and(FindingKind::is_race);
    &finding.sides[..finding.sides.len().min(if is_race { 2 } else { 1 })]
}
