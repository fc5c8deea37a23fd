//! The types that describe a GPU to a debugger, and the few primitives that a GPU must offer it.
//!
//! The virtual GPU and real GPUs both implement [`Gpu`]. Lines, conditions, focus and expressions are built once, above
//! that trait. This crate knows no source language and no operating system.
//!
//! Internal to warpstep: no interface here is stable.

mod coordinates;
mod fault;
mod finding;
mod frame;
mod history;
mod names;
mod process;
mod region;
mod stream;

pub use coordinates::*;
pub use fault::*;
pub use finding::*;
pub use frame::*;
pub use history::*;
pub use names::brief_name;
pub use process::GpuProcess;
pub use region::*;
pub use stream::*;
pub use warpstep_ir::{Module, Pc, Space, Waypoint};

use serde::{Deserialize, Serialize};
use std::any::Any;
use std::sync::Arc;

/// An image of machine code, in the form that its reader gives it. Only debug information looks inside.
pub type MachineCode = Arc<dyn Any + Send + Sync>;

/// The description of one device.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DeviceInfo {
    pub name: String,
    /// The compute capability, as major and minor number.
    pub capability: (u32, u32),
    pub sms: u32,
    pub warps_per_sm: u32,
}

/// A kernel launch in progress.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ActiveLaunch {
    /// This counts the program's launches from 0, as far as the debugger has been told of them.
    pub number: u64,
    /// This counts a device's launches from 1, including those of the driver.
    pub grid_id: u64,
    pub device: u32,
    pub entry: Pc,
    pub grid: Dim3,
    pub block: Dim3,
    /// The extent of a cluster in blocks, if the launch is known to have clusters.
    pub cluster: Option<Dim3>,
}

/// A launch that a kernel has made, or one that has made others.
#[derive(Debug, Clone, Copy)]
pub struct RelatedLaunch {
    /// A launch gets its number when it begins.
    pub number: Option<u64>,
    pub entry: Pc,
    pub grid: Dim3,
    pub block: Dim3,
}

/// Which launches to list for the one that is running.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LaunchRelation {
    /// The launch itself, then the one that made it, and so on.
    Trace,
    Children,
}

/// A warp of a resident block.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ResidentWarp {
    pub id: WarpId,
    /// The number of its launch.
    pub launch: u64,
    pub block: Dim3,
    /// Lane 0's position among the block's threads.
    pub first_thread: u32,
    /// The lanes that have a thread at all.
    pub launched: Mask,
    /// The lanes that have not exited. The first group is the one that runs next.
    pub groups: Vec<LaneGroup>,
}

/// Lanes of one warp at one instruction.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct LaneGroup {
    pub lanes: Mask,
    pub pc: Pc,
    pub waits_for: Option<WaitReason>,
}

/// What a group of lanes waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum WaitReason {
    Barrier(u8),
    /// They wait for other lanes of the warp, at a `*_sync` operation.
    Lanes,
}

/// Lanes that have reached a breakpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BreakpointHit {
    pub warp: WarpId,
    pub lanes: Mask,
    pub pc: Pc,
}

/// Why the GPU handed control back.
#[derive(Debug, Clone)]
pub enum GpuEvent {
    /// A module was loaded at `base`. None of its code has run yet.
    ModuleLoaded {
        module: Arc<Module>,
        base: Pc,
    },
    /// Machine code was loaded, unloaded, or replaced by an image in which more functions have addresses.
    CubinChanged {
        old: Option<MachineCode>,
        new: Option<MachineCode>,
    },
    /// A launch of the kernel with this entry began. This comes before any other event of that launch; see also
    /// [`EventInterest::launches`].
    LaunchBegan(Pc),
    /// Warps have reached breakpoints. Each hit is reported once, and resuming carries the lanes past it.
    Breakpoints(Vec<BreakpointHit>),
    /// [`Gpu::step`] reached its goal.
    Stepped,
    /// The thread given to [`Gpu::step`] has exited.
    ThreadExited,
    /// A kernel has faulted. Resuming ends the launch, and the program gets its error or, where that cannot be done, is
    /// killed.
    Fault(Box<Fault>),
    Interrupted,
    /// The probe given to [`Gpu::set_probe`] has a hit.
    ProbeHit(ProbeHit),

