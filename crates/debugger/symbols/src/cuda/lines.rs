//! Between instructions and source lines, through inlining.

use super::CudaDebugInfo;
use super::code::Site;
use crate::frame::{CodePlace, Line, SourceFrame};
use crate::names;
use rustc_hash::FxHashSet;
use warpstep_ptx::Location as LineEntry;

impl CudaDebugInfo {
    pub(super) fn location(&self, site: Site) -> Option<&LineEntry> {
        Some(&self.code.locations(site.function)[self.code.location_number(site)? as usize])
    }

    pub(super) fn frames_at(&self, site: Site) -> Vec<SourceFrame> {
        let unit = self.unit_of(site.function);
        let mut frames = Vec::new();
        let line = |file, number| Some(Line { file: unit.files.get(&file)?.clone(), number }).filter(|_| number != 0);
        let mut location = self.location(site);
        let mut here = location.and_then(|location| line(location.file, location.line));
        if let Some(block) = unit.functions.get(&site.function) {
            for (depth, block) in block.path_to(site.index).into_iter().enumerate().rev() {
                let Some(inlined) = &block.inlined else { continue };
                let copy = u64::from(block.range.start) << 16 | depth as u64;
                frames.push(SourceFrame { function: inlined.name.clone(), line: here, copy });
                here = line(inlined.call_file, inlined.call_line);
            }
        } else {
            while let Some(inlined) = location.and_then(|location| location.inlined.as_ref()) {
                let call = &self.code.locations(site.function)[inlined.at as usize];
                let name = unit
                    .strings
                    .get(&inlined.name.0)
                    .cloned()
                    .unwrap_or_else(|| names::plain_name(&inlined.name.0).into());
                frames.push(SourceFrame {
                    function: name,
                    line: here,
                    copy: u64::from(call.line) << 16 | u64::from(call.column),
                });
                (location, here) = (Some(call), line(call.file, call.line));
            }
            // A copy is known by the whole chain of calls that leads to it.
            frames.iter_mut().rfold(0u64, |outer, frame| {
                frame.copy ^= outer.wrapping_mul(0x9E37_79B9_7F4A_7C15);
                frame.copy
            });
        }
        frames.push(SourceFrame { function: self.name(site.function).clone(), line: here, copy: 0 });
        frames
    }

    /// Whether the compiler begins a statement here. The prologue, which has column 0, is none.
    pub(super) fn begins_statement(&self, site: Site) -> bool {
        let number_at = |index| self.code.location_number(Site { index, ..site });
        let is_fresh = site.index == 0 || number_at(site.index - 1) != number_at(site.index);
        let has_lines = |location: &LineEntry| location.line != 0 && location.column != 0;
        // The way out of a block is charged to its last line, even for threads that skipped that line.
        let line_of = |index| self.location(Site { index, ..site }).map(|location| (location.file, location.line));
        let only_leaves = || {
            site.index > 0
                && line_of(site.index - 1) == line_of(site.index)
                && self.flow(site.function)[site.index as usize].is_jump
        };
        is_fresh && self.location(site).is_some_and(has_lines) && !only_leaves()
    }

    pub(super) fn sites(&self, function: usize) -> impl Iterator<Item = Site> + use<> {
        (0..self.code.length(function)).map(move |index| Site { function, index })
    }

    pub(super) fn linked_functions(&self) -> impl Iterator<Item = usize> {
        (0..self.code.function_count()).filter(|&function| self.code.is_linked(function))
    }

    /// The source files that have code, starting with that of the first kernel.
    pub(super) fn first_lines(&self) -> Vec<Line> {
        let mut functions: Vec<_> = self.linked_functions().collect();
        functions.sort_by_key(|&function| !self.code.is_kernel(function));
        let mut seen = FxHashSet::default();
        let frames = functions.into_iter().filter_map(|function| self.frames_at(Site { function, index: 0 }).pop());
        frames
            .filter(SourceFrame::is_user_code)
            .filter_map(|frame| frame.line)
            .filter(|line| seen.insert(line.file.clone()))
            .collect()
    }

    /// Just after the prologue of the function around `pc`.
    pub(super) fn first_statement(&self, function: usize) -> CodePlace {
        let site =
            self.sites(function).find(|&site| self.begins_statement(site)).unwrap_or(Site { function, index: 0 });
        CodePlace { pc: self.pc(site), inner_frames: self.frames_at(site).len() - 1 }
    }
}
