//! Implements [`DebugInfo`] for a Vulkan shader. Its addresses count SPIR-V instructions.

pub mod invocation;
mod lines;
mod types;
mod variables;
pub mod vectors;

use crate::callable::{Callable, FunctionCode};
use crate::debug_info::{DebugInfo, Items};
use crate::definitions::Outline;
use crate::frame::{CodePlace, FileLine, SourceFrame};
use crate::types::Type;
use crate::value::{Object, ValueReader};
use crate::variable::{LocalVariable, SourceVariable};
use crate::{names, source};
use invocation::{FixedFunction, ShaderStage};
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use warpstep_agent_protocol::vulkan::{NO_SHADER, Stage};
use warpstep_gpu_interface::{Pc, Space, Waypoint};
use warpstep_ptx::InstructionFlow;
use warpstep_spirv::{Function, Id, Instruction, Opcode, Shader};

pub struct ShaderDebugInfo {
    shader: Arc<Shader>,
    base: Pc,
    /// The path of each source file.
    paths: BTreeMap<Id, Arc<str>>,
    globals: Vec<SourceVariable>,
    /// These have an entry for each function.
    flows: Vec<OnceLock<Vec<InstructionFlow>>>,
    variables: Vec<OnceLock<Vec<variables::FunctionVariable>>>,
}

/// An instruction, by the index of its function and its index there.
#[derive(Clone, Copy)]
struct Place {
    function: usize,
    index: u32,
}

fn control_flow(shader: &Shader, function: &Function) -> Vec<InstructionFlow> {
    let labels: BTreeMap<_, _> = function.labels.iter().copied().collect();
    let flow = |(instruction, index): (&Instruction, u32)| {
        let selector = instruction.operands.first().and_then(|&id| shader.type_of(id).ok());
        let targets = instruction.targets(selector.map_or(1, |ty| ty.size.div_ceil(4).clamp(1, 2) as usize));
        let opcode = instruction.opcode();
        let goes_on = targets.is_empty()
            && (index as usize + 1) < function.body.len()
            && !matches!(opcode, Some(Opcode::Return | Opcode::ReturnValue | Opcode::Unreachable));
        let successors = targets.iter().filter_map(|label| labels.get(label).copied());
        InstructionFlow {
            successors: successors.chain(goes_on.then_some(index + 1)).collect(),
            is_call: opcode == Some(Opcode::FunctionCall),
            is_jump: opcode == Some(Opcode::Branch),
        }
    };
    function.body.iter().zip(0..).map(flow).collect()
}

impl ShaderDebugInfo {
    pub fn new(shader: Arc<Shader>, base: Pc) -> ShaderDebugInfo {
        ShaderDebugInfo {
            paths: shader.debug.files.iter().map(|(&id, file)| (id, lines::path_of(file).into())).collect(),
            globals: variables::globals(&shader),
            flows: shader.functions.iter().map(|_| OnceLock::new()).collect(),
            variables: shader.functions.iter().map(|_| OnceLock::new()).collect(),
            shader,
            base,
        }
    }

    fn place(&self, pc: Pc) -> Option<Place> {
        let (number, functions) = (pc.since(self.base)?, &self.shader.functions);
        let function = functions.partition_point(|function| function.first_instruction <= number).checked_sub(1)?;
        let index = number - functions[function].first_instruction;
        ((index as usize) < functions[function].body.len()).then_some(Place { function, index })
    }

    fn pc(&self, place: Place) -> Pc {
        self.base.plus(self.shader.functions[place.function].first_instruction + place.index)
    }

    fn code_place(&self, place: Place) -> CodePlace {
        CodePlace { pc: self.pc(place), inner_frames: 0 }
    }

    fn instruction(&self, place: Place) -> &Instruction {
        &self.shader.functions[place.function].body[place.index as usize]
    }
}

impl DebugInfo for ShaderDebugInfo {
    fn base(&self) -> Pc {
        self.base
    }

    fn contains(&self, pc: Pc) -> bool {
        self.place(pc).is_some()
    }