    /// The checker has found something new, at this lane if it is in a kernel.
    Finding(Box<Finding>, Option<Lane>),
    /// A host thread waits just after a CUDA call that failed.
    CallFailed {
        call: String,
        error: String,
    },
    /// A Vulkan program has ended the frame with this number, and waits.
    FrameEnded(u64),
    /// Something that the user should know, such as a call that is not supported.
    Notice(String),
    Exited(ProgramExit),
    /// What was asked for could not be done, for this reason.
    Failed(String),
}

/// How the program ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProgramExit {
    Code(i32),
    Signal(i32),
    /// Only a program's parent learns how it ended.
    Unknown,
}

/// The events that the debugger needs to be told of at once. On hardware each of these slows the program.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct EventInterest {
    /// Whether to report modules before their code runs.
    pub modules: bool,
    /// Whether to report launches at their first instruction.
    pub launches: bool,
    pub failed_calls: bool,
    pub frames: bool,
}

/// What kind of GPU this is, and how the debugger came to it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum GpuKind {
    #[default]
    Virtual,
    /// The debugger started the program on a real GPU.
    Launched,
    /// The debugger attached to a program on a real GPU.
    Attached,
    CoreDump,
}

/// How far [`Gpu::step`] goes.
#[derive(Debug, Clone, Copy)]
pub enum StepGoal<'a> {
    Instruction,
    /// The step ends when the thread arrives at one of these, having executed at least one instruction.
    AnyOf(&'a [Pc]),
}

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
    #[error("optimized out: no register holds it here")]
    Dead,
    /// Any other reason, in words for the user.
    #[error("{0}")]
    Because(String),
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
    /// The process whose work the other methods describe, if the GPU can tell.
    fn process(&self) -> Option<GpuProcess> {
        None
    }
    fn devices(&self) -> Vec<DeviceInfo>;
    /// The launches that have resident blocks, in the order of their numbers.
    fn launches(&self) -> &[ActiveLaunch];
    /// The launch that a warp belongs to.
    fn launch(&self, warp: WarpId) -> Option<&ActiveLaunch>;
    /// The warps of all resident blocks, in the order of their launches, blocks and threads.
    fn warps(&self) -> Vec<ResidentWarp>;
    /// The block index and thread index of a lane.
    fn coordinates(&self, lane: Lane) -> Option<ThreadCoordinates>;
    /// The next instruction, unless the thread has exited.
    fn pc(&self, lane: Lane) -> Option<Pc>;
    /// The next instruction, then each call that led there. Empty once the thread has exited.
    fn call_stack(&self, lane: Lane) -> Vec<Pc>;
    /// The names of the registers of an activation's function.
    fn register_names(&self, frame: Activation) -> Vec<String>;
    /// A register's value, by its name in the module's code or in machine code.
    fn register(&self, frame: Activation, name: &str) -> Result<u64, Unavailable>;
    /// A register of the innermost function in some lanes that stand at one place, if they all have a value and this GPU
    /// can read them at once.
    fn register_of_lanes(&self, _warp: WarpId, _lanes: Mask, _name: &str) -> Option<[u64; WARP_SIZE]> {
        None
    }

    /// The generic address of a module's variable, parameter or function, or of [`FRAME_BASE`].
    fn address_of(&self, frame: Activation, symbol: &str) -> Result<u64, Unavailable>;
    /// The generic address of `address` in `space`.
    fn to_generic(&self, lane: Lane, space: Space, address: u64) -> u64;
    /// Reads at a generic address. Shared and local addresses refer to the lane's block and stack.
    fn read(&self, lane: Lane, address: u64, bytes: &mut [u8]) -> Result<(), Unavailable>;
    /// Where the live allocation or variable around a generic address ends, if that is known.
    fn allocation_end(&self, _address: u64) -> Option<u64> {
        None
    }
    /// When this activation last passed a waypoint given to [`Gpu::track`]. Later is larger.
    fn last_passed(&self, _frame: Activation, _waypoint: Waypoint) -> Option<u64> {
        None
    }
    /// The files and return addresses of the host's call that made a launch, innermost first, if they are known.
    fn launched_from(&self, _launch: u64) -> Vec<(&str, u64)> {
        Vec::new()
    }
    /// Whether the lane is about to execute a breakpoint that is part of the program, such as `__brkpt()`.
    fn is_at_own_breakpoint(&self, _lane: Lane) -> bool {
        false
    }
    /// Whether the activation's next instruction reads this register.
    fn reads_register(&self, _frame: Activation, _name: &str) -> bool {
        false
    }
}

