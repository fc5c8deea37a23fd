//! Finds the instructions for a breakpoint on a line or a function. The code is indexed once, so that each further
//! breakpoint costs little.

use super::CudaDebugInfo;
use super::code::InstructionId;
use super::{lazy_slots, liveness};
use crate::frame::CodePlace;
use crate::{names, source};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

/// Each part of the index is built when it is first needed.
pub struct BreakpointIndex {
    /// The key is a file's name as the user gave it.
    files: Mutex<FxHashMap<String, Arc<StatementsByLine>>>,
    /// The key is the [`names::stem`] of a function's name.
    functions: OnceLock<FxHashMap<String, FunctionsWithStem>>,
    graphs: Vec<OnceLock<ControlFlowGraph>>,
}

/// The statements of each line of a file.
type StatementsByLine = BTreeMap<u32, Vec<Statement>>;

/// An instruction that begins a statement, as one of its source frames sees it.
#[derive(Clone, Copy)]
struct Statement {
    instruction: InstructionId,
    /// See [`crate::SourceFrame::copy`].
    copy: u64,
    inner_frames: usize,
    /// The lowest line of the file on which that copy of the function has code.
    first_line: u32,
}

#[derive(Default)]
struct FunctionsWithStem {
    /// The functions that exist as code of their own.
    called: Vec<usize>,
    /// The statements of all inlined copies, by the function's full name.
    inlined: FxHashMap<Arc<str>, Vec<Statement>>,
}

/// The control flow of one function.
struct ControlFlowGraph {
    predecessors: Vec<Vec<u32>>,
    /// For each instruction, the length of the shortest path from the entry, or `None` if it cannot be reached.
    distances: Vec<Option<u32>>,
}

impl BreakpointIndex {
    pub fn new(functions: usize) -> BreakpointIndex {
        BreakpointIndex { files: Mutex::default(), functions: OnceLock::new(), graphs: lazy_slots(functions) }
    }
}

impl ControlFlowGraph {
    fn new(flow: &[warpstep_ptx::InstructionFlow]) -> ControlFlowGraph {
        let mut distances = vec![None; flow.len()];
        let mut to_visit = VecDeque::from([(0, 0)]);
        while let Some((index, distance)) = to_visit.pop_front() {
            if let Some(unseen @ None) = distances.get_mut(index as usize) {
                *unseen = Some(distance);
                to_visit.extend(flow[index as usize].successors.iter().map(|&next| (next, distance + 1)));
            }
        }
        ControlFlowGraph { predecessors: liveness::predecessors(flow), distances }
    }

    /// Returns those of the instructions that can be reached from the entry without passing another of them.
    fn first_reached(&self, instructions: &FxHashSet<u32>) -> FxHashSet<u32> {
        let distance = |index: u32| self.distances[index as usize];
        // The shortest path to an instruction this near passes none of the others, so a backward search can end there.
        let nearest = instructions.iter().filter_map(|&index| distance(index)).min();
        let is_first = |&start: &u32| {
            let mut seen = FxHashSet::from_iter([start]);
            let mut to_visit = vec![start];
            while let Some(index) = to_visit.pop() {
                if distance(index).is_some() && distance(index) <= nearest {
                    return true;
                }
                let earlier = self.predecessors[index as usize].iter();
                to_visit.extend(earlier.filter(|&&before| !instructions.contains(&before) && seen.insert(before)));
            }
            false
        };
        instructions.iter().copied().filter(is_first).collect()
    }
}

