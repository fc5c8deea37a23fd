//! The [`Observer`] trait, through which checkers, profilers and the debugger's probes watch a program, and the events
//! that it receives.
//!
//! Each event covers a whole warp, with a mask of lanes. A launch without observers runs a copy of the inner loop that
//! sends none.

use crate::exec::{CopyPiece, PendingCopy};
use crate::kernel::LaunchedKernel;
use crate::memory::Memory;
use crate::storage::{FunctionFrame, Registers, Stack};
use std::ops::Range;
use std::sync::Arc;
use warpstep_agent_protocol::protection::{HostAccess, HostVerdict, ProtectedPages, RegisteredEnd};
use warpstep_agent_protocol::{DeviceCommand, HostEvent};
use warpstep_gpu_interface::{
    AccessDirection, Dim3, FaultCause, GpuEvent, Lane, Mask, Pc, Space, ThreadCoordinates, ThreadId, WARP_SIZE, WarpId,
};
use warpstep_ir::{Collective, Instr, Module, Op};

/// A block that is resident on the device.
#[derive(Debug, Clone, Copy, Default)]
pub struct ResidentBlock {
    /// The index of its slot among the resident blocks. A later block reuses the slot.
    pub slot: usize,
    /// Its place in the order in which blocks start.
    pub position: u64,
    /// This is `blockIdx`.
    pub index: Dim3,
}

/// Where an event happens: some lanes of one warp, at one operation.
#[derive(Clone, Copy)]
pub struct WarpSite<'a> {
    pub kernel: &'a LaunchedKernel,
    pub block: ResidentBlock,
    pub warp: WarpId,
    /// The warp's index within its block.
    pub index: u32,
    /// The lanes that run the operation.
    pub lanes: Mask,
    /// All lanes that stand at the operation, including those that its guard turns off.
    pub group: Mask,
    /// The warp's lanes that have not exited.
    pub live: Mask,
    /// The operation's index in the program.
    pub at: u32,
    /// How many operations have run before this one.
    pub clock: u64,
    pub frame: &'a FunctionFrame,
    /// The frames of the calling functions, outermost first.
    pub callers: &'a [FunctionFrame],
}

/// An access that is valid and about to happen.
#[derive(Clone, Copy)]
pub struct AccessEvent<'a> {
    pub op: &'a Op,
    pub direction: AccessDirection,
    pub space: Space,
    /// For shared memory, this is the slot of the block that owns it, which may be another block of the cluster.
    pub owner: usize,
    /// A lane's generic address is this plus its offset. A shared address is given as its owner sees it.
    pub start: u64,
    /// Idle lanes repeat the offset of the first active one.
    pub offsets: &'a [u32; WARP_SIZE],
    pub size: u32,
    pub registers: &'a Registers<'a>,
    pub stack: &'a Stack<'a>,
    pub memory: &'a Memory,
    /// How many of its last bytes lie past the end of the allocation: see [`Op::needed_bytes`].
    pub overhang: u32,
    /// For shared memory, these are the contents of the owner's.
    pub(crate) shared: &'a [u64],
}

/// One lane's asynchronous copy, or the reads of shared memory by a warp's part of a warpgroup's product. All the pieces
/// are valid.
pub struct AsyncStart<'a> {
    /// This is the [`PendingCopy::id`] of a copy.
    pub id: u64,
    /// The rank of the block that has its mbarrier, or else of its own.
    pub keeper: u32,
    pub lane: usize,
    pub pieces: &'a [CopyPiece],
    pub registers: &'a Registers<'a>,
    pub memory: &'a Memory,
}

/// An asynchronous copy that is about to take effect.
pub struct AsyncEnd<'a> {
    pub kernel: &'a LaunchedKernel,
    /// The block that has the copy's mbarrier, or else the one that made the copy.
    pub block: ResidentBlock,
    pub copy: &'a PendingCopy,
    /// Whether its signal ends a phase of that mbarrier.
    pub ends_phase: bool,
    /// The clock before the operation during which it ends.
    pub clock: u64,
}

/// A shuffle, a vote or a similar operation whose lanes have all arrived, and are about to get their results.
pub struct CollectiveEvent<'a> {
    pub collective: &'a Collective,
    /// The member mask that each lane passed.
    pub member_masks: &'a [Mask; WARP_SIZE],
    /// All lanes that go on now, from this instruction or others.
    pub ready: Mask,
    /// The lane from which each gets its value.
    pub sources: &'a [usize; WARP_SIZE],
}

/// Which events an observer wants next, and whether it wants the launch to halt.
#[derive(Debug, Clone, Copy, Default)]
pub struct ObserverInterest {
    /// Whether to send [`Observer::operation`] for every operation. Fences, barriers and waits are sent in any case.
    pub operations: bool,
    /// Whether to send [`Observer::access`].
    pub accesses: bool,
    /// Whether the observer answers [`Observer::lease`], and needs no event for a shuffle or vote of a whole warp.
    pub leases: bool,
    /// Whether to halt before the current operation has any effect.
    pub halts: bool,
    /// Whether to halt before the next source instruction.
    pub halts_soon: bool,
}

