//! Detects assignments that the compiler has dropped.
//!
//! Even with `-G`, nvcc removes an assignment whose value is never read, and the debug information goes on naming the
//! register with the older value. Only the source shows that something is missing: a line assigns the variable, yet the
//! variable does not move there. A value that such a line may have replaced is reported as unknown. Without the source,
//! we must assume that any line may assign it.

use super::CudaDebugInfo;
use super::code::InstructionId;
use super::late_register::NOT_RECORDED;
use crate::definitions::is_name_character;
use crate::location::{Storage, VariableLocation};
use crate::types::{NumberKind, Type};
use crate::variable::SourceVariable;
use crate::{names, source};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, PoisonError};
use warpstep_gpu_interface::Waypoint;

/// No variable is followed through more lines than this.
const MAX_LINES: u32 = 1 << 20;
/// Symbolic links could make a chain of includes endless.
const MAX_HEADERS: usize = 4096;

/// Whether the line changes the variable itself, and not what it points to or a member of the same name.
pub fn assigns(line: &str, name: &str) -> bool {
    let code = line.split("//").next().unwrap_or_default();
    code.match_indices(name).any(|(at, _)| {
        let before = &code[..at];
        let after = &code[at + name.len()..];
        let is_whole = !before.ends_with(is_name_character) && !after.starts_with(is_name_character);
        let before = before.trim_end();
        let after = after.trim_start();
        let operation =
            after.split_once('=').filter(|(_, rest)| !rest.starts_with('=')).map(|(operation, _)| operation);
        let is_stored = operation
            .is_some_and(|operation| ["", "+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>"].contains(&operation));
        let is_incremented = ["++", "--"]
            .iter()
            .any(|step| after.starts_with(step) || (before.ends_with(step) && !after.starts_with(['[', '.', '-'])));
        is_whole
            && !before.ends_with('.')
            && !before.ends_with("->")
            && (is_incremented || (is_stored && !before.ends_with('*')))
    })
}

/// Returns the macros of a file that change one of their arguments or the variable `name`, each with whether it changes
/// `name` whatever its arguments are.
fn assigning_macros(lines: &[String], name: &str) -> Vec<(String, bool)> {
    let text = lines.join("\n").replace("\\\n", " ");
    let assigning = |line: &str| {
        let definition = line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("define")?.trim_start();
        let (own_name, rest) = definition.split_at(definition.find(|character| !is_name_character(character))?);
        let (parameters, body) = rest.strip_prefix('(').and_then(|rest| rest.split_once(')')).unwrap_or(("", rest));
        let parameters = names::split_list(parameters);
        let changes = |name: &str| assigns(&body.replace(&format!("({name})"), &format!(" {name} ")), name);
        let changes_variable = !parameters.contains(&name) && changes(name);
        (changes_variable || parameters.into_iter().any(changes)).then(|| (own_name.into(), changes_variable))
    };
    text.lines().filter_map(assigning).collect()
}

/// Returns each call whose name is in capitals, as a macro's is, with the text after its opening parenthesis.
fn macro_like_calls(line: &str) -> impl Iterator<Item = (&str, &str)> {
    let calls = line.match_indices('(').filter_map(|(at, _)| {
        Some((line[..at].trim_end().rsplit(|character| !is_name_character(character)).next()?, &line[at + 1..]))
    });
    calls.filter(|(name, _)| name.len() > 1 && name.contains(char::is_uppercase) && !name.contains(char::is_lowercase))
}

/// Returns the headers that a file includes by quoted names, assuming that they are beside it.
fn included_by(path: &str, lines: &[String]) -> Vec<Arc<str>> {
    let header = |line: &String| {
        let rest = line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("include")?;
        let name = rest.trim_start().strip_prefix('"')?.split('"').next()?;
        Some(source::normalize(&warpstep_system::files::with_slashes(&Path::new(path).with_file_name(name))).into())
    };
    lines.iter().filter_map(header).collect()
}

/// What is known of one variable's assignments. It does not depend on where a thread is.
pub struct Assignments {
    /// The lines that may assign the variable, but at which it does not move.
    dropped: Vec<u32>,
    /// The first instruction of each line that has code in the variable's block.
    first_on_line: BTreeMap<u32, u32>,
    has_source: bool,
    /// nvcc records only some moves of a `bool` that is assigned or computed more than once.
    lacks_moves: bool,
}

impl CudaDebugInfo {
    /// Returns a source file's lines, or none if it cannot be read.
    pub(super) fn source_lines(&self, path: &Arc<str>) -> Arc<Vec<String>> {
        let mut sources = self.sources.lock().unwrap_or_else(PoisonError::into_inner);
        sources
            .entry(path.clone())
            .or_insert_with(|| source::read_lines(&source::locate(path)).unwrap_or_default().into())
            .clone()
    }

    /// Returns the lines of the user's files that may define macros for a function: the files that its debug
    /// information names, and those that they include. A header that has only macros is not in the debug information.
    fn macro_sources(&self, function: usize) -> Vec<Arc<Vec<String>>> {
        self.user_sources(function).into_values().collect()
    }

