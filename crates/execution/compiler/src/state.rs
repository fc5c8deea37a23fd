//! The data that compiled code and the Rust code around it both read and write.

use crate::{LANES, LaneRow, MAX_DEPTH};
use warpstep_ir::{Reg, Space};

/// One vector holds this many lanes of a narrow register.
pub(crate) const CHUNK: usize = 4;
/// How many irregular addresses one strip can use.
pub(crate) const OFFSET_ROWS: usize = 16;

/// The bits of [`State::activity`].
pub mod activity {
    pub const WROTE: u32 = 1;
    pub const USED_GLOBAL_MEMORY: u32 = 2;
    pub const USED_HOST_MEMORY: u32 = 4;
}

/// A range of generic addresses that compiled code may use without asking.
#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
pub struct Window {
    pub start: u64,
    /// This is below 2 to the 31st.
    pub length: u64,
    /// Where the first byte lies in this process.
    pub host: usize,
    /// The [`activity`] that an access counts as.
    pub activity: u32,
}

/// The bytes that some accesses of a group need a [`Window`] for.
#[derive(Debug, Clone, Copy)]
pub struct WindowRequest {
    /// This is `Global` or `Shared`.
    pub space: Space,
    pub address: u64,
    pub length: u64,
    pub writes: bool,
    /// The accesses name the constant space, and may not go to any other.
    pub is_constant: bool,
    /// The index in the program of the first of them.
    pub at: u32,
}

/// How the addresses within each chunk of lanes are related, if those of the whole warp have no stride.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pattern {
    Same,
    Adjacent,
    Scattered,
}

/// Accesses that differ only in a constant offset, and are checked together.
#[derive(Debug, Clone, Copy)]
pub(crate) struct AccessSite {
    pub space: Space,
    pub writes: bool,
    pub is_constant: bool,
    pub at: u32,
    /// Whether it has a window of its own, instead of the block's shared memory or the arguments.
    pub has_window: bool,
    pub gather: Option<Gather>,
}

/// The addresses of an access that has a different one in each lane.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Gather {
    /// The lowest address of a lane is this row plus the offset, in the row's width, plus the space's start.
    pub row: Reg,
    pub offset: u64,
    pub space_start: u64,
    /// How many bytes a lane uses from there on.
    pub span: u32,
}

/// The running group, as compiled code sees it. The public fields are for the caller to set.
#[repr(C)]
pub struct State {
    pub lanes: u32,
    pub fuel: i32,
    pub clock: u64,
    /// Traced and observed code runs no instruction at this clock or later.
    pub deadline: u64,
    /// Whether the warp has polled since it last closed a loop. The interpreter then closes the next one.
    pub has_polled: bool,
    pub activity: u32,
    /// The byte offsets, in a narrow row, of the first chunk that has lanes and of the end of the last.
    pub(crate) first_chunk: u64,
    pub(crate) end_chunk: u64,
    pub(crate) predicates: usize,
    pub(crate) narrow: usize,
    pub(crate) wide: usize,
    pub(crate) stack: usize,
    pub(crate) assigned: [usize; 4],
    pub(crate) scalars: usize,
    /// This has a byte for each scalar, which tells whether its row is out of date.
    pub(crate) written: usize,
    pub(crate) windows: usize,
    pub(crate) thread_rows: usize,
    pub(crate) shared: Window,
    pub(crate) arguments: Window,
    /// By axis, the stride of `threadIdx` in this warp, or any number that is too large for one.
    pub thread_strides: [i32; 3],
    pub block: [u32; 3],
    pub block_extent: [u32; 3],
    pub grid_extent: [u32; 3],
    /// For each depth of calls, the lowest rank at which another group stands in the same call.
    pub meeting_ranks: [u32; MAX_DEPTH],
    pub(crate) caller: usize,
    pub(crate) services: [usize; Service::COUNT],
    /// Idle lanes store here.
    pub(crate) sink: [u64; 2],
    pub(crate) lane_numbers: LaneRow<u32>,
    pub(crate) lane_bits: LaneRow<u32>,
    pub(crate) shuffled: LaneRow<u32>,
    /// For each irregular address of a strip, the lanes' offsets in their window.
    pub(crate) offsets: [LaneRow<u32>; OFFSET_ROWS],
}

/// The functions that compiled code calls. Each takes the state and five more words, and returns one.
#[derive(Clone, Copy)]
pub(crate) enum Service {
    Execute,
    Compute,
    Evaluate,
    Refill,
    RefillForLanes,
    HasStride,
}

impl Service {
    pub const COUNT: usize = 6;
}

impl Default for State {
    fn default() -> State {
        State {
            lanes: 0,
            fuel: 0,
            clock: 0,
            deadline: 0,
            has_polled: false,
            activity: 0,
            first_chunk: 0,
            end_chunk: 0,
            predicates: 0,
            narrow: 0,
            wide: 0,
            stack: 0,
            assigned: [0; 4],
            scalars: 0,
            written: 0,
            windows: 0,
            thread_rows: 0,
            shared: Window::default(),
            arguments: Window::default(),
            thread_strides: [0; 3],
            block: [0; 3],
            block_extent: [0; 3],
            grid_extent: [0; 3],
            meeting_ranks: [0; MAX_DEPTH],
            caller: 0,
            services: [0; Service::COUNT],
            sink: [0; 2],
            lane_numbers: LaneRow(std::array::from_fn(|lane| lane as u32)),
            lane_bits: LaneRow(std::array::from_fn(|lane| 1 << lane)),
            shuffled: LaneRow([0; LANES]),
            offsets: [LaneRow([0; LANES]); OFFSET_ROWS],
        }
    }
}

impl Window {
    #[inline(always)]
    pub(crate) fn holds(&self, address: u64, length: u64) -> bool {
        let offset = address.wrapping_sub(self.start);
        offset <= self.length && length <= self.length - offset
    }
}
