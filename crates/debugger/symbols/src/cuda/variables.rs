//! Finds the variables that are in scope at an instruction, and where each is stored there.

use super::CudaDebugInfo;
use super::code::{InstructionId, ModuleCode};
use super::dwarf::LexicalBlock;
use super::late_register::NOT_RECORDED;
use crate::frame::SourceFrame;
use crate::location::{Storage, VariableLocation};
use crate::names;
use crate::types::Type;
use crate::variable::{LocalVariable, SourceVariable};
use std::ops::Range;
use std::sync::Arc;
use warpstep_gpu_interface::{FRAME_BASE, Space};

/// nvcc keeps a function's stack variables in one PTX array, whose name begins like this.
pub const STACK_ARRAY_PREFIX: &str = "__local_depot";

impl CudaDebugInfo {
    /// Returns the parameters and locals of one source frame, innermost first.
    pub(super) fn locals_at(&self, instruction: InstructionId, inner_frames: usize) -> Vec<LocalVariable> {
        if let Some(variables) = self.triton_variables(instruction, inner_frames) {
            return variables.into_iter().map(|variable| LocalVariable { variable, block_range: 0..0 }).collect();
        }
        match self.outermost_block(instruction.function) {
            Some(root) => {
                let path = root.path_to(instruction.index);
                // Each inlined call begins a frame of its own.
                let frames = path.chunk_by(|_, inner| inner.inlined.is_none());
                let blocks = frames.rev().nth(inner_frames).unwrap_or_default();
                let mut locals = blocks.iter().rev().flat_map(|block| in_order_of_declaration(block)).collect();
                if let Some(line) = self.frames_at(instruction).get(inner_frames).and_then(|frame| frame.line.as_ref())
                {
                    let inlined = blocks.first().and_then(|block| block.inlined.as_ref());
                    let function =
                        inlined.map_or(self.code.mangled_name(instruction.function), |call| &call.mangled_name);
                    self.add_statics(&mut locals, function, instruction, line);
                }
                locals
            }
            None if self.code.is_kernel(instruction.function)
                && inner_frames + 1 == self.frames_at(instruction).len() =>
            {
                let parameters = self.kernel_parameters(instruction.function).into_iter();
                parameters.map(|variable| LocalVariable { variable, block_range: 0..0 }).collect()
            }
            None => Vec::new(),
        }
    }

    /// Returns the variable with the location that can be trusted at `instruction`, and whether its declaration has
    /// been reached.
    pub(super) fn locate_at(
        &self,
        LocalVariable { variable, block_range }: &LocalVariable,
        instruction: InstructionId,
    ) -> (SourceVariable, bool) {
        let is_declared = self.is_declared(variable, block_range.clone(), instruction);
        // The compiler may delay a declaration's code until the variable's first use, some lines further on.
        let line = variable.declared.1;
        let is_on_other_line = |frame: SourceFrame| frame.line.is_none_or(|own| own.number != line);
        if !is_declared
            && self.line_in_file_of(variable, instruction) > line
            && self.frames_at(instruction).into_iter().all(is_on_other_line)
        {
            let location = Arc::new(VariableLocation::Fixed(Storage::Unknown(NOT_RECORDED.into())));
            return (SourceVariable { location, ..variable.clone() }, true);
        }
        let location = self
            .location_before_register(variable, block_range.clone(), instruction)
            .unwrap_or_else(|| variable.location.clone());
        let location = self.trusted_location(variable, location, block_range.clone(), instruction);
        let location = if self.is_tracked { location } else { self.resolve_by_control_flow(location, instruction) };
        (SourceVariable { location, ..variable.clone() }, is_declared)
    }

    /// Whether the declaration has been reached. Before that a variable has no value, whatever an earlier iteration of
    /// a loop left in its register.
    fn is_declared(&self, variable: &SourceVariable, mut block_range: Range<u32>, instruction: InstructionId) -> bool {
        let is_on_its_line = |&index: &u32| {
            self.location(InstructionId { index, ..instruction })
                .is_some_and(|location| (location.file, location.line) == variable.declared)
        };
        let is_static = match &*variable.location {
            VariableLocation::Fixed(Storage::Symbol(name, _)) => {
                !name.starts_with(STACK_ARRAY_PREFIX) && name != FRAME_BASE
            }
            location => matches!(location, VariableLocation::Fixed(Storage::At(..))),
        };
        variable.is_parameter
            || is_static
            || block_range.find(is_on_its_line).is_none_or(|first| instruction.index > first)
    }

    pub(super) fn find_global(&self, name: &str, from: Option<InstructionId>) -> Option<SourceVariable> {
        // Outside its function, a static variable is found only by its qualified name.
        let function = from.map(|instruction| self.code.mangled_name(instruction.function));
        let has_variables = from.is_some_and(|instruction| self.outermost_block(instruction.function).is_some());
        let enclosing = from.map_or("", |instruction| self.name(instruction.function));
        let is_visible = |mangled: &str| {
            !names::is_local(mangled)
                || name.trim_start_matches("::").contains("::")
                || function.is_some_and(|function| !has_variables && names::is_local_of(mangled, function))
        };
        let statics = self.units_from(from).flat_map(|unit| &unit.statics).filter_map(|variable| {
            let mangled = variable.mangled_name.as_deref().filter(|mangled| is_visible(mangled))?;
            Some((names::local_name(mangled), variable))
        });
        let typed =
            self.units_from(from).flat_map(|unit| &unit.globals).map(|variable| (variable.name.clone(), variable));
        names::resolve(name, enclosing, typed.chain(statics)).cloned().or_else(|| {
            // Without DWARF a variable has an address, but no type.
            let storages: Vec<_> = match &self.code {
                ModuleCode::Ptx(module, _) => module
                    .variables
                    .iter()
                    .map(|variable| (&variable.name, Storage::Symbol(variable.name.clone(), 0)))
                    .collect(),
                ModuleCode::Machine(cubin) => {
                    cubin.variables.iter().map(|(name, address)| (name, Storage::At(Space::Global, *address))).collect()
                }
            };
            let storages = storages.into_iter().filter(|(name, _)| is_visible(name));
            let storage =
                names::resolve(name, enclosing, storages.map(|(name, storage)| (names::local_name(name), storage)))?;
            let location = Arc::new(VariableLocation::Fixed(storage));
            Some(SourceVariable {
                name: name.into(),
                ty: Type::Void,
                is_parameter: false,
                mangled_name: None,
                declared: (0, 0),
                location,
            })
        })
    }
}

fn in_order_of_declaration(block: &LexicalBlock) -> Vec<LocalVariable> {
    let local =
        |variable: &SourceVariable| LocalVariable { variable: variable.clone(), block_range: block.range.clone() };
    let mut locals: Vec<_> = block.variables.iter().map(local).collect();
    locals.sort_by_key(|local| if local.variable.is_parameter { 0 } else { local.variable.declared.1 });
    locals
}
