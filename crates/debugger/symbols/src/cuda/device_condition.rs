//! Device conditions: a breakpoint's condition, written into a module's PTX before the driver compiles it.
//!
//! The inserted code ends in a marker instruction, which a warp reaches only if one of its lanes may meet the
//! condition. An ordinary breakpoint is set on the marker. So the code has no effect once that breakpoint is removed,
//! and the debugger still evaluates the condition itself at each hit.

use super::CudaDebugInfo;
use super::code::{InstructionId, ModuleCode};
use crate::debug_info::DebugInfo;
use crate::expression::Expression;
use crate::frame::CodePlace;

const MARKER_LABEL: &str = "$L__gate";

impl CudaDebugInfo {
    /// Returns the PTX that tests the condition of breakpoint `number`, and the offset in the module's text at which to
    /// insert it. Returns `None` for optimised code.
    pub fn device_condition_ptx(
        &self,
        number: u32,
        place: CodePlace,
        condition: &Expression,
    ) -> Option<(usize, String)> {
        let instruction =
            self.instruction_at(place.pc).filter(|instruction| self.outermost_block(instruction.function).is_some())?;
        let (_, function, index) = self.code.ptx_instruction(instruction)?;
        let (test, passes) = condition.to_ptx(&<dyn DebugInfo>::scope(self, place))?;
        let at = function.instructions[index as usize].text.start as usize;
        let label = format!("{MARKER_LABEL}{number}_{at}");
        let text = format!(
            "{{\n{test}activemask.b32 %gw0;\nvote.sync.any.pred %gp0, {passes}, %gw0;\n@!%gp0 bra $L__past{number}_{at};\n\
             {label}:\npmevent 0;\n$L__past{number}_{at}:\n}}\n"
        );
        Some((at, text))
    }

    /// Returns the whole PTX text, if the module is PTX from one source file.
    pub fn ptx_source(&self) -> Option<&str> {
        if let ModuleCode::Ptx(module, _) = &self.code
            && let [unit] = &module.units[..]
        {
            Some(&unit.text)
        } else {
            None
        }
    }

    fn is_marker(&self, instruction: InstructionId, prefix: &str) -> bool {
        self.code.ptx_instruction(instruction).is_some_and(|(module, function, index)| {
            module.text(function, index as usize).starts_with("pmevent")
                && function.label_names().any(|(name, label)| {
                    name.starts_with(prefix) && function.labels[label as usize].instruction == index
                })
        })
    }

    /// Returns the marker for breakpoint `number`, if the statement that begins at `start` has one.
    pub(super) fn find_marker(&self, number: u32, start: InstructionId) -> Option<InstructionId> {
        let prefix = format!("{MARKER_LABEL}{number}_");
        let mut statement = self
            .instructions(start.function)
            .skip(start.index as usize)
            .take_while(|&instruction| self.has_same_line(instruction, start));
        statement.find(|&instruction| self.is_marker(instruction, &prefix))
    }

    /// Returns the start of the statement if the instruction is a marker, because none of the statement has run there.
    /// Any other instruction is returned as it is.
    pub(super) fn before_device_condition(&self, instruction: InstructionId) -> InstructionId {
        if self.cubin().is_none() || !self.is_marker(instruction, MARKER_LABEL) {
            return instruction;
        }
        let earlier = (0..instruction.index).rev().map(|index| InstructionId { index, ..instruction });
        earlier.take_while(|&earlier| self.has_same_line(earlier, instruction)).last().unwrap_or(instruction)
    }

    fn has_same_line(&self, a: InstructionId, b: InstructionId) -> bool {
        self.location(a) == self.location(b)
    }
}