impl CudaDebugInfo {
    /// Returns where control first enters these statements, in each function and each inlined copy.
    fn entry_points<'a>(&self, statements: impl Iterator<Item = &'a Statement>) -> Vec<CodePlace> {
        let mut copies = FxHashMap::<(usize, u64), Vec<&Statement>>::default();
        for statement in statements {
            copies.entry((statement.instruction.function, statement.copy)).or_default().push(statement);
        }
        let mut entry_points = Vec::<&Statement>::new();
        for ((function, _), statements) in copies {
            let graph =
                self.breakpoint_index.graphs[function].get_or_init(|| ControlFlowGraph::new(self.flow(function)));
            let first_reached =
                graph.first_reached(&statements.iter().map(|statement| statement.instruction.index).collect());
            entry_points.extend(
                statements.into_iter().filter(|statement| first_reached.contains(&statement.instruction.index)),
            );
        }
        entry_points.sort_by_key(|entry| (entry.instruction.function, entry.instruction.index, entry.copy));
        entry_points
            .iter()
            .map(|entry| CodePlace { pc: self.pc(entry.instruction), inner_frames: entry.inner_frames })
            .collect()
    }

    fn index_lines(&self, file: &str) -> StatementsByLine {
        let matching = |unit: &super::dwarf::UnitDebugInfo| -> FxHashMap<u32, Arc<str>> {
            let named = unit.files.iter().filter(|(_, path)| source::is_named(path, file));
            named.map(|(&number, path)| (number, path.clone())).collect()
        };
        let files_by_unit: Vec<_> = self.units().map(matching).collect();
        let mut lines = StatementsByLine::new();
        for function in self.linked_functions() {
            let files = &files_by_unit[self.code.unit_of(function)];
            if !self.code.locations(function).iter().any(|location| files.contains_key(&location.file)) {
                continue;
            }
            let mut first_lines = FxHashMap::default();
            let mut found = Vec::new();
            for instruction in self
                .instructions(function)
                .filter(|&instruction| instruction.index == 0 || self.begins_statement(instruction))
            {
                for (inner_frames, frame) in self.frames_at(instruction).into_iter().enumerate() {
                    let Some(line) = frame.line.filter(|line| files.values().any(|path| *path == line.file)) else {
                        continue;
                    };
                    let first_line = first_lines.entry((frame.inlined_copy, line.file.clone())).or_insert(line.number);
                    *first_line = line.number.min(*first_line);
                    found.extend(self.begins_statement(instruction).then_some((
                        instruction,
                        frame.inlined_copy,
                        inner_frames,
                        line,
                    )));
                }
            }
            for (instruction, copy, inner_frames, line) in found {
                let first_line = first_lines[&(copy, line.file)];
                lines.entry(line.number).or_default().push(Statement { instruction, copy, inner_frames, first_line });
            }
        }
        lines
    }

    /// See [`crate::DebugInfo::line_places`].
    pub(super) fn find_line_places(&self, file: &str, number: u32) -> Vec<CodePlace> {
        let mut files = self.breakpoint_index.files.lock().unwrap_or_else(PoisonError::into_inner);
        let lines = files.entry(file.into()).or_insert_with(|| self.index_lines(file).into()).clone();
        let has_begun = |statement: &&Statement| statement.first_line <= number;
        let next = lines.range(number..).find(|(_, statements)| statements.iter().any(|other| has_begun(&other)));
        next.map_or_else(Vec::new, |(_, statements)| self.entry_points(statements.iter().filter(has_begun)))
    }

    fn index_functions(&self) -> FxHashMap<String, FunctionsWithStem> {
        let mut index = FxHashMap::<String, FunctionsWithStem>::default();
        let mut inlined = FxHashMap::<Arc<str>, Vec<Statement>>::default();
        for function in self.linked_functions() {
            for name in [self.code.mangled_name(function), self.name(function)] {
                index.entry(names::stem(name)).or_default().called.push(function);
            }
            for instruction in self.instructions(function).filter(|&instruction| self.begins_statement(instruction)) {
                let frames = self.frames_at(instruction).into_iter().enumerate();
                for (inner_frames, frame) in frames.filter(|(_, frame)| frame.inlined_copy != 0) {
                    let statement = Statement { instruction, copy: frame.inlined_copy, inner_frames, first_line: 0 };
                    inlined.entry(frame.function).or_default().push(statement);
                }
            }
        }
        for (name, statements) in inlined {
            index.entry(names::stem(&name)).or_default().inlined.insert(name, statements);
        }
        index
    }

    /// Whether `wanted` is the function's mangled name, its source name, or its source name with parameter types.
    fn is_function(&self, function: usize, wanted: &str) -> bool {
        let mangled = self.code.mangled_name(function);
        let has_signature = |(name, parameters): (&str, &str)| {
            let signature = names::signature(mangled).unwrap_or_default().replace(' ', "");
            names::is_named(self.name(function), name)
                && signature.ends_with(&format!("({}", parameters.replace(' ', "")))
        };
        mangled == wanted
            || names::is_named(self.name(function), wanted)
            || wanted.split_once('(').is_some_and(has_signature)
    }

    /// See [`crate::DebugInfo::function_places`].
    pub(super) fn find_function_places(&self, wanted: &str) -> Vec<CodePlace> {
        let index = self.breakpoint_index.functions.get_or_init(|| self.index_functions());
        let spellings = std::iter::once(wanted).chain(wanted.split_once('(').map(|(name, _)| name));
        let mut places = Vec::new();
        for FunctionsWithStem { called, inlined } in spellings.filter_map(|name| index.get(&names::stem(name))) {
            let called = called.iter().filter(|&&function| self.is_function(function, wanted));
            places.extend(called.map(|&function| self.first_statement(function)));
            let copies = inlined.iter().filter(|(name, _)| names::is_named(name, wanted));
            places.extend(self.entry_points(copies.flat_map(|(_, statements)| statements)));
        }
        places.sort_by_key(|place| (place.pc, place.inner_frames));
        places.dedup();
        places
    }
}
