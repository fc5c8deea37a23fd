//! `warpstep report`: the reports of many processes as one, in which a bug that several have is one finding.

use super::{Reproducible, Summary};
use crate::arguments::{Launch, Merge};
use anyhow::{Context, Result, ensure};
use std::collections::HashMap;
use std::io::Read;
use std::path::Path;
use warpstep_engine::data::{Finding, SourcePlace};

const MAX_BYTES: u64 = 256 << 20;

/// Kind, kernel and places, as within one process. Titles differ by their addresses and sizes.
type Identity = (String, Option<String>, Vec<Option<SourcePlace>>);

fn identity(finding: &Finding) -> Identity {
    let mut places: Vec<_> = super::parties(finding).iter().map(|side| side.stack.first().cloned()).collect();
    places.sort();
    (finding.kind.clone(), finding.kernel.clone(), places)
}

fn read(path: &Path) -> Result<Summary> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than {} MiB", MAX_BYTES >> 20);
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let summary: Summary = serde_json::from_slice(text).context("it is no report of `warpstep check --format json`")?;
    ensure!(summary.version == super::VERSION, "it has version {}; use the warpstep that wrote it", summary.version);
    Ok(summary)
}

pub fn merge(options: &Merge) -> Result<u8> {
    let output = options.report.open(&Launch::default(), &options.files)?;
    let mut all = Summary { version: super::VERSION, exit_code: Some(0), ..Summary::default() };
    let mut known = HashMap::new();
    for path in &options.files {
        let name = path.display().to_string();
        let mut seen = HashMap::new();
        let mut part = read(path).with_context(|| format!("cannot read {name}"))?;
        part.judge();
        for mut found in part.findings {
            if found.reports.is_empty() {
                found.reports.push(name.clone());
            }
            // Without lines, findings of one report may look alike. They stay apart.
            let twins: &mut u32 = seen.entry(identity(&found.finding)).or_default();
            *twins += 1;
            let index = *known.entry((identity(&found.finding), *twins)).or_insert(all.findings.len());
            match all.findings.get_mut(index) {
                Some(Reproducible { finding, reports, .. }) => {
                    finding.count = finding.count.saturating_add(found.finding.count);
                    reports.append(&mut found.reports);
                }
                None => all.findings.push_mut(found).finding.number = index as u32 + 1,
            }
        }
        if all.command.is_empty() {
            all.command = part.command;
        }
        all.exit_code = if all.exit_code == Some(0) { part.exit_code } else { all.exit_code };
        all.launches = all.launches.saturating_add(part.launches);
        all.suppressed = all.suppressed.saturating_add(part.suppressed);
        all.unchecked.extend(part.unchecked.iter().map(|gap| format!("{name}: {gap}")));
    }
    all.judge();
    all.deliver(options.report.format(), output)
}
