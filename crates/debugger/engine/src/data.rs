//! What front ends and a session say to each other.

use serde::{Deserialize, Serialize};
pub use warpstep_gpu_interface::{
    Cause, Device, Dim3, Exit, Finding, Kind, Lane, Launch, Level, Mask, Pc, Side, SourcePlace, Thread, Wait, WarpId,
};

macro_rules! data {
    ($($item:item)*) => { $(#[derive(Debug, Clone, Serialize, Deserialize)] $item)* };
}

data! {
    #[derive(Copy)]
    pub struct Settings {
        pub breaks_on_launch: bool,
        /// Plain breakpoints stop for every warp, not just for the thread in focus.
        pub breaks_for_all_warps: bool,
        pub stops_at_failed_calls: bool,
        /// Conditions are never compiled into the program.
        pub keeps_code_unchanged: bool,
        /// From the next run on, a real GPU's latest launch is kept for `rewind`.
        pub captures: bool,
        /// In bytes.
        pub history_limit: u64,
    }

    /// Something that happens while the program runs.
    pub enum Message {
        Notice(String),
        /// From a `dprintf`.
        Output(String),
    }

    #[derive(PartialEq, Eq)]
    pub struct SourceLine {
        pub file: String,
        pub number: u32,
    }

    /// A place in the code, as a user names it.
    pub enum Location {
        /// Without a file: in the current one.
        Line { file: Option<String>, number: u32 },
        Function(String),
        Address(Pc),
        /// Where the selected frame is.
        Here,
        /// Wherever a value is changed or read.
        Value { expression: String, reads: bool, writes: bool },
    }

    #[derive(PartialEq, Eq)]
    pub struct CodeSite {
        pub pc: Pc,
        pub function: String,
        pub line: Option<SourceLine>,
    }

    pub struct BreakpointRequest {
        pub location: Location,
        pub condition: Option<String>,
        pub is_temporary: bool,
        /// Makes it print instead of stopping: a C format string, and the expressions that follow it.
        pub log: Option<(String, String)>,
    }

    pub struct Breakpoint {
        pub number: u32,
        pub request: BreakpointRequest,
        pub is_enabled: bool,
        pub hits: u64,
        pub ignored_hits: u64,
        /// Empty while no known code matches.
        pub sites: Vec<CodeSite>,
        pub host_sites: Vec<CodeSite>,
        /// While neither side has a site: why not, and the remedy.
        pub why_pending: String,
    }

    pub enum BreakpointChange {
        Delete,
        Enable(bool),
        Condition(Option<String>),
        Ignore(u64),
    }

    pub enum Motion {
        Continue,
        Step,
        Next,
        StepInstruction,
        NextInstruction,
        Finish,
        /// Without a location: like `Next`, but never back to an earlier instruction.
        Until(Option<Location>),
        Reverse(Box<Motion>),
    }

    pub struct Stop {
        pub reason: Reason,
        /// Set if the focus has just moved.
        pub new_focus: Option<Focus>,
        /// Set at the stop from which on plain breakpoints are for one thread only.
        pub narrows_breakpoints: bool,
        pub frame: Option<Frame>,
        pub is_in_new_function: bool,
        pub is_past: bool,
        /// Set if it is a thread of the host that stopped.
        pub host_thread: Option<u32>,
        /// The watchpoints that were hit.
        pub changes: Vec<Change>,
    }

    pub struct Change {
        pub watchpoint: Breakpoint,
        /// Set if only this element of an array is shown.
        pub element: Option<usize>,
        /// What it was before this motion, whichever way that went. `None` if it is the same.
        pub old: Option<String>,
        pub new: String,
        /// Who touched it and where, in words.
        pub by: String,
    }

    /// One value in the answer to `why`. The values that it came from follow it, one deeper.
    pub struct Derivation {
        pub depth: usize,
        pub name: String,
        pub value: String,
        /// In words.
        pub origin: String,
        pub line: Option<SourceLine>,
    }

    pub enum Reason {
        /// Those that were hit, as they were before a temporary one was deleted.
        Breakpoints(Vec<Breakpoint>),
        Launch,
        /// See [`Stop::changes`].
        Watchpoint,
        Finding(Finding),
        /// Says why there is no going further back.
        NoHistory(String),
        /// Back where the program stands, for this reason.
        Present(Box<Reason>),
        Step,
        /// With the function's result, if it has one.
        Returned(Option<Printed>),
        Fault(FaultReport),
        Interrupted,
        /// See [`crate::Signals::nudge`].
        Nudged,
        /// The name and meaning of one that the host has got.
        Signal(String),
        CallFailed { call: String, error: String },
        /// A step has ended the thread in focus, and the host's code cannot be shown instead.
        ThreadExited,
        Exited { exit: Exit, ran_all_kernels: bool },
    }

    pub struct FaultReport {
        pub title: String,
        pub cause: Cause,
        /// The kernel and the thread, unless the thread is gone.
        pub culprit: Option<(String, Thread)>,
        pub details: Vec<String>,
        pub sides: Vec<Side>,
    }

    pub struct Focus {
        pub launch: Launch,
        pub thread: Thread,
        pub lane: Lane,
    }

    /// Coordinates, of which any may be left open.
    #[derive(Default, PartialEq, Eq)]
    pub struct Coordinates {
        pub kernel: Option<u64>,
        pub grid: Option<u64>,
        pub device: Option<u32>,
        pub block: [Option<u32>; 3],
        pub thread: [Option<u32>; 3],
        pub sm: Option<u32>,
        pub warp: Option<u32>,
        pub lane: Option<u32>,
    }

    #[derive(Default)]
    pub struct Filter {
        pub coordinates: Coordinates,
        /// Only threads at this breakpoint, or with `Some(None)` at any.
        pub breakpoint: Option<Option<u32>>,
    }

    pub struct Frame {
        pub index: usize,
        pub site: CodeSite,
        pub is_inlined: bool,
        pub arguments: Vec<Variable>,
    }

    pub struct Variable {
        pub name: String,
        pub value: String,
    }

    pub struct HostThread {
        pub number: u32,
        pub name: String,
        pub site: CodeSite,
        pub is_selected: bool,
    }

    /// A value that may open into others.
    #[derive(Default)]
    pub struct Inspected {
        pub name: String,
        pub expression: String,
        pub value: String,
        pub ty: String,
        pub parts: u64,
        pub is_array: bool,
        /// What it points to, or else where it is.
        pub address: Option<u64>,
    }

    pub struct Printed {
        /// The N of `$N`.
        pub number: usize,
        pub value: String,
    }

    /// Neighbouring threads for which something is the same.
    pub struct ThreadRange<T> {
        pub first: Thread,
        pub last: Thread,
        pub count: u64,
        pub has_focus: bool,
        pub what: T,
    }

    #[derive(PartialEq, Eq)]
    pub struct ThreadState {
        /// The innermost place in the user's own code.
        pub site: CodeSite,
        pub waits_for: Option<Wait>,
        /// Other lanes of the warp run first.
        pub is_divergent: bool,
    }

    #[derive(PartialEq, Eq)]
    pub struct ThreadValue {
        pub value: String,
        /// Set if these threads are on another line than the focus.
        pub elsewhere: Option<SourceLine>,
    }

    pub struct WarpState {
        pub id: WarpId,
        pub first: Thread,
        pub active: Mask,
        pub divergent: Mask,
        pub at_barrier: Mask,
        pub site: CodeSite,
        pub has_focus: bool,
    }

    pub struct KernelState {
        pub launch: Launch,
        pub name: String,
        pub arguments: Vec<Variable>,
    }

    #[derive(Copy, PartialEq, Eq)]
    pub enum Language {
        /// The one that the GPU runs.
        Native,
        Ptx,
        Sass,
        Both,
    }

    pub struct Instruction {
        pub pc: Pc,
        pub labels: Vec<String>,
        /// The PTX instruction that is here, or whose machine code begins here.
        pub ptx: Option<String>,
        pub sass: Option<String>,
        pub line: Option<SourceLine>,
        pub is_current: bool,
    }

    /// How `x` reads memory.
    #[derive(Copy)]
    pub struct Units {
        pub count: u64,
        pub letter: char,
        pub size: u8,
        /// A float of two bytes is a bfloat16, and not a half.
        pub is_bfloat: bool,
    }
}

impl BreakpointRequest {
    pub fn at(location: Location) -> BreakpointRequest {
        BreakpointRequest { location, condition: None, is_temporary: false, log: None }
    }
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            breaks_on_launch: false,
            breaks_for_all_warps: false,
            stops_at_failed_calls: false,
            keeps_code_unchanged: false,
            captures: false,
            history_limit: 1 << 30,
        }
    }
}

impl<T: PartialEq> ThreadRange<T> {
    /// Adds a thread to a list of ranges. It extends the last if it follows on from it and is the same.
    pub(crate) fn fold(ranges: &mut Vec<Self>, thread: Thread, follows: bool, has_focus: bool, what: T) {
        match ranges.last_mut() {
            Some(range) if follows && range.what == what => {
                (range.last, range.count) = (thread, range.count + 1);
                range.has_focus |= has_focus;
            }
            _ => ranges.push(ThreadRange { first: thread, last: thread, count: 1, has_focus, what }),
        }
    }
}

impl SourceLine {
    /// The file's name without its directory.
    pub fn file_name(&self) -> &str {
        self.file.rsplit('/').next().unwrap_or_default()
    }
}

impl std::fmt::Display for SourceLine {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}:{}", self.file_name(), self.number)
    }
}

impl std::fmt::Display for CodeSite {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.line {
            Some(line) => write!(formatter, "{} at {line}", self.function),
            None => write!(formatter, "{} at {}", self.function, self.pc),
        }
    }
}
