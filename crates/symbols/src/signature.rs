//! A kernel's parameters in a build without DWARF. The mangled name has their types, and the source their names.

use crate::dwarf::{Home, Location, Variable};
use crate::types::{Kind, Number, Type};
use crate::{Scope, Site, Symbols, names, parse_type, source};
use std::sync::Arc;
use warpstep_ptx as ptx;

/// How many lines around a kernel's first may hold its declaration.
const DECLARATION_LINES: usize = 40;

impl Symbols {
    pub(crate) fn kernel_parameters(&self, function: usize) -> Vec<Variable> {
        let kernel = &self.module.functions[function];
        let count = kernel.parameters.len();
        let signature = names::signature(&kernel.name).unwrap_or_default();
        let types = last_parentheses(&signature).map(names::split_list).filter(|types| types.len() == count);
        let names = self.declared_names(function).filter(|names| names.len() == count);
        let variable = |(index, parameter): (usize, &ptx::Variable)| {
            let spelled = types.as_ref().map(|types| types[index]);
            let ty =
                spelled.and_then(|text| parse_type(text, &Scope::empty())).filter(|ty| ty.size() == parameter.size);
            Variable {
                name: names.as_ref().map_or_else(|| format!("param_{index}"), |names| names[index].clone()),
                ty: ty.unwrap_or_else(|| fallback_type(spelled, parameter)),
                is_parameter: true,
                declared: (0, 0),
                location: Arc::new(Location::Fixed(Home::Symbol(parameter.name.clone(), 0))),
            }
        };
        kernel.parameters.iter().enumerate().map(variable).collect()
    }

    fn declared_names(&self, function: usize) -> Option<Vec<String>> {
        let first = self.module.functions[function].locations.first()?;
        let path = self.unit(self.function(Site { function, index: 0 }).unit).files.get(&first.file)?;
        let lines = source::read_lines(path.as_ref().as_ref()).ok()?;
        let lines = lines.iter().skip(first.line.checked_sub(1)? as usize).take(DECLARATION_LINES);
        let text: String = lines.map(|line| line.split("//").next().unwrap_or_default()).collect::<Vec<_>>().join(" ");
        let text: String =
            text.split("/*").map(|part| part.split_once("*/").map_or(part, |(_, after)| after)).collect();
        let heading = text.split('{').next()?;
        let own_name = self.name(function).split('<').next()?.rsplit("::").next()?;
        let is_name = |character: char| character.is_alphanumeric() || character == '_';
        let name_in = |declaration: &str| {
            let (ty, name) =
                declaration.split(['=', '[']).next()?.trim_end().rsplit_once(|character| !is_name(character))?;
            (!ty.is_empty() && !name.is_empty() && Number::named(name).is_none()).then(|| name.to_string())
        };
        names::split_list(last_parentheses(heading.split_once(own_name)?.1)?).into_iter().map(name_in).collect()
    }
}

/// What the last pair of outermost parentheses encloses.
fn last_parentheses(text: &str) -> Option<&str> {
    let (text, mut depth) = (&text[..text.rfind(')')?], 1);
    let open = text.rfind(|character| {
        depth += i32::from(character == ')') - i32::from(character == '(');
        depth == 0
    })?;
    Some(&text[open + 1..])
}

/// PTX knows only a size, and whether it is a float.
fn fallback_type(spelled: Option<&str>, parameter: &ptx::Variable) -> Type {
    let kind = if parameter.element.kind == ptx::Kind::Float { Kind::Float } else { Kind::Unsigned };
    let element = Number::of(kind, parameter.element.size as u8).map_or(Type::Void, Type::Number);
    match spelled {
        Some(text) if text.ends_with('*') => Type::Void.pointer(),
        _ if parameter.size == element.size() => element,
        _ => Type::Array(element.into(), parameter.size / u64::from(parameter.element.size)),
    }
}
