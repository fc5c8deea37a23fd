//! The interface for watching a GPU without disturbing it, going back in its history, and finding where a value came
//! from. Only the virtual GPU implements it.

use crate::{AccessDirection, BreakpointHit, Extent, Lane, Pc, Space, ThreadCoordinates};
use std::fmt;

/// A point in a program's history. Later is larger.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    /// This counts the instructions of all kernels.
    pub clock: u64,
    /// This orders what happens between two instructions, such as the host's copies.
    pub action: usize,
}

/// A thread, told apart from those of other launches and from later ones in its lane.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ThreadId {
    pub launch: u64,
    pub thread: ThreadCoordinates,
    pub lane: Lane,
}

/// The instructions, threads and memory at which to halt. Unlike a breakpoint, a probe leaves the order of execution as
/// it is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Probe {
    /// The GPU halts before any warp runs one of these instructions.
    pub pcs: Vec<Pc>,
    /// It halts before each instruction of these threads.
    pub threads: Vec<ThreadId>,
    /// It halts after each access to these ranges.
    pub ranges: Vec<WatchedRange>,
}

/// A range of memory whose reads or writes a probe looks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WatchedRange {
    /// A generic address, as `viewer` sees it.
    pub address: u64,
    pub size: u64,
    /// The thread whose shared or local memory is meant. This is `None` for global memory.
    pub viewer: Option<ThreadId>,
    pub reads: bool,
    pub writes: bool,
}

/// Something that a [`Probe`] was looking for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ProbeHit {
    /// A warp stands at one of the probe's instructions, or one of its threads is about to run an instruction.
    At(BreakpointHit),
    /// One of the probe's threads has exited.
    Exited(ThreadId),
    /// One of the probe's ranges was accessed, just after the moment `before`.
    Access { range: WatchedRange, direction: AccessDirection, by: Accessor, before: Moment },
}

/// Who accessed a watched range.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Accessor {
    Thread(ThreadId, Pc),
    Host(HostAction),
}

/// How something other than a kernel accessed memory. It displays as a noun phrase, such as "a memset".
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HostAction {
    Upload,
    Copy,
    Memset,
    Free,
    /// The program stored to pinned or managed memory.
    HostCode,
    OtherProcess,
    /// A served operation, such as "aten::addmm at model.py:42".
    Operation(std::sync::Arc<str>),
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
            HostAction::OtherProcess => "another process",
            HostAction::Operation(label) => label,
            HostAction::Debugger => "the debugger",
            HostAction::Recording => "the recorded run",
        })
    }
}

/// Why [`History::replay`] returned.
pub enum ReplayOutcome {
    Hit(ProbeHit),
    Arrived,
}

/// A part of history that begins at a checkpoint.
pub struct HistorySegment {
    pub start: Moment,
    /// The probe has no hit between this moment and `start`. It is `None` if the probe has no earlier hit at all.
    pub earlier: Option<Moment>,
}

/// Why a replay did not get where it was sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ReplayError {
    #[error("Interrupted; back where the search began.")]
    Interrupted,
    #[error("The replay took another course than the program did, so the history has been dropped.")]
    Diverged,
}

/// How the bits of a value are read. The numbers are sizes in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PastValueType {
    Bool,
    Signed(u8),
    Unsigned(u8),
    Float(u8),
    BrainFloat,
}

impl PastValueType {
    pub fn size(self) -> u64 {
        match self {
            PastValueType::Bool => 1,
            PastValueType::BrainFloat => 2,
            PastValueType::Signed(size) | PastValueType::Unsigned(size) | PastValueType::Float(size) => size.into(),
        }
    }
}

/// The value that a register or a place in memory held just before a moment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PastValue {
    /// Where the value was.
    pub holder: ValueHolder,
    /// The thread whose registers, stack and shared memory the location refers to.
    pub viewer: ThreadId,
    pub before: Moment,
    pub bits: u64,
    pub shape: PastValueType,
}

/// Where a value is kept.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ValueHolder {
    /// `id` tells the register from the thread's others. A register that only serves one instruction has no name.
    Register {
        id: (u8, u32),
        name: Option<String>,
    },
    /// The address is generic. `offset_in` has the variable or allocation around it, and the offset within that.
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

/// What gave a value to its holder.
pub enum ValueOrigin {
    /// An instruction computed it. `is_copy` is true if it only moved its one input, and `is_opaque` if it has inputs
    /// that cannot be followed.
    Instruction { by: ThreadId, pc: Pc, before: Moment, inputs: Vec<PastValue>, is_copy: bool, is_opaque: bool },
    /// The host wrote it. A copy between device addresses has a `source`.
    Host { what: HostAction, launches_before: u64, source: Option<Box<PastValue>> },
    /// It is a constant, a special register or an argument of the launch.
    Given,
    /// Nothing has written it.
    Nothing,
    /// It is older than the history.
    Forgotten,
}

/// The past of a GPU. It must be brought back to the present before it is resumed, stepped or changed.
pub trait History {
    /// The moment at which the GPU stands.
    fn now(&self) -> Moment;
    fn oldest(&self) -> Moment;
    /// The latest moment that the program has reached.
    fn present(&self) -> Moment;
    fn seek(&mut self, moment: Moment) -> Result<(), ReplayError>;
    /// Goes to the last checkpoint before a moment, if there is one.
    fn rewind(&mut self, before: Moment, probe: &Probe) -> Option<HistorySegment>;
    /// Runs forwards until the probe has a hit or the GPU arrives at `until`.
    fn replay(&mut self, until: Moment, probe: &Probe) -> Result<ReplayOutcome, ReplayError>;
    /// The holder that stands for a register of an activation.
    fn register(&self, frame: crate::Activation, name: &str) -> Option<ValueHolder>;
    /// The holder that stands for a generic address.
    fn memory(&self, address: u64) -> ValueHolder;
    /// Finds what gave a value to its holder. This leaves the GPU at some earlier moment.
    fn origin(&mut self, past_value: &PastValue) -> Result<ValueOrigin, ReplayError>;
}
