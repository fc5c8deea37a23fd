//! The vocabulary of GPU debugging, and the few primitives that a GPU must offer a debugger.
//!
//! Lines, conditions, focus and expressions are built once, above [`Gpu`].
//!
//! Internal to warpstep: no interface here is stable.

mod fault;
mod place;

pub use fault::*;
pub use place::*;

use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    pub capability: (u32, u32),
    pub sms: u32,
    pub warps_per_sm: u32,
}

/// A kernel launch in progress.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Launch {
    /// Counts the program's launches from 0.
    pub number: u64,
    pub device: u32,
    pub entry: Pc,
    pub grid: Dim3,
    pub block: Dim3,
}

/// A warp of a resident block.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Warp {
    pub id: WarpId,
    pub block: Dim3,
    /// Lane 0's position among the block's threads.
    pub first_thread: u32,
    pub launched: Mask,
    /// The lanes that have not exited. The first group is the one that runs next.
    pub groups: Vec<LaneGroup>,
}

/// Lanes of one warp at one instruction.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct LaneGroup {
    pub lanes: Mask,
    pub pc: Pc,
    pub waits_for: Option<Wait>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Wait {
    Barrier(u8),
    /// Other lanes of the warp, at a `*_sync` operation.
    Lanes,
}

/// Lanes that have reached a breakpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Hit {
    pub warp: WarpId,
    pub lanes: Mask,
    pub pc: Pc,
}

/// Why the GPU handed control back.
#[derive(Debug, Clone)]
pub enum Event {
    /// None of the module's code has run yet.
    ModuleLoaded {
        module: Arc<warpstep_ptx::Module>,
        base: Pc,
    },
    /// The first blocks are resident, at their first instruction.
    LaunchBegan,
    /// Each hit is reported once; resuming carries the lanes past it.
    Breakpoints(Vec<Hit>),
    /// [`Gpu::step`] reached its goal.
    Stepped,
    /// The thread given to [`Gpu::step`] has exited.
    ThreadExited,
    /// Resuming ends the launch and gives the program its error.
    Fault(Box<Fault>),
    Interrupted,
    /// Something that the user should know, such as a call that is not supported.
    Notice(String),
    Exited(Exit),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

/// How far [`Gpu::step`] goes.
#[derive(Debug, Clone, Copy)]
pub enum Goal<'a> {
    Instruction,
    /// Until the thread arrives at one of these, having executed at least one instruction.
    AnyOf(&'a [Pc]),
}

/// A label in a function, by its position among that function's labels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Waypoint(pub u32);

/// Why a value cannot be read or written.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("not yet assigned")]
    Unassigned,
    #[error("the thread has exited")]
    Exited,
    #[error("cannot access memory at address {0:#x}")]
    Memory(u64),
    #[error("optimized out: {0} is unused")]
    Unknown(String),
}

/// One activation of a function in one thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Activation {
    pub lane: Lane,
    /// 0 is the innermost call.
    pub depth: usize,
}

/// Reads the state of a stopped GPU.
pub trait Inspect {
    fn launch(&self) -> Option<&Launch>;
    /// The block index and thread index of a lane.
    fn coordinates(&self, lane: Lane) -> Option<Thread>;
    /// The next instruction, then each call that led there. Empty once the thread has exited.
    fn call_stack(&self, lane: Lane) -> Vec<Pc>;
    /// A register, by its PTX name.
    fn register(&self, frame: Activation, name: &str) -> Result<u64, Unavailable>;
    /// The generic address of a PTX variable, parameter or function.
    fn address_of(&self, frame: Activation, symbol: &str) -> Result<u64, Unavailable>;
    /// The generic address of `address` in `space`.
    fn to_generic(&self, space: Space, address: u64) -> u64;
    /// Reads at a generic address, which the lane's block and stack give meaning to.
    fn read(&self, lane: Lane, address: u64, bytes: &mut [u8]) -> Result<(), Unavailable>;
    /// When this activation last passed a waypoint given to [`Gpu::track`]. Later is larger.
    fn last_passed(&self, frame: Activation, waypoint: Waypoint) -> Option<u64>;
}

/// A GPU with a program on it.
pub trait Gpu: Inspect {
    fn devices(&self) -> Vec<Device>;
    /// The warps of all resident blocks, in the order of their blocks and threads.
    fn warps(&self) -> Vec<Warp>;
    /// The names of the registers of an activation's function.
    fn register_names(&self, frame: Activation) -> Vec<String>;

    /// After the exit: false if a kernel was beyond this GPU, whatever the program made of the error.
    fn ran_all_kernels(&self) -> bool;

    /// Replaces all breakpoints.
    fn set_breakpoints(&mut self, pcs: &[Pc]);
    /// Asks that passing these waypoints be noted. Call it on [`Event::ModuleLoaded`].
    fn track(&mut self, function: Pc, waypoints: Vec<Waypoint>);
    fn resume(&mut self) -> Event;
    /// Runs one thread's warp. Other warps run only as far as that thread must wait for them.
    fn step(&mut self, lane: Lane, goal: Goal<'_>) -> Event;

    fn set_register(&mut self, frame: Activation, name: &str, value: u64) -> Result<(), Unavailable>;
    fn write(&mut self, lane: Lane, address: u64, bytes: &[u8]) -> Result<(), Unavailable>;
}
