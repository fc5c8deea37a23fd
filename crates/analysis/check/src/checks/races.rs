//! Finds data races in global and shared memory. Each access is compared with the earlier ones in the shadow memory, and
//! two conflicting accesses race unless one happens before the other.

use super::visibility::weakly_ordered_write;
use crate::access_record::{ALL_BYTES, AccessKind, AccessRecord, OrderedAccesses};
use crate::labels::Label;
use crate::launch::{LaunchState, PlainStore};
use crate::masks::{inner_repeats, lanes_at_stride};
use crate::order::block::WordId;
use crate::order::streams::Streams;
use crate::order::sync_words::{BarrierEffect, StrongAccess, SyncWords};
use crate::order::vector_clock::VectorClock;
use crate::report::FindingKind;
use crate::shadow::global::{GlobalShadow, PAGE};
use crate::shadow::overflow::{OverflowAccess, OverflowTable};
use crate::shadow::region::{AccessingLane, RegionShadow};
use crate::shadow::table::RUN;
use crate::violation::{SecondSide, ThreadAction, ThreadAtSite, Violation};
use std::hint::select_unpredictable;
use warpstep_gpu_interface::{AccessDirection, Mask, Space, WARP_SIZE, lanes};
use warpstep_interpreter::{AccessEvent, WarpSite};
use warpstep_ir::{MemoryOrder, MemoryScope, Op, Operation, Strength};

/// The earlier accesses of all launches and copies to global memory, and the order among those.
pub struct GlobalAccesses<'a> {
    pub shadow: &'a mut GlobalShadow,
    pub overflow: &'a mut OverflowTable,
    pub streams: &'a Streams,
}

#[inline(always)]
pub fn kind_of(access: &AccessEvent<'_>) -> AccessKind {
    let MemoryOrder { strength, scope, may_be_widened, .. } = access.op.memory_order();
    match (access.direction, strength) {
        _ if may_be_widened => AccessKind::AtomicRead,
        (AccessDirection::Read, Strength::Weak) => AccessKind::Read,
        (AccessDirection::Read, Strength::Volatile) => AccessKind::VolatileRead,
        (AccessDirection::Read, _) => AccessKind::AtomicRead,
        (_, Strength::Weak) => AccessKind::Write,
        (_, Strength::Volatile) => AccessKind::VolatileWrite,
        _ if scope > MemoryScope::Device && access.space == Space::Global => AccessKind::BlockAtomicWrite,
        _ if matches!(access.op, Op::Atomic(atomic) if atomic.function.operation == Operation::CompareAndSwap) => {
            AccessKind::CompareAndSwap
        }
        _ => AccessKind::AtomicWrite,
    }
}

/// Whether a strong access is a load, or an atomic that serves as one, such as an addition of 0.
fn only_reads(access: &AccessEvent<'_>, mask: Mask) -> bool {
    match access.op {
        Op::Atomic(atomic) if atomic.function.operation == Operation::CompareAndSwap => true,
        Op::Atomic(atomic) => {
            matches!(atomic.function.operation, Operation::Add | Operation::Or)
                && lanes(mask).all(|lane| access.registers.get(atomic.operands[0], lane) as u32 == 0)
        }
        _ => access.direction == AccessDirection::Read,
    }
}

/// With -G, nvcc follows some stores with a load from the same address. Whatever races with that load also races with
/// the store, and only the store can show that all threads write the same value. So the load is not checked.
fn is_read_back(store: &PlainStore, site: &WarpSite<'_>, size: u32, time: u32) -> bool {
    (store.at + 1, store.time, store.lanes, store.size) == (site.at, time, site.lanes, size)
        && site.kernel.program.code[store.at as usize].op.address() == site.instr().op.address()
}

