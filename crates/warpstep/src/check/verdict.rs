//! The one place that decides whether a check has passed, and so its exit status.

use super::Summary;
use serde::{Deserialize, Serialize};
use warpstep_engine::data::Level;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The program succeeded, and all that it asked of the GPU ran and was checked without an error.
    Passed,
    Errors,
    /// No error was found, but that proves nothing. [`Summary::unchecked`] has the reasons.
    #[default]
    Incomplete,
}

impl Verdict {
    pub fn status(self) -> u8 {
        match self {
            Verdict::Passed => 0,
            Verdict::Errors => 1,
            Verdict::Incomplete => crate::FAILURE,
        }
    }
}

impl Summary {
    pub fn errors(&self) -> usize {
        self.findings.iter().filter(|found| found.finding.level == Level::Error).count()
    }

    /// Says so if the program exited with a failure.
    pub fn failure(&self) -> Option<String> {
        self.exit_code.filter(|&code| code != 0).map(|code| format!("the program exited with code {code}"))
    }

    /// Sets the verdict, and makes sure that an incomplete check has its reason.
    pub fn judge(&mut self) {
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
