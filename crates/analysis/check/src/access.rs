//! Checks each access for its bounds, and hands it on to be checked for races and for unwritten bits.

use crate::Checker;
use crate::alarm::{Alarm, Deed, Party, direction_noun};
use crate::global::{Global, PAGE};
use crate::kinds::Kind;
use crate::lanes_where;
use crate::launch::Launch;
use crate::plane::RUN;
use crate::races::Earlier;
use crate::shadow::{Record, Shadow, Use};
use crate::written::Follow;
use warpstep_gpu_interface::{Direction, Extent, Mask, Space, WARP_SIZE, lanes};
use warpstep_virtual_gpu::ir::{Op, Order};
use warpstep_virtual_gpu::{AccessEvent, HalfWarp, Site};

/// The bytes of an access that lie out of bounds, but that it may not need: see [`Op::needed_bytes`]. They are a finding
/// only if their value is used.
#[derive(Default)]
pub struct Strays {
    pub lanes: Mask,
    /// For each lane, a bit for each byte.
    pub bytes: [u8; WARP_SIZE],
}

impl Strays {
    /// Whether a lane's access, which is not all in bounds, may go on. `is_inside` is asked of each byte's index.
    #[cold]
    fn admit(&mut self, access: &AccessEvent<'_>, lane: usize, is_inside: impl Fn(u32) -> bool) -> bool {
        let Some(needed) = access.op.needed_bytes(|source| access.registers.get(source, lane)) else { return false };
        let outside = (0..access.size).filter(|&byte| !is_inside(byte)).fold(0u8, |bytes, byte| bytes | 1 << byte);
        let is_admitted = outside & needed == 0 && outside.count_ones() < access.size;
        if is_admitted {
            self.lanes |= 1 << lane;
            self.bytes[lane] |= outside;
        }
        is_admitted
    }
}

#[inline(always)]
pub fn order_of(op: &Op) -> Order {
    match op {
        Op::Load(load) => load.order,
        Op::Store(store) => store.order,
        Op::Atomic(atomic) => atomic.order,
        _ => Order::default(),
    }
}

pub fn deed(access: &AccessEvent<'_>, lane: usize, meant_for: Option<Extent>) -> Deed {
    let noun = direction_noun(access.direction);
    let address = access.address(lane);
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
        let party = launch.party(site);
        let mut mask = site.lanes;
        let mut strays = Strays::default();
        for lane in lanes(if access.overhang > 0 { mask } else { 0 }) {
            strays.admit(access, lane, |byte| byte < access.size - access.overhang);
        }
        match access.space {
            Space::Shared => {
                launch.seat(
                    site.kernel,
                    access.owner,
                    site.block.position + access.owner as u64 - site.block.slot as u64,
                );
                mask &= launch.within_variables(party, site.lanes, access, &mut strays);
            }
            Space::Global if self.heap.has_pools() => {
                for lane in lanes(site.lanes) {
                    let Some((kind, region)) = self.heap.misuse_of_pool(access.address(lane), access.size) else {
                        continue;
                    };
                    let is_in_region =
                        |byte| self.heap.misuse_of_pool(access.address(lane) + u64::from(byte), 1).is_none();
                    if strays.admit(access, lane, is_in_region) {
                        continue;
                    }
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
            let earlier = Earlier { global: &mut self.global, overflow: &mut self.overflow, streams: &self.streams };
            launch.find_races(party, mask, site, access, earlier);
        }
        launch.follow_access(mask, &mut Follow { party, site, access, strays: &strays, global: &mut self.global });
    }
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
            let unwritten = &shared.shadow.defined.bytes;
            let word = half.first as usize / 4;
            let is_written =
                || if half.is_adjacent { unwritten.run(word) == [0; RUN] } else { unwritten.get(word) == 0 };
            self.variables.iter().any(is_inside) && (shared.shadow.defined.unwritten_words == 0 || is_written())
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
    fn within_variables(&mut self, party: Party, mask: Mask, access: &AccessEvent<'_>, strays: &mut Strays) -> Mask {
        // The compiler reads the last elements of an array with a whole vector.
        let size = if access.size == 16 && access.direction == Direction::Read { 1 } else { access.size };
        let room = |bytes: &std::ops::Range<u32>| (bytes.len() as u32 + 1).saturating_sub(size);
        let holder = |offset: u32| self.variables.iter().find(|bytes| offset.wrapping_sub(bytes.start) < room(bytes));
        if let Some((start, room)) = holder(access.offsets[0]).map(|bytes| (bytes.start, room(bytes)))
            && access.offsets.iter().fold(true, |all, offset| all & (offset.wrapping_sub(start) < room))
        {
            return mask;
        }
        let outside = lanes_where(mask, |&lane| {
            let offset = access.offsets[lane];
            let is_inside = |byte| self.variables.iter().any(|bytes| bytes.contains(&(offset + byte)));
            holder(offset).is_none() && !strays.admit(access, lane, is_inside)
        });
        let alarm = |lane| Alarm {
            kind: Kind::OutOfBounds,
            party: party.lane(lane),
            deed: deed(access, lane, None),
            rival: None,
        };
        self.alarms.extend(lanes(outside).map(alarm));
        mask & !outside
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
        let page = access.address(mask.trailing_zeros() as usize) / PAGE;
        let mut on_page = 0;
        let shadow = global.page(page);
        let start = (page * PAGE).wrapping_sub(access.start) as u32;
        (0..WARP_SIZE)
            .for_each(|lane| on_page |= Mask::from(access.offsets[lane].wrapping_sub(start) < PAGE as u32) << lane);
        if wanted(shadow) {
            lanes(mask & on_page).for_each(|lane| each(shadow, page * PAGE, lane));
        }
        mask &= !on_page;
    }
}
