//! Fuzzes all that warpstep reads of a cubin: its ELF tables, lines, call frames, register maps, control flow and DWARF.
#![no_main]

use std::sync::Arc;
use warpstep_cubin::Cubin;
use warpstep_fuzz::{query_debug_info, sample};
use warpstep_gpu_interface::Pc;
use warpstep_symbols::CudaDebugInfo;

fn query(cubin: Cubin) {
    let _ = (cubin.register_count(), cubin.has_variables());
    let mut pcs = Vec::new();
    for (function, code) in cubin.functions.iter().enumerate() {
        let _ = (cubin.flow(function), cubin.parameters(function), cubin.registers_of(&code.name));
        for index in sample(0..code.length(), 8) {
            let _ = cubin.unwind_rules(code.address_of(index));
            for register in ["%r1", "%rd1", "%f1", "%p1", "%rs1"] {
                let _ = cubin.storage(function, index, register);
            }
            pcs.push(Pc(code.address_of(index)));
        }
    }
    query_debug_info(&CudaDebugInfo::of_cubin(Arc::new(cubin)), sample(pcs.into_iter(), 24));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The first is an image from the driver, and the second is one from the compiler.
    let cubins = [Cubin::from_loaded_image(bytes.to_vec()), Cubin::from_compiled_image(bytes.to_vec(), 1 << 40)];
    cubins.into_iter().flatten().for_each(query);
});
