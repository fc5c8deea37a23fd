//! Builds the events that tell observers of a memory access before it happens.

use super::access::{AccessRequest, WarpMemory, segment};
use crate::memory::space_of;
use crate::observer::{AccessEvent, Observer, WarpSite};
use warpstep_agent_protocol::limits::SHARED_RESERVED;
use warpstep_gpu_interface::{AccessDirection, Space, WARP_SIZE, lanes};
use warpstep_ir::{Op, RESERVED_SEGMENT, window};

impl WarpMemory<'_, '_, '_, '_> {
    #[inline(always)]
    pub fn report_access(&mut self, op: &Op, site: &WarpSite<'_>) {
        if !self.report_together(op, AccessRequest::of(op), site) {
            self.report_each_lane(op, site);
        }
    }

    /// Sends an event for each lane, because the lanes use several regions or some of them will fault.
    #[cold]
    fn report_each_lane(&mut self, op: &Op, site: &WarpSite<'_>) {
        for lane in lanes(site.lanes) {
            let request = self.request_of_lane(op, lane);
            match self.fault(request, lane) {
                Some(cause) => self.env.context.notify(|observer| observer.access_faulted(site, lane, &cause)),
                None => _ = self.report_together(op, request, &WarpSite { lanes: 1 << lane, ..*site }),
            }
        }
    }

    /// Sends one event for all lanes. Returns false, with nothing sent, unless they may all use one region.
    #[inline(always)]
    fn report_together(&mut self, op: &Op, request: AccessRequest, site: &WarpSite<'_>) -> bool {
        let Some((region, ref offsets)) = self.locate(request, site.lanes) else { return false };
        let highest = offsets.iter().fold(0, |highest, &own| own.max(highest));
        if u64::from(highest) + u64::from(request.size) > region.length || !request.is_aligned(region, offsets) {
            return false;
        }
        let mut access = AccessEvent {
            op,
            direction: request.direction,
            space: region.space,
            owner: site.block.slot,
            start: region.start,
            offsets,
            size: request.size,
            registers: self.registers,
            stack: self.stack,
            memory: self.env.context.memory,
            overhang: request.overhang,
            shared: &self.block.shared.words,
        };
        if region.space == Space::Shared {
            if segment(region.start) == RESERVED_SEGMENT {
                access.shared = &self.block.reserved;
                self.env.context.notify(|observer| observer.reserved_access(site, &access));
                return true;
            }
            let rank = segment(region.start).checked_sub(1).unwrap_or(self.block.rank);
            if rank != self.block.rank {
                access.shared = &self.env.worker.cluster_shared[rank as usize].words;
            }
            access.start = window(Space::Shared) + SHARED_RESERVED;
            access.owner = site.block.slot + rank as usize - self.block.rank as usize;
        }
        self.env.context.notify(|observer| observer.access(site, &access));
        true
    }

    /// Reports the accesses of an operation that makes many. The nth accesses of all lanes share an event where they can.
    pub fn report_in_batches(
        &mut self,
        site: &WarpSite<'_>,
        direction: AccessDirection,
        accesses: &mut [LaneAccess],
        event: impl Fn(&mut dyn Observer, &WarpSite<'_>, &AccessEvent<'_>),
    ) {
        // Offsets have 32 bits, so one event covers only an aligned span of addresses.
        let start_of = |access: &LaneAccess| access.address >> 31 << 31;
        let event_of = |access: &LaneAccess| (access.ordinal, access.size, start_of(access));
        accesses.sort_by_key(event_of);
        for batch in accesses.chunk_by(|a, b| event_of(a) == event_of(b)) {
            let start = start_of(&batch[0]);
            let mut offsets = [(batch[0].address - start) as u32; WARP_SIZE];
            let mut site = WarpSite { lanes: 0, ..*site };
            for access in batch {
                offsets[access.lane] = (access.address - start) as u32;
                site.lanes |= 1 << access.lane;
            }
            let access = AccessEvent {
                op: &site.instr().op,
                direction,
                space: space_of(start),
                owner: site.block.slot,
                start,
                offsets: &offsets,
                size: batch[0].size,
                registers: self.registers,
                stack: self.stack,
                memory: self.env.context.memory,
                overhang: 0,
                shared: &[],
            };
            self.env.context.notify(|observer| event(observer, &site, &access));
        }
    }
}

/// One of a lane's accesses, such as its read of one texel.
pub struct LaneAccess {
    pub lane: usize,
    /// How many the lane has made before this one.
    pub ordinal: usize,
    pub address: u64,
    pub size: u32,
}
