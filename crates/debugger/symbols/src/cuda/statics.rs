//! Finds the `static` and `__shared__` variables of functions. nvcc's DWARF leaves many out of their lexical blocks, so
//! we take the function from the mangled name, and the block from the source.

use super::CudaDebugInfo;
use super::code::InstructionId;
use crate::frame::FileLine;
use crate::location::{Storage, VariableLocation};
use crate::names;
use crate::variable::{LocalVariable, SourceVariable};
use std::sync::Arc;

/// Whether the block in which `name` is declared, on the first of these lines, is still open after the last.
fn stays_open(lines: &[String], name: &str) -> bool {
    let code: String = lines.iter().map(|line| line.split("//").next().unwrap_or_default()).collect();
    let mut depth = 0;
    code.split_once(name).map_or("", |(_, after)| after).chars().all(|character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        depth >= 0
    })
}

impl CudaDebugInfo {
    /// Adds the static variables of `function` that are in scope at a line to its other variables, which are innermost
    /// first.
    pub(super) fn add_statics(
        &self,
        variables: &mut Vec<LocalVariable>,
        function: &str,
        instruction: InstructionId,
        line: &FileLine,
    ) {
        let unit = self.unit_of(instruction.function);
        let is_in_function = |variable: &&SourceVariable| {
            variable.mangled_name.as_ref().is_some_and(|name| names::is_local_of(name, function))
        };
        for variable in unit.statics.iter().filter(is_in_function) {
            let (file, declared) = variable.declared;
            let is_listed = variables.iter().any(|other| other.variable.mangled_name == variable.mangled_name);
            if is_listed || unit.files.get(&file) != Some(&line.file) {
                continue;
            }
            let source = self.source_lines(&line.file);
            let lines_since = source.get(declared.saturating_sub(1) as usize..line.number.saturating_sub(1) as usize);
            let same_name = variables.iter().position(|other| other.variable.name == variable.name);
            let mut variable = variable.clone();
            let index = match (same_name, lines_since) {
                (_, Some(lines)) if !stays_open(lines, &variable.name) => continue,
                (Some(_), _) if declared > line.number => continue,
                (Some(index), _) if variables[index].variable.declared.1 <= declared => index,
                _ => variables.len(),
            };
            if same_name == Some(index) && source.is_empty() {
                let why = "unknown: without the source, it is not clear which variable of this name is in scope";
                variable.location = Arc::new(VariableLocation::Fixed(Storage::Unknown(why.into())));
            }
            variables.insert(index, LocalVariable { variable, block_range: 0..0 });
        }
    }
}
