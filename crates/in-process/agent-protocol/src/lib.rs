//! The messages between warpstep and the agent in the user's program, and the memory that both processes map.
//!
//! The virtual GPU's state is a function of the [`DeviceCommand`]s that it has been given. An [`AgentRequest`] carries
//! those, and the queries of a live program, which change nothing. On a real GPU, [`capture`] and [`activity`] apply.
//!
//! Internal to warpstep: no interface here is stable.

pub mod activity;
pub mod arena;
pub mod capture;
mod command;
mod hardware;
mod heap;
mod host;
mod joining;
pub mod limits;
mod memory;
mod operation;
pub mod protection;
pub mod python_stack;
mod request;
pub mod sharing;
mod status;
pub mod tensor_map;
pub mod texture;
pub mod vulkan;
pub mod wire;

pub use command::*;
pub use hardware::*;
pub use heap::AddressAllocator;
pub use host::*;
pub use joining::*;
pub use memory::*;
pub use operation::*;
pub use request::*;
pub use status::CudaError;

/// This variable names the abstract socket on which warpstep waits for the agent.
pub const SOCKET_VARIABLE: &str = "WARPSTEP_SOCKET";

/// This variable names the directory that keeps the source of kernels which are compiled from strings.
pub const GENERATED_SOURCES_VARIABLE: &str = "WARPSTEP_GENERATED_SOURCES";
/// This variable is set during a check. Frameworks need to know that before they use CUDA.
pub const CHECK_VARIABLE: &str = "WARPSTEP_CHECKING";
/// This variable is set if the program runs under the debugger, on the virtual GPU.
pub const DEBUG_VARIABLE: &str = "WARPSTEP_DEBUGGING";
/// This variable holds the number of virtual devices.
pub const DEVICES_VARIABLE: &str = "WARPSTEP_DEVICES";
/// This variable names a file. When the agent has to end a process, it appends the reason there as a line.
pub const PROBLEMS_VARIABLE: &str = "WARPSTEP_PROBLEMS";

/// This variable holds the process id of a warpstep that can attach gdb. On a crash, its child sends it `SIGUSR1` and
/// waits for gdb.
pub const DEBUGGER_VARIABLE: &str = "WARPSTEP_DEBUGGER";
/// If this variable is set too, the child waits for gdb before it runs.
pub const WAIT_VARIABLE: &str = "WARPSTEP_WAIT_FOR_GDB";