    /// Does the same, by path.
    pub(super) fn user_sources(&self, function: usize) -> BTreeMap<Arc<str>, Arc<Vec<String>>> {
        let named = self.unit_of(function).files.values().filter(|path| !source::is_toolkit_header(path));
        let mut pending: Vec<Arc<str>> = named.cloned().collect();
        let mut found = BTreeMap::new();
        while let Some(path) = pending.pop().filter(|_| found.len() < MAX_HEADERS) {
            if let Entry::Vacant(entry) = found.entry(path.clone()) {
                pending.extend(included_by(&path, entry.insert(self.source_lines(&path))));
            }
        }
        found
    }

    /// Returns the line of an instruction, or 0 if it is not in the file that declares the variable.
    pub(super) fn line_in_file_of(&self, variable: &SourceVariable, instruction: InstructionId) -> u32 {
        self.location(instruction)
            .filter(|location| location.file == variable.declared.0)
            .map_or(0, |location| location.line)
    }

    /// Returns the instruction before which a variable moves.
    fn move_instruction(&self, function: usize, waypoint: Waypoint) -> u32 {
        self.code.instruction_after(function, waypoint).min(self.code.length(function) - 1)
    }

    fn find_assignments(
        &self,
        variable: &SourceVariable,
        path: &Arc<str>,
        function: usize,
        block_range: Range<u32>,
    ) -> Assignments {
        let SourceVariable { name, declared: (_, declared), .. } = variable;
        let line_at = |index| self.line_in_file_of(variable, InstructionId { function, index });
        let first_on_line: BTreeMap<u32, u32> = block_range.rev().map(|index| (line_at(index), index)).collect();
        let last = first_on_line.last_key_value().map_or(0, |(&line, _)| line);
        let lines = self.source_lines(path);
        let has_source = lines.len() >= last as usize && !lines.is_empty();
        let text = |line: u32| lines.get(line as usize - 1).filter(|_| has_source);

        let mut sources = self.macro_sources(function);
        sources.extend(source::is_toolkit_header(path).then(|| lines.clone()));
        let macros: Vec<_> = sources.iter().flat_map(|lines| assigning_macros(lines, name)).collect();
        let has_word =
            |text: &str, word: &str| text.split(|character| !is_name_character(character)).any(|own| own == word);
        let is_defined = |word: &str| {
            sources.iter().flat_map(|lines| lines.iter()).any(|line| line.contains("define") && has_word(line, word))
        };
        // A macro from a header that we cannot find may do anything to its arguments.
        let uses_macro = |text: &str| {
            macros.iter().any(|(own, always)| has_word(text, own) && (*always || has_word(text, name)))
                || macro_like_calls(text).any(|(called, rest)| has_word(rest, name) && !is_defined(called))
        };
        let lines_in_scope = (*declared).max(1)..=last.min(declared.saturating_add(MAX_LINES));
        let mut dropped: Vec<u32> = lines_in_scope
            .filter(|&line| text(line).is_none_or(|text| assigns(text, name) || uses_macro(text)))
            .collect();
        let is_bool = variable.ty.number().is_some_and(|number| number.kind == NumberKind::Bool);
        let has_several_registers = variable.location.registers().min() != variable.location.registers().max();
        let lacks_moves = is_bool && (has_several_registers || dropped.len() + usize::from(variable.is_parameter) > 1);
        match &*variable.location {
            VariableLocation::Fixed(_) if dropped.len() + usize::from(variable.is_parameter) <= 1 => dropped.clear(),
            VariableLocation::Fixed(_) => {}
            VariableLocation::Moving(moves, _) => {
                let moved_at: FxHashSet<u32> = moves
                    .iter()
                    .map(|&(waypoint, _)| line_at(self.move_instruction(function, waypoint).saturating_sub(1)))
                    .collect();
                // Where a line does several things, a move there does not prove that this assignment was kept.
                let has_several_effects = |text: &String| {
                    text.matches(';').count() > 1
                        || text.split_once('?').is_some_and(|(_, arms)| assigns(arms, name))
                        || uses_macro(text)
                };
                dropped.retain(|line| {
                    !moved_at.contains(line) || (line != declared && text(*line).is_none_or(has_several_effects))
                });
            }
        }
        Assignments { dropped, first_on_line, has_source, lacks_moves }
    }

    /// Whether the function goes on to read the register, and no other variable is stored there.
    fn is_read_as(&self, variable: &SourceVariable, register: &str, instruction: InstructionId) -> bool {
        let Some(root) = self.outermost_block(instruction.function) else { return false };
        let mut variables = root.all_variables().into_iter();
        let is_same = |a: &SourceVariable, b: &SourceVariable| Arc::ptr_eq(&a.location, &b.location);
        // The parameter of an inlined call elsewhere only gets the value that its argument has by then.
        let path = root.path_to(instruction.index);
        let is_elsewhere =
            |other: &SourceVariable| !path.iter().flat_map(|block| &block.variables).any(|own| is_same(own, other));
        let shares = |other: &SourceVariable| {
            !is_same(other, variable)
                && other.location.registers().any(|name| name == register)
                && !(other.is_parameter && is_elsewhere(other))
        };
        self.liveness(instruction.function).is_live(register, instruction.index) && !variables.any(shares)
    }

