//! One view of a module's functions and instructions, whether they are PTX or machine code.

use std::collections::BTreeMap;
use std::sync::Arc;
use warpstep_cubin::Cubin;
use warpstep_gpu_interface::{Pc, Waypoint};
use warpstep_ptx::{Function, InstructionFlow, Module, SourceLocation as LineEntry};

/// An instruction, by its function's index in the module and its own index in the function.
#[derive(Debug, Clone, Copy)]
pub struct InstructionId {
    pub function: usize,
    pub index: u32,
}

#[derive(Clone)]
pub enum ModuleCode {
    /// A PTX module, and the address of its first instruction.
    Ptx(Arc<Module>, Pc),
    Machine(Arc<Cubin>),
}

use ModuleCode::{Machine, Ptx};

impl ModuleCode {
    pub fn cubin(&self) -> Option<&Arc<Cubin>> {
        if let Machine(cubin) = self { Some(cubin) } else { None }
    }

    pub fn function_count(&self) -> usize {
        match self {
            Ptx(module, _) => module.functions.len(),
            Machine(cubin) => cubin.functions.len(),
        }
    }

    pub fn unit_count(&self) -> usize {
        match self {
            Ptx(module, _) => module.units.len(),
            Machine(cubin) => cubin.units().len(),
        }
    }

    pub fn files(&self, unit: usize) -> &BTreeMap<u32, String> {
        match self {
            Ptx(module, _) => &module.units[unit].files,
            Machine(cubin) => &cubin.units()[unit].files,
        }
    }

    pub fn instruction_at(&self, pc: Pc) -> Option<InstructionId> {
        let (function, index) = match self {
            Ptx(module, base) => {
                let number = pc.since(*base)?;
                module
                    .function_at(number)
                    .map(|function| (function, number - module.functions[function].first_instruction))?
            }
            Machine(cubin) => cubin.find(pc.0)?,
        };
        Some(InstructionId { function, index })
    }

    pub fn pc(&self, InstructionId { function, index }: InstructionId) -> Pc {
        match self {
            Ptx(module, base) => base.plus(module.functions[function].first_instruction + index),
            Machine(cubin) => Pc(cubin.functions[function].address_of(index)),
        }
    }

    pub fn mangled_name(&self, function: usize) -> &str {
        match self {
            Ptx(module, _) => &module.functions[function].name,
            Machine(cubin) => &cubin.functions[function].name,
        }
    }

    pub fn is_kernel(&self, function: usize) -> bool {
        match self {
            Ptx(module, _) => module.functions[function].is_kernel,
            Machine(cubin) => cubin.functions[function].is_kernel,
        }
    }

    /// Returns false for a weak definition that another definition replaces.
    pub fn is_linked(&self, function: usize) -> bool {
        !matches!(self, Ptx(module, _) if !module.is_linked(function))
    }

    pub fn unit_of(&self, function: usize) -> usize {
        match self {
            Ptx(module, _) => module.functions[function].unit,
            Machine(cubin) => cubin.lines(function).unit,
        }
    }

    /// Returns the number of instructions in a function.
    pub fn length(&self, function: usize) -> u32 {
        match self {
            Ptx(module, _) => module.functions[function].instructions.len() as u32,
            Machine(cubin) => cubin.functions[function].length(),
        }
    }

    pub fn locations(&self, function: usize) -> &[LineEntry] {
        match self {
            Ptx(module, _) => &module.functions[function].locations,
            Machine(cubin) => &cubin.lines(function).locations,
        }
    }

    /// Returns the instruction's index into [`ModuleCode::locations`].
    pub fn location_index(&self, InstructionId { function, index }: InstructionId) -> Option<u32> {
        match self {
            Ptx(module, _) => module.functions[function].instructions.get(index as usize)?.location,
            Machine(cubin) => *cubin.lines(function).location_indexes.get(index as usize)?,
        }
    }

    pub fn flow(&self, function: usize) -> Vec<InstructionFlow> {
        match self {
            Ptx(module, _) => module.flow(&module.functions[function]),
            Machine(cubin) => cubin.flow(function).to_vec(),
        }
    }

    /// Returns the index of the instruction after a waypoint, which may be one past the last.
    pub fn instruction_after(&self, function: usize, Waypoint(number): Waypoint) -> u32 {
        match self {
            Ptx(module, _) => module.functions[function].labels[number as usize].instruction,
            Machine(_) => number,
        }
    }

    /// Returns the function as PTX. Machine code includes its PTX if it was built with `-G` or `-lineinfo`.
    pub fn ptx_function(&self, function: usize) -> Option<(&Module, &Function)> {
        let (module, function) = match self {
            Ptx(module, _) => (&**module, function),
            Machine(cubin) => cubin.ptx_function(function)?,
        };
        Some((module, &module.functions[function]))
    }

    /// Returns the PTX instruction that this one is, or was compiled from.
    pub fn ptx_instruction(&self, instruction: InstructionId) -> Option<(&Module, &Function, u32)> {
        let (module, function, index) = match self {
            Ptx(module, _) => (&**module, instruction.function, instruction.index),
            Machine(cubin) => cubin.ptx(instruction.function, instruction.index)?,
        };
        Some((module, &module.functions[function], index))
    }
}
