//! Tells observers of an access before it happens.

use super::access::{Access, Request, bank};
use crate::observer::{AccessEvent, Site};
use warpstep_agent_protocol::limits::SHARED_RESERVED;
use warpstep_gpu_interface::{Direction, Space, WARP_SIZE, lanes};
use warpstep_ir::{Op, RESERVED_BANK, window};

impl Access<'_, '_, '_, '_> {
    #[inline(always)]
    pub fn announce(&mut self, op: &Op, site: &Site<'_>) {
        if !self.announce_together(op, Request::of(op), site) {
            self.announce_each(op, site);
        }
    }

    #[cold]
    fn announce_each(&mut self, op: &Op, site: &Site<'_>) {
        for lane in lanes(site.lanes) {
            let request = self.request_of_lane(op, lane);
            match self.fault(request, lane) {
                Some(cause) => self.env.world.tell(|observer| observer.refused(site, lane, &cause)),
                None => _ = self.announce_together(op, request, &Site { lanes: 1 << lane, ..*site }),
            }
        }
    }

    #[inline(always)]
    fn announce_together(&mut self, op: &Op, request: Request, site: &Site<'_>) -> bool {
        let Some((region, ref offsets)) = self.locate(request, site.lanes) else { return false };
        if u64::from(offsets.iter().fold(0, |highest, &own| own.max(highest))) + u64::from(request.size) > region.length
        {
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
            memory: self.env.world.memory,
            overhang: request.overhang,
            shared: &self.block.shared.words,
        };
        if region.space == Space::Shared {
            if bank(region.start) == RESERVED_BANK {
                access.shared = &self.block.reserved;
                self.env.world.tell(|observer| observer.reserved_access(site, &access));
                return true;
            }
            let rank = bank(region.start).checked_sub(1).unwrap_or(self.block.rank);
            if rank != self.block.rank {
                access.shared = &self.env.worker.neighbours[rank as usize].words;
            }
            access.start = window(Space::Shared) + SHARED_RESERVED;
            access.owner = site.block.slot + rank as usize - self.block.rank as usize;
        }
        self.env.world.tell(|observer| observer.access(site, &access));
        true
    }

    /// Tells of the texels that a texture operation has read. Lanes that read alike are told of together.
    pub fn announce_texels(&mut self, site: &Site<'_>, reads: &mut [TexelRead]) {
        // Offsets have 32 bits, so one event covers only an aligned span of addresses.
        let start_of = |read: &TexelRead| read.address >> 31 << 31;
        let event_of = |read: &TexelRead| (read.turn, read.size, start_of(read));
        reads.sort_by_key(event_of);
        for together in reads.chunk_by(|a, b| event_of(a) == event_of(b)) {
            let start = start_of(&together[0]);
            let mut offsets = [(together[0].address - start) as u32; WARP_SIZE];
            let mut site = Site { lanes: 0, ..*site };
            for read in together {
                offsets[read.lane] = (read.address - start) as u32;
                site.lanes |= 1 << read.lane;
            }
            let access = AccessEvent {
                op: &site.instr().op,
                direction: Direction::Read,
                space: Space::Global,
                owner: site.block.slot,
                start,
                offsets: &offsets,
                size: together[0].size,
                registers: self.registers,
                stack: self.stack,
                memory: self.env.world.memory,
                overhang: 0,
                shared: &[],
            };
            self.env.world.tell(|observer| observer.texture_read(&site, &access));
        }
    }
}

pub struct TexelRead {
    pub lane: usize,
    /// How many texels the lane has read before this one.
    pub turn: usize,
    pub address: u64,
    pub size: u32,
}
