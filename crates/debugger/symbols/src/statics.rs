//! The `static` and `__shared__` variables of functions. nvcc's DWARF leaves many out of their blocks, so their names
//! tell their functions, and the source tells their blocks.

use crate::dwarf::{Home, Location, Variable};
use crate::{Line, Site, Symbols, names};
use std::ops::Range;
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

impl Symbols {
    /// Adds those of `function` that are in scope at a line to its other variables, which are innermost first.
    pub(crate) fn add_statics(
        &self,
        variables: &mut Vec<(Variable, Range<u32>)>,
        function: &str,
        site: Site,
        line: &Line,
    ) {
        let unit = self.unit_of(site.function);
        let is_own = |variable: &&Variable| {
            variable.mangled_name.as_ref().is_some_and(|name| names::is_local_of(name, function))
        };
        for variable in unit.statics.iter().filter(is_own) {
            let (file, declared) = variable.declared;
            let is_listed = variables.iter().any(|(other, _)| other.mangled_name == variable.mangled_name);
            if is_listed || unit.files.get(&file) != Some(&line.file) {
                continue;
            }
            let source = self.source_lines(&line.file);
            let passed = source.get(declared.saturating_sub(1) as usize..line.number.saturating_sub(1) as usize);
            let namesake = variables.iter().position(|(other, _)| other.name == variable.name);
            let mut variable = variable.clone();
            let index = match (namesake, passed) {
                (_, Some(lines)) if !stays_open(lines, &variable.name) => continue,
                (Some(_), _) if declared > line.number => continue,
                (Some(index), _) if variables[index].0.declared.1 <= declared => index,
                _ => variables.len(),
            };
            if namesake == Some(index) && source.is_empty() {
                let why = "unknown: without the source, it is not clear which variable of this name is in scope";
                variable.location = Arc::new(Location::Fixed(Home::Unknown(why.into())));
            }
            variables.insert(index, (variable, 0..0));
        }
    }
}
