//! The findings of all of a program's processes. One bug is one finding, however many threads or instructions have it.

use crate::kinds::Kind;
use crate::{Options, Progress};
use rustc_hash::{FxHashMap, FxHashSet};
use warpstep_gpu_interface::{Cause, Finding, Level, Side, SourcePlace};

/// Past this many, findings are only counted.
const MAX_FINDINGS: usize = 1000;

type ShowProgress = Box<dyn FnMut(Progress<'_>)>;
/// What makes two findings the same: kind, kernel and the place of each side.
type Identity = (Kind, Option<String>, Vec<(Option<SourcePlace>, u64)>);

pub struct Report {
    pub options: Options,
    /// Whether the next run is checked.
    pub is_on: bool,
    pub findings: Vec<Finding>,
    pub suppressed: u64,
    /// Those past the limit.
    pub dropped: u64,
    /// What could not be checked, and why.
    pub gaps: Vec<String>,
    pub processes: u32,
    pub launches: u64,
    /// The most that shadow memory took in one process.
    pub shadow_bytes: u64,
    pub progress: Option<ShowProgress>,
    known: FxHashMap<Identity, Option<usize>>,
    /// The indexes of the kernel patterns that have matched a launch.
    matched_patterns: FxHashSet<usize>,
}

/// A finding that has yet to get its number.
pub struct Draft {
    pub kind: Kind,
    pub title: String,
    pub kernel: Option<String>,
    pub sides: Vec<Side>,
    pub details: Vec<String>,
}

impl Report {
    pub fn new(options: Options) -> Report {
        Report {
            options,
            is_on: true,
            findings: Vec::new(),
            suppressed: 0,
            dropped: 0,
            gaps: Vec::new(),
            processes: 0,
            launches: 0,
            shadow_bytes: 0,
            progress: None,
            known: FxHashMap::default(),
            matched_patterns: FxHashSet::default(),
        }
    }

    /// For another run of the program.
    pub fn start_afresh(&mut self) {
        *self = Report { progress: self.progress.take(), ..Report::new(self.options.clone()) };
    }

    /// The patterns of [`Options::kernels`] that have matched no launch in any process.
    pub fn unmatched_kernel_patterns(&self) -> Vec<String> {
        let patterns = self.options.kernels.iter().enumerate();
        let unmatched = patterns.filter(|(index, _)| !self.matched_patterns.contains(index));
        unmatched.map(|(_, pattern)| pattern.to_string()).collect()
    }

    /// Counts a launch of this kernel, and tells whether it is to be checked.
    pub(crate) fn begin_launch(&mut self, kernel: &str) -> bool {
        let patterns = self.options.kernels.iter().enumerate();
        self.matched_patterns.extend(patterns.filter(|(_, pattern)| pattern.is_match(kernel)).map(|(index, _)| index));
        let is_checked = self.options.wants(kernel);
        self.launches += u64::from(is_checked);
        is_checked
    }

    /// Returns its index, unless it is left out, and whether it is new. `places` tell apart the first sides, where
    /// those have no lines.
    pub(crate) fn add(
        &mut self,
        Draft { kind, title, kernel, sides, details }: Draft,
        places: &[u64],
    ) -> (Option<usize>, bool) {
        let key = |(side, &place): (&Side, &u64)| {
            let top = side.stack.first();
            (top.cloned(), if top.is_some_and(|top| top.line.is_some()) { 0 } else { place })
        };
        let mut tops: Vec<_> = sides.iter().zip(places).map(key).collect();
        tops.sort();
        let key = (kind, kernel.clone(), tops);
        if let Some(&index) = self.known.get(&key) {
            return (index, false);
        }
        let level = if kind == Kind::SameValue { Level::Note } else { Level::Error };
        let number = self.findings.len() as u32 + 1;
        let finding = Finding { number, kind: kind.name().into(), level, title, kernel, count: 0, sides, details };
        let mut index = None;
        if self.options.suppressions.covers(&finding) {
            self.suppressed += 1;
        } else if self.findings.len() == MAX_FINDINGS {
            self.dropped += 1;
        } else {
            index = Some(self.findings.len());
            self.findings.push(finding);
        }
        self.known.insert(key, index);
        (index, true)
    }

    pub(crate) fn add_gap(&mut self, text: &str) {
        if !self.gaps.iter().any(|gap| gap == text) {
            self.gaps.push(text.into());
        }
    }

    /// Takes in a fault that has ended a kernel. The rest of the program goes unchecked on that device.
    pub fn add_fault(
        &mut self,
        cause: &Cause,
        title: String,
        kernel: Option<String>,
        sides: Vec<Side>,
        mut details: Vec<String>,
    ) {
        let (kind, count) = match cause {
            Cause::Unsupported(what) => return self.add_gap(&format!("the virtual GPU cannot run {what}")),
            Cause::Deadlock(places) => {
                details = crate::sync::who_waits(places, &sides);
                (Kind::Deadlock, places.iter().map(|stuck| stuck.threads).sum())
            }
            Cause::BadFree(_) => (Kind::BadFree, 1),
            cause => (crate::alarm::kind_of(cause), 1),
        };
        match self.add(Draft { kind, title, kernel, sides, details }, &[0]) {
            (Some(index), true) => self.findings[index].count = count,
            (Some(_), false) => {}
            (None, _) => self.add_gap("a fault that is not listed stopped a kernel, and its device ran no more"),
        }
    }
}
