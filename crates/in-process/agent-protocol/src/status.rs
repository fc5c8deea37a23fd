//! CUDA's error codes, as `driver_types.h` numbers them.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum CudaError {
    InvalidValue = 1,
    MemoryAllocation = 2,
    InitializationError = 3,
    InvalidConfiguration = 9,
    InvalidPitchValue = 12,
    InvalidSymbol = 13,
    InvalidChannelDescriptor = 20,
    InvalidMemcpyDirection = 21,
    InvalidFilterSetting = 26,
    InvalidNormSetting = 27,
    DevicesUnavailable = 46,
    MissingConfiguration = 52,
    InvalidDeviceFunction = 98,
    InvalidDevice = 101,
    InvalidKernelImage = 200,
    InvalidContext = 201,
    NoKernelImageForDevice = 209,
    UnsupportedLimit = 215,
    InvalidPtx = 218,
    FileNotFound = 301,
    InvalidResourceHandle = 400,
    IllegalState = 401,
    SymbolNotFound = 500,
    IllegalAddress = 700,
    LaunchOutOfResources = 701,
    LaunchTimeout = 702,
    PeerAccessAlreadyEnabled = 704,
    PeerAccessNotEnabled = 705,
    Assert = 710,
    HostMemoryAlreadyRegistered = 712,
    HostMemoryNotRegistered = 713,
    IllegalInstruction = 715,
    MisalignedAddress = 716,
    InvalidAddressSpace = 717,
    InvalidPc = 718,
    LaunchFailure = 719,
    CooperativeLaunchTooLarge = 720,
    NotSupported = 801,
    StreamCaptureUnsupported = 900,
    StreamCaptureInvalidated = 901,
    StreamCaptureMerge = 902,
    StreamCaptureUnmatched = 903,
    StreamCaptureUnjoined = 904,
    StreamCaptureIsolation = 905,
    GraphExecUpdateFailure = 910,
    InvalidClusterSize = 912,
}

impl CudaError {
    /// The errors with which a running kernel can end.
    pub const FAULTS: [CudaError; 9] = [
        CudaError::IllegalAddress,
        CudaError::LaunchTimeout,
        CudaError::Assert,
        CudaError::IllegalInstruction,
        CudaError::MisalignedAddress,
        CudaError::InvalidAddressSpace,
        CudaError::InvalidPc,
        CudaError::LaunchFailure,
        CudaError::NotSupported,
    ];
}
