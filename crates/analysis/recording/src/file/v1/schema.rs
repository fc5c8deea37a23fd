//! The types that versions 1 and 2 store. **Only add variants at the ends of enums**: users keep recordings, and every warpstep must open them.
//!
//! postcard writes no names. It writes fields in order, and a variant as its position, so reordering or inserting
//! anything here changes what stored files mean. For the same reason, these types use no type from outside this file
//! except the standard library's and `FrameEvent`. The types that they convert to explain the fields.

use serde::{Deserialize, Serialize};
use std::ops::Range;

/// A length and that many bytes. This is encoded as a `Vec<u8>` would be, but is read and written in one step.
#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub struct Bytes(#[serde(with = "serde_bytes")] pub Vec<u8>);

/// The contents of the first frame.
#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub struct HeaderV1 {
    pub warpstep: String,
    pub command: Vec<String>,
    pub is_from_hardware: bool,
    pub is_snapshots: bool,
    pub has_results: bool,
    pub devices: u32,
    pub seed: Option<u64>,
}

/// The other frames, apart from data frames, hold a sequence of these.
#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub enum RecordV1 {
    Gpu(String),
    Source { path: String, text: Vec<ChunkV1> },
    Module { module: u32, images: Vec<Vec<ChunkV1>> },
    Command(CommandV1),
    Host(HostEventV1),
    Memory { role: MemoryRoleV1, address: u64, data: ChunkV1 },
    Constant { module: u32, name: String, data: ChunkV1 },
    Launch(RecordedLaunchV1),
    Note(String),
    Gap(String),
    Exit(Option<i32>),
}

/// Up to 64 KiB of memory, code or source text.
#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub enum ChunkV1 {
    Zeros(u32),
    Inline(Bytes),
    Stored { frame: u32, size: u32 },
}

/// What the bytes of a `Memory` record are to the memory at its address.
#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub enum MemoryRoleV1 {
    Uploaded,
    StoredByHost,
    Input,
    Update,
    Result,
}

/// A launch, written when it has ended.
#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub struct RecordedLaunchV1 {
    pub number: u64,
    pub kernel: String,
    pub module: u32,
    pub device: u32,
    pub shape: ShapeV1,
    pub workspace: u64,
    pub arguments: Bytes,
    pub ending: EndingV1,
    pub captured: Vec<Range<u64>>,
}

/// A launch's grid, block and other configuration.
#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub struct ShapeV1 {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: Option<[u32; 3]>,
    pub dynamic_shared: u32,
    pub is_cooperative: bool,
}

/// How a launch ended. A failure has CUDA's error code.
#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub enum EndingV1 {
    Finished,
    Failed(u32),
    Unfinished,
}

/// A command to the virtual GPU. `LoadModule`, `Write`, `Launch` and `Restore` only hold their places in the numbering:
/// other records stand for them, and a replay refuses them.
#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub enum CommandV1 {
    LoadModule { module: u32, fatbins: Vec<Bytes> },
    Instantiate { module: u32, device: u32 },
    Allocate { address: u64, allocation: AllocationV1 },
    Free { address: u64 },
    Write { address: u64, bytes: Bytes },
    Copy { to: RowsV1, from: RowsV1 },
    Fill { to: RowsV1, value: u8 },
    Repeat { to: RowsV1, pattern: Bytes },
    Launch(LaunchCommandV1),
    SetTexture { handle: u64, texture: Option<Box<TextureV1>> },
    SetStackLimit { device: u32, bytes: u64 },
    SetHeapLimit { device: u32, bytes: u64 },
    SetPeerAccess { device: u32, peer: u32, enabled: bool },
    Reset { device: u32 },
    Place { module: u32, variables: Vec<(String, RowsV1)> },
    Restore { to: RowsV1, bytes: Bytes },
    Recover,
    Alias { host: u64, address: u64 },
}

#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub struct AllocationV1 {
    pub size: u64,
    pub kind: MemoryKindV1,
    pub device: u32,
}

#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub enum MemoryKindV1 {
    Device,
    Pinned,
    Managed,
}

/// `count` runs of `width` bytes, `pitch` apart.
#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub struct RowsV1 {
    pub address: u64,
    pub width: u64,
    pub pitch: u64,
    pub count: u64,
}

#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub struct LaunchCommandV1 {
    pub module: u32,
    pub device: u32,
    pub kernel: u32,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: Option<[u32; 3]>,
    pub workspace: u64,
    pub dynamic_shared: u32,
    pub arguments: Bytes,
}

/// A texture or surface object.
#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub struct TextureV1 {
    pub levels: Vec<MipLevelV1>,
    pub format: TexelFormatV1,
    pub edges: [EdgeV1; 3],
    pub border: [u32; 4],
    pub is_normalized: bool,
    pub reads_fractions: bool,
    pub is_filtered: bool,
    pub blends_levels: bool,
    pub level_bias: f32,
    pub level_range: [f32; 2],
}

