//! `warpstep report` merges the reports of many processes. A bug that several of them have becomes one finding.

use super::summary::{CheckSummary, ReportedFinding, VERSION, culprit_sides};
use crate::arguments::{MergeArgs, ProgramArgs};
use anyhow::{Context, Result, ensure};
use std::collections::HashMap;
use std::io::Read;
use std::path::Path;
use warpstep_gpu_interface::{Finding, FindingFrame};

const MAX_BYTES: u64 = 256 << 20;

/// Findings are the same if their kind, kernel and places are, as within one process. Their titles may differ in
/// addresses and sizes.
type FindingKey = (String, Option<String>, Vec<Option<FindingFrame>>);

fn key_of(finding: &Finding) -> FindingKey {
    let mut places: Vec<_> = culprit_sides(finding).iter().map(|side| side.stack.first().cloned()).collect();
    places.sort();
    (finding.kind.clone(), finding.kernel.clone(), places)
}

fn read(path: &Path) -> Result<CheckSummary> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than {} MiB", MAX_BYTES >> 20);
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let summary: CheckSummary =
        serde_json::from_slice(text).context("it is no report of `warpstep check --format json`")?;
    ensure!(summary.version == VERSION, "it has version {}; use the warpstep that wrote it", summary.version);
    Ok(summary)
}

/// Adds reports to one another.
pub struct Merger {
    pub merged: CheckSummary,
    indexes: HashMap<(FindingKey, u32), usize>,
}

impl Merger {
    pub fn new() -> Merger {
        let merged = CheckSummary { version: VERSION, exit_code: Some(0), ..CheckSummary::default() };
        Merger { merged, indexes: HashMap::new() }
    }

    /// `name` is put before each of the part's gaps. It returns whether the part had a new finding.
    pub fn add(&mut self, name: &str, part: CheckSummary) -> bool {
        let Merger { merged, indexes } = self;
        let known = merged.findings.len();
        let mut occurrences = HashMap::new();
        for mut found in part.findings {
            // Without line information, two findings of one report may have the same key. They stay apart.
            let occurrence: &mut u32 = occurrences.entry(key_of(&found.finding)).or_default();
            *occurrence += 1;
            let index = *indexes.entry((key_of(&found.finding), *occurrence)).or_insert(merged.findings.len());
            match merged.findings.get_mut(index) {
                Some(ReportedFinding { finding, reports, .. }) => {
                    finding.count = finding.count.saturating_add(found.finding.count);
                    reports.append(&mut found.reports);
                }
                None => merged.findings.push_mut(found).finding.number = index as u32 + 1,
            }
        }
        if merged.command.is_empty() {
            merged.command = part.command;
        }
        merged.exit_code = if merged.exit_code == Some(0) { part.exit_code } else { merged.exit_code };
        merged.launches = merged.launches.saturating_add(part.launches);
        merged.suppressed = merged.suppressed.saturating_add(part.suppressed);
        merged.unchecked.extend(part.unchecked.iter().map(|gap| format!("{name}: {gap}")));
        merged.left_out.extend(part.left_out);
        merged.left_out.sort();
        merged.left_out.dedup();
        merged.findings.len() > known
    }
}

pub fn merge(options: &MergeArgs) -> Result<u8> {
    let output = options.report.open(&ProgramArgs::default(), &options.files)?;
    let mut merger = Merger::new();
    for path in &options.files {
        let name = path.display().to_string();
        let mut part = read(path).with_context(|| format!("cannot read {name}"))?;
        part.decide_verdict();
        for found in part.findings.iter_mut().filter(|found| found.reports.is_empty()) {
            found.reports.push(name.clone());
        }
        merger.add(&name, part);
    }
    merger.merged.decide_verdict();
    merger.merged.deliver(options.report.format(), output)
}
