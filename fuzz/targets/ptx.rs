//! Fuzzes the PTX reader, and the DWARF that PTX carries.
#![no_main]

use warpstep_fuzz::{query_debug_info, sample};
use warpstep_gpu_interface::Pc;
use warpstep_ptx::Module;
use warpstep_symbols::{CudaDebugInfo, DebugInfo};

const BASE: Pc = Pc(1 << 40);

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(module) = Module::link([text.to_owned()]) else { return };
    let mut instructions = 0;
    for function in &module.functions {
        instructions += module.flow(function).len() as u32;
        let _ = function.parameter_layout();
    }
    let mut debug_info = CudaDebugInfo::of_ptx(module.into(), BASE);
    let _ = debug_info.track_variables();
    query_debug_info(&debug_info, sample(0..instructions, 24).map(|index| BASE.plus(index)));
});
