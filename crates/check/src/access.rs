//! Checks each access for its bounds, for races, and for unwritten bytes.

use crate::Checker;
use crate::alarm::{Alarm, Deed, Party, Rival, direction_noun};
use crate::global::{Global, PAGE};
use crate::kinds::Kind;
use crate::lanes_where;
use crate::launch::{Launch, Stored};
use crate::shadow::{ALL_BYTES, RUN, Record, Shadow, Use, words_of};
use crate::streams::Streams;
use std::hint::select_unpredictable;
use warpstep_gpu::{Direction, Extent, Mask, Space, WARP_SIZE, lanes};
use warpstep_virtual_gpu::ir::{Op, Operation, Order, Strength};
use warpstep_virtual_gpu::{AccessEvent, HalfWarp, Site};

#[inline(always)]
fn order_of(op: &Op) -> Order {
    match op {
        Op::Load(load) => load.order,
        Op::Store(store) => store.order,
        Op::Atomic(atomic) => atomic.order,
        _ => Order::default(),
    }
}

#[inline(always)]
fn use_of(op: &Op, space: Space, has_fenced: bool) -> Use {
    let Order { strength, is_for_block } = order_of(op);
    match (op, strength) {
        (Op::Load(_), Strength::Weak) => Use::Read,
        (Op::Load(_), Strength::Volatile) => Use::VolatileRead,
        (Op::Load(_), _) => Use::AtomicRead,
        (_, Strength::Weak) => Use::Write,
        (_, Strength::Volatile) if !has_fenced => Use::VolatileWrite,
        _ if is_for_block && space == Space::Global => Use::BlockWrite,
        (Op::Atomic(atomic), _) if atomic.function.operation == Operation::CompareAndSwap => Use::CompareAndSwap,
        _ => Use::AtomicWrite,
    }
}

/// At -G, nvcc follows some stores with a load of the same place. Whatever races with that load races with the store,
/// which alone can tell that all threads write one value.
fn reads_back(stored: &Stored, site: &Site<'_>, size: u32, stamp: u32) -> bool {
    (stored.at + 1, stored.stamp, stored.lanes, stored.size) == (site.at, stamp, site.lanes, size)
        && site.kernel.program.code[stored.at as usize].op.address() == site.instr().op.address()
}

pub fn deed(access: &AccessEvent<'_>, lane: usize, meant_for: Option<Extent>) -> Deed {
    let (noun, address) = (direction_noun(access.direction), access.address(lane));
    Deed::Access { noun, space: access.space, address, size: access.size, meant_for: meant_for.map(Box::new) }
}

impl Checker {
    #[inline(always)]
    pub(crate) fn check_access(&mut self, site: &Site<'_>, access: &AccessEvent<'_>) {
        let Some(launch) = &mut self.launch else { return };
        if !launch.is_checked {
            for lane in
                lanes(if access.space == Space::Global && access.direction != Direction::Read { site.lanes } else { 0 })
            {
                self.global.set_written(access.address(lane)..access.address(lane) + u64::from(access.size), true);
            }
            return;
        }
        launch.seat(site.kernel, site.block.slot, site.block.position);
        let (party, mut mask) = (launch.party(site), site.lanes);
        match access.space {
            Space::Shared => {
                launch.seat(
                    site.kernel,
                    access.owner,
                    site.block.position + access.owner as u64 - site.block.slot as u64,
                );
                mask &= launch.within_variables(party, site.lanes, access);
            }
            Space::Global if self.heap.has_pools() => {
                for lane in lanes(site.lanes) {
                    let Some((kind, region)) = self.heap.misuse_of_pool(access.address(lane), access.size) else {
                        continue;
                    };
                    launch.alarms.push_back(Alarm {
                        kind,
                        party: party.lane(lane),
                        deed: deed(access, lane, Some(region)),
                        rival: None,
                    });
                    mask &= !(1 << lane);
                }
            }
            _ => {}
        }
        if matches!(access.space, Space::Shared | Space::Global) && launch.finds_races {
            launch.find_races(party, mask, site, access, &mut self.global, &self.streams);
        }
        launch.follow_access(party, mask, site, access, &mut self.global);
    }
}

