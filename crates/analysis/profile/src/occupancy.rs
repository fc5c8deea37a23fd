//! How many blocks an SM holds at once, by the rules of the toolkit's `cuda_occupancy.h`.

use crate::data::{DeviceActivity, Occupancy, OccupancyLimiter};
use warpstep_agent_protocol::activity::KernelActivity;
use warpstep_agent_protocol::limits;

const WARP: u32 = warpstep_gpu_interface::WARP_SIZE as u32;
/// An SM has this many partitions. Each has an equal share of the registers, which it gives to warps in whole units.
const PARTITIONS: u32 = 4;
const REGISTER_UNIT: u32 = 256;

/// The virtual GPU as a device. Only its limits for one SM are meaningful.
pub fn virtual_gpu() -> DeviceActivity {
    DeviceActivity {
        id: 0,
        name: limits::NAME.into(),
        capability: limits::CAPABILITY.into(),
        sms: limits::SMS,
        clock_khz: 0,
        memory_bytes_per_s: 0,
        warps_per_sm: limits::THREADS_PER_SM / WARP,
        blocks_per_sm: limits::BLOCKS_PER_SM,
        registers_per_sm: 64 << 10,
        shared_bytes_per_sm: limits::SHARED_PER_SM as u32,
    }
}

pub fn compute(
    &KernelActivity { block, shared_bytes, registers, .. }: &KernelActivity,
    device: &DeviceActivity,
) -> Occupancy {
    let warps = block.into_iter().product::<u32>().div_ceil(WARP).max(1);
    let (reserved, shared_unit) =
        if device.capability[0] >= 8 { (limits::SHARED_RESERVED as u32, 128) } else { (0, 256) };
    let by_registers = registers.and_then(|registers| {
        let per_warp = (registers * WARP).next_multiple_of(REGISTER_UNIT);
        Some((device.registers_per_sm / PARTITIONS).checked_div(per_warp)? * PARTITIONS / warps)
    });
    let by_shared = device.shared_bytes_per_sm.checked_div((shared_bytes + reserved).next_multiple_of(shared_unit));
    let others = [
        (OccupancyLimiter::Blocks, Some(device.blocks_per_sm)),
        (OccupancyLimiter::Registers, by_registers),
        (OccupancyLimiter::SharedMemory, by_shared),
    ];
    let (limiter, blocks_per_sm) = (others.into_iter().filter_map(|(limiter, blocks)| Some((limiter, blocks?)))).fold(
        (OccupancyLimiter::Warps, device.warps_per_sm / warps),
        |least, next| if next.1 < least.1 { next } else { least },
    );
    let warps_per_sm = blocks_per_sm * warps;
    let fraction = f64::from(warps_per_sm) / f64::from(device.warps_per_sm.max(1));
    Occupancy { fraction, blocks_per_sm, warps_per_sm, limiter, registers, shared_bytes }
}
