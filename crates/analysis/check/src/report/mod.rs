//! The findings of all of a program's processes. One bug is one finding, however many threads or instructions have it.

mod deadlock;
mod kinds;
mod options;
mod suppressions;
mod tests_of_program;

pub use kinds::FindingKind;
pub use options::{CheckOptions, StopAtFindings};
pub use suppressions::Suppressions;

use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::rc::Rc;
use warpstep_agent_protocol::capture::LaunchPicker;
use warpstep_gpu_interface::{FaultCause, Finding, FindingFrame, FindingSide};

/// Findings beyond this many are only counted.
const MAX_FINDINGS: usize = 1000;

type ProgressCallback = Box<dyn FnMut(CheckProgress<'_>)>;
/// Two findings are the same if they have the same kind, the same kernel and the same place for each side.
type FindingKey = (FindingKind, Option<String>, Vec<(Option<FindingFrame>, u64)>);

pub struct CheckReport {
    pub options: CheckOptions,
    /// Whether the next run of the program is checked.
    pub is_enabled: bool,
    pub findings: Vec<Finding>,
    pub suppressed: u64,
    /// How many findings came after the list was full.
    pub unlisted: u64,
    /// What could not be checked, and why. One gap makes the check incomplete.
    pub gaps: Vec<String>,
    /// What a check is not meant to cover, and the program has relied on.
    pub left_out: BTreeSet<&'static str>,
    pub processes: u32,
    pub launches: u64,
    /// The most bytes that shadow memory took in one process.
    pub shadow_bytes: u64,
    pub on_progress: Option<ProgressCallback>,
    /// The index of each finding, or `None` if it is suppressed or unlisted.
    indexes: FxHashMap<FindingKey, Option<usize>>,
    /// The test that the next finding belongs to, and the indexes of each test's findings that it has yet to be told of.
    pub(crate) test: Option<Rc<str>>,
    untold: FxHashMap<Rc<str>, BTreeSet<usize>>,
    /// The indexes of the kernel patterns that have matched a launch.
    matched_patterns: FxHashSet<usize>,
}

/// How far the check of a launch has come.
pub struct CheckProgress<'a> {
    pub kernel: &'a str,
    pub launch: u64,
    pub blocks_started: u64,
    pub blocks: u64,
    pub findings: usize,
}

/// A finding that has no number or count yet.
pub struct DraftFinding {
    pub kind: FindingKind,
    pub title: String,
    pub kernel: Option<String>,
    pub sides: Vec<FindingSide>,
    pub details: Vec<String>,
    /// A number for the code position of each side that identifies the finding. These are the first sides. The numbers
    /// tell findings apart when the program has no line information.
    pub position_ids: Vec<u64>,
}

impl CheckReport {
    pub fn new(options: CheckOptions) -> CheckReport {
        CheckReport {
            options,
            is_enabled: true,
            findings: Vec::new(),
            suppressed: 0,
            unlisted: 0,
            gaps: Vec::new(),
            left_out: BTreeSet::new(),
            processes: 0,
            launches: 0,
            shadow_bytes: 0,
            on_progress: None,
            indexes: FxHashMap::default(),
            test: None,
            untold: FxHashMap::default(),
            matched_patterns: FxHashSet::default(),
        }
    }

    /// Empties the report for another run of the program.
    pub fn reset(&mut self) {
        *self = CheckReport { on_progress: self.on_progress.take(), ..CheckReport::new(self.options.clone()) };
    }

    /// The patterns of [`CheckOptions::kernels`] that have matched no launch in any process.
    pub fn unmatched_kernel_patterns(&self) -> Vec<String> {
        let patterns = self.options.kernels.iter().enumerate();
        let unmatched = patterns.filter(|(index, _)| !self.matched_patterns.contains(index));
        unmatched.map(|(_, pattern)| pattern.to_string()).collect()
    }

    /// Counts a launch of a kernel, and returns whether it is to be checked.
    pub(crate) fn begin_launch(&mut self, kernel: &str, picker: &mut LaunchPicker) -> bool {
        let patterns = self.options.kernels.iter().enumerate();
        self.matched_patterns.extend(patterns.filter(|(_, pattern)| pattern.is_match(kernel)).map(|(index, _)| index));
        let is_checked = picker.pick(self.options.selects_kernel(kernel)).is_some();
        self.launches += u64::from(is_checked);
        is_checked
    }

    /// Returns the finding's index, unless it is suppressed or unlisted, and whether the finding is new.
    pub(crate) fn add(&mut self, draft: DraftFinding) -> (Option<usize>, bool) {
        let DraftFinding { kind, title, kernel, sides, details, position_ids } = draft;
        let place_of = |(side, position_id): (&FindingSide, u64)| {
            let frame = side.stack.first();
            (frame.cloned(), if frame.is_some_and(|frame| frame.line.is_some()) { 0 } else { position_id })
        };
        let mut places: Vec<_> = sides.iter().zip(position_ids).map(place_of).collect();
        places.sort();
        let key = (kind, kernel.clone(), places);
        if let Some(&index) = self.indexes.get(&key) {
            self.blame_test(index);
            return (index, false);
        }
        let number = self.findings.len() as u32 + 1;
        let level = kind.level();
        let finding = Finding { number, kind: kind.name().into(), level, title, kernel, count: 0, sides, details };
        let mut index = None;
        if self.options.suppressions.matches(&finding) {
            self.suppressed += 1;
        } else if self.findings.len() == MAX_FINDINGS {
            self.unlisted += 1;
        } else {
            index = Some(self.findings.len());
            self.findings.push(finding);
        }
        self.indexes.insert(key, index);
        self.blame_test(index);
        (index, true)
    }

    pub(crate) fn add_gap(&mut self, text: &str) {
        if !self.gaps.iter().any(|gap| gap == text) {
            self.gaps.push(text.into());
        }
    }

    /// Adds a fault that has ended a kernel. Its device runs nothing more, so the rest of the program goes unchecked.
    pub fn add_fault(
        &mut self,
        cause: &FaultCause,
        title: String,
        kernel: Option<String>,
        sides: Vec<FindingSide>,
        mut details: Vec<String>,
    ) {
        let count = match cause {
            FaultCause::Unsupported(what) => return self.add_gap(&format!("the virtual GPU cannot run {what}")),
            FaultCause::Deadlock(groups) => {
                details = deadlock::explain(groups, &sides);
                groups.iter().map(|group| group.threads).sum()
            }
            _ => 1,
        };
        let kind = FindingKind::of_fault(cause);
        match self.add(DraftFinding { kind, title, kernel, sides, details, position_ids: vec![0] }) {
            (Some(index), true) => self.findings[index].count = count,
            (Some(_), false) => {}
            (None, _) => self.add_gap("a fault that is not listed stopped a kernel, and its device ran no more"),
        }
    }
}
