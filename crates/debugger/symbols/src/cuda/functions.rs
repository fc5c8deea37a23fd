//! Finds the functions that an expression can call: those that the module has PTX for.

use super::CudaDebugInfo;
use super::code::{InstructionId, ModuleCode};
use super::signature::last_parentheses;
use crate::callable::{Callable, FunctionCode};
use crate::error::{Error, Result};
use crate::names;
use crate::template_name::TemplateName;
use crate::types::Type;
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex, PoisonError};
use warpstep_caller::PreparedFunction;
use warpstep_gpu_interface::{Activation, Inspect, Pc};

struct PtxFunction {
    code: ModuleCode,
    function: usize,
    /// Variables have other addresses on each device, and shared ones in each kernel.
    prepared: Mutex<FxHashMap<(u32, Pc), Arc<PreparedFunction>>>,
}

impl FunctionCode for PtxFunction {
    fn address(&self) -> Pc {
        self.code.pc(InstructionId { function: self.function, index: 0 })
    }

    fn prepare(&self, gpu: &dyn Inspect, frame: Activation) -> Result<Arc<PreparedFunction>> {
        let key = gpu.launch(frame.lane.warp).map_or((0, Pc(0)), |launch| (launch.device, launch.entry));
        let mut prepared = self.prepared.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = prepared.get(&key) {
            return Ok(known.clone());
        }
        let function = match &self.code {
            ModuleCode::Ptx(module, base) => {
                PreparedFunction::new(module, self.function, *base, gpu, frame.lane, |name| {
                    gpu.address_of(frame, name).ok()
                })
            }
            ModuleCode::Machine(cubin) => {
                let no_ptx = || {
                    Error::Invalid(
                        "the program has only machine code for that function, and a call needs its PTX".into(),
                    )
                };
                let (module, function) = cubin.ptx_function(self.function).ok_or_else(no_ptx)?;
                let is_shared = |name: &str| {
                    module.variables.iter().any(|own| own.name == name && own.space == warpstep_ptx::Space::Shared)
                };
                let locate = |name: &str| {
                    cubin.variables.iter().find(|(own, _)| own == name && !is_shared(name)).map(|&(_, address)| address)
                };
                // No real address is as low as this, so a pointer to a function is never taken for another.
                PreparedFunction::new(module, function, Pc(1), gpu, frame.lane, locate)
            }
        };
        Ok(prepared.entry(key).or_insert(function.into()).clone())
    }
}

impl CudaDebugInfo {
    fn function_code(&self, function: usize) -> Arc<dyn FunctionCode> {
        Arc::new(PtxFunction { code: self.code.clone(), function, prepared: Mutex::default() })
    }

    /// See [`crate::DebugInfo::code_of_symbol`].
    pub(super) fn find_code(&self, symbol: &str) -> Option<Arc<dyn FunctionCode>> {
        let has_code = |&function: &usize| {
            self.code.mangled_name(function) == symbol && self.code.ptx_function(function).is_some()
        };
        self.linked_functions().find(has_code).map(|function| self.function_code(function))
    }

    /// See [`crate::DebugInfo::callables`].
    pub(super) fn find_callables(&self, stem: &str, from: Option<InstructionId>) -> Vec<Callable> {
        let by_stem = self.functions_by_stem.get_or_init(|| {
            let mut index = FxHashMap::<String, Vec<usize>>::default();
            for function in self.linked_functions().filter(|&function| !self.code.is_kernel(function)) {
                let own = TemplateName::of(self.name(function)).stem;
                index
                    .entry(if own.starts_with("operator ") { "operator" } else { own }.into())
                    .or_default()
                    .push(function);
            }
            index
        });
        let mut functions = by_stem.get(stem).cloned().unwrap_or_default();
        // Each unit may have a copy of a function, or a static one of its own.
        let unit = from.map(|instruction| self.code.unit_of(instruction.function));
        functions.sort_by_key(|&function| Some(self.code.unit_of(function)) != unit);
        let mut seen = rustc_hash::FxHashSet::default();
        functions.retain(|&function| seen.insert(self.code.mangled_name(function)));
        functions.into_iter().filter_map(|function| self.callable(function)).collect()
    }

    /// nvcc describes a function after its translation to C, so the mangled name tells which parameters it has added.
    fn callable(&self, function: usize) -> Option<Callable> {
        let block = self.outermost_block(function)?;
        let mut parameters = block.parameters.clone();
        if self.code.ptx_function(function).is_some_and(|(_, ptx)| ptx.parameters.len() != parameters.len()) {
            return None;
        }
        let signature = names::signature(self.code.mangled_name(function));
        let declared = signature.as_deref().and_then(last_parentheses).map(|list| names::split_list(list).len());
        let this = parameters.iter().position(|(name, _)| name == "this");
        let unnamed = parameters.iter().position(|(name, ty)| name.is_empty() && ty.innermost().record().is_some());
        let has_extra = declared == parameters.len().checked_sub(1 + usize::from(this.is_some()));
        let result_pointer =
            unnamed.filter(|&position| has_extra && position <= 1 && matches!(block.result, Type::Void));
        let target = |position: usize| match parameters[position].1.unqualified() {
            Type::Pointer(target) => Some(Type::clone(target)),
            _ => None,
        };
        let receiver = this.and_then(target);
        let result = result_pointer.and_then(target).unwrap_or_else(|| block.result.clone());
        let mut positions = 0..;
        parameters.retain(|_| ![this, result_pointer].contains(&positions.next()));
        Some(Callable {
            name: self.name(function).clone(),
            receiver,
            parameters: parameters.into_iter().map(|(_, ty)| ty).collect(),
            result,
            result_pointer,
            code: self.function_code(function),
        })
    }
}
