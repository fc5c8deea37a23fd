//! Describes the host's side of a finding: the call that failed, or that allocated, freed or launched something.

use crate::checker::Checker;
use crate::order::streams::StreamOperation;
use crate::report::{DraftFinding, FindingKind};
use warpstep_gpu_interface::{AccessDirection, BadAccess, FindingSide, Space};
use warpstep_interpreter::Memory;
use warpstep_symbols::source;
use warpstep_symbols::words::describe_position;

pub const STREAM_RACE_TITLE: &str = "race between streams";
pub const STREAM_RACE_ADVICE: &str =
    "neither waits for the other: use one stream, cudaStreamWaitEvent, or cudaStreamSynchronize between them";

/// Says where a global address lies relative to the nearest allocation, and returns the start of that allocation.
pub fn locate_address(address: u64, memory: &Memory) -> (String, Option<u64>) {
    let nearest = memory.nearest(address, !0);
    let start = nearest.as_ref().map(|extent| extent.start);
    let access = BadAccess { direction: AccessDirection::Read, space: Space::Global, address, size: 1, nearest };
    (describe_position(&access), start)
}

/// Returns the file and line on which `name` is followed by the regular expression `suffix`, if there is only one.
fn find_only_line(files: &[String], name: &str, suffix: &str) -> Option<(String, u32)> {
    let pattern = regex_lite::Regex::new(&format!(r"\b{}\s*{suffix}", regex_lite::escape(name))).ok()?;
    let mut found = files.iter().flat_map(|file| {
        let lines = source::read_lines(&source::locate(file)).unwrap_or_default().into_iter().zip(1..);
        lines
            .filter(|(text, _)| pattern.is_match(text.split("//").next().unwrap_or_default()))
            .map(|(_, line)| (file.clone(), line))
    });
    found.next().filter(|_| found.next().is_none())
}

impl Checker {
    /// Adds a finding to the report, and counts `calls` more calls that have it.
    pub(crate) fn add_host_finding(&mut self, draft: DraftFinding, calls: u64) {
        if let Some(index) = self.add_finding(draft, None) {
            self.report.borrow_mut().findings[index].count += calls;
        }
    }

    /// Reports one call. `allocation` is the start of the allocation that the finding concerns.
    pub(crate) fn report_call(
        &mut self,
        kind: FindingKind,
        title: String,
        call: Option<u32>,
        allocation: Option<u64>,
        detail: String,
    ) {
        let mut sides = vec![self.call_side(call, self.host.name(call).into(), None)];
        sides.extend(allocation.map(|start| self.allocation_sides(start)).unwrap_or_default());
        let position_ids = vec![call.map_or(0, u64::from)];
        self.add_host_finding(
            DraftFinding { kind, title, kernel: None, sides, details: vec![detail], position_ids },
            1,
        );
    }

    /// The calls that freed and allocated the allocation that begins at `start`.
    pub(crate) fn allocation_sides(&mut self, start: u64) -> Vec<FindingSide> {
        let Some(history) = self.allocations.history(start) else { return Vec::new() };
        let calls = [(history.freed_by, "freed"), (history.allocated_by, "allocated")].into_iter();
        calls.filter(|(call, _)| call.is_some()).map(|(call, action)| self.side_done_by(call, action)).collect()
    }

    /// The calls that made those of the operations which are launches.
    pub(crate) fn launch_sides(&mut self, operations: [&StreamOperation; 2]) -> Vec<FindingSide> {
        let launches =
            operations.into_iter().filter_map(|operation| Some((operation.call, operation.launch.as_ref()?)));
        launches
            .map(|(call, launch)| {
                self.call_side(call, format!("launch {} is made", launch.kernel.launch.number), Some(&launch.name))
            })
            .collect()
    }

    /// A side such as "freed by cudaFree".
    pub(crate) fn side_done_by(&mut self, call: Option<u32>, action: &str) -> FindingSide {
        self.call_side(call, format!("{action} by {}", self.host.name(call)), None)
    }

    /// `kernel` is the one that the call launches, if any.
    pub(crate) fn call_side(&mut self, call: Option<u32>, mut what: String, kernel: Option<&str>) -> FindingSide {
        let host = &mut self.host;
        let mut stack =
            call.map(|call| host.code.stack(host.sites[call as usize].return_addresses(), kernel)).unwrap_or_default();
        if let Some(frame) = stack.first_mut().filter(|frame| frame.line.is_none()) {
            let found = self.search_sources_for(call, kernel);
            what += if found.is_some() { " (found by its name)" } else { "" };
            (frame.file, frame.line) = found.unzip();
        }
        FindingSide { what, launch: None, thread: None, stack }
    }

    /// Host code has lines only if it is built with `-g`. Without them, this looks for the call in the kernels' files.
    fn search_sources_for(&self, call: Option<u32>, kernel: Option<&str>) -> Option<(String, u32)> {
        let paths = self.modules.iter().flat_map(|symbols| symbols.files()).map(|line| line.file.to_string());
        let mut files: Vec<_> = paths.filter(|file| !file.contains("/include/")).collect();
        files.sort();
        files.dedup();
        match kernel.and_then(|kernel| kernel.split('<').next()?.rsplit("::").next()) {
            Some(name) => find_only_line(&files, name, r"(<[^;]*>\s*)?<<<"),
            None => find_only_line(&files, self.host.name(call), r"\("),
        }
    }
}
