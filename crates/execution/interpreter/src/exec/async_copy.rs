//! Begins asynchronous copies: it cuts each into pieces, checks those, and leaves them pending.

use super::LaneFault;
use super::access::{AccessRequest, WarpMemory, segment};
use super::access_events::LaneAccess;
use super::pending::{CopyEffect, CopyEngine, CopyPiece, PendingCopy, Place, Trigger};
use crate::memory::space_of;
use crate::observer::{AsyncStart, WarpSite};
use warpstep_agent_protocol::limits::SHARED_RESERVED;
use warpstep_gpu_interface::{AccessDirection, FaultCause, Space, lanes};
use warpstep_ir::{Address, AsyncCopy, CHUNK_BYTES, CopyCompletion, CopyExtent, SEGMENT_SHIFT, Src};

const MBARRIER_BYTES: u32 = 8;

/// Adjacent bytes of a copy, at generic addresses that have not been checked.
#[derive(Clone, Copy)]
pub struct RawPiece {
    pub to: Option<u64>,
    pub from: Option<u64>,
    pub size: u32,
}

/// One lane's copy, before its addresses are checked.
pub struct CopyPlan {
    pub pieces: Vec<RawPiece>,
    /// The spaces that the destination and the source must be in.
    pub spaces: [Space; 2],
    /// The alignment that every piece needs.
    pub alignment: u32,
    /// The bytes that an mbarrier is told of.
    pub bytes: u32,
    pub effect: CopyEffect,
}

/// The same shared address in the block of this rank.
fn in_block(address: u64, rank: Option<u32>) -> u64 {
    rank.map_or(address, |rank| address & !(0xFF << SEGMENT_SHIFT) | u64::from(rank + 1) << SEGMENT_SHIFT)
}