    /// Makes the variable unknown after each move, except the moves to registers that are still read as this variable.
    fn live_moves(
        &self,
        variable: &SourceVariable,
        moves: &[(Waypoint, Storage)],
        instruction: InstructionId,
    ) -> VariableLocation {
        let unknown = Storage::Unknown(NOT_RECORDED.into());
        let trusted = |(waypoint, storage): &(Waypoint, Storage)| match storage {
            Storage::Register(name) if self.is_read_as(variable, name, instruction) => (*waypoint, storage.clone()),
            _ => (*waypoint, unknown.clone()),
        };
        VariableLocation::Moving(moves.iter().map(trusted).collect(), Some(unknown))
    }

    /// Returns `location`, with "unknown" wherever a dropped assignment may have replaced the value before
    /// `instruction`.
    pub(super) fn trusted_location(
        &self,
        variable: &SourceVariable,
        location: Arc<VariableLocation>,
        block_range: Range<u32>,
        instruction: InstructionId,
    ) -> Arc<VariableLocation> {
        let (file, declared) = variable.declared;
        let is_in_memory = matches!(
            &*location,
            VariableLocation::Fixed(
                Storage::Symbol(..) | Storage::Indirect(..) | Storage::At(..) | Storage::Unknown(_)
            )
        );
        let is_constant = matches!(variable.ty.unqualified(), Type::Reference(_))
            || matches!(variable.ty, Type::Qualified("const", _));
        let path = self.unit_of(instruction.function).files.get(&file);
        let Some(path) = path.filter(|_| !is_in_memory && !is_constant) else { return location };
        let assignments = (self.assignments.lock().unwrap_or_else(PoisonError::into_inner))
            .entry(Arc::as_ptr(&variable.location).addr())
            .or_insert_with(|| self.find_assignments(variable, path, instruction.function, block_range).into())
            .clone();
        let Assignments { dropped, first_on_line, has_source, lacks_moves } = &*assignments;
        if let (VariableLocation::Moving(moves, _), true) = (&*location, lacks_moves) {
            return self.live_moves(variable, moves, instruction).into();
        }
        if dropped.is_empty() {
            return location;
        }
        let last = first_on_line.last_key_value().map_or(0, |(&line, _)| line);
        let liveness = self.liveness(instruction.function);
        // Inside an inlined call, this is the calling line.
        let lines_here =
            self.frames_at(instruction).into_iter().filter_map(|frame| frame.line).filter(|line| line.file == *path);
        let current_line = lines_here.map(|line| line.number).filter(|&line| line <= last).max().unwrap_or(last);
        // A later assignment that needed no code may reuse an older register, which is then live all along.
        let (earlier, later) = dropped.split_at(dropped.partition_point(|&line| line < current_line));
        let without_code = later.iter().filter(|line| !first_on_line.contains_key(line));
        let reuses = without_code.filter_map(|&line| Some(*first_on_line.range(line..).next()?.1));
        let passed = if liveness.is_in_loop(instruction.index) { dropped } else { earlier };
        let Some(&latest) = passed.last() else { return location };

        let unknown = Storage::Unknown(match has_source {
            true => format!(
                "optimized out: nothing reads it, and the compiler may have dropped the assignment at line {latest}"
            ),
            false => "unknown: the compiler may have dropped an assignment, and the source is missing".into(),
        });
        // A value that the program goes on to read cannot have been replaced, unless it is read as another variable.
        let is_reused = |register: &str| reuses.clone().any(|index| liveness.is_live(register, index));
        let is_read = |name| self.is_read_as(variable, name, instruction) && !is_reused(name);
        if location.registers().any(is_read) {
            return location;
        }
        let trusted = |storage: &Storage, is_newer: bool| if is_newer { storage.clone() } else { unknown.clone() };
        Arc::new(match &*location {
            VariableLocation::Fixed(storage) => VariableLocation::Fixed(trusted(storage, passed == [declared])),
            VariableLocation::Moving(moves, _) => {
                let line_before = |index: u32| {
                    self.line_in_file_of(variable, InstructionId { index: index.saturating_sub(1), ..instruction })
                };
                let is_newer = |index: u32| line_before(index) > latest && !liveness.is_in_loop(index);
                let moves = moves.iter().map(|(waypoint, storage)| {
                    (*waypoint, trusted(storage, is_newer(self.move_instruction(instruction.function, *waypoint))))
                });
                VariableLocation::Moving(moves.collect(), Some(unknown.clone()))
            }
        })
    }
}

#[cfg(test)]
#[test]
fn only_changes_of_the_variable_itself_count() {
    for line in ["a = 1;", "x = a++;", "--a;", "if (b) a <<= 2;", "int a=0", "*a++ = 0;"] {
        assert!(assigns(line, "a"), "{line}");
    }
    for line in
        ["a == 1", "a <= 1", "b = a;", "aa = 1;", "s.a = 1;", "p->a++;", "*a = 1;", "a[0] = 1;", "++a[0];", "// a = 1"]
    {
        assert!(!assigns(line, "a"), "{line}");
    }
}
