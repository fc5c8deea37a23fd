//! The debug information of a CUDA module, whether its code is PTX or machine code.
//!
//! nvcc's DWARF is incomplete and sometimes wrong. Most files here correct one of its faults, so that a variable is
//! shown with its true value or as unknown.

mod breakpoints;
mod code;
mod device_condition;
mod dropped_assignments;
mod dwarf;
mod functions;
mod interface;
mod late_register;
mod lines;
mod liveness;
mod reaching_moves;
mod registers;
mod signature;
mod statics;
mod triton;
mod variables;

use crate::definitions::Outline;
use crate::names::demangle;
use code::{InstructionId, ModuleCode};
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex, OnceLock};
use warpstep_cubin::Cubin;
use warpstep_gpu_interface::Pc;
use warpstep_ptx::{InstructionFlow, Module};

/// The [`crate::DebugInfo`] of one CUDA module. Each part is read when it is first needed.
pub struct CudaDebugInfo {
    code: ModuleCode,
    /// Whether the GPU records when each thread passes the points at which variables move.
    is_tracked: bool,
    /// One entry for each compilation unit.
    units: OnceLock<Vec<OnceLock<dwarf::UnitDebugInfo>>>,
    /// This and the next two have one entry for each function.
    flows: Vec<OnceLock<Vec<InstructionFlow>>>,
    liveness: Vec<OnceLock<liveness::Liveness>>,
    names: Vec<OnceLock<Arc<str>>>,
    breakpoint_index: breakpoints::BreakpointIndex,
    /// The functions other than kernels, by their names without namespaces and template arguments.
    functions_by_stem: OnceLock<FxHashMap<String, Vec<usize>>>,
    outlines: Mutex<FxHashMap<Arc<str>, Arc<Outline>>>,
    /// The key is the address of a variable's shared location, which identifies the variable.
    assignments: Mutex<FxHashMap<usize, Arc<dropped_assignments::Assignments>>>,
    /// The lines of the source files that have been read, by path.
    sources: Mutex<FxHashMap<Arc<str>, Arc<Vec<String>>>>,
}

fn lazy_slots<T>(count: usize) -> Vec<OnceLock<T>> {
    std::iter::repeat_with(OnceLock::new).take(count).collect()
}

impl CudaDebugInfo {
    /// Describes a PTX module whose first instruction is at `base`.
    pub fn of_ptx(module: Arc<Module>, base: Pc) -> CudaDebugInfo {
        CudaDebugInfo::new(ModuleCode::Ptx(module, base))
    }

    pub fn of_cubin(cubin: Arc<Cubin>) -> CudaDebugInfo {
        CudaDebugInfo::new(ModuleCode::Machine(cubin))
    }

    fn new(code: ModuleCode) -> CudaDebugInfo {
        let functions = code.function_count();
        CudaDebugInfo {
            code,
            is_tracked: false,
            units: OnceLock::new(),
            flows: lazy_slots(functions),
            liveness: lazy_slots(functions),
            names: lazy_slots(functions),
            breakpoint_index: breakpoints::BreakpointIndex::new(functions),
            functions_by_stem: OnceLock::new(),
            outlines: Mutex::default(),
            assignments: Mutex::default(),
            sources: Mutex::default(),
        }
    }

    fn instruction_at(&self, pc: Pc) -> Option<InstructionId> {
        self.code.instruction_at(pc)
    }

    fn pc(&self, instruction: InstructionId) -> Pc {
        self.code.pc(instruction)
    }

    fn unit(&self, unit: usize) -> &dwarf::UnitDebugInfo {
        self.units.get_or_init(|| lazy_slots(self.code.unit_count()))[unit]
            .get_or_init(|| dwarf::read(&self.code, unit))
    }

    fn units(&self) -> impl Iterator<Item = &dwarf::UnitDebugInfo> {
        (0..self.code.unit_count()).map(|unit| self.unit(unit))
    }

    /// Returns the units in the order in which names are looked up: the unit of `from` comes first.
    fn units_from(&self, from: Option<InstructionId>) -> impl Iterator<Item = &dwarf::UnitDebugInfo> {
        from.map(|instruction| self.unit_of(instruction.function)).into_iter().chain(self.units())
    }

    fn unit_of(&self, function: usize) -> &dwarf::UnitDebugInfo {
        self.unit(self.code.unit_of(function))
    }

    /// Returns the outermost lexical block of a function. Only a function that was built with `-G` has one.
    fn outermost_block(&self, function: usize) -> Option<&dwarf::LexicalBlock> {
        self.unit_of(function).functions.get(&function)
    }

    fn flow(&self, function: usize) -> &[InstructionFlow] {
        self.flows[function].get_or_init(|| self.code.flow(function))
    }

    fn liveness(&self, function: usize) -> &liveness::Liveness {
        self.liveness[function].get_or_init(|| liveness::Liveness::new(&self.code, function, self.flow(function)))
    }

    fn name(&self, function: usize) -> &Arc<str> {
        self.names[function].get_or_init(|| demangle(self.code.mangled_name(function)).into())
    }
}