/// Which blocks of a launch an observer is notified of.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Coverage {
    Whole,
    /// No block is observed, so the launch runs at full speed.
    Nothing,
    /// Blocks from all over the grid are observed: at most `blocks`, and no new ones after `instructions` have run. A
    /// sample of more than 0 blocks needs [`LaunchedKernel::can_be_sampled`]. With `skips_rest` the other blocks do not run,
    /// which leaves wrong results in memory.
    Sample {
        blocks: u64,
        instructions: u64,
        skips_rest: bool,
    },
}

/// Watches a launch on several CPU threads, and only tells whether its observer would have had anything to say. If so, the
/// launch is undone, and runs again under the observer itself.
pub trait Screen {
    /// Starts to watch, unless that seems hopeless. The host must be sure to wait for the launch before any work begins that
    /// does not follow it.
    fn begin(&mut self) -> bool;
    /// Calls `run` with an observer for each CPU thread. One of them asks to halt as soon as it has a doubt.
    fn with_observers(&mut self, run: &mut dyn FnMut(&mut [&mut (dyn Observer + Send)]));
    /// Stops watching. Unless the launch has passed, this undoes its writes.
    fn end(&mut self, has_finished: bool, memory: &Memory) -> Screening;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Screening {
    Passed,
    /// The screen has learnt something of the kernel, and is watching again.
    Retry,
    Failed,
}

/// Receives the events of one process. Observers are not notified while history is being replayed.
pub trait Observer {
    /// The program has done something on the host that no command shows, such as a synchronisation.
    fn host_event(&mut self, _event: &HostEvent, _memory: &Memory) {}
    /// A valid command is about to be carried out.
    fn command(&mut self, _command: &DeviceCommand, _memory: &Memory) {}
    /// A module has been loaded, with its code at `base`.
    fn module_loaded(&mut self, _module: &Arc<Module>, _base: Pc) {}
    fn launch_began(&mut self, _kernel: &LaunchedKernel) {}
    /// This is asked once, after [`Observer::launch_began`].
    fn coverage(&self) -> Coverage {
        Coverage::Whole
    }
    /// A quick way to watch the launch that has just begun, if there is one. See [`Screen`].
    fn screen(&mut self) -> Option<&mut dyn Screen> {
        None
    }

    /// This is called every so often while a kernel runs.
    fn progress(&mut self) {}
    /// The running launch waits for something, and stands aside for the work of other streams.
    fn launch_suspended(&mut self) {}
    fn launch_resumed(&mut self, _kernel: &LaunchedKernel) {}
    /// The pages in which host code could race with the GPU, as a change since the last call.
    fn pages_to_protect(&mut self) -> ProtectedPages {
        ProtectedPages::default()
    }
    /// Host code has touched such a page.
    fn host_accessed(&mut self, _access: &HostAccess, _memory: &Memory) -> HostVerdict {
        HostVerdict::default()
    }
    /// The next upload or download has this other end.
    fn registered_end(&mut self, _end: RegisteredEnd) {}
    /// Describes the errors that have been found in the current test since the last call.
    fn take_test_errors(&mut self) -> Vec<String> {
        Vec::new()
    }