/// The symbol for where an activation's local variables are, in machine code.
pub const FRAME_BASE: &str = "the frame's base";

/// The reason why a real GPU has no [`History`].
pub const NO_HISTORY: &str = "No GPU runs backwards; use --target virtual.";

/// A GPU with a program on it.
pub trait Gpu: Inspect {
    /// After the program's exit, this is false if the GPU could not run some kernel, whatever the program made of the
    /// error.
    fn ran_all_kernels(&self) -> bool {
        true
    }

    /// Whether the program's agent catches faults of its own making in host code, to check those accesses.
    fn protects_host_pages(&self) -> bool {
        false
    }

    /// Replaces all breakpoints.
    fn set_breakpoints(&mut self, pcs: &[Pc]);
    fn set_interest(&mut self, _interest: EventInterest) {}
    /// Asks that passing these waypoints be noted. Call it on [`GpuEvent::ModuleLoaded`].
    fn track(&mut self, _function: Pc, _waypoints: Vec<Waypoint>) {}
    fn resume(&mut self) -> GpuEvent;
    /// Runs one thread's warp. Other warps run only as far as that thread must wait for them.
    fn step(&mut self, lane: Lane, goal: StepGoal<'_>) -> GpuEvent;
    /// Resumes the GPU while the host is stopped. It returns [`GpuEvent::Interrupted`] once the work that the host has
    /// submitted is done, or takes too long.
    fn catch_up(&mut self) -> GpuEvent {
        GpuEvent::Interrupted
    }
    /// The work in each stream, in its order. The error says why that is not known.
    fn streams(&mut self) -> Result<Vec<QueuedOperation>, &'static str> {
        Err("A real GPU does not tell what its streams hold; use --target virtual.")
    }
    /// The handle and device of each context.
    fn contexts(&self) -> Vec<(u64, u32)> {
        Vec::new()
    }
    /// The error says why those are not known.
    fn related_launches(&self, _relation: LaunchRelation) -> Result<Vec<RelatedLaunch>, &'static str> {
        Err("warpstep follows the launches of kernels only on the virtual GPU; use --target virtual.")
    }
    /// The program's process id, unless there is no live program.
    fn process_id(&self) -> Option<u32> {
        None
    }
    /// Reads global memory while the host is stopped. This is `None` if the device has no memory there, or if the
    /// host's view of it is the true one.
    fn read_global(&self, _address: u64, _size: usize) -> Option<Vec<u8>> {
        None
    }
    /// The address of a variable on each device that has loaded the module around `pc`.
    fn variable_addresses(&self, _pc: Pc, _name: &str) -> Vec<u64> {
        Vec::new()
    }
    /// Gives up a step that another event has cut short. Otherwise the next [`Gpu::step`] of that lane goes on with it.
    fn end_step(&mut self) {}
    /// Replaces the probe. Only the virtual GPU supports probes.
    fn set_probe(&mut self, _probe: Probe) {}
    /// The GPU's history. The error says why there is none.
    fn history(&mut self) -> Result<&mut dyn History, &'static str> {
        Err(NO_HISTORY)
    }
    /// The newest frame of a Vulkan program. The error says why there is none.
    fn frames(&mut self) -> Result<&mut dyn Frames, &'static str> {
        Err("Frames are shown on the virtual GPU; use --target virtual.")
    }
    /// Sets how many bytes the history may take. With 0, none is kept.
    fn limit_history(&mut self, _bytes: u64) {}
    /// Ends the program. Dropping a GPU also ends a program that it started, but only detaches from one that it
    /// attached to.
    fn kill(&mut self) {}

    fn set_register(&mut self, frame: Activation, name: &str, value: u64) -> Result<(), Unavailable>;
    fn write(&mut self, lane: Lane, address: u64, bytes: &[u8]) -> Result<(), Unavailable>;
}
