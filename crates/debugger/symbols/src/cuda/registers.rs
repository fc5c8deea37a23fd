//! The types of registers, and the registers or PTX variable in which a function returns its value.

use super::CudaDebugInfo;
use super::code::{InstructionId, ModuleCode};
use crate::types::{NumberKind, NumberType, Type};
use crate::value::{Object, ValueReader};
use warpstep_cubin::{MachineRegister, RegisterBank};
use warpstep_ptx::{self as ptx, DeclarationKind};

impl CudaDebugInfo {
    /// See [`crate::DebugInfo::return_value`].
    pub(super) fn read_return_value(&self, instruction: InstructionId, reader: ValueReader<'_>) -> Option<Object> {
        let (gpu, frame) = reader.thread().ok()??;
        let ty = self.outermost_block(instruction.function)?.result.clone();
        let ModuleCode::Ptx(module, _) = &self.code else {
            // The calling convention returns a number in R4, and its upper half in R5.
            let word = |name| gpu.register(frame, name).ok();
            let high = if ty.shape()?.size() > 4 { word("R5")? } else { 0 };
            return Some(Object::bits(ty, high << 32 | word("R4")?));
        };
        let results = &module.functions[instruction.function].results;
        let stored = results.first().filter(|stored| !matches!(ty, Type::Void) && stored.size >= ty.size())?;
        Some(Object::at(ty, gpu.address_of(frame, &stored.name).ok()?))
    }

    /// Returns the type of a register of the instruction's function. A PTX register has the type that it was declared
    /// with.
    pub(super) fn type_of_register(&self, name: &str, instruction: Option<InstructionId>) -> Option<Type> {
        if let (Some(_), Some(MachineRegister(bank, _))) = (self.code.cubin(), MachineRegister::named(name)) {
            let is_predicate = matches!(bank, RegisterBank::Predicate | RegisterBank::UniformPredicate);
            return Some(Type::Number(if is_predicate { NumberType::BOOL } else { NumberType::INT }));
        }
        let stem = name.trim_end_matches(|character: char| character.is_ascii_digit());
        let scalar = self.code.ptx_function(instruction?.function)?.1.declarations.iter().find_map(|declaration| {
            match declaration.kind {
                DeclarationKind::Register { scalar, count }
                    if declaration.name == if count.is_some() { stem } else { name }
                        && (count.is_none() || stem != name) =>
                {
                    Some(scalar)
                }
                _ => None,
            }
        })?;
        let kind = match scalar.kind {
            ptx::ScalarKind::Predicate => NumberKind::Bool,
            ptx::ScalarKind::Float => NumberKind::Float,
            ptx::ScalarKind::Unsigned => NumberKind::Unsigned,
            ptx::ScalarKind::Bits | ptx::ScalarKind::Signed => NumberKind::Signed,
        };
        NumberType::of(kind, scalar.size as u8).map(Type::Number)
    }
}
