//! Maps instructions to source lines, through inlined calls.

use super::CudaDebugInfo;
use super::code::InstructionId;
use crate::frame::{CodePlace, FileLine, SourceFrame};
use crate::names;
use rustc_hash::FxHashSet;
use warpstep_ptx::SourceLocation as LineEntry;

impl CudaDebugInfo {
    pub(super) fn location(&self, instruction: InstructionId) -> Option<&LineEntry> {
        Some(&self.code.locations(instruction.function)[self.code.location_index(instruction)? as usize])
    }

    /// Returns the source frames of an instruction, innermost first. With `-G` the inlined calls come from the DWARF,
    /// and with `-lineinfo` from the line table.
    pub(super) fn frames_at(&self, instruction: InstructionId) -> Vec<SourceFrame> {
        let unit = self.unit_of(instruction.function);
        let mut frames = Vec::new();
        let line =
            |file, number| Some(FileLine { file: unit.files.get(&file)?.clone(), number }).filter(|_| number != 0);
        let mut location = self.location(instruction);
        let mut current_line = location.and_then(|location| line(location.file, location.line));
        if let Some(block) = unit.functions.get(&instruction.function) {
            for (depth, block) in block.path_to(instruction.index).into_iter().enumerate().rev() {
                let Some(inlined) = &block.inlined else { continue };
                let copy = u64::from(block.range.start) << 16 | depth as u64;
                frames.push(SourceFrame { function: inlined.name.clone(), line: current_line, inlined_copy: copy });
                current_line = line(inlined.call_file, inlined.call_line);
            }
        } else {
            while let Some(inlined) = location.and_then(|location| location.inlined.as_ref()) {
                let call = &self.code.locations(instruction.function)[inlined.at as usize];
                let name = unit
                    .strings
                    .get(&inlined.name.0)
                    .cloned()
                    .unwrap_or_else(|| names::demangle(&inlined.name.0).into());
                frames.push(SourceFrame {
                    function: name,
                    line: current_line,
                    inlined_copy: u64::from(call.line) << 16 | u64::from(call.column),
                });
                location = Some(call);
                current_line = line(call.file, call.line);
            }
            // An inlined copy is identified by a hash of the whole chain of calls that leads to it.
            frames.iter_mut().rfold(0u64, |outer, frame| {
                frame.inlined_copy ^= outer.wrapping_mul(0x9E37_79B9_7F4A_7C15);
                frame.inlined_copy
            });
        }
        frames.push(SourceFrame {
            function: self.name(instruction.function).clone(),
            line: current_line,
            inlined_copy: 0,
        });
        frames
    }

    /// Whether the compiler begins a statement here. The prologue, which has column 0, is none.
    pub(super) fn begins_statement(&self, instruction: InstructionId) -> bool {
        let number_at = |index| self.code.location_index(InstructionId { index, ..instruction });
        let has_new_location =
            instruction.index == 0 || number_at(instruction.index - 1) != number_at(instruction.index);
        let has_lines = |location: &LineEntry| location.line != 0 && location.column != 0;
        // The jump out of a block is attributed to the block's last line, even for threads that skipped that line.
        let line_of = |index| {
            self.location(InstructionId { index, ..instruction }).map(|location| (location.file, location.line))
        };
        let only_jumps_out = || {
            instruction.index > 0
                && line_of(instruction.index - 1) == line_of(instruction.index)
                && self.flow(instruction.function)[instruction.index as usize].is_jump
        };
        has_new_location && self.location(instruction).is_some_and(has_lines) && !only_jumps_out()
    }

    pub(super) fn instructions(&self, function: usize) -> impl Iterator<Item = InstructionId> + use<> {
        (0..self.code.length(function)).map(move |index| InstructionId { function, index })
    }

    pub(super) fn linked_functions(&self) -> impl Iterator<Item = usize> {
        (0..self.code.function_count()).filter(|&function| self.code.is_linked(function))
    }

    /// Returns one line of each of the user's source files that has code, starting with that of the first kernel.
    pub(super) fn first_lines(&self) -> Vec<FileLine> {
        let mut functions: Vec<_> = self.linked_functions().collect();
        functions.sort_by_key(|&function| !self.code.is_kernel(function));
        let mut seen = FxHashSet::default();
        let frames =
            functions.into_iter().filter_map(|function| self.frames_at(InstructionId { function, index: 0 }).pop());
        frames
            .filter(SourceFrame::is_user_code)
            .filter_map(|frame| frame.line)
            .filter(|line| seen.insert(line.file.clone()))
            .collect()
    }

    /// Returns the first statement after a function's prologue.
    pub(super) fn first_statement(&self, function: usize) -> CodePlace {
        let instruction = self
            .instructions(function)
            .find(|&instruction| self.begins_statement(instruction))
            .unwrap_or(InstructionId { function, index: 0 });
        CodePlace { pc: self.pc(instruction), inner_frames: self.frames_at(instruction).len() - 1 }
    }
}
