//! Describes a kernel's parameters in a build without DWARF. The mangled name has their types, and the source has their
//! names.

use super::CudaDebugInfo;
use super::code::ModuleCode;
use crate::expression::parse_type;
use crate::location::{Storage, VariableLocation};
use crate::scope::Scope;
use crate::types::{NumberKind, NumberType, Type};
use crate::variable::SourceVariable;
use crate::{names, source};
use std::sync::Arc;
use warpstep_gpu_interface::Space;
use warpstep_ptx as ptx;

/// A kernel's declaration is looked for in this many lines, from its first.
const DECLARATION_LINES: usize = 40;

impl CudaDebugInfo {
    pub(super) fn kernel_parameters(&self, function: usize) -> Vec<SourceVariable> {
        let parameters: Vec<(Storage, u64, Option<ptx::Scalar>)> = match &self.code {
            ModuleCode::Ptx(module, _) => (module.functions[function].parameters.iter())
                .map(|parameter| (Storage::Symbol(parameter.name.clone(), 0), parameter.size, Some(parameter.element)))
                .collect(),
            ModuleCode::Machine(cubin) => {
                let declared = self.code.ptx_function(function).map_or(&[][..], |(_, kernel)| &kernel.parameters);
                let element = |index: usize| declared.get(index).map(|parameter| parameter.element);
                (cubin.parameters(function).into_iter().enumerate())
                    .map(|(index, parameter)| {
                        (Storage::At(Space::Parameter, parameter.address), parameter.size, element(index))
                    })
                    .collect()
            }
        };
        let count = parameters.len();
        let signature = names::signature(self.code.mangled_name(function)).unwrap_or_default();
        let types = last_parentheses(&signature).map(names::split_list).filter(|types| types.len() == count);
        let names = self.declared_names(function).filter(|names| names.len() == count);
        let variable = |(index, (storage, size, element)): (usize, _)| {
            let spelled = types.as_ref().map(|types| types[index]);
            let ty = spelled.and_then(|text| parse_type(text, &Scope::empty())).filter(|ty| ty.size() == size);
            SourceVariable {
                name: names.as_ref().map_or_else(|| format!("param_{index}"), |names| names[index].clone()),
                ty: ty.unwrap_or_else(|| fallback_type(spelled, size, element)),
                is_parameter: true,
                mangled_name: None,
                declared: (0, 0),
                location: Arc::new(VariableLocation::Fixed(storage)),
            }
        };
        parameters.into_iter().enumerate().map(variable).collect()
    }

    /// Reads the parameters' names from the kernel's declaration in the source.
    fn declared_names(&self, function: usize) -> Option<Vec<String>> {
        let first = self.code.locations(function).first()?;
        let path = self.unit_of(function).files.get(&first.file)?;
        let lines = source::read_lines(&source::locate(path)).ok()?;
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
            (!ty.is_empty() && !name.is_empty() && NumberType::named(name).is_none()).then(|| name.to_string())
        };
        names::split_list(last_parentheses(heading.split_once(own_name)?.1)?).into_iter().map(name_in).collect()
    }
}

/// Returns what the last outermost pair of parentheses encloses.
pub fn last_parentheses(text: &str) -> Option<&str> {
    let text = &text[..text.rfind(')')?];
    let mut depth = 1;
    let open = text.rfind(|character| {
        depth += i32::from(character == ')') - i32::from(character == '(');
        depth == 0
    })?;
    Some(&text[open + 1..])
}

/// Guesses a type that the mangled name does not give. Machine code has only the size, and PTX also says whether it is
/// a float.
fn fallback_type(spelled: Option<&str>, size: u64, element: Option<ptx::Scalar>) -> Type {
    let kind = if element.is_some_and(|element| element.kind == ptx::ScalarKind::Float) {
        NumberKind::Float
    } else {
        NumberKind::Unsigned
    };
    let width = element.map_or(1 << size.trailing_zeros().min(3), |element| element.size);
    let element = NumberType::of(kind, width as u8).map_or(Type::Void, Type::Number);
    match spelled {
        Some(text) if text.ends_with('*') => Type::Void.pointer(),
        _ if size == element.size() => element,
        _ => Type::Array(element.into(), size / u64::from(width)),
    }
}