/// Makes a lane's record from that of lane 0. A compare-and-swap of a word writes only the bytes that it would change.
/// `meant_bytes` comes from [`LaunchState::bytes_meant_by_rounded_addresses`].
#[inline(always)]
fn record_for_lane(
    record: AccessRecord,
    access: &AccessEvent<'_>,
    lane: usize,
    meant_bytes: &[u8; WARP_SIZE],
) -> AccessRecord {
    let bytes = ((1u8 << access.size.min(4)) - 1) << (access.address(lane) % 4);
    match access.op.needed_bytes(|source| access.registers.get(source, lane)) {
        None => record.for_lane(lane, bytes),
        Some(0) => {
            let read = if meant_bytes[lane] == 0 { bytes } else { meant_bytes[lane] };
            record.for_lane(lane, read).with_kind(AccessKind::AtomicRead)
        }
        Some(changed) => record.for_lane(lane, changed),
    }
}

impl LaunchState {
    /// Checks and records the access of the lanes of `mask`.
    #[inline(always)]
    pub fn check_races(
        &mut self,
        first_thread: ThreadAtSite,
        mask: Mask,
        site: &WarpSite<'_>,
        access: &AccessEvent<'_>,
        global: GlobalAccesses<'_>,
    ) {
        let order = access.op.memory_order();
        if order.is_strong() {
            self.synchronise(mask, site, access, &global);
        }
        let warp = site.index as usize;
        let block = &mut self.blocks[site.block.slot];
        let kind = kind_of(access);
        let time = block.order.time_for_access();
        let record = AccessRecord::new(first_thread.actor, time, kind, first_thread.site);
        if let Some(store) = block.warps[warp].just_stored.take()
            && kind == AccessKind::Read
            && is_read_back(&store, site, access.size, time)
        {
            return;
        }
        if self.code.idioms.is_left_out_by_a_fence != [false; _] {
            self.check_storage_fences(record, mask, site, access, global.shadow, global.streams);
        }
        if self.has_async_accesses(access) {
            self.check_against_async(record, mask, site, access, &global);
        }
        if access.space == Space::Shared {
            if access.owner != site.block.slot {
                self.note_remote_access(record, site, access);
            }
        } else {
            if order.is_non_coherent || matches!(access.op, Op::Texture(_)) {
                self.check_non_coherent_read(record, mask, access, global.shadow, &global.streams.active.actors);
            }
            if !self.unready_allocations.is_empty() {
                self.check_unready_allocations(first_thread, mask, access);
            }
        }
        let block = &mut self.blocks[site.block.slot];
        if kind == AccessKind::Write {
            block.warps[warp].just_stored = Some(PlainStore { at: site.at, time, lanes: mask, size: access.size });
        }
        if access.space == Space::Shared && block.shared.is_read_only {
            if kind == AccessKind::Read && block.shared.can_defer_read() {
                return block.shared.defer_read(record, mask, access.size, access.offsets);
            }
            let view = block.order.view(warp, &self.info, global.streams);
            block.shared.record_deferred_reads(view.ordered_accesses(), &mut self.budget);
            block.shared.is_read_only = kind == AccessKind::Read;
        }
        if kind.writes() {
            let sites = &mut block.warps[warp].last_store_sites;
            (0..WARP_SIZE)
                .for_each(|lane| sites[lane] = select_unpredictable(mask >> lane & 1 == 1, record.site, sites[lane]));
        }
        self.check_and_record_words(record, mask, site, access, global);
    }

