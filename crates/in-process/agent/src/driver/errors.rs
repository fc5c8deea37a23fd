//! The name and description of each code that our driver returns.

use crate::api::{Out, put};
use crate::runtime::report;
use std::ffi::CStr;
use warpstep_agent_protocol::Status;

const ERRORS: &[(i32, [&CStr; 2])] = &[
    (0, [c"CUDA_SUCCESS", c"no error"]),
    (1, [c"CUDA_ERROR_INVALID_VALUE", c"invalid argument"]),
    (2, [c"CUDA_ERROR_OUT_OF_MEMORY", c"out of memory"]),
    (3, [c"CUDA_ERROR_NOT_INITIALIZED", c"initialization error"]),
    (46, [c"CUDA_ERROR_DEVICE_UNAVAILABLE", c"the device is unavailable"]),
    (101, [c"CUDA_ERROR_INVALID_DEVICE", c"invalid device ordinal"]),
    (200, [c"CUDA_ERROR_INVALID_IMAGE", c"the kernel image is invalid"]),
    (201, [c"CUDA_ERROR_INVALID_CONTEXT", c"invalid device context"]),
    (209, [c"CUDA_ERROR_NO_BINARY_FOR_GPU", c"no kernel image can run on the device"]),
    (215, [c"CUDA_ERROR_UNSUPPORTED_LIMIT", c"the limit is not supported"]),
    (218, [c"CUDA_ERROR_INVALID_PTX", c"the PTX cannot be read"]),
    (301, [c"CUDA_ERROR_FILE_NOT_FOUND", c"file not found"]),
    (400, [c"CUDA_ERROR_INVALID_HANDLE", c"invalid resource handle"]),
    (401, [c"CUDA_ERROR_ILLEGAL_STATE", c"the operation is not valid in this state"]),
    (500, [c"CUDA_ERROR_NOT_FOUND", c"named symbol not found"]),
    (700, [c"CUDA_ERROR_ILLEGAL_ADDRESS", c"an illegal memory access was encountered"]),
    (702, [c"CUDA_ERROR_LAUNCH_TIMEOUT", c"the launch timed out"]),
    (704, [c"CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED", c"peer access is already enabled"]),
    (705, [c"CUDA_ERROR_PEER_ACCESS_NOT_ENABLED", c"peer access is not enabled"]),
    (710, [c"CUDA_ERROR_ASSERT", c"device-side assert triggered"]),
    (712, [c"CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED", c"the memory is already registered"]),
    (713, [c"CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED", c"the memory is not registered"]),
    (716, [c"CUDA_ERROR_MISALIGNED_ADDRESS", c"misaligned address"]),
    (717, [c"CUDA_ERROR_INVALID_ADDRESS_SPACE", c"invalid address space"]),
    (718, [c"CUDA_ERROR_INVALID_PC", c"invalid program counter"]),
    (719, [c"CUDA_ERROR_LAUNCH_FAILED", c"unspecified launch failure"]),
    (720, [c"CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE", c"too many blocks in cooperative launch"]),
    (801, [c"CUDA_ERROR_NOT_SUPPORTED", c"operation not supported"]),
    (900, [c"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", c"not permitted during capture"]),
    (901, [c"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", c"an earlier error spoilt the capture"]),
    (902, [c"CUDA_ERROR_STREAM_CAPTURE_MERGE", c"two captures would merge"]),
    (903, [c"CUDA_ERROR_STREAM_CAPTURE_UNMATCHED", c"the capture began in another stream"]),
    (904, [c"CUDA_ERROR_STREAM_CAPTURE_UNJOINED", c"the capture has unjoined work"]),
    (912, [c"CUDA_ERROR_INVALID_CLUSTER_SIZE", c"invalid cluster size"]),
];

pub fn describe(code: i32, out: Out<u64>, column: usize) -> i32 {
    let text = ERRORS.iter().find(|row| row.0 == code).map(|row| row.1[column].as_ptr() as u64);
    report(put(out, text.unwrap_or(0)).and(text.map(drop).ok_or(Status::InvalidValue)))
}
