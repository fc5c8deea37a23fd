//! The runtime's last error, and the names and descriptions of the driver's errors.

use crate::process::{CudaResult, Out};
use crate::virtual_device::state::thread::LAST_ERROR;
use crate::virtual_device::state::with_state;
use std::ffi::CStr;
use warpstep_agent_protocol::{CudaError, HostEvent};

entry_points! {
    cudaGetLastError() -> u64 => look_at(LAST_ERROR.take()),
    cudaPeekAtLastError() -> u64 => look_at(LAST_ERROR.get()),
    cuGetErrorName(code: i32, out: Out<u64>) => write_text(out, find(code).map(|(_, name, _)| *name)),
    cuGetErrorString(code: i32, out: Out<u64>) => write_text(out, find(code).map(|(_, _, description)| *description)),
}

/// The code, name and description of each error that the agent's driver API returns.
const ERRORS: &[(i32, &CStr, &CStr)] = &[
    (0, c"CUDA_SUCCESS", c"no error"),
    (1, c"CUDA_ERROR_INVALID_VALUE", c"invalid argument"),
    (2, c"CUDA_ERROR_OUT_OF_MEMORY", c"out of memory"),
    (3, c"CUDA_ERROR_NOT_INITIALIZED", c"initialization error"),
    (46, c"CUDA_ERROR_DEVICE_UNAVAILABLE", c"the device is unavailable"),
    (101, c"CUDA_ERROR_INVALID_DEVICE", c"invalid device ordinal"),
    (200, c"CUDA_ERROR_INVALID_IMAGE", c"the kernel image is invalid"),
    (201, c"CUDA_ERROR_INVALID_CONTEXT", c"invalid device context"),
    (209, c"CUDA_ERROR_NO_BINARY_FOR_GPU", c"no kernel image can run on the device"),
    (215, c"CUDA_ERROR_UNSUPPORTED_LIMIT", c"the limit is not supported"),
    (218, c"CUDA_ERROR_INVALID_PTX", c"the PTX cannot be read"),
    (301, c"CUDA_ERROR_FILE_NOT_FOUND", c"file not found"),
    (400, c"CUDA_ERROR_INVALID_HANDLE", c"invalid resource handle"),
    (401, c"CUDA_ERROR_ILLEGAL_STATE", c"the operation is not valid in this state"),
    (500, c"CUDA_ERROR_NOT_FOUND", c"named symbol not found"),
    (700, c"CUDA_ERROR_ILLEGAL_ADDRESS", c"an illegal memory access was encountered"),
    (702, c"CUDA_ERROR_LAUNCH_TIMEOUT", c"the launch timed out"),
    (704, c"CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED", c"peer access is already enabled"),
    (705, c"CUDA_ERROR_PEER_ACCESS_NOT_ENABLED", c"peer access is not enabled"),
    (710, c"CUDA_ERROR_ASSERT", c"device-side assert triggered"),
    (712, c"CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED", c"the memory is already registered"),
    (713, c"CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED", c"the memory is not registered"),
    (716, c"CUDA_ERROR_MISALIGNED_ADDRESS", c"misaligned address"),
    (717, c"CUDA_ERROR_INVALID_ADDRESS_SPACE", c"invalid address space"),
    (718, c"CUDA_ERROR_INVALID_PC", c"invalid program counter"),
    (719, c"CUDA_ERROR_LAUNCH_FAILED", c"unspecified launch failure"),
    (720, c"CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE", c"too many blocks in cooperative launch"),
    (801, c"CUDA_ERROR_NOT_SUPPORTED", c"operation not supported"),
    (900, c"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", c"not permitted during capture"),
    (901, c"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", c"an earlier error spoilt the capture"),
    (902, c"CUDA_ERROR_STREAM_CAPTURE_MERGE", c"two captures would merge"),
    (903, c"CUDA_ERROR_STREAM_CAPTURE_UNMATCHED", c"the capture began in another stream"),
    (904, c"CUDA_ERROR_STREAM_CAPTURE_UNJOINED", c"the capture has unjoined work"),
    (912, c"CUDA_ERROR_INVALID_CLUSTER_SIZE", c"invalid cluster size"),
];

fn find(code: i32) -> Option<&'static (i32, &'static CStr, &'static CStr)> {
    ERRORS.iter().find(|row| row.0 == code)
}

/// For an unknown error, the program gets a null pointer.
fn write_text(out: Out<u64>, text: Option<&'static CStr>) -> CudaResult {
    out.write(text.map_or(0, |text| text.as_ptr() as u64))?;
    text.map(drop).ok_or(CudaError::InvalidValue)
}

/// Returns an error's code, and tells the checker that the program has not ignored it.
fn look_at(error: Option<CudaError>) -> u64 {
    let Some(error) = error else { return 0 };
    let _ = with_state(|state| {
        state.report(|_| HostEvent::LookedAtError);
        Ok(())
    });
    error as u64
}
