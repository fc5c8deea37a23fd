//! A GPU made of software, which runs a program's kernels on the CPU.
//!
//! [`Machine`] is the GPU itself: its state depends only on the commands that it is given. [`VirtualGpu`] starts a
//! program, feeds its commands to a machine, and lets a debugger control it.
//!
//! Internal to warpstep: no interface here is stable.

mod machine;
mod readers;
mod server;
mod timeline;

pub use machine::{AdvanceOptions, CommandError, ExecutionOptions, Machine};
pub use server::{ProcessEvent, ProcessListener, ReplaySource, ReplayStep, VirtualGpu, VirtualGpuOptions};
pub use warpstep_interpreter::{LaunchStop, Memory, Observer, PAGE};
