//! Makes the IR's neutral description of a PTX module.

use std::sync::Arc;
use warpstep_ir::{FunctionInfo, Module, ParameterInfo, Relocation, Space, Symbol, UnitInfo, VariableInfo};
use warpstep_ptx::{self as ptx, Initialiser};

/// The description keeps `source`, from which its kernels are lowered later.
pub fn describe(source: Arc<ptx::Module>) -> Module {
    let outline = outline(&source);
    Module { source, ..outline }
}

/// The description alone, for a caller that keeps the source itself.
pub fn outline(source: &ptx::Module) -> Module {
    let named = |(name, found): (&str, ptx::Symbol)| (name.to_string(), symbol(found));
    let unit = |(index, unit): (usize, &ptx::Unit)| UnitInfo {
        arch: unit.arch,
        is_debug_build: unit.is_debug_build,
        internal: source.internal_symbols(index).map(named).collect(),
    };
    Module {
        units: source.units.iter().enumerate().map(unit).collect(),
        functions: source.functions.iter().map(function).collect(),
        variables: source.variables.iter().map(|declared| variable(declared, source)).collect(),
        exports: source.exported_symbols().map(named).collect(),
        source: Arc::new(()),
    }
}

fn symbol(symbol: ptx::Symbol) -> Symbol {
    match symbol {
        ptx::Symbol::Function(index) => Symbol::Function(index),
        ptx::Symbol::Variable(index) => Symbol::Variable(index),
    }
}

fn function(function: &ptx::Function) -> FunctionInfo {
    let (offsets, _) = function.parameter_layout();
    let parameter = |(parameter, offset): (&ptx::Variable, u64)| ParameterInfo {
        name: parameter.name.clone(),
        offset,
        size: parameter.size,
    };
    FunctionInfo {
        name: function.name.clone(),
        unit: function.unit,
        is_kernel: function.is_kernel,
        first_instruction: function.first_instruction,
        parameters: function.parameters.iter().zip(offsets).map(parameter).collect(),
        max_threads: function.max_threads,
        required_block: function.required_block,
        cluster: function.cluster,
        blocks_are_clusters: function.blocks_are_clusters,
    }
}

fn variable(variable: &ptx::Variable, module: &ptx::Module) -> VariableInfo {
    let element = variable.element;
    let element_size = element.size as usize;
    let mut initial_bytes = Vec::with_capacity(variable.initial.len() * element_size);
    let mut relocations = Vec::new();
    for initial in &variable.initial {
        let bits = match initial {
            Initialiser::Literal(literal) => literal.bits(element.size, element.kind == ptx::ScalarKind::Float),
            Initialiser::Address { symbol: name, offset, shift } => {
                relocations.push(Relocation {
                    bytes: initial_bytes.len()..initial_bytes.len() + element_size,
                    symbol: module.resolve(variable.unit, name).map(symbol),
                    addend: *offset,
                    shift: *shift,
                });
                0
            }
        };
        initial_bytes.extend(u128::from(bits).to_le_bytes().into_iter().take(element_size));
    }
    VariableInfo {
        name: variable.name.clone(),
        space: match variable.space {
            ptx::Space::Shared => Space::Shared,
            ptx::Space::Const => Space::Constant,
            _ => Space::Global,
        },
        size: variable.size,
        align: variable.align,
        is_managed: variable.is_managed,
        initial_bytes,
        relocations,
    }
}
