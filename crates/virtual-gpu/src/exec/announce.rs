//! Tells observers of an access before it happens.

use super::access::{Access, Request, bank};
use super::block::Shared;
use crate::ir::Op;
use crate::memory::{RESERVED_BANK, window};
use crate::observer::{AccessEvent, Site};
use warpstep_commands::limits::SHARED_RESERVED;
use warpstep_gpu::{Space, lanes};

impl Access<'_, '_, '_, '_> {
    #[inline(always)]
    pub fn announce(&mut self, op: &Op, site: &Site<'_>) {
        if !self.announce_together(op.general(), site) {
            self.announce_each(op.general(), site);
        }
    }

    #[cold]
    fn announce_each(&mut self, op: &Op, site: &Site<'_>) {
        for lane in lanes(site.lanes) {
            match self.fault(Request::of(op), lane) {
                Some(cause) => self.env.world.tell(|observer| observer.refused(site, lane, &cause)),
                None => _ = self.announce_together(op, &Site { lanes: 1 << lane, ..*site }),
            }
        }
    }

    #[inline(always)]
    fn announce_together(&mut self, op: &Op, site: &Site<'_>) -> bool {
        let request = Request::of(op);
        let Some((region, ref offsets)) = self.locate(request, site.lanes) else { return false };
        if u64::from(offsets.iter().fold(0, |highest, &own| own.max(highest))) + u64::from(request.size) > region.length
        {
            return false;
        }
        let (mut start, mut owner, mut shared) = (region.start, site.block.slot, None::<&Shared>);
        if region.space == Space::Shared {
            if bank(start) == RESERVED_BANK {
                return true;
            }
            let rank = bank(start).checked_sub(1).unwrap_or(self.block.rank);
            let is_own = rank == self.block.rank;
            shared = Some(if is_own { &self.block.shared } else { &self.env.worker.neighbours[rank as usize] });
            (start, owner) =
                (window(Space::Shared) + SHARED_RESERVED, owner + rank as usize - self.block.rank as usize);
        }
        let (registers, memory) = (&*self.registers, self.env.world.memory);
        let is_idle = |lane: usize| {
            let Op::Store(store) = op else { return false };
            let before = lanes(site.lanes & ((1 << lane) - 1)).filter(|&other| offsets[other] == offsets[lane]).last();
            store.values.iter().zip((offsets[lane] as usize..).step_by(store.ty.size() as usize)).all(|(&value, at)| {
                let old = match (before, shared) {
                    (Some(other), _) => registers.get(value, other),
                    (_, Some(shared)) => shared.words[at / 8] >> (at % 8 * 8),
                    _ => {
                        let mut bytes = [0; 8];
                        memory.read(start + at as u64, &mut bytes[..store.ty.size() as usize]);
                        u64::from_le_bytes(bytes)
                    }
                };
                store.ty.extend(old) == store.ty.extend(registers.get(value, lane))
            })
        };
        let (direction, size, space, stack) = (request.direction, request.size, region.space, &*self.stack);
        let access = AccessEvent {
            op,
            direction,
            space,
            owner,
            start,
            offsets,
            size,
            registers,
            stack,
            memory,
            is_idle: &is_idle,
        };
        self.env.world.tell(|observer| observer.access(site, &access));
        true
    }
}
