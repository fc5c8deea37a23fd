//! Fuzzes the reading of a shader, its lowering and its debug information.
#![no_main]

use std::sync::Arc;
use warpstep_agent_protocol::vulkan::{self, Binding, FragmentOperations, PipelineSettings, Stage};
use warpstep_fuzz::{query_debug_info, sample};
use warpstep_ir::{DeviceLayout, LoweringRequest, ModuleInstance, Pc};
use warpstep_spirv::Shader;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let read = |stage| {
        let bindings = (0..3).map(|binding| Binding { set: 0, binding, count: 1 }).collect();
        let plain = PipelineSettings { entry_point: "main".into(), subgroup_size: 8, ..Default::default() };
        Shader::read(bytes, &vulkan::encode(&PipelineSettings { constants: vec![(7, 5)], bindings, stage, ..plain }))
            .ok()
    };
    let format = vulkan::Format { numbers: vulkan::Numbers::Unorm, bits: [8; 4] };
    let colours = vec![Some(vulkan::ColourOutput { format, write_mask: 15, blend: None })];
    let fragment = Stage::Fragment(FragmentOperations { colours, ..Default::default() }.into());
    let Some(shader) = [Stage::Compute, Stage::Vertex, fragment].into_iter().find_map(read).map(Arc::new) else {
        return;
    };
    let module = Arc::new(warpstep_spirv_lowering::describe(shader.clone()));
    let instance = &ModuleInstance { addresses: vec![0; module.variables.len()], module, base: Pc(0x1000) };
    let device =
        &DeviceLayout { sms: 1, warps_per_sm: 64, constants: 0..0, shared_start: 1024, local_per_thread: 1 << 19 };
    let waypoints = &Default::default();
    let request = LoweringRequest { instance, kernel: shader.entry, device, waypoints, is_checked: true };
    let program = warpstep_spirv_lowering::lower(&shader, request);
    let debug_info = warpstep_symbols::of_module(&instance.module, instance.base);
    query_debug_info(&*debug_info, sample(program.code.iter().map(|instr| instr.pc), 24));
});
