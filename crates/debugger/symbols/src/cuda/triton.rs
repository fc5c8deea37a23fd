//! Reads the variables of a Triton kernel from the comments that the agent's `triton_variables.py` puts in its PTX.

use super::CudaDebugInfo;
use super::code::{InstructionId, ModuleCode};
use crate::location::{Storage, VariableLocation};
use crate::types::{NumberType, Type};
use crate::variable::SourceVariable;
use std::sync::Arc;

/// Fields follow, with tabs between them: a statement's file, its first and last lines, and each variable in scope.
const COMMENT: &str = "// warpstep locals ";

fn parse_type(text: &str) -> Option<Type> {
    match text.strip_suffix('*') {
        Some(target) => Some(Type::Pointer(parse_type(target).unwrap_or(Type::Void).into())),
        None => NumberType::named(text).map(Type::Number),
    }
}

/// A variable is its role, its name, its elements' type, and then a constant, or an array and its extents.
fn parse_variable(text: &str) -> Option<SourceVariable> {
    let [role, name, element, place, ref extents @ ..] = text.split(' ').collect::<Vec<_>>()[..] else { return None };
    let nest = |inner: Type, extent: &&str| Some(Type::Array(inner.into(), extent.parse().ok()?));
    let storage = match element {
        _ if place.starts_with('_') => Storage::Symbol(place.into(), 0),
        "double" => Storage::Constant(place.parse::<f64>().ok()?.to_bits()),
        _ => Storage::Constant(place.parse::<i64>().ok()? as u64),
    };
    Some(SourceVariable {
        name: name.into(),
        ty: extents.iter().rev().take(crate::types::MAX_NESTING).try_fold(parse_type(element)?, nest)?,
        is_parameter: role == "parameter",
        mangled_name: None,
        declared: (0, 0),
        location: Arc::new(VariableLocation::Fixed(storage)),
    })
}

impl CudaDebugInfo {
    /// Returns the variables of one source frame, or `None` if no comment describes them.
    pub(super) fn triton_variables(
        &self,
        instruction: InstructionId,
        inner_frames: usize,
    ) -> Option<Vec<SourceVariable>> {
        let ModuleCode::Ptx(module, _) = &self.code else { return None };
        let line = self
            .frames_at(instruction)
            .into_iter()
            .nth(inner_frames)?
            .line
            .filter(|line| line.file.ends_with(".py"))?;
        let function = &module.functions[instruction.function];
        let start_of = |index: u32| Some(function.instructions.get(index as usize)?.text.start as usize);
        let before = &module.units[function.unit].text[start_of(0)?..start_of(instruction.index)?];
        before.rmatch_indices(COMMENT).find_map(|(at, _)| {
            let mut fields = before[at + COMMENT.len()..].lines().next()?.split('\t');
            let (file, first, last) = (fields.next()?, fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
            let is_own = line.file.rsplit('/').next() == Some(file) && (first..=last).contains(&line.number);
            is_own.then(|| fields.filter_map(parse_variable).collect())
        })
    }
}