    /// `record` is that of lane 0, without bytes.
    #[inline(always)]
    fn check_and_record_words(
        &mut self,
        record: AccessRecord,
        mask: Mask,
        site: &WarpSite<'_>,
        access: &AccessEvent<'_>,
        GlobalAccesses { shadow: global, overflow: table, streams }: GlobalAccesses<'_>,
    ) {
        let kind = record.kind();
        let meant_bytes = if kind.is_strong() && !self.code.idioms.address_roundings.is_empty() {
            self.bytes_meant_by_rounded_addresses(site, access)
        } else {
            [0; WARP_SIZE]
        };
        let owner = self.owner_of(access);
        let (order, shared) = match self.blocks.get_disjoint_mut([site.block.slot, access.owner]) {
            Ok([own, owner]) => (&own.order, &mut owner.shared),
            Err(_) => {
                let own = &mut self.blocks[site.block.slot];
                (&own.order, &mut own.shared)
            }
        };
        let view = order.view(site.index as usize, &self.info, streams);
        let ordered = view.ordered_accesses();
        let (mut shared, mut overflow) = if access.space == Space::Shared {
            let (region, overflow) = shared.region_and_overflow(ordered, &mut self.budget);
            (Some(region), overflow)
        } else {
            let finished = OrderedAccesses::below(streams.finished_below);
            let tracks_evictions = self.code.idioms.has_partial_sync;
            (None, OverflowAccess { table, budget: &mut self.budget, finished, tracks_evictions })
        };

        // Without the overflow table, a word could not keep the inner lanes of a broadcast anyway.
        let skipped =
            if kind == AccessKind::Read && !overflow.is_enabled() { inner_repeats(mask, access.offsets) } else { 0 };
        let after_skipped = if overflow.tracks_evictions { skipped << 1 } else { 0 };
        let mut rest = mask & !skipped;

        let words_per_lane_log2 = (access.size / 4).max(1).ilog2();
        let lanes_per_run = RUN >> words_per_lane_log2;
        let adjacent =
            if kind.is_strong() || access.size < 4 { 0 } else { lanes_at_stride(access.offsets, access.size) };
        for first in (0..WARP_SIZE).step_by(lanes_per_run) {
            let run = !(Mask::MAX << lanes_per_run) << first;
            if rest & !after_skipped & (adjacent | 1 << first) & run == run {
                let (region, offset) = match &mut shared {
                    Some(region) => (&mut **region, access.offsets[first].into()),
                    None => (global.page(access.address(first) / PAGE), access.address(first) % PAGE),
                };
                let first_record = record.for_lane(first, ALL_BYTES);
                if region.try_record_run(offset as usize / 4, first_record, words_per_lane_log2, ordered, &mut overflow)
                {
                    rest &= !run;
                }
            }
        }

        let may_be_weakly_ordered = kind == AccessKind::Read && self.code.idioms.has_partial_sync;
        let mut check_lane = |region: &mut RegionShadow, region_start: u64, lane: usize| {
            let address = access.address(lane);
            let first_word = (address - region_start) as usize / 4;
            let new = record_for_lane(record, access, lane, &meant_bytes);
            let mut race = None;
            for word in first_word..first_word + access.size.div_ceil(4) as usize {
                race = race.or(region.check_and_record(
                    word,
                    new,
                    AccessingLane { view: &view, lane, owner },
                    &mut overflow,
                ));
                if after_skipped >> lane & 1 == 1 {
                    region.note_skipped_reads(word, new);
                }
            }
            let action =
                ThreadAction::Access { kind, space: access.space, address, size: access.size, meant_for: None };
            let Some(old) = race else {
                if may_be_weakly_ordered
                    && let second_side @ Some(_) =
                        weakly_ordered_write(region, first_word, new, &view, WordId { owner, number: address / 4 })
                {
                    self.violations.push_back(Violation {
                        kind: FindingKind::WeakOrder,
                        thread: new.into(),
                        action,
                        second_side,
                    });
                }
                return;
            };
            let is_redundant = old.kind().writes() && access.is_redundant_store(site.lanes, lane);
            // Triton has every thread that holds an element put it in shared memory. After a reduction, their copies
            // may differ by rounding, and any of them will do.
            if self.info.is_tritons && access.space == Space::Shared && kind.writes() {
                let [first, second]: [ThreadAtSite; 2] = [old.into(), new.into()];
                if is_redundant || (old.kind().writes() && first.site == second.site) {
                    return;
                }
            }
            let finding = if is_redundant {
                FindingKind::SameValue
            } else if view.is_in_launch(old.actor()) || streams.ancestor_of(old.actor()).is_some() {
                FindingKind::Race
            } else {
                FindingKind::StreamRace
            };
            self.violations.push_back(Violation {
                kind: finding,
                thread: new.into(),
                action,
                second_side: Some(SecondSide::ConflictingAccess(old)),
            });
        };
        match shared {
            Some(region) => lanes(rest).for_each(|lane| check_lane(region, access.start, lane)),
            None => global.for_each_lane(access, rest, |_| true, check_lane),
        }
    }

