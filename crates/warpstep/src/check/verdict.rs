//! The one place that decides whether a check has passed, and so its exit status.

use super::run::RunOutcome;
use super::summary::CheckSummary;
use crate::render;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use warpstep_check::CheckReport;
use warpstep_gpu_interface::{ProgramExit, Severity};

pub const NONE_PICKED: &str = "--launch picks no launch that was made";

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The program succeeded, and all that it asked of the GPU ran and was checked without an error.
    Passed,
    Errors,
    /// No error was found, but that proves nothing. [`CheckSummary::unchecked`] has the reasons.
    #[default]
    Incomplete,
}

impl Verdict {
    pub fn status(self) -> u8 {
        match self {
            Verdict::Passed => 0,
            Verdict::Errors => 1,
            Verdict::Incomplete => crate::exit_status::FAILURE,
        }
    }
}

/// Lists every reason why the report may lack a finding.
pub fn gaps(report: &CheckReport, outcome: &RunOutcome) -> Vec<String> {
    let mut gaps = report.gaps.clone();
    match *outcome {
        RunOutcome::Interrupted => gaps.push("the check was interrupted".into()),
        RunOutcome::Exited { exit: ProgramExit::Signal(signal), .. } => {
            gaps.push(format!("the program was killed by {}", render::signal(signal)))
        }
        // The reasons below would only repeat the known gaps more vaguely.
        RunOutcome::Exited { .. } if !gaps.is_empty() => {}
        RunOutcome::Exited { .. } if report.processes == 0 => {
            gaps.push("the program never used CUDA or a Vulkan shader".into())
        }
        RunOutcome::Exited { ran_all_kernels: false, .. } => {
            gaps.push("the virtual GPU could not run all of the program".into())
        }
        RunOutcome::Exited { .. } => {}
    }
    let unmatched = report.unmatched_kernel_patterns().into_iter();
    gaps.extend(unmatched.map(|pattern| format!("--kernel '{pattern}' matches no kernel that was launched")));
    gaps.extend((!report.options.launches.is_empty() && report.launches == 0).then(|| NONE_PICKED.into()));
    gaps.extend((report.unlisted > 0).then(|| format!("{} more findings are not listed", report.unlisted)));
    let mut seen = HashSet::new();
    gaps.retain(|gap| seen.insert(gap.clone()));
    gaps
}

impl CheckSummary {
    pub fn errors(&self) -> usize {
        self.findings.iter().filter(|found| found.finding.level == Severity::Error).count()
    }

    /// The sentence that says that the program exited with a failure, if it did.
    pub fn failure(&self) -> Option<String> {
        self.exit_code.filter(|&code| code != 0).map(|code| format!("the program exited with code {code}"))
    }

    /// Sets the verdict, and makes sure that an incomplete check has its reason.
    pub fn decide_verdict(&mut self) {
        let has_errors = self.errors() > 0;
        if !has_errors && self.unchecked.is_empty() && self.exit_code != Some(0) {
            self.unchecked.push(self.failure().unwrap_or_else(|| "the program did not run to its end".into()));
        }
        self.verdict = match (has_errors, self.unchecked.is_empty()) {
            (true, _) => Verdict::Errors,
            (false, true) => Verdict::Passed,
            (false, false) => Verdict::Incomplete,
        };
    }
}
