//! A GPU made of software: it runs a program's PTX on the CPU, a warp at a time.
//!
//! [`Machine`] is the GPU itself, a function of the commands it is given. [`VirtualGpu`] starts a program, feeds its
//! commands to a machine, and lets a debugger control it.
//!
//! Internal to warpstep: no interface here is stable.

mod exec;
mod instance;
pub mod ir;
mod lower;
mod machine;
mod math;
mod memory;
mod observer;
mod server;
mod timeline;

pub use exec::{Frame, Kernel, Registers, Stack, Stop};
pub use machine::{Limits, Machine, Manner, Rejected};
pub use math::{Cpu, evaluate};
pub use memory::{HalfWarp, Memory, PAGE, window};
pub use observer::{AccessEvent, Attention, Coverage, Meeting, Observer, Seat, Site};
pub use server::{Cue, Options, Script, Seen, Tap, VirtualGpu};