    fn problems(&self) -> Items<'_, &str> {
        let advice = "a shader has no source lines; compile it with glslang's -gVS, glslc's -g or Slang's -g2";
        Box::new((self.paths.is_empty() && self.shader.settings.entry_point != NO_SHADER).then_some(advice).into_iter())
    }

    fn function_names(&self) -> Items<'_, &str> {
        Box::new(self.shader.functions.iter().map(|function| function.name.as_str()))
    }

    fn function_at(&self, pc: Pc) -> Option<&str> {
        self.place(pc).map(|place| self.shader.functions[place.function].name.as_str())
    }

    fn is_in_kernel(&self, pc: Pc) -> bool {
        self.place(pc).is_some_and(|place| place.function == self.shader.entry)
    }

    fn after_prologue(&self, pc: Pc) -> Option<CodePlace> {
        self.place(pc).map(|place| self.code_place(self.first_statement(place.function)))
    }

    fn control_flow(&self, pc: Pc) -> Items<'_, (Pc, &InstructionFlow)> {
        Box::new(self.place(pc).into_iter().flat_map(move |Place { function, .. }| {
            let flow =
                self.flows[function].get_or_init(|| control_flow(&self.shader, &self.shader.functions[function]));
            flow.iter().zip(0..).map(move |(flow, index)| (self.pc(Place { function, index }), flow))
        }))
    }

    fn instruction_text(&self, pc: Pc) -> Option<String> {
        self.place(pc).map(|place| self.instruction(place).to_string())
    }

    fn opcode(&self, pc: Pc) -> Option<String> {
        self.place(pc).map(|place| self.instruction(place).name())
    }

    fn passes_value_across_call(&self, pc: Pc) -> bool {
        let opcode = self.place(pc).and_then(|place| self.instruction(place).opcode());
        matches!(opcode, Some(Opcode::Function | Opcode::FunctionCall | Opcode::ReturnValue))
            && self.fixed_function(pc).is_none()
    }

    fn fixed_function(&self, pc: Pc) -> Option<FixedFunction> {
        let is_in_draw = !matches!(self.shader.settings.stage, Stage::Compute);
        let Place { function, index } =
            self.place(pc).filter(|place| is_in_draw && place.function == self.shader.entry)?;
        match index as usize {
            0 => Some(FixedFunction::Inputs),
            index => (index + 1 == self.shader.functions[function].body.len()).then_some(FixedFunction::Outputs),
        }
    }

    fn loaded_parameter(&self, _pc: Pc) -> Option<usize> {
        None
    }

    fn labels(&self, _pc: Pc) -> Vec<(Pc, &str)> {
        Vec::new()
    }

    fn frames(&self, pc: Pc) -> Vec<SourceFrame> {
        self.place(pc).map(|place| self.frame(place)).into_iter().collect()
    }

    fn is_statement(&self, pc: Pc) -> bool {
        self.place(pc).is_some_and(|place| self.begins_statement(place))
    }

    fn files(&self) -> Vec<FileLine> {
        let functions = std::iter::once(self.shader.entry).chain(0..self.shader.functions.len());
        let mut lines: Vec<FileLine> = Vec::new();
        for line in functions.flat_map(|function| self.statements(function)).filter_map(|place| self.line(place)) {
            if lines.iter().all(|known| known.file != line.file) {
                lines.push(line);
            }
        }
        lines
    }

    fn find_file(&self, wanted: &str) -> Option<Arc<str>> {
        self.paths.values().find(|path| source::is_named(path, wanted)).cloned()
    }

    fn line_places(&self, file: &str, number: u32) -> Vec<CodePlace> {
        self.find_line_places(file, number)
    }

    fn function_places(&self, name: &str) -> Vec<CodePlace> {
        let named = self.shader.functions.iter().enumerate().filter(|(_, it)| names::is_named(&it.name, name));
        named.map(|(function, _)| self.code_place(self.first_statement(function))).collect()
    }

    fn track_variables(&mut self) -> Vec<(Pc, Vec<Waypoint>)> {
        Vec::new()
    }

    fn has_variables(&self, pc: Pc) -> bool {
        self.contains(pc)
    }

    fn locals(&self, place: CodePlace) -> Vec<LocalVariable> {
        self.place(place.pc).map(|place| self.locals_at(place)).unwrap_or_default()
    }

    fn locate(&self, local: &LocalVariable, _pc: Pc) -> (SourceVariable, bool) {
        (local.variable.clone(), true)
    }

    fn global(&self, name: &str, from: Option<Pc>) -> Option<SourceVariable> {
        self.globals.iter().find(|global| global.name == name && from.is_some()).cloned()
    }

    fn global_names(&self, _from: Option<Pc>) -> Items<'_, &str> {
        Box::new(self.globals.iter().map(|global| global.name.as_str()))
    }

    fn builtin_named(&self, name: &str) -> Option<&'static str> {
        variables::builtin_named(&self.shader, name)
    }

    fn shader_stage(&self) -> Option<ShaderStage> {
        Some(match self.shader.settings.stage {
            Stage::Compute => ShaderStage::Compute,
            Stage::Vertex => ShaderStage::Vertex,
            Stage::Fragment(_) => ShaderStage::Fragment,
        })
    }

    fn managed_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn named_types(&self, _from: Option<Pc>) -> Items<'_, &(String, Type)> {
        Box::new(std::iter::empty())
    }

    fn type_of_symbol(&self, symbol: &str, _from: Option<Pc>) -> Option<&Type> {
        self.globals.iter().find(|global| global.name == symbol).map(|global| &global.ty)
    }

    fn is_visible_to_host(&self, _symbol: &str) -> bool {
        false
    }

    fn local_symbol_space(&self, _symbol: &str, _pc: Pc) -> Option<Space> {
        None
    }

    fn callables(&self, _stem: &str, _from: Option<Pc>) -> Vec<Callable> {
        Vec::new()
    }

    fn code_of_symbol(&self, _symbol: &str) -> Option<Arc<dyn FunctionCode>> {
        None
    }

    fn outline(&self, path: &Arc<str>) -> Arc<Outline> {
        Outline::new(path.clone(), &[]).into()
    }

    fn user_files(&self, _pc: Pc) -> Vec<Arc<str>> {
        Vec::new()
    }

    fn register_type(&self, name: &str, _from: Option<Pc>) -> Option<Type> {
        let ty = self.shader.type_of(name.strip_prefix('%')?.parse().ok()?).ok()?;
        Some(types::describe(&self.shader, ty)).filter(|ty| ty.number().is_some())
    }

    fn return_value(&self, _pc: Pc, _reader: ValueReader<'_>) -> Option<Object> {
        None
    }
}
