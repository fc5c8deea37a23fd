//! Enters a warp's access in the shadow memory, and raises an alarm for each lane that races with an earlier access.

use crate::access::{by_page, order_of};
use crate::alarm::{Alarm, Deed, Party, Rival};
use crate::global::{Global, PAGE};
use crate::kinds::Kind;
use crate::launch::{Launch, Stored};
use crate::overflow::{Overflow, Spill};
use crate::plane::RUN;
use crate::shadow::{ALL_BYTES, Record, Settled, Shadow, Use, Visitor};
use crate::streams::Streams;
use std::hint::select_unpredictable;
use warpstep_gpu_interface::{Direction, Mask, Space, WARP_SIZE, lanes};
use warpstep_virtual_gpu::ir::{Op, Operation, Order, Strength};
use warpstep_virtual_gpu::{AccessEvent, Site};

/// What is known of the accesses of all launches and copies.
pub struct Earlier<'a> {
    pub global: &'a mut Global,
    pub overflow: &'a mut Overflow,
    pub streams: &'a Streams,
}

#[inline(always)]
fn use_of(access: &AccessEvent<'_>, has_fenced: bool) -> Use {
    let Order { strength, is_for_block, may_be_widened } = order_of(access.op);
    match (access.direction, strength) {
        _ if may_be_widened => Use::AtomicRead,
        (Direction::Read, Strength::Weak) => Use::Read,
        (Direction::Read, Strength::Volatile) => Use::VolatileRead,
        (Direction::Read, _) => Use::AtomicRead,
        (_, Strength::Weak) => Use::Write,
        (_, Strength::Volatile) if !has_fenced => Use::VolatileWrite,
        _ if is_for_block && access.space == Space::Global => Use::BlockWrite,
        _ if matches!(access.op, Op::Atomic(atomic) if atomic.function.operation == Operation::CompareAndSwap) => {
            Use::CompareAndSwap
        }
        _ => Use::AtomicWrite,
    }
}

/// At -G, nvcc follows some stores with a load of the same place. Whatever races with that load races with the store,
/// which alone can tell that all threads write one value.
fn reads_back(stored: &Stored, site: &Site<'_>, size: u32, stamp: u32) -> bool {
    (stored.at + 1, stored.stamp, stored.lanes, stored.size) == (site.at, stamp, site.lanes, size)
        && site.kernel.program.code[stored.at as usize].op.address() == site.instr().op.address()
}

/// The lanes whose offset lies this far after that of the lane before.
#[inline(always)]
fn following(offsets: &[u32; WARP_SIZE], distance: u32) -> Mask {
    let mut before = [0; WARP_SIZE];
    let mut mask = 0;
    before[1..].copy_from_slice(&offsets[..WARP_SIZE - 1]);
    (0..WARP_SIZE).for_each(|lane| mask |= Mask::from(offsets[lane] == before[lane].wrapping_add(distance)) << lane);
    mask & !1
}

/// Of neighbouring lanes that read one place, the first and the last stand for all.
#[inline(always)]
pub fn without_repeats(mask: Mask, offsets: &[u32; WARP_SIZE]) -> Mask {
    let repeats = following(offsets, 0) & mask & mask << 1;
    mask & !(repeats & repeats >> 1)
}

/// A lane's record. A compare-and-swap of a word writes only the bytes that it would change.
#[inline(always)]
fn record_of_lane(record: Record, access: &AccessEvent<'_>, lane: usize) -> Record {
    let bytes = ((1u8 << access.size.min(4)) - 1) << (access.address(lane) % 4);
    match access.op.needed_bytes(|source| access.registers.get(source, lane)) {
        None => record.of_lane(lane, bytes),
        Some(0) => record.of_lane(lane, bytes).used_as(Use::AtomicRead),
        Some(changed) => record.of_lane(lane, changed),
    }
}

