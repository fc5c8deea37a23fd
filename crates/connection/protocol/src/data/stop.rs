//! The ways to move the program, and the stop at which each motion ends.

use super::{
    Breakpoint, FaultCause, Finding, FindingSide, Focus, GpuProcess, LocationSpec, PrintedValue, ProgramExit,
    StackFrame, ThreadCoordinates,
};
use serde::{Deserialize, Serialize};

/// How far the program runs. Each is the gdb command of that name.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Motion {
    Continue,
    Step,
    Next,
    StepInstruction,
    NextInstruction,
    Finish,
    /// Without a location this is like `Next`, but it never stops at an earlier instruction.
    Until(Option<LocationSpec>),
    Reverse(Box<Motion>),
    /// This goes only in reverse, to where a fragment's shader begins.
    Fragment(FragmentChoice),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FragmentChoice {
    pub image: super::ImageChoice,
    pub pixel: [u32; 2],
    /// An index into the pixel's history.
    pub event: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stop {
    pub reason: StopReason,
    /// The focus, if this stop has moved it.
    pub new_focus: Option<Focus>,
    /// The number of the process that has stopped.
    pub inferior: u32,
    /// That process, if the program has several.
    pub process: Option<GpuProcess>,
    /// The other processes that have stopped at the same breakpoints.
    pub also_stopped: Vec<GpuProcess>,
    /// Whether, from this stop on, breakpoints without a condition stop only the thread in focus.
    pub narrows_breakpoints: bool,
    pub frame: Option<StackFrame>,
    pub is_in_new_function: bool,
    /// Whether the stop is in the recorded history, after a reverse motion.
    pub is_past: bool,
    /// The number of the thread that stopped, if it is a thread of the host.
    pub host_thread: Option<u32>,
    /// The watchpoints that were hit.
    pub watchpoint_hits: Vec<WatchpointHit>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum StopReason {
    /// The breakpoints that were hit, as they were before any temporary one was deleted.
    Breakpoints(Vec<Breakpoint>),
    /// A thread has reached a breakpoint that is part of the program, such as `__brkpt()`.
    ProgramBreakpoint,
    /// A kernel has begun, and [`super::Settings::breaks_on_launch`] is set.
    Launch,
    /// The [`Stop`] lists the watchpoints that were hit.
    Watchpoint,
    Finding(Finding),
    /// A reverse motion has reached the start of the history. The text says why it starts there.
    NoHistory(String),
    /// A forward motion has reached the end of the history, where the program had stopped for this reason.
    Present(Box<StopReason>),
    Step,
    /// `finish` has left a function, which returned this value if it has one.
    Returned(Option<PrintedValue>),
    Fault(FaultReport),
    Interrupted,
    /// The program was interrupted in a way that changes nothing, not even the focus.
    TransparentInterrupt,
    /// The host has received a signal. The text gives its name and its meaning.
    Signal(String),
    /// A CUDA call has failed, and [`super::Settings::stops_at_failed_calls`] is set.
    CallFailed {
        call: String,
        error: String,
    },
    /// A Vulkan program has ended the frame with this number, and [`super::Settings::breaks_on_frames`] is set.
    FrameEnded(u64),
    /// A step has ended the thread in focus, and the host's code cannot be shown instead.
    ThreadExited,
    Exited {
        exit: ProgramExit,
        ran_all_kernels: bool,
    },
}

/// What a watchpoint has seen during one motion.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WatchpointHit {
    pub watchpoint: Breakpoint,
    /// The index of the element that is shown, if an array is not shown whole.
    pub element: Option<usize>,
    /// The value before the motion, whichever way that went, or `None` if the value is the same.
    pub old: Option<String>,
    pub new: String,
    /// Who accessed the value and where, in words.
    pub accessed_by: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FaultReport {
    pub title: String,
    pub cause: FaultCause,
    /// The kernel's name and the faulting thread, unless the thread is gone.
    pub faulting_thread: Option<(String, ThreadCoordinates)>,
    pub details: Vec<String>,
    /// The places that are involved, with their stacks, as a finding has them.
    pub sides: Vec<FindingSide>,
}
