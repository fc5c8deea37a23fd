//! Supplies the driver and runtime functions that kernels can call, for grid synchronisation and dynamic parallelism.
//! NVIDIA's own PTX for them calls into the driver, so it cannot be used.

use crate::lowering::{Lowering, Result};
use warpstep_ir::{Callee, RuntimeCall};
use warpstep_ptx::{Error, Module, Symbol};

const PREFIX: &str = "__cudaCDP2";
const SET_CONDITION: &str = "cudaGraphSetConditional";

pub fn with_driver_functions(mut module: Module) -> std::result::Result<Module, Error> {
    if module.find("cudaCGSynchronize").is_some() {
        module.add(include_str!("grid_sync.ptx").into())?;
    }
    if module.units.iter().any(|unit| unit.text.contains(PREFIX) || unit.text.contains(SET_CONDITION)) {
        module.add(include_str!("device_runtime.ptx").into())?;
    }
    Ok(module)
}

pub fn is_in_runtime(name: &str) -> bool {
    name.starts_with(PREFIX) || name == SET_CONDITION
}

impl Lowering<'_, '_> {
    pub fn runtime_callee(&mut self, name: &str, arguments: usize) -> Result<Callee> {
        let name = name.trim_start_matches(PREFIX).trim_end_matches("_ptsz");
        let mut routine = |own: &str| match self.module.find(own) {
            Some(Symbol::Function(index)) => Ok(Callee::Routine(self.builder.routine_number(index))),
            _ => Err(format!("the program has a symbol named {own}")),
        };
        let call = match (name, arguments) {
            ("StreamCreateWithFlags" | "EventCreateWithFlags", 2) => return routine("warpstep_create"),
            ("GetDevice", 1) => return routine("warpstep_get_device"),
            ("Malloc", 2) => return routine("warpstep_malloc"),
            ("Free", 1) => return Ok(Callee::Free),
            (SET_CONDITION, 2) => return routine("warpstep_set_condition"),
            ("StreamDestroy" | "StreamWaitEvent" | "EventRecord" | "EventRecordWithFlags" | "EventDestroy", _) => {
                RuntimeCall::Succeed
            }
            ("GetParameterBufferV2", 4) => RuntimeCall::ParameterBuffer,
            ("LaunchDeviceV2", 2) => RuntimeCall::Launch,
            ("MemcpyAsync", 5) => RuntimeCall::Copy,
            ("MemsetAsync", 4) => RuntimeCall::Fill,
            ("PeekAtLastError", 0) => RuntimeCall::PeekAtError,
            ("GetLastError", 0) => RuntimeCall::TakeError,
            ("warpstep_device", 0) => RuntimeCall::Device,
            _ => return Err(format!("kernels cannot call cuda{name} here")),
        };
        Ok(Callee::Runtime(call))
    }
}
