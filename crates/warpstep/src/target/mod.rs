//! Chooses a GPU, and makes the engine's session for it.

mod children;
mod choice;
mod command;
mod compilers;
mod debugging;
mod real_gpu;
mod rewind;
mod session;
mod virtual_gpu;
mod vulkan;

pub use children::serve_over;
pub use choice::{ChosenGpu, GPU_CHOICE_NOTICE, choose, wants_gpu};
pub use command::{cannot_start, command_builder, plain_command};
pub use debugging::{attach, first_session, for_debugging, started};
pub use real_gpu::{core_dump, guard_helper, open_helper};
pub use session::{debugger_interrupt_flags, new_session, show_event};
pub use virtual_gpu::{VirtualGpuUse, on_virtual_gpu};

/// The library that is preloaded into the user's program.
pub const AGENT: &[u8] = include_bytes!(concat!(env!("WARPSTEP_LIBRARIES"), "/libwarpstep_agent.so"));
/// The `libcuda.so.1` that stands in for NVIDIA's on the virtual GPU.
const DRIVER: &[u8] = include_bytes!(concat!(env!("WARPSTEP_LIBRARIES"), "/libwarpstep_libcuda.so"));
const NVML: &[u8] = include_bytes!(concat!(env!("WARPSTEP_LIBRARIES"), "/libwarpstep_libnvml.so"));