/// The lanes whose offset lies this far after that of the lane before.
#[inline(always)]
fn following(offsets: &[u32; WARP_SIZE], distance: u32) -> Mask {
    let (mut before, mut mask) = ([0; WARP_SIZE], 0);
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

impl Launch {
    /// See [`warpstep_virtual_gpu::Observer::passes_shared_read`].
    #[inline(always)]
    pub fn passes_shared_read(&mut self, site: &Site<'_>, halves: [HalfWarp; 2]) -> bool {
        let Some(block) = self.blocks.get_mut(site.block.slot).filter(|block| block.position == site.block.position)
        else {
            return !self.is_checked;
        };
        let shared = &block.shared;
        let is_sound = |half: &HalfWarp| {
            let is_inside =
                |bytes: &std::ops::Range<u32>| bytes.contains(&half.first) && half.size() <= bytes.end - half.first;
            let (unwritten, word) = (&shared.shadow.unwritten, half.first as usize / 4);
            let is_written =
                || if half.is_adjacent { unwritten.run(word) == [0; RUN] } else { unwritten.get(word) == 0 };
            self.variables.iter().any(is_inside) && (shared.shadow.unwritten_words == 0 || is_written())
        };
        if !(shared.is_quiet
            && shared.has_room()
            && block.warps[site.index as usize].labels.is_empty()
            && is_sound(&halves[0])
            && is_sound(&halves[1]))
        {
            return false;
        }
        let actor = block.order.first_actor + u64::from(site.index) * WARP_SIZE as u64;
        block.shared.list_halves(
            Record::new(actor, block.order.stamp(), 0, Use::Read, self.sites.borrow_mut().id(site)),
            halves,
        );
        true
    }

    /// The lanes whose access lies within one shared variable.
    #[inline(always)]
    fn within_variables(&mut self, party: Party, mask: Mask, access: &AccessEvent<'_>) -> Mask {
        // The compiler reads the last elements of an array with a whole vector.
        let size = if access.size == 16 && access.direction == Direction::Read { 1 } else { access.size };
        let room = |bytes: &std::ops::Range<u32>| (bytes.len() as u32 + 1).saturating_sub(size);
        let holder = |offset: u32| self.variables.iter().find(|bytes| offset.wrapping_sub(bytes.start) < room(bytes));
        if let Some((start, room)) = holder(access.offsets[0]).map(|bytes| (bytes.start, room(bytes)))
            && access.offsets.iter().fold(true, |all, offset| all & (offset.wrapping_sub(start) < room))
        {
            return mask;
        }
        let outside = lanes_where(mask, |&lane| holder(access.offsets[lane]).is_none());
        let alarm = |lane| Alarm {
            kind: Kind::OutOfBounds,
            party: party.lane(lane),
            deed: deed(access, lane, None),
            rival: None,
        };
        self.alarms.extend(lanes(outside).map(alarm));
        mask & !outside
    }

    #[inline(always)]
    fn find_races(
        &mut self,
        party: Party,
        mask: Mask,
        site: &Site<'_>,
        access: &AccessEvent<'_>,
        global: &mut Global,
        streams: &Streams,
    ) {
        let (slot, warp, is_shared) = (site.block.slot, site.index as usize, access.space == Space::Shared);
        if order_of(access.op).is_strong() {
            self.synchronise(mask, site, access);
        }
        let block = &mut self.blocks[slot];
        let kind = use_of(access.op, access.space, block.order.has_fenced(warp));
        let record = Record::new(party.actor, block.order.stamp(), 0, kind, party.site);
        if let Some(stored) = block.warps[warp].just_stored.take()
            && kind == Use::Read
            && reads_back(&stored, site, access.size, block.order.stamp())
        {
            return;
        }
        if kind == Use::Write {
            block.warps[warp].just_stored =
                Some(Stored { at: site.at, stamp: block.order.stamp(), lanes: mask, size: access.size });
        }
        let settled = block.order.viewer(warp, self.operation.first_actor, self.shift, streams).settled();
        if is_shared && block.shared.is_quiet {
            if kind == Use::Read && block.shared.has_room() {
                return block.shared.list(record, mask, access.size, access.offsets);
            }
            block.shared.flush(settled);
            block.shared.is_quiet = kind == Use::Read;
        }
        if kind.writes() {
            let stores = &mut block.warps[warp].last_store;
            (0..WARP_SIZE)
                .for_each(|lane| stores[lane] = select_unpredictable(mask >> lane & 1 == 1, party.site, stores[lane]));
        }
        let (order, shared) = match self.blocks.get_disjoint_mut([slot, access.owner]) {
            Ok([own, owner]) => (&own.order, &mut owner.shared),
            Err(_) => {
                let own = &mut self.blocks[slot];
                (&own.order, &mut own.shared)
            }
        };
        let mut mask = if kind == Use::Read { without_repeats(mask, access.offsets) } else { mask };
        let shift = (access.size / 4).max(1).ilog2();
        let adjacent = if kind.is_strong() || access.size < 4 { 0 } else { following(access.offsets, access.size) };
        for first in (0..WARP_SIZE).step_by(RUN >> shift) {
            let (run, record) = (!(Mask::MAX << (RUN >> shift)) << first, record.of_lane(first, ALL_BYTES));
            if mask & (adjacent | 1 << first) & run == run {
                let (shadow, offset) = match is_shared {
                    true => (&mut shared.shadow, access.offsets[first].into()),
                    false => (global.page(access.address(first) / PAGE), access.address(first) % PAGE),
                };
                mask &= !if shadow.touch_run(offset as usize / 4, record, shift, settled) { run } else { 0 };
            }
        }
        let viewer = order.viewer(warp, self.operation.first_actor, self.shift, streams);
        let mut touch = |shadow: &mut Shadow, start: u64, lane: usize| {
            let offset = (access.address(lane) - start) as usize;
            let bytes = ((1u8 << access.size.min(4)) - 1) << (offset % 4);
            let mut rival = None;
            for word in offset / 4..offset / 4 + access.size.div_ceil(4) as usize {
                rival = rival.or(shadow.touch(word, record.of_lane(lane, bytes), lane, &viewer, is_shared));
            }
            if let Some(old) = rival {
                let kind = match () {
                    () if old.kind().writes() && (access.is_idle)(lane) => Kind::SameValue,
                    () if viewer.is_in_launch(old.actor()) => Kind::Race,
                    () => Kind::StreamRace,
                };
                let (noun, address) = (record.kind().noun(), access.address(lane));
                let deed = Deed::Access { noun, space: access.space, address, size: access.size, meant_for: None };
                self.alarms.push_back(Alarm { kind, party: party.lane(lane), deed, rival: Some(Rival::Access(old)) });
            }
        };
        if is_shared {
            return lanes(mask).for_each(|lane| touch(&mut shared.shadow, access.start, lane));
        }
        by_page(access, mask, global, |_| true, touch);
    }

    /// Passes on, through a strong access, what fences have made ready.
    fn synchronise(&mut self, mask: Mask, site: &Site<'_>, access: &AccessEvent<'_>) {
        let (warp, Order { strength, is_for_block }) = (site.index as usize, order_of(access.op));
        let owner = if access.space == Space::Shared { self.blocks[access.owner].order.first_actor } else { 0 };
        let order = &mut self.blocks[site.block.slot].order;
        if strength == Strength::Release && access.direction != Direction::Read {
            order.fence(warp, is_for_block && access.space == Space::Global);
        }
        let listens = access.direction != Direction::Write && !self.channels.is_empty();
        let publishes = access.direction != Direction::Read && order.has_fenced(warp);
        let mut last = None;
        for address in lanes(if listens || publishes { mask } else { 0 }).map(|lane| access.address(lane)) {
            for (word, _) in
                words_of(address as usize..address as usize + access.size as usize).filter(|_| last != Some(address))
            {
                if listens {
                    order.listen(warp, word as u64, owner, &self.channels);
                }
                if publishes {
                    order.publish(warp, word as u64, owner, &mut self.channels);
                }
            }
            last = Some(address);
        }
    }
}

/// Calls `each` with a lane's page and its address, for the pages that are `wanted`.
#[inline(always)]
pub fn by_page(
    access: &AccessEvent<'_>,
    mut mask: Mask,
    global: &mut Global,
    wanted: impl Fn(&Shadow) -> bool,
    mut each: impl FnMut(&mut Shadow, u64, usize),
) {
    while mask != 0 {
        let (page, mut on_page) = (access.address(mask.trailing_zeros() as usize) / PAGE, 0);
        let (shadow, start) = (global.page(page), (page * PAGE).wrapping_sub(access.start) as u32);
        (0..WARP_SIZE)
            .for_each(|lane| on_page |= Mask::from(access.offsets[lane].wrapping_sub(start) < PAGE as u32) << lane);
        if wanted(shadow) {
            lanes(mask & on_page).for_each(|lane| each(shadow, page * PAGE, lane));
        }
        mask &= !on_page;
    }
}
