//! The screen's observer for one CPU thread. It has a doubt at any event that could lead to a finding.

use super::global::{BlockLines, GlobalScreen};
use super::lines::{LINE, MAX_EPOCH, Use, WarpAccess};
use super::shared::SharedScreen;
use super::{Common, Doubt};
use crate::allocations::Allocations;
use crate::shadow::global::GlobalShadow;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use warpstep_agent_protocol::limits::SHARED_RESERVED;
use warpstep_gpu_interface::{FaultCause, Lane, Mask, Space, WARP_SIZE};
use warpstep_interpreter::{
    AccessEvent, CollectiveEvent, Cpu, LaunchedKernel, Memory, Observer, ObserverInterest, Registers, ResidentBlock,
    WarpSite, window,
};
use warpstep_ir::{MemoryScope, Op, Operation};

pub(super) struct ScreenObserver<'a> {
    pub common: &'a Common,
    pub shadow: &'a GlobalShadow,
    pub allocations: &'a Allocations,
    pub state: &'a mut ThreadState,
}

/// What stays the same for all CPU threads while a launch is screened.
#[derive(Clone, Copy)]
pub(super) struct Surroundings<'a> {
    pub common: &'a Common,
    pub shadow: &'a GlobalShadow,
    pub allocations: &'a Allocations,
    pub memory: &'a Memory,
}

#[derive(Default)]
#[repr(align(128))]
pub(super) struct ThreadState {
    pub doubt: Option<Doubt>,
    global: GlobalScreen,
    /// The blocks, by their slot in the GPU.
    blocks: Vec<BlockScreen>,
    blocks_ended: u64,
}

#[derive(Default)]
struct BlockScreen {
    /// This counts the barriers from 1, and is 0 until the block has begun.
    epoch: u32,
    global: BlockLines,
    shared: SharedScreen,
    /// By warp, the lanes that have written to shared or global memory.
    have_written: [Mask; WARP_SIZE],
    /// The call stack of the barrier at which threads wait.
    barrier: Vec<u32>,
}

fn doubt_unless(is_fine: bool) -> Result<(), Doubt> {
    if is_fine { Ok(()) } else { Err(Doubt::Other) }
}

#[inline(always)]
fn block_in<'a>(blocks: &'a mut Vec<BlockScreen>, slot: usize, common: &Common) -> &'a mut BlockScreen {
    if blocks.len() <= slot {
        blocks.resize_with(slot + 1, BlockScreen::default);
    }
    let block = &mut blocks[slot];
    if block.epoch == 0 {
        block.epoch = 1;
        block.have_written = [0; _];
        block.shared.begin_block(common);
    }
    block
}

/// The kind of an access that synchronises nothing.
#[inline(always)]
fn kind_of(access: &AccessEvent<'_>) -> Option<Use> {
    let order = access.op.memory_order();
    let is_plain = !order.is_strong() && !order.may_be_widened;
    match access.op {
        _ if access.overhang != 0 || !access.size.is_power_of_two() => None,
        Op::Load(_) | Op::Texture(_) => is_plain.then_some(Use::Read),
        Op::Store(_) => is_plain.then_some(Use::Write),
        Op::Atomic(atomic) if matches!(atomic.function.operation, Operation::MbarrierArrive { .. }) => None,
        Op::Atomic(_) => (order.scope <= MemoryScope::Device || access.space == Space::Shared).then_some(Use::Atomic),
        _ => None,
    }
}

/// Calls `each` with runs of adjacent lanes that use adjacent places within one line, and the first one's offset.
#[inline(always)]
fn each_run(
    access: &AccessEvent<'_>,
    mut lanes: Mask,
    mut each: impl FnMut(u32, Range<u32>) -> Result<(), Doubt>,
) -> Result<(), Doubt> {
    let mut follow = 0;
    for lane in 0..WARP_SIZE {
        let offset = access.offsets[lane];
        let is_next = offset == access.offsets[lane.saturating_sub(1)].wrapping_add(access.size);
        follow |= Mask::from(is_next & (!offset.wrapping_add(access.start as u32).is_multiple_of(LINE as u32))) << lane;
    }
    follow &= lanes;
    while lanes != 0 {
        let first = lanes.trailing_zeros();
        let end = first + 1 + follow.unbounded_shr(first + 1).trailing_ones();
        each(access.offsets[first as usize % WARP_SIZE], first..end)?;
        lanes &= Mask::MAX.unbounded_shl(end);
    }
    Ok(())
}

