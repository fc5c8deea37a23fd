//! NVML's queries about the virtual devices. warpstep's own `libnvidia-ml.so.1` leads here.
//!
//! Frameworks count devices through NVML because that leaves a process free to fork. So only the queries that need
//! CUDA's state connect to the virtual GPU.
#![allow(unsafe_code)]

use super::properties::{uuid, write_truncated};
use crate::process::{CudaResult, Out};
use crate::virtual_device::state::{is_connected, with_state};
use warpstep_agent_protocol::{DEVICES_VARIABLE, limits};

// SAFETY: in each row with a text, the program gives the size of its buffer in `room`.
entry_points! {
    nvmlInit | nvmlInitWithFlags | nvmlShutdown() -> u64 => SUCCESS,
    nvmlErrorString(status: u32) -> u64 => describe(status.into()).as_ptr() as u64,
    nvmlSystemGetDriverVersion(out: Out<u8>, room: u32) -> u64 => unsafe { write_text(out, room, "580.0") },
    nvmlSystemGetNVMLVersion(out: Out<u8>, room: u32) -> u64 => unsafe { write_text(out, room, "13.580.0") },
    nvmlSystemGetCudaDriverVersion(out: Out<i32>) -> u64 => status(out.write(super::device::DRIVER_VERSION)),
    nvmlDeviceGetCount(out: Out<u32>) -> u64 => status(out.write(device_count())),
    nvmlDeviceGetHandleByIndex(index: u32, out: Out<u64>) -> u64 => on_device(FIRST_DEVICE + u64::from(index), |_| status(out.write(FIRST_DEVICE + u64::from(index)))),
    nvmlDeviceGetIndex | nvmlDeviceGetMinorNumber(device: u64, out: Out<u32>) -> u64 => on_device(device, |index| status(out.write(index))),
    nvmlDeviceGetName(device: u64, out: Out<u8>, room: u32) -> u64 => on_device(device, |_| unsafe { write_text(out, room, limits::NAME) }),
    nvmlDeviceGetUUID(device: u64, out: Out<u8>, room: u32) -> u64 => on_device(device, |index| unsafe {
        write_text(out, room, &format!("GPU-{:02x}000000-0000-0000-0000-000000000000", uuid(index)))
    }),
    nvmlDeviceGetCudaComputeCapability(device: u64, major: Out<u32>, minor: Out<u32>) -> u64 => on_device(device, |_| {
        status(with_state(|state| Ok(state.reported_arch())).and_then(|arch| major.write(arch / 10).and(minor.write(arch % 10))))
    }),
    nvmlDeviceGetMemoryInfo(device: u64, out: Out<[u64; 3]>) -> u64 => on_device(device, |index| status(out.write(memory(index)))),
    // This version begins with its size, and has the reserved memory after the total.
    nvmlDeviceGetMemoryInfo_v2(device: u64, out: Out<u64>) -> u64 => on_device(device, |index| {
        let [total, free, used] = memory(index);
        status(unsafe { out.field(8) }.write([total, 0, free, used]))
    }),
    nvmlDeviceGetComputeMode(device: u64, out: Out<u32>) -> u64 => on_device(device, |_| status(out.write(0))),
    // The clocks are the graphics', the SMs', the memory's and the video's, as `cudaDeviceProp` gives them, in MHz.
    nvmlDeviceGetClockInfo | nvmlDeviceGetMaxClockInfo(device: u64, _clock: u32, out: Out<u32>) -> u64 => on_device(device, |_| status(out.write(1000))),
    // Real GPUs may lack these sensors too, and programs expect that.
    nvmlDeviceGetTemperature | nvmlDeviceGetPowerUsage | nvmlDeviceGetUtilizationRates | nvmlDeviceGetFanSpeed
    | nvmlDeviceGetPowerManagementLimit | nvmlDeviceGetMigMode | nvmlDeviceGetNvLinkState(device: u64) -> u64 => on_device(device, |_| NOT_SUPPORTED),
}

/// `nvmlReturn_t`.
const SUCCESS: u64 = 0;
const INVALID_ARGUMENT: u64 = 2;
pub const NOT_SUPPORTED: u64 = 3;
const INSUFFICIENT_SIZE: u64 = 7;

const FIRST_DEVICE: u64 = 0x2700_0000_0000;

#[cfg(test)]
pub fn names() -> Vec<&'static str> {
    let all = ENTRY_POINTS.iter().flat_map(|entry| entry.names);
    all.filter(|name| !name.contains('_')).map(|name| name.trim_start_matches("nvml")).collect()
}

fn describe(status: u64) -> &'static std::ffi::CStr {
    match status {
        SUCCESS => c"Success",
        INVALID_ARGUMENT => c"Invalid Argument",
        NOT_SUPPORTED => c"Not Supported",
        INSUFFICIENT_SIZE => c"Insufficient Size",
        _ => c"Unknown Error",
    }
}

fn status(result: CudaResult) -> u64 {
    result.map_or(INVALID_ARGUMENT, |()| SUCCESS)
}

fn device_count() -> u32 {
    std::env::var(DEVICES_VARIABLE).ok().and_then(|count| count.parse().ok()).unwrap_or(1)
}

fn on_device(device: u64, query: impl FnOnce(u32) -> u64) -> u64 {
    u32::try_from(device.wrapping_sub(FIRST_DEVICE))
        .ok()
        .filter(|&index| index < device_count())
        .map_or(INVALID_ARGUMENT, query)
}

/// The total, free and used bytes.
fn memory(device: u32) -> [u64; 3] {
    let used = is_connected().then(|| with_state(|state| Ok(state.devices[device as usize].used_memory)).ok());
    let used = used.flatten().unwrap_or(0);
    [limits::MEMORY, limits::MEMORY.saturating_sub(used), used]
}

/// # Safety
/// `out` must have `room` bytes.
unsafe fn write_text(out: Out<u8>, room: u32, text: &str) -> u64 {
    // SAFETY: the function's contract.
    if text.len() < room as usize {
        status(unsafe { write_truncated(out, room as usize, text) })
    } else {
        INSUFFICIENT_SIZE
    }
}
