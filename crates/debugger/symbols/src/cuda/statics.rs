//! The `static` and `__shared__` variables of functions. nvcc's DWARF leaves many out of their blocks, so their names
//! tell their functions, and the source tells their blocks.

use super::CudaDebugInfo;
use super::code::Site;
use crate::frame::Line;
use crate::location::{Home, Location};
use crate::names;
use crate::variable::{LocalVariable, Variable};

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
    /// Adds those of `function` that are in scope at a line to its other variables, which are innermost first.
    pub(super) fn add_statics(&self, variables: &mut Vec<LocalVariable>, function: &str, site: Site, line: &Line) {
        let unit = self.unit_of(site.function);
        let is_own = |variable: &&Variable| {
            variable.mangled_name.as_ref().is_some_and(|name| names::is_local_of(name, function))
        };
        for variable in unit.statics.iter().filter(is_own) {
            let (file, declared) = variable.declared;
            let is_listed = variables.iter().any(|other| other.variable.mangled_name == variable.mangled_name);
            if is_listed || unit.files.get(&file) != Some(&line.file) {
                continue;
            }
            let source = self.source_lines(&line.file);
            let passed = source.get(declared.saturating_sub(1) as usize..line.number.saturating_sub(1) as usize);
            let namesake = variables.iter().position(|other| other.variable.name == variable.name);
            let mut variable = variable.clone();
            let index = match (namesake, passed) {
                (_, Some(lines)) if !stays_open(lines, &variable.name) => continue,
                (Some(_), _) if declared > line.number => continue,
                (Some(index), _) if variables[index].variable.declared.1 <= declared => index,
                _ => variables.len(),
            };
            if namesake == Some(index) && source.is_empty() {
                let why = "unknown: without the source, it is not clear which variable of this name is in scope";
                variable.location = Arc::new(Location::Fixed(Home::Unknown(why.into())));
            }
            variables.insert(index, LocalVariable { variable, extent: 0..0 });
        }
    }
}
