//! Implements [`DebugInfo`] for a CUDA module. It turns addresses into instructions, and the other files do the work.

use super::CudaDebugInfo;
use super::code::{InstructionId, ModuleCode};
use super::variables::STACK_ARRAY_PREFIX;
use crate::callable::{Callable, FunctionCode};
use crate::debug_info::{DebugInfo, Items};
use crate::definitions::Outline;
use crate::frame::{CodePlace, FileLine, SourceFrame};
use crate::location::{Storage, VariableLocation};
use crate::source;
use crate::types::Type;
use crate::value::{Object, ValueReader};
use crate::variable::{LocalVariable, SourceVariable};
use std::sync::{Arc, PoisonError};
use warpstep_cubin::Cubin;
use warpstep_gpu_interface::{Pc, Space, Waypoint};
use warpstep_ptx::{self as ptx, InstructionFlow};

impl DebugInfo for CudaDebugInfo {
    fn base(&self) -> Pc {
        match &self.code {
            ModuleCode::Ptx(_, base) => *base,
            ModuleCode::Machine(cubin) => Pc(cubin.functions.first().map_or(0, |function| function.address)),
        }
    }

    fn contains(&self, pc: Pc) -> bool {
        self.instruction_at(pc).is_some()
    }

    fn problems(&self) -> Items<'_, &str> {
        let in_units = self.units().filter_map(|unit| unit.problem.as_deref());
        Box::new(in_units.chain(self.cubin().and_then(|cubin| cubin.line_problem())))
    }

    fn cubin(&self) -> Option<&Arc<Cubin>> {
        self.code.cubin()
    }

    fn function_names(&self) -> Items<'_, &str> {
        Box::new(self.linked_functions().map(|function| &**self.name(function)))
    }

    fn function_at(&self, pc: Pc) -> Option<&str> {
        self.instruction_at(pc).map(|instruction| &**self.name(instruction.function))
    }

    fn is_in_kernel(&self, pc: Pc) -> bool {
        self.instruction_at(pc).is_some_and(|instruction| self.code.is_kernel(instruction.function))
    }

    fn after_prologue(&self, pc: Pc) -> Option<CodePlace> {
        self.instruction_at(pc).map(|instruction| self.first_statement(instruction.function))
    }

    fn control_flow(&self, pc: Pc) -> Items<'_, (Pc, &InstructionFlow)> {
        let instructions =
            self.instruction_at(pc).into_iter().flat_map(|instruction| self.instructions(instruction.function));
        Box::new(
            instructions.map(|instruction| {
                (self.pc(instruction), &self.flow(instruction.function)[instruction.index as usize])
            }),
        )
    }

    fn instruction_text(&self, pc: Pc) -> Option<String> {
        let instruction = self.instruction_at(pc)?;
        let (module, function, index) = self.code.ptx_instruction(instruction)?;
        let before = instruction
            .index
            .checked_sub(1)
            .and_then(|index| self.code.ptx_instruction(InstructionId { index, ..instruction }));
        before.is_none_or(|before| before.2 != index).then(|| module.text(function, index as usize))
    }

    fn opcode(&self, pc: Pc) -> Option<String> {
        // A guard such as `@%p1` may come first.
        self.instruction_text(pc)?.split_whitespace().find(|word| !word.starts_with('@')).map(String::from)
    }

    fn passes_value_across_call(&self, pc: Pc) -> bool {
        self.opcode(pc).is_some_and(|opcode| ["call", "ret", "st.param"].iter().any(|start| opcode.starts_with(start)))
    }

    fn loaded_parameter(&self, pc: Pc) -> Option<usize> {
        // nvcc names the parameters of a kernel `k` as `k_param_0`, `k_param_1` and so on.
        self.instruction_text(pc)?.rsplit_once("_param_")?.1.strip_suffix(']')?.parse().ok()
    }

    fn labels(&self, pc: Pc) -> Vec<(Pc, &str)> {
        let (Some(instruction), ModuleCode::Ptx(module, _)) = (self.instruction_at(pc), &self.code) else {
            return Vec::new();
        };
        let function = &module.functions[instruction.function];
        // These labels are only there for the DWARF to refer to.
        let labels =
            function.label_names().filter(|(name, _)| !name.starts_with("$L__tmp") && !name.starts_with("$L__func"));
        let address =
            |label: u32| self.pc(InstructionId { index: function.labels[label as usize].instruction, ..instruction });
        let mut labels: Vec<_> = labels.map(|(name, label)| (address(label), name)).collect();
        labels.sort();
        labels
    }

    fn frames(&self, pc: Pc) -> Vec<SourceFrame> {
        self.instruction_at(pc).map(|instruction| self.frames_at(instruction)).unwrap_or_default()
    }

    fn is_statement(&self, pc: Pc) -> bool {
        self.instruction_at(pc).is_some_and(|instruction| self.begins_statement(instruction))
    }

    fn files(&self) -> Vec<FileLine> {
        self.first_lines()
    }

    fn find_file(&self, wanted: &str) -> Option<Arc<str>> {
        self.units().flat_map(|unit| unit.files.values()).filter(|path| source::is_named(path, wanted)).min().cloned()
    }

    fn line_places(&self, file: &str, number: u32) -> Vec<CodePlace> {
        self.find_line_places(file, number)
    }

    fn function_places(&self, name: &str) -> Vec<CodePlace> {
        self.find_function_places(name)
    }

    fn device_condition_marker(&self, number: u32, pc: Pc) -> Option<Pc> {
        self.find_marker(number, self.instruction_at(pc)?).map(|instruction| self.pc(instruction))
    }

    fn track_variables(&mut self) -> Vec<(Pc, Vec<Waypoint>)> {
        self.is_tracked = true;
        let functions = self.units().flat_map(|unit| &unit.functions);
        functions.map(|(&function, block)| (self.pc(InstructionId { function, index: 0 }), block.waypoints())).collect()
    }

    fn has_variables(&self, pc: Pc) -> bool {
        self.instruction_at(pc).is_some_and(|instruction| {
            self.outermost_block(instruction.function).is_some() || self.triton_variables(instruction, 0).is_some()
        })
    }

    fn locals(&self, place: CodePlace) -> Vec<LocalVariable> {
        self.instruction_at(place.pc)
            .map(|instruction| self.locals_at(self.before_device_condition(instruction), place.inner_frames))
            .unwrap_or_default()
    }

    fn locate(&self, local: &LocalVariable, pc: Pc) -> (SourceVariable, bool) {
        self.instruction_at(pc).map_or_else(
            || (local.variable.clone(), true),
            |instruction| self.locate_at(local, self.before_device_condition(instruction)),
        )
    }

    fn global(&self, name: &str, from: Option<Pc>) -> Option<SourceVariable> {
        self.find_global(name, from.and_then(|pc| self.instruction_at(pc)))
    }

    fn global_names(&self, from: Option<Pc>) -> Items<'_, &str> {
        let units = self.units_from(from.and_then(|pc| self.instruction_at(pc)));
        Box::new(units.flat_map(|unit| &unit.globals).map(|variable| variable.name.as_str()))
    }

    fn named_types(&self, from: Option<Pc>) -> Items<'_, &(String, Type)> {
        Box::new(self.units_from(from.and_then(|pc| self.instruction_at(pc))).flat_map(|unit| &unit.types))
    }

    fn type_of_symbol(&self, symbol: &str, from: Option<Pc>) -> Option<&Type> {
        let units = self.units_from(from.and_then(|pc| self.instruction_at(pc)));
        let mut variables = units.flat_map(|unit| unit.globals.iter().chain(&unit.statics));
        let has_symbol = |variable: &&SourceVariable| match &*variable.location {
            VariableLocation::Fixed(Storage::Symbol(own, 0)) => own == symbol,
            _ => false,
        };
        variables.find(has_symbol).map(|variable| &variable.ty)
    }

    fn managed_names(&self) -> Vec<String> {
        let ModuleCode::Ptx(module, _) = &self.code else { return Vec::new() };
        let managed = module.variables.iter().filter(|variable| variable.is_managed);
        managed.map(|variable| crate::demangle(&variable.name)).collect()
    }

    fn is_visible_to_host(&self, symbol: &str) -> bool {
        let ModuleCode::Ptx(module, _) = &self.code else { return false };
        module.variables.iter().any(|variable| variable.name == symbol && variable.space != ptx::Space::Shared)
    }

    fn local_symbol_space(&self, symbol: &str, pc: Pc) -> Option<Space> {
        let (_, function) = self.code.ptx_function(self.instruction_at(pc)?.function)?;
        let is_parameter = function.is_kernel && function.parameters.iter().any(|parameter| parameter.name == symbol);
        is_parameter.then_some(Space::Parameter).or(symbol.starts_with(STACK_ARRAY_PREFIX).then_some(Space::Local))
    }

    fn callables(&self, stem: &str, from: Option<Pc>) -> Vec<Callable> {
        self.find_callables(stem, from.and_then(|pc| self.instruction_at(pc)))
    }

    fn code_of_symbol(&self, symbol: &str) -> Option<Arc<dyn FunctionCode>> {
        self.find_code(symbol)
    }

    fn outline(&self, path: &Arc<str>) -> Arc<Outline> {
        let mut outlines = self.outlines.lock().unwrap_or_else(PoisonError::into_inner);
        outlines
            .entry(path.clone())
            .or_insert_with(|| Outline::new(path.clone(), &self.source_lines(path)).into())
            .clone()
    }

    fn user_files(&self, pc: Pc) -> Vec<Arc<str>> {
        self.instruction_at(pc).map(|at| self.user_sources(at.function).into_keys().collect()).unwrap_or_default()
    }

    fn register_type(&self, name: &str, from: Option<Pc>) -> Option<Type> {
        self.type_of_register(name, from.and_then(|pc| self.instruction_at(pc)))
    }

    fn return_value(&self, pc: Pc, reader: ValueReader<'_>) -> Option<Object> {
        self.read_return_value(self.instruction_at(pc)?, reader)
    }
}
