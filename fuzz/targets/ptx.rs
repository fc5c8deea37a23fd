#![no_main]

use warpstep_gpu_interface::Pc;
use warpstep_ptx::Module;
use warpstep_symbols::Symbols;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(module) = Module::link([text.to_owned()]) else { return };
    for function in &module.functions {
        let _ = (module.flow(function), function.parameter_layout());
    }
    let symbols = Symbols::of_ptx(module.into(), Pc(1 << 40));
    let _ = (symbols.problems().count(), symbols.waypoints().count());
});