    /// An 8- or 16-bit atomic rounds its address down, and loads the word there. For each lane whose address was made in
    /// that way, this returns a mask of the byte that the address first pointed to. The other lanes get 0.
    #[cold]
    fn bytes_meant_by_rounded_addresses(&mut self, site: &WarpSite<'_>, access: &AccessEvent<'_>) -> [u8; WARP_SIZE] {
        let Some(labels) = self.warp(site).address_labels(site, access) else { return [0; WARP_SIZE] };
        std::array::from_fn(|lane| match labels[lane] {
            Label::RoundedAddress(low) if u32::from(low.wrapping_sub(access.address(lane) as u8)) < access.size => {
                1 << (low % 4)
            }
            _ => 0,
        })
    }

    /// The first actor of the block whose shared memory an access reaches, or 0 for global memory.
    #[inline(always)]
    fn owner_of(&self, access: &AccessEvent<'_>) -> u64 {
        if access.space == Space::Shared { self.blocks[access.owner].order.first_actor } else { 0 }
    }

    /// Passes vector clocks on through an atomic or volatile access.
    fn synchronise(&mut self, mask: Mask, site: &WarpSite<'_>, access: &AccessEvent<'_>, global: &GlobalAccesses<'_>) {
        let (effect, acquired) = self.with_strong_access(site, access, |strong| {
            (strong.synchronise(mask), std::mem::take(&mut strong.acquired))
        });
        if access.op.memory_order().acquires {
            self.blocks[site.block.slot].order.properly_acquired.join(&acquired);
        }
        if access.space == Space::Global && global.streams.has_concurrent() {
            self.learnt.join(&acquired);
            if only_reads(access, mask) {
                self.acquire_from_streams(mask, site, access, global);
            }
        }
        match effect {
            BarrierEffect::None => {}
            BarrierEffect::ArrivedInExcess(lane) => self.add_excess_arrival(site, lane),
            BarrierEffect::Arrived => self.budget.refill(),
            BarrierEffect::CompletedGridPhase => {
                let time = self.blocks.iter_mut().map(|block| block.order.tick()).max().unwrap_or(0);
                self.blocks.iter_mut().for_each(|block| block.order.note_grid_sync(time));
            }
        }
    }

    /// Does the same in the shared memory that the driver reserves for the tiles of cooperative groups.
    pub fn synchronise_tile(&mut self, site: &WarpSite<'_>, access: &AccessEvent<'_>) {
        self.with_strong_access(site, access, |strong| strong.synchronise_tile());
        self.budget.refill();
    }

    fn with_strong_access<T>(
        &mut self,
        site: &WarpSite<'_>,
        access: &AccessEvent<'_>,
        run: impl FnOnce(&mut StrongAccess<'_>) -> T,
    ) -> T {
        let owner = self.owner_of(access);
        // The words are taken out for a moment, since they may belong to the same block as the order.
        let mut words = self.sync_words_of(access).take().unwrap_or_default();
        let order = &mut self.blocks[site.block.slot].order;
        let result = run(&mut StrongAccess {
            site,
            access,
            owner,
            idioms: &self.code.idioms,
            order,
            words: &mut words,
            acquired: VectorClock::default(),
        });
        *self.sync_words_of(access) = Some(words);
        result
    }

    fn sync_words_of(&mut self, access: &AccessEvent<'_>) -> &mut Option<Box<SyncWords>> {
        match access.space {
            Space::Shared => &mut self.blocks[access.owner].shared_sync_words,
            _ => &mut self.global_sync_words,
        }
    }
}
