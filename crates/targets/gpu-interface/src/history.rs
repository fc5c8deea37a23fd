//! Watching a GPU without disturbing it, and going back in its time.

use crate::{Direction, Extent, Hit, Lane, Pc, Space, Thread};
use std::fmt;

/// A point in a program's history. Later is larger.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    /// Counts the instructions of all kernels.
    pub clock: u64,
    /// Orders what happens between two of them.
    pub action: usize,
}

/// A thread, told apart from those of other launches and from later ones in its lane.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ThreadId {
    pub launch: u64,
    pub thread: Thread,
    pub lane: Lane,
}

/// What to halt at. Unlike a breakpoint, it leaves the order of execution as it is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Probe {
    /// Before any warp runs one of these.
    pub pcs: Vec<Pc>,
    /// Before each instruction of these.
    pub threads: Vec<ThreadId>,
    /// After each access to these.
    pub ranges: Vec<Watched>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Watched {
    /// A generic address, as `viewer` sees it.
    pub address: u64,
    pub size: u64,
    /// `None` for global memory.
    pub viewer: Option<ThreadId>,
    pub reads: bool,
    pub writes: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Sighting {
    At(Hit),
    /// One of the threads.
    Exited(ThreadId),
    Touch {
        range: Watched,
        direction: Direction,
        by: Toucher,
        before: Moment,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Toucher {
    Thread(ThreadId, Pc),
    Host(HostAction),
}

/// How something other than a kernel accessed memory. It displays as a noun phrase, such as "a memset".
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HostAction {
    Upload,
    Copy,
    Memset,
    Free,
    /// The program stored to pinned or managed memory.
    HostCode,
    Debugger,
    /// A replay restored bytes from its recording.
    Recording,
}

impl fmt::Display for HostAction {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            HostAction::Upload => "a copy from the host",
            HostAction::Copy => "a copy",
            HostAction::Memset => "a memset",
            HostAction::Free => "a free",
            HostAction::HostCode => "the host's own code",
            HostAction::Debugger => "the debugger",
            HostAction::Recording => "the recorded run",
        })
    }
}

pub enum Replayed {
    Sighted(Sighting),
    Arrived,
}

/// A part of history that begins at a checkpoint.
pub struct Stretch {
    pub start: Moment,
    /// The probe sees nothing between this and `start`. `None` if it sees nothing earlier at all.
    pub earlier: Option<Moment>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Derailed {
    #[error("Interrupted; back where the search began.")]
    Interrupted,
    #[error("The replay took another course than the program did, so the history has been dropped.")]
    Diverged,
}

/// How the bits of a value are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Bool,
    Signed(u8),
    Unsigned(u8),
    Float(u8),
    BrainFloat,
}

impl Shape {
    pub fn size(self) -> u64 {
        match self {
            Shape::Bool => 1,
            Shape::BrainFloat => 2,
            Shape::Signed(size) | Shape::Unsigned(size) | Shape::Float(size) => size.into(),
        }
    }
}

/// A value that something held until a moment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Datum {
    pub holder: Holder,
    pub viewer: ThreadId,
    pub before: Moment,
    pub bits: u64,
    pub shape: Shape,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Holder {
    /// `id` tells it from the thread's other registers. Those that only serve one instruction have no name.
    Register {
        id: (u8, u32),
        name: Option<String>,
    },
    Memory {
        address: u64,
        space: Space,
        offset_in: Option<(u64, Extent)>,
    },
    Given(GivenValue),
}

/// A value that no instruction computed: a constant, or something that the launch fixes. The numbers are axes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GivenValue {
    ThreadIdx(usize),
    BlockIdx(usize),
    BlockDim(usize),
    GridDim(usize),
    LaneId,
    Constant,
    StackAddress,
    OtherSpecialRegister,
}

impl GivenValue {
    /// Whether it displays as a name that the user could type, such as `threadIdx.x`, and not as a description.
    pub fn has_name(self) -> bool {
        !matches!(self, GivenValue::Constant | GivenValue::StackAddress | GivenValue::OtherSpecialRegister)
    }
}

impl fmt::Display for GivenValue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const AXES: [char; 3] = ['x', 'y', 'z'];
        match *self {
            GivenValue::ThreadIdx(axis) => write!(formatter, "threadIdx.{}", AXES[axis]),
            GivenValue::BlockIdx(axis) => write!(formatter, "blockIdx.{}", AXES[axis]),
            GivenValue::BlockDim(axis) => write!(formatter, "blockDim.{}", AXES[axis]),
            GivenValue::GridDim(axis) => write!(formatter, "gridDim.{}", AXES[axis]),
            GivenValue::LaneId => formatter.write_str("$laneid"),
            GivenValue::Constant => formatter.write_str("a constant"),
            GivenValue::StackAddress => formatter.write_str("an address on the stack"),
            GivenValue::OtherSpecialRegister => formatter.write_str("a special register"),
        }
    }
}

pub enum Origin {
    /// `is_copy` if it only moved its one input. `is_opaque` if it has inputs that cannot be followed.
    Instruction {
        by: ThreadId,
        pc: Pc,
        before: Moment,
        inputs: Vec<Datum>,
        is_copy: bool,
        is_opaque: bool,
    },
    Host {
        what: HostAction,
        launches_before: u64,
        source: Option<Box<Datum>>,
    },
    Given,
    Nothing,
    /// It is older than the history.
    Forgotten,
}

/// The past of a GPU. It must be brought back to the present before it is resumed, stepped or changed.
pub trait History {
    fn now(&self) -> Moment;
    fn oldest(&self) -> Moment;
    fn present(&self) -> Moment;
    fn seek(&mut self, moment: Moment) -> Result<(), Derailed>;
    /// Goes to the last checkpoint before a moment, if there is one.
    fn rewind(&mut self, before: Moment, probe: &Probe) -> Option<Stretch>;
    fn replay(&mut self, until: Moment, probe: &Probe) -> Result<Replayed, Derailed>;
    /// How a [`Holder`] names a register of the thread's activation, or memory as the thread sees it.
    fn register(&self, frame: crate::Activation, name: &str) -> Option<Holder>;
    fn memory(&self, address: u64) -> Holder;
    /// What gave a value to its holder. It leaves the GPU at some earlier moment.
    fn origin(&mut self, datum: &Datum) -> Result<Origin, Derailed>;
}
