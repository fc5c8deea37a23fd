//! What the agent sends to the virtual GPU, and the replies to its queries.

use crate::{CudaError, DeviceCommand, HostEvent};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// A message from the agent. Requests are served in order, so a reply means that all earlier ones are done.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum AgentRequest {
    Do(DeviceCommand),
    Host(HostEvent),
    /// The agent has finished or abandoned the copy that a [`HostEvent::Download`] or [`HostEvent::Upload`] announced.
    Transferred,
    RecordEvent(u64),
    DestroyEvent(u64),
    /// A message for the user.
    Notice(String),
    /// A message that some of the program's kernels will not run.
    CannotRun(String),
    /// A message that a call was refused only because the virtual GPU lacks it. The program may have a fallback.
    Unsupported(String),
    /// The architecture that the devices report at present, such as 90.
    Arch(u32),
    Ask(AgentQuery),
}

/// A request that has a reply.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum AgentQuery {
    /// The reply is a [`DeviceSetup`].
    Hello,
    /// The reply is a `Result<KernelInfo, CudaError>`.
    Kernel { module: u32, device: u32, name: String },
    /// The reply is a `Result<Rows, CudaError>`.
    Variable { module: u32, device: u32, name: String },
    /// The reply is a `Result<u32, CudaError>`: if the module loaded, the newest architecture among its kernels.
    Module { module: u32, device: u32 },
    /// The reply is `()`. It comes once a debugger lets the program continue.
    Ready,
    /// The reply is a [`SyncReply`].
    Synchronize,
    /// The reply is an `Option<f32>`: the milliseconds between two recorded events.
    Elapsed(u64, u64),
}

/// What a process learns when it connects.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DeviceSetup {
    pub devices: u32,
    /// The architecture that the user chose with `--arch`, such as 90.
    pub arch: Option<u32>,
    pub arena_path: String,
    pub wants_host_events: bool,
}

/// What the agent needs to know of a kernel to check and pack its launches. Sizes are in bytes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KernelInfo {
    pub index: u32,
    /// The offset and size of each argument.
    pub parameters: Vec<(u32, u32)>,
    pub static_shared: u64,
    pub local: u64,
    /// The size of its module's constant memory.
    pub constant: u64,
    pub max_threads: u32,
    pub cluster: Option<[u32; 3]>,
    pub arch: u32,
}

/// What kernels have printed, and how they have failed, since the last [`AgentQuery::Synchronize`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SyncReply {
    pub stdout: ByteBuf,
    pub stderr: ByteBuf,
    /// The devices on which a kernel failed, each with the error.
    pub failures: Vec<(u32, CudaError)>,
}