    /// A launch has ended. `is_whole` is false if a fault or the program's exit cut it short.
    fn launch_ended(&mut self, _is_whole: bool) {}
    /// This is asked when a group of lanes begins to run, and again after each of its events.
    fn interest(&self, site: &WarpSite<'_>) -> ObserverInterest;
    /// An operation is about to run. Its guard may have turned off every lane.
    fn operation(&mut self, _site: &WarpSite<'_>, _registers: &Registers<'_>) {}
    /// A valid load, store or atomic is about to happen.
    fn access(&mut self, _site: &WarpSite<'_>, _access: &AccessEvent<'_>) {}
    /// An access is about to happen in the shared memory that the driver reserves for the barriers of cooperative
    /// groups.
    fn reserved_access(&mut self, _site: &WarpSite<'_>, _access: &AccessEvent<'_>) {}
    /// A texture operation has read one texel for each of the site's lanes. Filtering makes several such events.
    fn texture_read(&mut self, _site: &WarpSite<'_>, _access: &AccessEvent<'_>) {}
    /// An asynchronous operation begins. So does an [`Op::ArriveAfterCopies`], with no pieces.
    fn async_started(&mut self, _site: &WarpSite<'_>, _start: &AsyncStart<'_>) {}
    fn async_ended(&mut self, _end: &AsyncEnd<'_>) {}
    /// Whether to send [`Observer::async_access`] too.
    fn wants_async_accesses(&self) -> bool {
        false
    }
    /// A part of the copies that have just begun, in the form of an ordinary access.
    fn async_access(&mut self, _site: &WarpSite<'_>, _access: &AccessEvent<'_>) {}
    /// The last thread of a block has exited.
    fn block_ended(&mut self, _kernel: &LaunchedKernel, _block: ResidentBlock) {}
    /// Asks for addresses, around these, that loads may use without an event. In shared memory that lasts until the
    /// block's next barrier. This is asked only with [`ObserverInterest::leases`].
    fn lease(
        &mut self,
        _site: &WarpSite<'_>,
        _space: Space,
        _bytes: Range<u64>,
        _memory: &Memory,
    ) -> Option<Range<u64>> {
        None
    }

    /// A lane's access is about to fault.
    fn access_faulted(&mut self, _site: &WarpSite<'_>, _lane: usize, _cause: &FaultCause) {}
    /// A call or return has copied bytes on the stack.
    fn stack_copied(&mut self, _site: &WarpSite<'_>, _to: u32, _from: u32, _size: u32) {}
    /// A kernel has called `malloc`.
    fn allocated(&mut self, _address: u64, _size: u64) {}
    /// A kernel is about to free a block that came from `malloc`.
    fn freeing(&mut self, _address: u64, _memory: &Memory) {}
    /// A lane has launched a kernel, or queued a copy or a fill. Such children run after the parent has ended, each with
    /// all its descendants, in the order of these events, but with those of the tail stream last.
    fn child_launched(&mut self, _site: &WarpSite<'_>, _lane: usize, _is_tail: bool) {}
    /// A shuffle, a vote or a similar operation is about to complete.
    fn collective_completed(&mut self, _site: &WarpSite<'_>, _meeting: &CollectiveEvent<'_>) {}
    /// A barrier has opened. `warps` has a bit for each warp that goes on, and `exited` has the exited lanes of each of
    /// the block's warps. `first` is one of the lanes that waited.
    fn barrier_released(
        &mut self,
        _kernel: &LaunchedKernel,
        _block: ResidentBlock,
        _barrier: u8,
        _warps: u32,
        _exited: &[Mask],
        _first: Lane,
    ) {
    }
    /// The process has ended.
    fn process_ended(&mut self) {}
    /// Takes the next event for the debugger, such as the finding for which the observer asked to halt.
    fn take_event(&mut self) -> Option<GpuEvent> {
        None
    }
}

impl<'a> WarpSite<'a> {
    #[inline(always)]
    pub fn instr(&self) -> &'a Instr {
        &self.kernel.program.code[self.at as usize]
    }

    /// The index in the program at which each frame stands, innermost first.
    pub fn positions(&self) -> impl Iterator<Item = u32> + Clone {
        let calls = [self.frame].into_iter().chain(self.callers.iter().rev()).take(self.callers.len());
        [self.at].into_iter().chain(calls.map(|frame| frame.call))
    }

    pub fn thread(&self, lane: usize) -> ThreadId {
        let launch = &self.kernel.launch;
        let thread = launch.block.index((self.index as usize * WARP_SIZE + lane) as u64);
        ThreadId {
            launch: launch.number,
            thread: ThreadCoordinates { block: self.block.index, thread },
            lane: self.warp.lane(lane),
        }
    }

    /// Whether this thread is in the block.
    pub fn is_block_of(&self, id: &ThreadId) -> bool {
        (self.block.index, self.kernel.launch.number) == (id.thread.block, id.launch)
    }

    /// Whether this thread is in the warp.
    pub fn is_warp_of(&self, id: &ThreadId) -> bool {
        self.warp == id.lane.warp && self.is_block_of(id)
    }
}

impl AccessEvent<'_> {
    /// A lane's generic address.
    #[inline(always)]
    pub fn address(&self, lane: usize) -> u64 {
        self.start + u64::from(self.offsets[lane])
    }

    /// Reads what a lane's address holds before the access: `size` aligned bytes, at most 8, beginning `first` bytes
    /// in.
    pub fn old_value(&self, lane: usize, first: u32, size: u32) -> u64 {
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

    /// The closest lower lane of `mask` that has the same address as this one.
    pub fn previous_lane_at_address(&self, mask: Mask, lane: usize) -> Option<usize> {
        (0..lane).rfind(|&other| mask >> other & 1 == 1 && self.offsets[other] == self.offsets[lane])
    }

    /// Whether a lane of `mask` stores the value that is there already.
    pub fn is_redundant_store(&self, mask: Mask, lane: usize) -> bool {
        let Op::Store(store) = self.op else { return false };
        let before = self.previous_lane_at_address(mask, lane);
        let size = store.ty.size();
        store.values.iter().zip(0..).all(|(&value, index)| {
            let old = before
                .map_or_else(|| self.old_value(lane, index * size, size), |other| self.registers.get(value, other));
            store.ty.extend(old) == store.ty.extend(self.registers.get(value, lane))
        })
    }
}

impl ObserverInterest {
    /// Whether it asks for more than compiled code gives.
    #[inline(always)]
    pub(crate) fn needs_interpreter(self) -> bool {
        self.operations | self.halts | self.halts_soon
    }
}

impl std::ops::BitOr for ObserverInterest {
    type Output = ObserverInterest;

    #[inline(always)]
    fn bitor(self, other: ObserverInterest) -> ObserverInterest {
        ObserverInterest {
            operations: self.operations | other.operations,
            accesses: self.accesses | other.accesses,
            leases: self.leases | other.leases,
            halts: self.halts | other.halts,
            halts_soon: self.halts_soon | other.halts_soon,
        }
    }
}