#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub struct MipLevelV1 {
    pub address: u64,
    pub extent: [u64; 3],
    pub pitch: u64,
}

#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub struct TexelFormatV1 {
    pub kind: ChannelV1,
    pub channels: u8,
    pub bytes: u8,
}

#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub enum ChannelV1 {
    Signed,
    Unsigned,
    Float,
}

/// A texture's address mode.
#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub enum EdgeV1 {
    Wrap,
    Clamp,
    Mirror,
    Border,
}

/// Something that the program's host code did, other than a command.
#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub enum HostEventV1 {
    NewCall(CallV1),
    Called(u32),
    Enqueue(StreamV1),
    Record {
        event: u64,
        stream: StreamV1,
    },
    Wait {
        stream: StreamV1,
        event: u64,
    },
    Awaited(AwaitedV1),
    Download(RowsV1),
    Upload(RowsV1),
    Failed {
        status: StatusV1,
        attempt: Option<AttemptV1>,
    },
    LookedAtError,
    Pool(PoolEventV1),
    Shared(RowsV1),
    SawValue(RowsV1),
    Operation {
        operands: Vec<OperandV1>,
        is_continuation: bool,
    },
    /// Since version 2. This is the one type from outside: it is stored as it is, like a shader's arguments.
    Frame(warpstep_agent_protocol::vulkan::FrameEvent),
}

/// An array that a served operation uses. What it writes follows in `Uploaded` records.
#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub struct OperandV1 {
    pub usage: OperandUseV1,
    pub rows: RowsV1,
    pub axes: Vec<(u64, u64)>,
}

#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub enum OperandUseV1 {
    Read,
    Move,
    Write,
}

/// A call site of the CUDA API. Its stack has only frames of Python.
#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub struct CallV1 {
    pub name: String,
    pub stack: Vec<ReturnAddressV1>,
    pub drops_result: bool,
}

#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub struct ReturnAddressV1 {
    pub file: String,
    pub address: u64,
}

#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub struct StreamV1 {
    pub device: u32,
    pub handle: u64,
    pub is_blocking: bool,
}

/// What the host waited for.
#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub enum AwaitedV1 {
    Stream(StreamV1),
    Event(u64),
    Device(u32),
}

/// What a call that failed was trying to do.
#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub enum AttemptV1 {
    Free(u64),
    Reach(RowsV1),
    Launch { kernel: String, grid: [u32; 3], block: [u32; 3], shared: u64 },
    Argument(String),
}

/// What a program's own allocator reported through NVTX.
#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub enum PoolEventV1 {
    Begin { pool: u64, size: u64 },
    End(u64),
    Reset(u64),
    Region { address: u64, size: u64 },
    Release(u64),
}

/// A CUDA error. Like any variant, it is stored by its position here, and not by CUDA's code for it.
#[cfg_attr(test, derive(Debug, PartialEq))]
#[derive(Serialize, Deserialize)]
pub enum StatusV1 {
    InvalidValue,
    MemoryAllocation,
    InitializationError,
    InvalidConfiguration,
    InvalidPitchValue,
    InvalidSymbol,
    InvalidChannelDescriptor,
    InvalidMemcpyDirection,
    InvalidFilterSetting,
    InvalidNormSetting,
    DevicesUnavailable,
    MissingConfiguration,
    InvalidDeviceFunction,
    InvalidDevice,
    InvalidKernelImage,
    InvalidContext,
    NoKernelImageForDevice,
    UnsupportedLimit,
    InvalidPtx,
    FileNotFound,
    InvalidResourceHandle,
    IllegalState,
    SymbolNotFound,
    IllegalAddress,
    LaunchOutOfResources,
    LaunchTimeout,
    PeerAccessAlreadyEnabled,
    PeerAccessNotEnabled,
    Assert,
    HostMemoryAlreadyRegistered,
    HostMemoryNotRegistered,
    IllegalInstruction,
    MisalignedAddress,
    InvalidAddressSpace,
    InvalidPc,
    LaunchFailure,
    CooperativeLaunchTooLarge,
    NotSupported,
    StreamCaptureUnsupported,
    StreamCaptureInvalidated,
    StreamCaptureMerge,
    StreamCaptureUnmatched,
    StreamCaptureUnjoined,
    StreamCaptureIsolation,
    GraphExecUpdateFailure,
    InvalidClusterSize,
    NotReady,
    ContextIsDestroyed,
    NotPermitted,
    StreamCaptureImplicit,
    CapturedEvent,
    StreamCaptureWrongThread,
    MapBufferObjectFailed,
    PeerAccessUnsupported,
    OperatingSystem,
}
