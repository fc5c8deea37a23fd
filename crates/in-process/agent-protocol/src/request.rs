//! What the agent sends to the virtual GPU, and the replies to its queries.

use crate::protection::{HostAccess, RegisteredEnd};
use crate::{CudaError, DeviceCommand, HostEvent, Rows, ServedOperation, StreamId, WaitTarget};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// A message from the agent. Requests are taken in order, but work in a stream and waits may end in another.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum AgentRequest {
    /// A command that belongs to no stream.
    Do(DeviceCommand),
    Submit(StreamId, StreamWork),
    Host(HostEvent),
    /// The agent has finished or abandoned what an [`AgentQuery::Transfer`] or an [`AgentQuery::Operation`] allowed.
    Transferred,
    HostFunctionReturned,
    DestroyEvent(u64),
    /// A message for the user.
    Notice(String),
    /// A message that some of the program's kernels will not run.
    CannotRun(String),
    /// A message that a call was refused only because the virtual GPU lacks it. The program may have a fallback.
    Unsupported(String),
    /// The architecture that the devices report at present, such as 90.
    Arch(u32),
    /// The handle and device of each context that exists now.
    Contexts(Vec<(u64, u32)>),
    /// The reply is a [`Reply`] with the same ticket.
    Ask(u64, AgentQuery),
}

/// What can be put in a stream.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum StreamWork {
    Command(DeviceCommand),
    /// A launch that may start before the last kernel of the stream has ended.
    EarlyLaunch(crate::LaunchCommand),
    RecordEvent(u64),
    /// Waits for what the event's latest record so far stands for.
    WaitEvent(u64),
    /// Calls the host function that the agent knows by this number.
    HostFunction(u64),
    WaitValue(ValueWait),
}

/// A stream's wait until a word of memory passes a test.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct ValueWait {
    /// A word of 4 or 8 bytes.
    pub word: Rows,
    pub test: ValueTest,
    pub value: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum ValueTest {
    /// The comparison is cyclic, so that a counter may wrap around.
    AtLeast,
    Equal,
    And,
    Nor,
}

impl ValueWait {
    pub fn is_met_by(&self, found: u64) -> bool {
        let unused_bits = 64 - 8 * self.word.width;
        match self.test {
            ValueTest::AtLeast => (found.wrapping_sub(self.value) << unused_bits) as i64 >= 0,
            ValueTest::Equal => found == self.value,
            ValueTest::And => found & self.value != 0,
            ValueTest::Nor => !(found | self.value) << unused_bits != 0,
        }
    }
}

/// A copy to or from pageable or registered memory, which only the agent can reach.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    pub stream: StreamId,
    /// The end that is in the arena, if it is the target.
    pub to: Option<Rows>,
    pub from: Option<Rows>,
    /// If the stream is held up, the agent would rather stage the data or put the copy off than wait.
    pub can_be_staged: bool,
    /// Whether the host's end is registered. CUDA then does not wait for the copy.
    pub is_asynchronous: bool,
    /// That end, if pages are protected.
    pub registered: Option<RegisteredEnd>,
}

impl Transfer {
    /// Whether a thread of the agent's own waits for its turn.
    pub fn is_put_off(&self) -> bool {
        self.is_asynchronous && !self.can_be_staged
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reply {
    pub ticket: u64,
    /// The encoded value, of the type that the query documents.
    pub value: ByteBuf,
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
    /// The reply is a [`SyncReply`], once the work has ended.
    Wait(WaitTarget),
    /// The reply is an `Option<SyncReply>`, which is `None` if the work may not have ended.
    Query(WaitTarget),
    /// The reply is an `Option<SyncReply>`, once it is the copy's turn, or `None` if the data is to be staged. After
    /// `Some`, nothing runs until [`AgentRequest::Transferred`].
    Transfer(Transfer),
    /// The reply is a [`SyncReply`], once it is its turn. Then nothing runs until [`AgentRequest::Transferred`].
    Operation(StreamId, ServedOperation),
    /// The reply is a `Vec<String>`: the errors that a check has found in the current test since it was last asked.
    TestErrors,
    /// The reply is the `u64` of the next [`StreamWork::HostFunction`] whose turn has come, with a [`SyncReply`].
    NextHostFunction,
    /// The reply is a `Result<f32, CudaError>`: the milliseconds between two recorded events.
    Elapsed(u64, u64),
    /// The reply is a [`crate::protection::ProtectedPages`], once all work that can run has done so.
    PagesToProtect,
    /// The reply is a [`crate::protection::HostVerdict`], once all work that could have come first has run.
    HostAccess(HostAccess),
    /// Ties an allocation to the [`crate::sharing::SharedFile`] that the agent has open, until it is freed. The contents
    /// come from the allocation if it is the source, and otherwise from the file. The reply is a `bool`: whether it worked.
    Share { address: u64, descriptor: i32, is_source: bool },
    /// The reply is an `Option<Vec<u32>>`: the modules that have a breakpoint, or `None` if all work is of interest.
    PickedModules,
}

/// What a process learns when it connects.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DeviceSetup {
    pub devices: u32,
    /// The architecture that the user chose with `--arch`, such as 90.
    pub arch: Option<u32>,
    pub arena_path: String,
    pub wants_host_events: bool,
    /// Whether the agent is to catch the host's accesses to memory that the GPU may be using.
    pub protects_pages: bool,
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
    pub required_block: Option<[u32; 3]>,
    /// The registers of each thread, or 0 if the program has no machine code that tells.
    pub registers: u32,
    pub cluster: Option<[u32; 3]>,
    pub blocks_are_clusters: bool,
    pub uses_heap: bool,
    pub prints: bool,
    pub arch: u32,
}

/// What kernels have printed, and how they have failed, since the last such reply.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SyncReply {
    pub stdout: ByteBuf,
    pub stderr: ByteBuf,
    /// The devices on which a kernel failed, each with the error.
    pub failures: Vec<(u32, CudaError)>,
}
