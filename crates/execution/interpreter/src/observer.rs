//! The hook through which checkers, profilers and the debugger's probes watch a program. Events are per warp; without
//! an observer or a debugger, the executor is compiled without them.

use crate::kernel::Kernel;
use crate::memory::{HalfWarp, Memory};
use crate::storage::{Frame, Registers, Stack};
use std::sync::Arc;
use warpstep_agent_protocol::{Command, HostEvent};
use warpstep_gpu_interface::{
    Cause, Dim3, Direction, Event, Lane, Mask, Pc, Space, Thread, ThreadId, WARP_SIZE, WarpId,
};
use warpstep_ir::{Collective, Instr, Module, Op};

/// A resident block.
#[derive(Debug, Clone, Copy, Default)]
pub struct Seat {
    pub slot: usize,
    /// Its place in the order in which blocks start.
    pub position: u64,
    pub index: Dim3,
}

/// Some lanes of a warp at an operation.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub kernel: &'a Kernel,
    pub block: Seat,
    pub warp: WarpId,
    /// Of the warp within its block.
    pub index: u32,
    /// Those that run the operation.
    pub lanes: Mask,
    /// Those, and the ones that its guard turns off.
    pub group: Mask,
    pub live: Mask,
    pub at: u32,
    pub clock: u64,
    pub frame: &'a Frame,
    /// Outermost first.
    pub callers: &'a [Frame],
}

/// An access that is valid and about to happen.
#[derive(Clone, Copy)]
pub struct AccessEvent<'a> {
    pub op: &'a Op,
    pub direction: Direction,
    pub space: Space,
    /// For shared memory, the slot of the block that has it.
    pub owner: usize,
    /// A lane's generic address is this plus its offset. In shared memory it is as the owner sees it. Idle lanes repeat
    /// the first.
    pub start: u64,
    pub offsets: &'a [u32; WARP_SIZE],
    pub size: u32,
    pub registers: &'a Registers<'a>,
    pub stack: &'a Stack<'a>,
    pub memory: &'a Memory,
    /// How many of its last bytes lie past the end of the allocation: see [`Op::needed_bytes`].
    pub overhang: u32,
    /// In shared memory, the words of the block that has it.
    pub(crate) shared: &'a [u64],
}

/// Lanes that have come together at a shuffle, a vote or the like, and are about to get their results.
pub struct Meeting<'a> {
    pub collective: &'a Collective,
    /// The mask that each lane gave.
    pub named: &'a [Mask; WARP_SIZE],
    /// All lanes that go on now, from this instruction or others.
    pub ready: Mask,
    /// The lane from which each gets its value.
    pub sources: &'a [usize; WARP_SIZE],
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Attention {
    /// Fences, barriers and the like are reported in any case.
    pub operations: bool,
    pub accesses: bool,
    /// To halt before the operation has any effect.
    pub halts: bool,
    /// To halt before the next instruction.
    pub halts_soon: bool,
}

/// Which blocks of a launch an observer hears of.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Coverage {
    Whole,
    /// The launch runs at full speed.
    Nothing,
    /// Blocks from all over the grid, up to this many, and no new ones after this many instructions. More than
    /// none only if [`Kernel::can_be_sampled`]. Skipping the other blocks leaves wrong results in memory.
    Sample {
        blocks: u64,
        instructions: u64,
        skips_rest: bool,
    },
}