impl Launch {
    #[inline(always)]
    pub fn find_races(
        &mut self,
        party: Party,
        mask: Mask,
        site: &Site<'_>,
        access: &AccessEvent<'_>,
        earlier: Earlier<'_>,
    ) {
        if order_of(access.op).is_strong() {
            self.synchronise(mask, site, access);
        }
        let warp = site.index as usize;
        let block = &mut self.blocks[site.block.slot];
        let kind = use_of(access, block.order.has_fenced(warp));
        let stamp = block.order.stamp();
        let record = Record::new(party.actor, stamp, 0, kind, party.site);
        if let Some(stored) = block.warps[warp].just_stored.take()
            && kind == Use::Read
            && reads_back(&stored, site, access.size, stamp)
        {
            return;
        }
        if kind == Use::Write {
            block.warps[warp].just_stored = Some(Stored { at: site.at, stamp, lanes: mask, size: access.size });
        }
        if access.space == Space::Shared && block.shared.is_quiet {
            if kind == Use::Read && block.shared.has_room() {
                return block.shared.list(record, mask, access.size, access.offsets);
            }
            let viewer = block.order.viewer(warp, self.operation.first_actor, self.shift, earlier.streams);
            block.shared.flush(viewer.settled(), &mut self.budget);
            block.shared.is_quiet = kind == Use::Read;
        }
        if kind.writes() {
            let stores = &mut block.warps[warp].last_store;
            (0..WARP_SIZE)
                .for_each(|lane| stores[lane] = select_unpredictable(mask >> lane & 1 == 1, party.site, stores[lane]));
        }
        self.touch_words(record, mask, site, access, earlier);
    }

    /// `record` is that of lane 0, without bytes.
    #[inline(always)]
    fn touch_words(
        &mut self,
        record: Record,
        mask: Mask,
        site: &Site<'_>,
        access: &AccessEvent<'_>,
        earlier: Earlier<'_>,
    ) {
        let Earlier { global, overflow, streams } = earlier;
        let is_shared = access.space == Space::Shared;
        let owner = if is_shared { self.blocks[access.owner].order.first_actor } else { 0 };
        let (order, shared) = match self.blocks.get_disjoint_mut([site.block.slot, access.owner]) {
            Ok([own, owner]) => (&own.order, &mut owner.shared),
            Err(_) => {
                let own = &mut self.blocks[site.block.slot];
                (&own.order, &mut own.shared)
            }
        };
        let viewer = order.viewer(site.index as usize, self.operation.first_actor, self.shift, streams);
        let settled = viewer.settled();
        let (mut shared, mut spill) = if is_shared {
            let (shadow, spill) = shared.shadow_and_spill(settled, &mut self.budget);
            (Some(shadow), spill)
        } else {
            (None, Spill { overflow, budget: &mut self.budget, over: Settled::below(streams.finished_below) })
        };

        let kind = record.kind();
        let mut rest = if kind == Use::Read && !spill.is_on() { without_repeats(mask, access.offsets) } else { mask };
        let shift = (access.size / 4).max(1).ilog2();
        let adjacent = if kind.is_strong() || access.size < 4 { 0 } else { following(access.offsets, access.size) };
        for first in (0..WARP_SIZE).step_by(RUN >> shift) {
            let run = !(Mask::MAX << (RUN >> shift)) << first;
            if rest & (adjacent | 1 << first) & run == run {
                let (shadow, offset) = match &mut shared {
                    Some(shadow) => (&mut **shadow, access.offsets[first].into()),
                    None => (global.page(access.address(first) / PAGE), access.address(first) % PAGE),
                };
                if shadow.touch_run(offset as usize / 4, record.of_lane(first, ALL_BYTES), shift, settled, &mut spill) {
                    rest &= !run;
                }
            }
        }

        let mut touch = |shadow: &mut Shadow, start: u64, lane: usize| {
            let first_word = (access.address(lane) - start) as usize / 4;
            let new = record_of_lane(record, access, lane);
            let mut rival = None;
            for word in first_word..first_word + access.size.div_ceil(4) as usize {
                rival = rival.or(shadow.touch(word, new, Visitor { viewer: &viewer, lane, owner }, &mut spill));
            }
            let Some(old) = rival else { return };
            let kind = match () {
                () if old.kind().writes() && access.is_idle(site.lanes, lane) => Kind::SameValue,
                () if viewer.is_in_launch(old.actor()) => Kind::Race,
                () => Kind::StreamRace,
            };
            let noun = record.kind().noun();
            let address = access.address(lane);
            let deed = Deed::Access { noun, space: access.space, address, size: access.size, meant_for: None };
            let party = Party { actor: new.actor(), site: new.site };
            self.alarms.push_back(Alarm { kind, party, deed, rival: Some(Rival::Access(old)) });
        };
        match shared {
            Some(shadow) => lanes(rest).for_each(|lane| touch(shadow, access.start, lane)),
            None => by_page(access, rest, global, |_| true, touch),
        }
    }
}
