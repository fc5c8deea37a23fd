//! Ties findings to the program's own tests, so that a finding names its test and can fail it.

use super::CheckReport;
use warpstep_gpu_interface::{Finding, Severity};

/// A finding names at most this many of its tests.
const MAX_NAMED: usize = 5;
const IN_TEST: &str = "in test ";

fn summary(finding: &Finding) -> String {
    let Finding { number, kind, title, sides, details, .. } = finding;
    let mut text = format!("error {number} [{kind}]: {title}");
    for side in sides {
        text += &format!("\n    {}", side.what);
        text.extend(side.stack.first().map(|frame| format!(" in {frame}")));
    }
    text.extend(details.first().filter(|detail| !detail.starts_with(IN_TEST)).map(|detail| format!("\n    {detail}")));
    text
}

impl CheckReport {
    pub(super) fn blame_test(&mut self, index: Option<usize>) {
        let Some((index, test)) = index.zip(self.test.clone()) else { return };
        let details = &mut self.findings[index].details;
        let line = format!("{IN_TEST}{test}");
        if details.iter().filter(|detail| detail.starts_with(IN_TEST)).count() < MAX_NAMED && !details.contains(&line) {
            details.push(line);
        }
        self.untold.entry(test).or_default().insert(index);
    }

    pub(crate) fn take_errors_of(&mut self, test: &str) -> Vec<String> {
        let findings = self.untold.remove(test).into_iter().flatten().map(|index| &self.findings[index]);
        findings.filter(|finding| finding.level == Severity::Error).map(summary).collect()
    }
}