pub trait Observer {
    fn host(&mut self, _event: &HostEvent, _memory: &Memory) {}
    /// It is valid, and about to be carried out.
    fn command(&mut self, _command: &Command, _memory: &Memory) {}
    fn module_loaded(&mut self, _module: &Arc<warpstep_ptx::Module>, _base: Pc) {}
    fn module_added(&mut self, _module: &Arc<Module>, _base: Pc) {}
    fn launch_began(&mut self, _kernel: &Kernel) {}
    /// Asked once a launch has begun.
    fn coverage(&self) -> Coverage {
        Coverage::Whole
    }
    /// Comes every so often while a kernel runs.
    fn progress(&mut self) {}
    /// `is_whole` unless it was cut short.
    fn launch_ended(&mut self, _is_whole: bool) {}
    /// Asked when a group of lanes begins to run, and after each event of it.
    fn attention(&self, site: &Site<'_>) -> Attention;
    /// An operation is about to run, in no lane at all if its guard says so.
    fn operation(&mut self, _site: &Site<'_>, _registers: &Registers<'_>) {}
    fn access(&mut self, _site: &Site<'_>, _access: &AccessEvent<'_>) {}
    /// An access to the shared memory that the driver reserves, where cooperative groups keep their barriers.
    fn reserved_access(&mut self, _site: &Site<'_>, _access: &AccessEvent<'_>) {}
    /// A texture operation has read one texel for each of the site's lanes. Filtering makes several such events.
    fn texture_read(&mut self, _site: &Site<'_>, _access: &AccessEvent<'_>) {}
    /// A short cut, offered first for a whole warp's plain read of shared words, which may be out of bounds. The offsets
    /// are within the block's storage. True if the observer needs no more of it, and its attention is as before.
    fn passes_shared_read(&mut self, _site: &Site<'_>, _halves: [HalfWarp; 2]) -> bool {
        false
    }
    /// A lane's access is about to fault.
    fn refused(&mut self, _site: &Site<'_>, _lane: usize, _cause: &Cause) {}
    /// A call or return has copied bytes on the stack.
    fn copied(&mut self, _site: &Site<'_>, _to: u32, _from: u32, _size: u32) {}
    /// A kernel has called `malloc`.
    fn allocated(&mut self, _address: u64, _size: u64) {}
    /// A kernel is about to free such a block.
    fn freeing(&mut self, _address: u64, _memory: &Memory) {}
    /// A lane has launched a kernel, or queued a copy or a fill. Such children run after the parent has ended, each with
    /// all its descendants, in the order of these events, but with those of the tail stream last.
    fn child_launched(&mut self, _site: &Site<'_>, _lane: usize, _is_tail: bool) {}
    fn lanes_met(&mut self, _site: &Site<'_>, _meeting: &Meeting<'_>) {}
    /// `warps` has a bit for each warp that goes on, and `exited` the lanes that each warp has lost. `first` is one that waited.
    fn barrier_released(
        &mut self,
        _kernel: &Kernel,
        _block: Seat,
        _barrier: u8,
        _warps: u32,
        _exited: &[Mask],
        _first: Lane,
    ) {
    }
    /// The process has ended.
    fn ended(&mut self) {}
    /// What it has halted for.
    fn take_event(&mut self) -> Option<Event> {
        None
    }
}

impl<'a> Site<'a> {
    #[inline(always)]
    pub fn instr(&self) -> &'a Instr {
        &self.kernel.program.code[self.at as usize]
    }

    /// Where each frame stands in the code, innermost first.
    pub fn positions(&self) -> impl Iterator<Item = u32> + Clone {
        let calls = [self.frame].into_iter().chain(self.callers.iter().rev()).take(self.callers.len());
        [self.at].into_iter().chain(calls.map(|frame| frame.call))
    }

    pub fn thread(&self, lane: usize) -> ThreadId {
        let launch = &self.kernel.launch;
        let thread = launch.block.index((self.index as usize * WARP_SIZE + lane) as u64);
        ThreadId {
            launch: launch.number,
            thread: Thread { block: self.block.index, thread },
            lane: self.warp.lane(lane),
        }
    }

    pub fn is_block_of(&self, id: &ThreadId) -> bool {
        (self.block.index, self.kernel.launch.number) == (id.thread.block, id.launch)
    }

    /// Whether this thread is in the warp.
    pub fn is_warp_of(&self, id: &ThreadId) -> bool {
        self.warp == id.lane.warp && self.is_block_of(id)
    }
}

impl AccessEvent<'_> {
    #[inline(always)]
    pub fn address(&self, lane: usize) -> u64 {
        self.start + u64::from(self.offsets[lane])
    }

    /// What a lane's place holds before the access: `size` aligned bytes, at most 8, from the `first` on.
    pub fn held(&self, lane: usize, first: u32, size: u32) -> u64 {
        let offset = self.offsets[lane] + first;
        match self.space {
            Space::Local => self.stack.get(offset, size, lane),
            Space::Shared => {
                let word = self.shared.get(offset as usize / 8).copied().unwrap_or(0);
                word >> (offset % 8 * 8) & u64::MAX >> (64 - 8 * size)
            }
            Space::Parameter => 0,
            _ => {
                let mut bytes = [0; 8];
                self.memory.read(self.start + u64::from(offset), &mut bytes[..size as usize]);
                u64::from_le_bytes(bytes)
            }
        }
    }

    /// The lane of `mask` that uses the same place last before this one.
    pub fn lane_before(&self, mask: Mask, lane: usize) -> Option<usize> {
        (0..lane).rfind(|&other| mask >> other & 1 == 1 && self.offsets[other] == self.offsets[lane])
    }

    /// Whether a lane, one of `mask`, stores the value that is there already.
    pub fn is_idle(&self, mask: Mask, lane: usize) -> bool {
        let Op::Store(store) = self.op else { return false };
        let before = self.lane_before(mask, lane);
        let size = store.ty.size();
        store.values.iter().zip(0..).all(|(&value, index)| {
            let old =
                before.map_or_else(|| self.held(lane, index * size, size), |other| self.registers.get(value, other));
            store.ty.extend(old) == store.ty.extend(self.registers.get(value, lane))
        })
    }
}

impl std::ops::BitOr for Attention {
    type Output = Attention;

    #[inline(always)]
    fn bitor(self, other: Attention) -> Attention {
        Attention {
            operations: self.operations | other.operations,
            accesses: self.accesses | other.accesses,
            halts: self.halts | other.halts,
            halts_soon: self.halts_soon | other.halts_soon,
        }
    }
}
