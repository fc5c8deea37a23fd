//! Places a kernel on the roofline, by dividing its counted work by its measured time, and finds the GPU's peak rates.

use crate::access_cost::SECTOR;
use crate::counts::Counts;
use crate::data::{DeviceActivity, Roofline};

/// Single and double multiply-adds that an SM finishes in a cycle, from the CUDA programming guide's table of
/// arithmetic throughput.
fn lanes_per_sm(capability: [u32; 2]) -> Option<[u32; 2]> {
    Some(match capability {
        [7, 0] | [8, 0] => [64, 32],
        [7, 5] => [64, 2],
        [8, 6 | 9] | [12, 0] => [128, 2],
        [9, 0] | [10, 0] => [128, 64],
        _ => return None,
    })
}

pub fn compute(counts: &Counts, time_ns: u64, device: &DeviceActivity) -> Roofline {
    let lanes = lanes_per_sm(device.capability);
    let kinds = [
        ("other", counts.other_flops, None),
        ("fp64", counts.fp64_flops, lanes.map(|lanes| lanes[1])),
        ("fp32", counts.fp32_flops, lanes.map(|lanes| lanes[0])),
    ];
    let (precision, flops, lanes) =
        kinds.into_iter().fold(kinds[0], |most, next| if next.1 >= most.1 { next } else { most });
    let bytes = counts.global_sectors.saturating_mul(SECTOR);
    let seconds = time_ns.max(1) as f64 / 1e9;
    Roofline {
        time_ns,
        precision: precision.into(),
        flops,
        bytes,
        flops_per_s: flops as f64 / seconds,
        bytes_per_s: bytes as f64 / seconds,
        peak_flops_per_s: lanes.map(|lanes| 2e3 * f64::from(lanes * device.sms) * f64::from(device.clock_khz)),
        peak_bytes_per_s: device.memory_bytes_per_s as f64,
    }
}
