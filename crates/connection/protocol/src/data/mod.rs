//! The plain data that requests and replies carry.

mod breakpoint;
mod code;
mod process;
mod session;
mod stop;
mod thread;
mod value;

pub use breakpoint::*;
pub use code::*;
pub use process::*;
pub use session::*;
pub use stop::*;
pub use thread::*;
pub use value::*;
pub use warpstep_gpu_interface::{
    ActiveLaunch, DeviceInfo, Dim3, FaultCause, Finding, FindingFrame, FindingSide, Fragment, FragmentFate,
    FrameListing, FrameRow, GpuKind, GpuProcess, ImageChoice, Lane, LaunchRelation, Mask, Pc, Picture, PixelEvent,
    ProgramExit, QueuedOperation, Severity, StreamOperation, ThreadCoordinates, WaitReason, WarpId,
};