impl<'e, 'w> WarpMemory<'_, '_, 'e, 'w> {
    pub fn copy_engine(&mut self, site: &WarpSite<'_>) -> CopyEngine<'_, 'e, 'w> {
        CopyEngine { block: self.block, env: self.env, clock: site.clock }
    }

    /// Checks a range of generic addresses. It gives `None` for a bad one that the lane goes on without.
    pub fn place(
        &mut self,
        (site, lane): (&WarpSite<'_>, usize),
        (space, direction): (Space, AccessDirection),
        address: u64,
        [size, alignment]: [u32; 2],
    ) -> Result<Option<Place>, Box<LaneFault>> {
        let request = AccessRequest { address: Address::at(space, Src::Constant(0)), direction, size, overhang: 0 };
        let address = self.env.context.memory.resolve_alias(address);
        if let Some(cause) = self.fault_at(request, address, alignment) {
            self.report_fault(site, lane, cause)?;
            *self.skipped_faults += 1;
            return Ok(None);
        }
        let offset = (address % (1 << SEGMENT_SHIFT)).checked_sub(SHARED_RESERVED);
        match (space_of(address), offset) {
            (Space::Global | Space::Constant, _) => Ok(Some(Place::Global(address))),
            (Space::Shared, Some(offset)) => {
                let rank = segment(address).checked_sub(1).unwrap_or(self.block.rank);
                Ok(Some(Place::Shared { rank, offset: offset as u32 }))
            }
            (space, _) => {
                Err(LaneFault::new(lane, FaultCause::BadOperand(format!("this cannot reach {space} memory"))))
            }
        }
    }

    /// The rank of an mbarrier's block, and its offset there.
    fn mbarrier_at(
        &mut self,
        lane: (&WarpSite<'_>, usize),
        address: u64,
    ) -> Result<Option<(u32, u32)>, Box<LaneFault>> {
        let place = self.place(lane, (Space::Shared, AccessDirection::Atomic), address, [MBARRIER_BYTES; 2])?;
        Ok(if let Some(Place::Shared { rank, offset }) = place { Some((rank, offset)) } else { None })
    }

    fn plan_copy(&mut self, copy: &AsyncCopy, lane: usize) -> Result<CopyPlan, FaultCause> {
        let [to, from] = [copy.to, copy.from].map(|end| self.generic_address(end, lane));
        let value = |source| self.registers.get(source, lane) as u32;
        let (size, present, alignment) = match copy.extent {
            CopyExtent::Small { size, present } => (size, value(present).min(size), size),
            CopyExtent::Bulk(size) => (value(size), value(size), CHUNK_BYTES),
            CopyExtent::Tensor { .. } => return self.plan_tensor_copy(copy, lane),
        };
        if !size.is_multiple_of(alignment) {
            return Err(FaultCause::BadOperand(format!("a bulk copy of {size} bytes, which is not a multiple of 16")));
        }
        let copied = RawPiece { to: Some(to), from: Some(from), size: present };
        let filled = RawPiece { to: Some(to.wrapping_add(present.into())), from: None, size: size - present };
        Ok(CopyPlan {
            pieces: [copied, filled].into_iter().filter(|piece| piece.size > 0).collect(),
            spaces: [copy.to.space, copy.from.space],
            alignment,
            bytes: size,
            effect: CopyEffect { reduction: copy.reduction, ..CopyEffect::default() },
        })
    }

    pub fn start_copies(&mut self, copy: &AsyncCopy, site: &WarpSite<'_>) -> Result<(), Box<LaneFault>> {
        // Every lane is checked first, so that a fault leaves nothing begun.
        let mut checked = Vec::new();
        for lane in lanes(site.lanes) {
            let plan = self.plan_copy(copy, lane).map_err(|cause| LaneFault::new(lane, cause))?;
            match copy.multicast.map(|mask| self.registers.get(mask, lane) as u16) {
                None => checked.extend(self.check_copy(copy, &plan, (site, lane), None)?),
                Some(mask) => {
                    for rank in lanes(mask.into()) {
                        checked.extend(self.check_copy(copy, &plan, (site, lane), Some(rank as u32))?);
                    }
                }
            }
        }
        if self.env.context.observers.iter().flatten().any(|observer| observer.wants_async_accesses()) {
            self.report_as_accesses(site, &checked);
        }
        checked.into_iter().for_each(|(rank, pending)| self.begin(site, rank, pending));
        Ok(())
    }

    /// Returns the copy, and the rank of the block that is to keep it. `rank` is one destination of a multicast.
    fn check_copy(
        &mut self,
        copy: &AsyncCopy,
        plan: &CopyPlan,
        lane: (&WarpSite<'_>, usize),
        rank: Option<u32>,
    ) -> Result<Option<(u32, PendingCopy)>, Box<LaneFault>> {
        let mut pieces = Vec::with_capacity(plan.pieces.len());
        for (index, &RawPiece { to, from, size }) in plan.pieces.iter().enumerate() {
            let sizes = [size, if index == 0 { plan.alignment } else { 1 }];
            let mut place =
                |address: Option<u64>, end| address.map_or(Ok(None), |address| self.place(lane, end, address, sizes));
            let from = place(from, (plan.spaces[1], AccessDirection::Read))?;
            let to = place(to.map(|to| in_block(to, rank)), (plan.spaces[0], AccessDirection::Write))?;
            pieces.extend(to.is_some().then_some(CopyPiece { to, from, size }));
        }
        let (keeper, trigger) = match copy.completion {
            CopyCompletion::Group(group) => (self.block.rank, Trigger::Group { group, age: 0 }),
            CopyCompletion::Mbarrier(address) => {
                let address = in_block(self.generic_address(address, lane.1), rank);
                let Some((keeper, mbarrier)) = self.mbarrier_at(lane, address)? else { return Ok(None) };
                (keeper, Trigger::Bytes { mbarrier, bytes: plan.bytes })
            }
        };
        Ok(Some((keeper, PendingCopy { pieces, effect: plan.effect, ..new_copy(lane, keeper, trigger) })))
    }

    fn begin(&mut self, site: &WarpSite<'_>, rank: u32, copy: PendingCopy) {
        self.report_start(site, (copy.id, rank), copy.thread.lane.index as usize, &copy.pieces);
        match copy.trigger {
            Trigger::Group { .. } => self.copy_engine(site).add_to_group(site.index, copy),
            _ => self.copy_engine(site).add_signalling(rank, copy),
        }
        self.env.worker.activity.progressed = true;
    }

    pub fn report_start(&mut self, site: &WarpSite<'_>, (id, keeper): (u64, u32), lane: usize, pieces: &[CopyPiece]) {
        let start = AsyncStart { id, keeper, lane, pieces, registers: self.registers, memory: self.env.context.memory };
        self.env.context.notify(|observer| observer.async_started(site, &start));
    }

    fn report_as_accesses(&mut self, site: &WarpSite<'_>, copies: &[(u32, PendingCopy)]) {
        for direction in [AccessDirection::Read, AccessDirection::Write] {
            let mut accesses = Vec::new();
            for (_, copy) in copies {
                let chunks = copy.pieces.iter().filter_map(|piece| {
                    let start =
                        if direction == AccessDirection::Read { piece.from } else { piece.to }?.generic_address();
                    let size = piece.size.min(CHUNK_BYTES).next_power_of_two();
                    Some(
                        (start..start + u64::from(piece.size))
                            .step_by(size as usize)
                            .map(move |address| (address, size)),
                    )
                });
                let lane = copy.thread.lane.index as usize;
                accesses.extend(chunks.flatten().zip(0..).map(|((address, size), ordinal)| LaneAccess {
                    lane,
                    ordinal,
                    address,
                    size,
                }));
            }
            self.report_in_batches(site, direction, &mut accesses, |observer, site, access| {
                observer.async_access(site, access)
            });
        }
    }

    pub fn arrive_after_copies(&mut self, address: Address, site: &WarpSite<'_>) -> Result<(), Box<LaneFault>> {
        for lane in lanes(site.lanes) {
            if let Some((rank, mbarrier)) = self.mbarrier_at((site, lane), self.generic_address(address, lane))? {
                self.begin(site, rank, new_copy((site, lane), rank, Trigger::Arrival { mbarrier, warp: site.index }));
            }
        }
        Ok(())
    }

    /// Finishes the copies that signal an mbarrier, for each lane whose test of it has failed.
    pub fn await_mbarrier(&mut self, address: Address, has_passed: Src, site: &WarpSite<'_>) {
        for lane in lanes(site.lanes & !self.registers.truths(has_passed)) {
            if self.block.shared.signalling_copies.is_empty() {
                return;
            }
            let offset = (self.generic_address(address, lane) % (1 << SEGMENT_SHIFT)).wrapping_sub(SHARED_RESERVED);
            self.copy_engine(site).finish_signalling(|copy| copy.mbarrier() == Some(offset as u32));
        }
    }
}

fn new_copy((site, lane): (&WarpSite<'_>, usize), rank: u32, trigger: Trigger) -> PendingCopy {
    PendingCopy {
        id: site.clock << 9 | (lane as u64) << 4 | u64::from(rank),
        thread: site.thread(lane),
        pc: site.instr().pc,
        pieces: Vec::new(),
        effect: CopyEffect::default(),
        trigger,
    }
}
