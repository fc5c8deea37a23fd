//! Locates a variable before the register that the debug information names for it has been written.
//!
//! nvcc may name the register into which a variable is widened some lines later. It does so for most `bool` variables,
//! which live in predicates. Until then that register holds nothing, or the value from a loop's previous iteration.

use super::CudaDebugInfo;
use super::code::InstructionId;
use super::dropped_assignments::assigns;
use crate::frame::FileLine;
use crate::location::{Storage, VariableLocation};
use crate::types::NumberKind;
use crate::variable::SourceVariable;
use rustc_hash::FxHashSet;
use std::ops::Range;
use std::sync::Arc;
use warpstep_ptx::Operand;

pub const NOT_RECORDED: &str = "optimized out: the compiler did not record where it is here";

impl CudaDebugInfo {
    /// Returns where the variable is at `instruction`, if its own register may not have been written yet.
    pub(super) fn location_before_register(
        &self,
        variable: &SourceVariable,
        block_range: Range<u32>,
        instruction: InstructionId,
    ) -> Option<Arc<VariableLocation>> {
        let mut registers = variable.location.registers();
        let register = registers.next().filter(|first| registers.all(|other| other == *first))?;
        let is_bool = variable.ty.number()?.kind == NumberKind::Bool;
        if !is_bool && (variable.is_parameter || !self.is_assigned_at(variable, instruction, variable.declared)) {
            return None;
        }
        let liveness = self.liveness(instruction.function);
        let line_at = |index| {
            self.location(InstructionId { index, ..instruction }).map(|location| (location.file, location.line))
        };
        let declaration = block_range.clone().find(|&index| line_at(index) == Some(variable.declared));
        let start = declaration.filter(|_| !variable.is_parameter).unwrap_or(block_range.start);
        let widening = liveness.definition(register)?;
        let is_in_block = |definition| block_range.clone().any(|index| liveness.origin(index) == Some(definition));
        let may_precede = |definition| is_in_block(definition) && self.may_precede(instruction, definition, start);
        let path = self.unit_of(instruction.function).files.get(&variable.declared.0);
        let is_declaration = |line: FileLine| Some(&line.file) == path && line.number == variable.declared.1;
        let is_being_declared =
            self.frames_at(instruction).into_iter().filter_map(|frame| frame.line).any(is_declaration);
        if is_being_declared || !may_precede(widening) {
            return None;
        }
        let is_current = |predicate: &&str| {
            let Some(test) = liveness.definition(predicate) else { return false };
            match block_range.clone().find(|&index| liveness.origin(index) == Some(test)).and_then(line_at) {
                Some(line) => {
                    (line == variable.declared || self.is_assigned_at(variable, instruction, line))
                        && !may_precede(test)
                }
                None => variable.is_parameter,
            }
        };
        Some(Arc::new(VariableLocation::Fixed(
            match self.widened_predicate(instruction.function, widening).filter(|_| is_bool).filter(is_current) {
                Some(predicate) => Storage::Register(predicate.into()),
                None => Storage::Unknown(NOT_RECORDED.into()),
            },
        )))
    }

    fn is_assigned_at(&self, variable: &SourceVariable, instruction: InstructionId, (file, line): (u32, u32)) -> bool {
        let lines =
            self.unit_of(instruction.function).files.get(&file).map(|path| self.source_lines(path)).unwrap_or_default();
        lines.get((line as usize).wrapping_sub(1)).is_some_and(|text| assigns(text, &variable.name))
    }

    /// Returns the `p` of a PTX instruction `selp r, 1, 0, p`.
    fn widened_predicate(&self, function: usize, index: u32) -> Option<&str> {
        let (module, function) = self.code.ptx_function(function)?;
        let instruction = module.instruction(function, index as usize).ok()?;
        match (instruction.opcode, &instruction.operands[..]) {
            ("selp", [_, Operand::Literal(yes), Operand::Literal(no), Operand::Name(predicate, 0)]) => {
                ((yes.bits(8, false), no.bits(8, false)) == (1, 0)).then_some(predicate)
            }
            _ => None,
        }
    }

    /// Whether control can get from `start` to `instruction` without completing the PTX instruction `definition`.
    fn may_precede(&self, instruction: InstructionId, definition: u32, start: u32) -> bool {
        let liveness = self.liveness(instruction.function);
        let completes =
            |index| liveness.origin(index) == Some(definition) && liveness.origin(index + 1) != Some(definition);
        let mut seen = FxHashSet::from_iter([start]);
        let mut to_visit = vec![start];
        while let Some(index) = to_visit.pop() {
            if index == instruction.index {
                return true;
            }
            let successors = self.flow(instruction.function)[index as usize].successors.iter();
            to_visit.extend(successors.filter(|&&next| !completes(index) && seen.insert(next)));
        }
        false
    }
}
