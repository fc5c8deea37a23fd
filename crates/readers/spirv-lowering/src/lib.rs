//! Translates a shader to the IR. A workgroup is a block, and an invocation is a thread.
//!
//! Each value becomes a list of scalars in registers. Variables stay in memory, so that the checker and the debugger see
//! their every access. An instruction that cannot be translated faults by name, if a thread reaches it.
//!
//! Internal to warpstep: no interface here is stable.

mod arithmetic;
mod attachments;
mod builtins;
mod composites;
mod control;
mod emit;
mod fragments;
mod function;
mod geometry;
mod images;
mod maths;
mod memory;
mod packing;
mod subgroups;
mod synchronisation;
mod vertices;

use std::sync::Arc;
use warpstep_ir::{
    FunctionInfo, LoweringRequest, Module, ParameterInfo, Program, ProgramBuilder, Space, Symbol, UnitInfo,
    VariableInfo,
};
use warpstep_spirv::{Global, GlobalPlace, Shader};

fn shared_variables(shader: &Shader) -> impl Iterator<Item = &Global> {
    shader.globals.iter().filter(|global| global.place == GlobalPlace::Shared)
}

/// Variables and registers are known to the debugger by their ids, as `%12`. A shared one also has its own name.
pub fn describe(shader: Arc<Shader>) -> Module {
    let arguments = ParameterInfo { name: "arguments".into(), offset: 0, size: shader.settings.argument_bytes() };
    let functions = shader.functions.iter().enumerate().map(|(index, function)| {
        let is_kernel = index == shader.entry;
        FunctionInfo {
            name: function.name.clone(),
            unit: 0,
            is_kernel,
            first_instruction: function.first_instruction,
            parameters: is_kernel.then(|| arguments.clone()).into_iter().collect(),
            max_threads: None,
            required_block: is_kernel.then_some(shader.workgroup),
            cluster: None,
            blocks_are_clusters: false,
        }
    });
    let variables = shared_variables(&shader).map(|global| VariableInfo {
        name: shader.debug.names.get(&global.id).cloned().unwrap_or_else(|| format!("%{}", global.id)),
        space: Space::Shared,
        size: global.ty.size.max(1),
        align: global.ty.align.max(4),
        is_managed: false,
        initial_bytes: Vec::new(),
        relocations: Vec::new(),
    });
    let ids = shared_variables(&shader).enumerate().map(|(index, it)| (format!("%{}", it.id), Symbol::Variable(index)));
    Module {
        units: vec![UnitInfo { arch: 0, is_debug_build: true, internal: ids.collect() }],
        functions: functions.collect(),
        variables: variables.collect(),
        exports: [(shader.settings.entry_point.clone(), Symbol::Function(shader.entry))].into_iter().collect(),
        source: shader,
    }
}

pub fn lower(shader: &Shader, request: LoweringRequest<'_>) -> Program {
    let mut budget = function::MAX_OPERATIONS;
    ProgramBuilder::build(request, &mut |program, routine| function::lower(shader, program, routine, &mut budget))
}
