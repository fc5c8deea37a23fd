//! Fuzzes the reader of GPU core dumps, and looks at a dump's threads as the debugger does.
#![no_main]

use warpstep_fuzz::{sample, write_input_file};
use warpstep_gpu_interface::{Activation, FRAME_BASE, Gpu, GpuEvent, Lane, Space, lanes};

fn query_lane(gpu: &dyn Gpu, lane: Lane) {
    let _ = (gpu.coordinates(lane), gpu.pc(lane));
    for depth in sample(0..gpu.call_stack(lane).len(), 3) {
        let frame = Activation { lane, depth };
        let names = gpu.register_names(frame);
        for name in sample(names.iter(), 8).map(String::as_str).chain(["%r1", "%rd1", "%p1", "%rs1"]) {
            let _ = gpu.register(frame, name);
        }
        let _ = gpu.address_of(frame, FRAME_BASE).map(|address| gpu.read(lane, address, &mut [0; 8]));
    }
    for space in [Space::Global, Space::Parameter, Space::Shared, Space::Local] {
        for address in [0, 0x210, 0xff_fff0] {
            let _ = gpu.read(lane, gpu.to_generic(lane, space, address), &mut [0; 8]);
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(mut gpu) = warpstep_real_gpu::open_core_dump(write_input_file(bytes)) else { return };
    // A dump reports its modules, and then why it was written.
    while matches!(gpu.resume(), GpuEvent::CubinChanged { .. } | GpuEvent::Notice(_)) {}
    let _ = gpu.devices();
    for warp in sample(gpu.warps().into_iter(), 3) {
        for index in warp.groups.iter().filter_map(|group| lanes(group.lanes).next()).take(2) {
            query_lane(&*gpu, warp.id.lane(index));
        }
    }
});