impl ScreenObserver<'_> {
    #[inline(always)]
    fn note(&mut self, result: Result<(), Doubt>) {
        if let Err(doubt) = result {
            self.state.doubt.get_or_insert(doubt);
            self.common.has_doubt.store(true, Relaxed);
        }
    }

    #[inline(always)]
    fn screen_access(&mut self, site: &WarpSite<'_>, event: &AccessEvent<'_>) -> Result<(), Doubt> {
        match event.space {
            Space::Parameter | Space::Constant => return Ok(()),
            Space::Local => {
                let routine = &site.kernel.program.routines[site.frame.routine as usize];
                return doubt_unless(event.op.address().is_some_and(|address| routine.is_argument(address)));
            }
            _ => {}
        }
        let common = self.common;
        let around = Surroundings { common, shadow: self.shadow, allocations: self.allocations, memory: event.memory };
        let ThreadState { global, blocks, .. } = &mut *self.state;
        let block = block_in(blocks, site.block.slot, common);
        let access = WarpAccess {
            kind: kind_of(event).ok_or(Doubt::Other)?,
            size: event.size,
            unit_bits: common.unit_bits,
            epoch: if common.barriers_order_global || event.space == Space::Shared { block.epoch } else { 1 },
            first_thread: site.index * WARP_SIZE as u32,
            is_non_coherent: event.op.memory_order().is_non_coherent || matches!(event.op, Op::Texture(_)),
        };
        let is_read = access.kind == Use::Read;
        block.have_written[site.index as usize] |= if is_read { 0 } else { site.lanes };
        let (low, high) = event.offsets.iter().fold((u32::MAX, 0), |(low, high), &own| (low.min(own), high.max(own)));
        if event.space == Space::Global {
            let bytes = event.start + u64::from(low)..event.start + u64::from(high) + u64::from(event.size);
            if is_read && global.lease(bytes, around).is_some() {
                return Ok(());
            }
            return each_run(
                event,
                site.lanes,
                #[inline(always)]
                |offset, lanes| global.touch(&mut block.global, event.start + u64::from(offset), lanes, access, around),
            );
        }
        let bytes = low..high + event.size;
        if is_read && block.shared.lease(common, &bytes).is_some() {
            return Ok(());
        }
        let is_in_one_variable =
            block.shared.admit(common, &bytes, access).map(|()| true).or_else(|doubt| match doubt {
                Doubt::Other => Ok(false),
                doubt => Err(doubt),
            })?;
        each_run(
            event,
            site.lanes,
            #[inline(always)]
            |offset, lanes| {
                if !is_in_one_variable {
                    block.shared.admit(common, &(offset..offset + event.size * lanes.len() as u32), access)?;
                }
                doubt_unless(block.shared.lines.touch(offset as usize / LINE as usize, offset.into(), lanes, access))
            },
        )
    }
}

impl Observer for ScreenObserver<'_> {
    fn interest(&self, _: &WarpSite<'_>) -> ObserverInterest {
        ObserverInterest {
            accesses: true,
            leases: true,
            halts: self.common.has_doubt.load(Relaxed),
            ..ObserverInterest::default()
        }
    }

    fn lease(&mut self, site: &WarpSite<'_>, space: Space, bytes: Range<u64>, memory: &Memory) -> Option<Range<u64>> {
        if space != Space::Shared {
            let around =
                Surroundings { common: self.common, shadow: self.shadow, allocations: self.allocations, memory };
            return self.state.global.lease(bytes, around);
        }
        let first = window(space) + SHARED_RESERVED;
        let offset = |address: u64| u32::try_from(address.checked_sub(first)?).ok();
        let block = block_in(&mut self.state.blocks, site.block.slot, self.common);
        let leased = block.shared.lease(self.common, &(offset(bytes.start)?..offset(bytes.end)?))?;
        Some(first + u64::from(leased.start)..first + u64::from(leased.end))
    }

    fn access(&mut self, site: &WarpSite<'_>, access: &AccessEvent<'_>) {
        let result = Cpu::detect().run(
            #[inline(always)]
            || self.screen_access(site, access),
        );
        self.note(result);
    }

    fn texture_read(&mut self, site: &WarpSite<'_>, access: &AccessEvent<'_>) {
        self.access(site, access);
    }

    fn reserved_access(&mut self, _: &WarpSite<'_>, _: &AccessEvent<'_>) {
        self.note(Err(Doubt::Other));
    }

    fn access_faulted(&mut self, _: &WarpSite<'_>, _: usize, _: &FaultCause) {
        self.note(Err(Doubt::Other));
    }

    fn operation(&mut self, site: &WarpSite<'_>, _: &Registers<'_>) {
        if let Op::Barrier(barrier) = &site.instr().op
            && site.lanes != 0
        {
            let block = block_in(&mut self.state.blocks, site.block.slot, self.common);
            if block.barrier.is_empty() {
                block.barrier.extend(site.positions());
            }
            let is_plain =
                barrier.waits && barrier.threads.is_none() && site.positions().eq(block.barrier.iter().copied());
            self.note(doubt_unless(is_plain));
        }
    }

    fn barrier_released(&mut self, _: &LaunchedKernel, block: ResidentBlock, _: u8, _: u32, exited: &[Mask], _: Lane) {
        let block = block_in(&mut self.state.blocks, block.slot, self.common);
        block.epoch += 1;
        block.barrier.clear();
        block.shared.pass_barrier();
        // A thread that has written and exited may have skipped the barrier.
        let is_fine = block.epoch < MAX_EPOCH
            && exited.iter().zip(block.have_written).all(|(exited, written)| exited & written == 0);
        self.note(doubt_unless(is_fine));
    }

    fn collective_completed(&mut self, site: &WarpSite<'_>, event: &CollectiveEvent<'_>) {
        self.note(doubt_unless(site.lanes == Mask::MAX && *event.member_masks == [Mask::MAX; _]));
    }

    fn block_ended(&mut self, _: &LaunchedKernel, block: ResidentBlock) {
        self.state.blocks_ended += 1;
        if let Some(block) = self.state.blocks.get_mut(block.slot) {
            block.epoch = 0;
            let result = self.state.global.end_block(&mut block.global);
            self.note(result);
        }
    }
}

impl Drop for ScreenObserver<'_> {
    fn drop(&mut self) {
        self.common.blocks_ended.fetch_add(std::mem::take(&mut self.state.blocks_ended), Relaxed);
    }
}
