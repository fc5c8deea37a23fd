//! A variable before the register that the debug information names has got its value.
//!
//! nvcc may name the register into which a variable is widened some lines later. It does so for most of type `bool`,
//! which live in predicates. Until then that register holds nothing, or the value from a loop's last round.

use super::CudaDebugInfo;
use super::code::Site;
use super::dropped_assignments::assigns;
use crate::frame::Line;
use crate::location::{Home, Location};
use crate::types::Kind;
use crate::variable::Variable;
use rustc_hash::FxHashSet;
use std::ops::Range;
use std::sync::Arc;
use warpstep_ptx::Operand;

pub const NOT_RECORDED: &str = "optimized out: the compiler did not record where it is here";

impl CudaDebugInfo {
    /// Where the variable is at `site`, if that may not be its own register yet.
    pub(super) fn before_register(&self, variable: &Variable, extent: Range<u32>, site: Site) -> Option<Arc<Location>> {
        let mut registers = variable.location.registers();
        let register = registers.next().filter(|first| registers.all(|other| other == *first))?;
        let is_bool = variable.ty.number()?.kind == Kind::Bool;
        if !is_bool && (variable.is_parameter || !self.is_assigned_at(variable, site, variable.declared)) {
            return None;
        }
        let liveness = self.liveness(site.function);
        let line_at = |index| self.location(Site { index, ..site }).map(|location| (location.file, location.line));
        let declaration = extent.clone().find(|&index| line_at(index) == Some(variable.declared));
        let start = declaration.filter(|_| !variable.is_parameter).unwrap_or(extent.start);
        let widening = liveness.definition(register)?;
        let is_in_extent = |definition| extent.clone().any(|index| liveness.origin(index) == Some(definition));
        let may_precede = |definition| is_in_extent(definition) && self.may_precede(site, definition, start);
        let path = self.unit_of(site.function).files.get(&variable.declared.0);
        let is_declaration = |line: Line| Some(&line.file) == path && line.number == variable.declared.1;
        let is_being_declared = self.frames_at(site).into_iter().filter_map(|frame| frame.line).any(is_declaration);
        if is_being_declared || !may_precede(widening) {
            return None;
        }
        let is_current = |predicate: &&str| {
            let Some(test) = liveness.definition(predicate) else { return false };
            match extent.clone().find(|&index| liveness.origin(index) == Some(test)).and_then(line_at) {
                Some(line) => {
                    (line == variable.declared || self.is_assigned_at(variable, site, line)) && !may_precede(test)
                }
                None => variable.is_parameter,
            }
        };
        Some(Arc::new(Location::Fixed(
            match self.widened_predicate(site.function, widening).filter(|_| is_bool).filter(is_current) {
                Some(predicate) => Home::Register(predicate.into()),
                None => Home::Unknown(NOT_RECORDED.into()),
            },
        )))
    }

    fn is_assigned_at(&self, variable: &Variable, site: Site, (file, line): (u32, u32)) -> bool {
        let lines =
            self.unit_of(site.function).files.get(&file).map(|path| self.source_lines(path)).unwrap_or_default();
        lines.get((line as usize).wrapping_sub(1)).is_some_and(|text| assigns(text, &variable.name))
    }

    /// The `p` of a PTX instruction `selp r, 1, 0, p`.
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

    /// Whether control can get from `start` to `site` without completing a PTX instruction.
    fn may_precede(&self, site: Site, instruction: u32, start: u32) -> bool {
        let liveness = self.liveness(site.function);
        let completes =
            |index| liveness.origin(index) == Some(instruction) && liveness.origin(index + 1) != Some(instruction);
        let mut seen = FxHashSet::from_iter([start]);
        let mut to_visit = vec![start];
        while let Some(index) = to_visit.pop() {
            if index == site.index {
                return true;
            }
            let onwards = self.flow(site.function)[index as usize].successors.iter();
            to_visit.extend(onwards.filter(|&&next| !completes(index) && seen.insert(next)));
        }
        false
    }
}
