//! Finds races with asynchronous operations, and the proxy fences that those lack.
//!
//! The check follows the kernel's own commits and waits. When the GPU happens to carry a copy out does not matter.

use super::races::GlobalAccesses;
use crate::access_record::{AccessKind, AccessRecord, OrderedAccesses};
use crate::launch::LaunchState;
use crate::order::block::{WordId, covers, signal_key, warpgroup_key};
use crate::order::vector_clock::VectorClock;
use crate::report::FindingKind;
use crate::shadow::global::{PAGE, pages};
use crate::shadow::in_flight::{AsyncAccess, InFlight};
use crate::shadow::overflow::OverflowAccess;
use crate::violation::{SecondSide, ThreadAction, Violation};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::rc::Rc;
use warpstep_gpu_interface::{Mask, Space, lanes};
use warpstep_interpreter::{AccessEvent, AsyncEnd, AsyncStart, Place, WarpSite};
use warpstep_ir::{AsyncGroup, AsyncWait, CopyCompletion, Op};

#[derive(Default)]
pub struct LaunchAsync {
    /// Reads are kept here only until they end, and then the shadow memory stands for them.
    in_global: InFlight,
    /// The accesses that a proxy fence for global memory has followed.
    fenced: VectorClock,
    /// The operations that will signal an mbarrier, by its block's slot and their id.
    signals: FxHashMap<(usize, u64), PendingSignal>,
    signal_count: u64,
}

#[derive(Default)]
pub struct BlockAsync {
    pub in_shared: InFlight,
    /// The accesses that a proxy fence of this block for shared memory has followed.
    fenced: VectorClock,
    /// By warp, the copies that their threads have yet to wait for.
    grouped: FxHashMap<u32, Vec<GroupedCopy>>,
    /// By warp, how many groups of products it has committed.
    product_groups: FxHashMap<u32, u64>,
}

struct AsyncOperation {
    read: Rc<AsyncAccess>,
    write: Rc<AsyncAccess>,
    global_reads: Vec<Range<u64>>,
}

struct PendingSignal {
    operations: Vec<Rc<AsyncOperation>>,
    /// What the signal releases.
    clock: VectorClock,
}

struct GroupedCopy {
    lane: usize,
    group: AsyncGroup,
    /// How many groups its thread has committed since.
    age: u32,
    operation: Rc<AsyncOperation>,
}

fn may_conflict(old: AccessKind, new: AccessKind) -> bool {
    (old.writes() || new.writes()) && !(old.is_strong() && new.is_strong())
}

fn bytes_at(place: Place, size: u32) -> Range<u64> {
    place.generic_address()..place.generic_address() + u64::from(size)
}

impl LaunchAsync {
    fn end_global_reads(&mut self, operation: &AsyncOperation) {
        operation.global_reads.iter().for_each(|bytes| self.in_global.remove(bytes.clone(), &operation.read));
    }
}

impl LaunchState {
    /// The slot of the cluster's block of this rank, which this enters.
    pub fn slot_of_rank(&mut self, site: &WarpSite<'_>, rank: u32) -> usize {
        let own_rank = site.block.slot % site.kernel.cluster_size();
        let slot = site.block.slot - own_rank + rank as usize;
        self.enter_block(site.kernel, slot, site.block.position - own_rank as u64 + u64::from(rank));
        slot
    }

    #[inline(always)]
    pub fn has_async_accesses(&self, access: &AccessEvent<'_>) -> bool {
        match access.space {
            Space::Shared => !self.blocks[access.owner].asynchronous.in_shared.is_empty(),
            _ => !self.asynchronous.in_global.is_empty(),
        }
    }

    /// Checks an ordinary access against the asynchronous ones. `record` is that of lane 0.
    #[inline(never)]
    pub fn check_against_async(
        &mut self,
        record: AccessRecord,
        mask: Mask,
        site: &WarpSite<'_>,
        access: &AccessEvent<'_>,
        global: &GlobalAccesses<'_>,
    ) {
        let view = self.blocks[site.block.slot].order.view(site.index as usize, &self.info, global.streams);
        let in_flight = match access.space {
            Space::Shared => &self.blocks[access.owner].asynchronous.in_shared,
            _ => &self.asynchronous.in_global,
        };
        for lane in lanes(mask) {
            let address = access.address(lane);
            let races =
                |old: &AsyncAccess| may_conflict(old.record.kind(), record.kind()) && !old.is_followed_by(&view, lane);
            if let Some((_, old)) = in_flight.find(address..address + u64::from(access.size), races) {
                self.violations.push_back(Violation {
                    kind: FindingKind::Race,
                    thread: record.for_lane(lane, 0).into(),
                    action: ThreadAction::access(access, lane, None),
                    second_side: Some(SecondSide::AsyncAccess(old)),
                });
            }
        }
    }

    pub fn start_async(&mut self, site: &WarpSite<'_>, start: &AsyncStart<'_>, mut global: GlobalAccesses<'_>) {
        let op = &site.instr().op;
        let thread = self.first_thread(site).lane(start.lane);
        let block = &mut self.blocks[site.block.slot];
        let time = block.order.time_for_access();
        let is_reduction = matches!(op, Op::AsyncCopy(copy) if copy.reduction.is_some());
        let is_in_group = matches!(op, Op::AsyncCopy(copy) if matches!(copy.completion, CopyCompletion::Group(_)));
        let [read, write] = [AccessKind::Read, if is_reduction { AccessKind::AtomicWrite } else { AccessKind::Write }]
            .map(|kind| AsyncAccess::new(AccessRecord::new(thread.actor, time, kind, thread.site), is_in_group));
        if let Op::MatrixProduct(_) = op {
            let group = block.asynchronous.product_groups.get(&site.index).unwrap_or(&0) + 1;
            read.signal.set(Some((warpgroup_key(block.order.first_actor, site.index), group)));
        }
        let mut global_reads = Vec::new();
        for piece in start.pieces {
            for (place, access) in [(piece.from, &read), (piece.to, &write)] {
                place
                    .into_iter()
                    .for_each(|place| self.check_async_access(site, access, place, piece.size, &mut global));
            }
            global_reads
                .extend(piece.from.filter(|from| from.space() == Space::Global).map(|from| bytes_at(from, piece.size)));
        }
        self.await_completion(site, start, Rc::new(AsyncOperation { read, write, global_reads }));
    }

    /// Files an operation under the group or the mbarrier that will tell of its end.
    fn await_completion(&mut self, site: &WarpSite<'_>, start: &AsyncStart<'_>, operation: Rc<AsyncOperation>) {
        let lane = start.lane;
        let block = &mut self.blocks[site.block.slot];
        let grouped = block.asynchronous.grouped.entry(site.index).or_default();
        let operations = match &site.instr().op {
            Op::AsyncCopy(copy) if let CopyCompletion::Group(group) = copy.completion => {
                return grouped.push(GroupedCopy { lane, group, age: 0, operation });
            }
            Op::AsyncCopy(_) => vec![operation],
            Op::ArriveAfterCopies(_) => {
                // Waiting for the mbarrier takes the place of waiting for a group, so these need not be kept for ever.
                grouped.retain(|copy| copy.age > 0 || !copy.operation.write.has_ended());
                let own = grouped.iter().filter(|copy| copy.lane == lane && copy.group == AsyncGroup::Plain);
                own.filter(|copy| !copy.operation.write.has_ended()).map(|copy| copy.operation.clone()).collect()
            }
            _ => return,
        };
        let clock = block.order.current_clock(site.index as usize, 1 << lane);
        let slot = self.slot_of_rank(site, start.keeper);
        self.asynchronous.signals.insert((slot, start.id), PendingSignal { operations, clock });
    }

    fn check_async_access(
        &mut self,
        site: &WarpSite<'_>,
        new: &Rc<AsyncAccess>,
        place: Place,
        size: u32,
        global: &mut GlobalAccesses<'_>,
    ) {
        let slot = site.block.slot;
        let owner = if let Place::Shared { rank, .. } = place { self.slot_of_rank(site, rank) } else { slot };
        let (_, lane) = new.record.split_lane();
        let kind = new.record.kind();
        let bytes = bytes_at(place, size);
        let (order, fenced, shared, in_shared) = match self.blocks.get_disjoint_mut([slot, owner]) {
            Ok([own, owner]) => {
                (&own.order, &own.asynchronous.fenced, &mut owner.shared, &mut owner.asynchronous.in_shared)
            }
            Err(_) => {
                let own = &mut self.blocks[slot];
                (&own.order, &own.asynchronous.fenced, &mut own.shared, &mut own.asynchronous.in_shared)
            }
        };
        let view = order.view(site.index as usize, &self.info, global.streams);
        let ordered = view.ordered_accesses();
        let follows = |old: AccessRecord| !may_conflict(old.kind(), kind) || view.follows(old, lane, WordId::NONE);
        let is_through_proxy = !matches!(&site.instr().op, Op::AsyncCopy(copy) if !copy.uses_async_proxy());
        let needs_fence = is_through_proxy && kind == AccessKind::Read;
        let is_fenced = |old: AccessRecord, fenced: &VectorClock| {
            !view.is_in_launch(old.actor())
                || covers(fenced, old, self.thread_bits)
                || self.code.is_async_copy(old.site)
        };
        let (race, unfenced, in_flight) = match place {
            Place::Shared { offset, .. } => {
                let range = offset as usize..(offset + size) as usize;
                if kind.writes() {
                    shared.record_deferred_reads(ordered, &mut self.budget);
                }
                let (region, mut overflow) = shared.region_and_overflow(ordered, &mut self.budget);
                let race = region.find_race(range.clone(), kind, &mut overflow, follows);
                let unfenced = needs_fence
                    .then(|| region.find_race(range.clone(), kind, &mut overflow, |old| is_fenced(old, fenced)))
                    .flatten();
                if kind == AccessKind::Write {
                    if overflow.has_lost_reads() && region.has_evicted_since(range.clone(), order.barrier_time()) {
                        overflow.note_possible_miss();
                    }
                    region.forget_overwritten(range, &mut overflow);
                }
                let located =
                    |(found, old): (usize, _)| (bytes.start + (found as u64).saturating_sub(offset.into()), old);
                (race.map(located), unfenced.map(located), in_shared)
            }
            Place::Global(_) => {
                let finished = OrderedAccesses::below(global.streams.finished_below);
                let overflow = &mut OverflowAccess {
                    table: global.overflow,
                    budget: &mut self.budget,
                    finished,
                    tracks_evictions: false,
                };
                let unfenced = pages(bytes.clone()).filter(|_| needs_fence).find_map(|(page, range)| {
                    let region =
                        global.shadow.used_page(page).filter(|region| view.is_in_launch(region.last_writer))?;
                    let (offset, old) =
                        region.find_race(range, kind, overflow, |old| is_fenced(old, &self.asynchronous.fenced))?;
                    Some((page * PAGE + offset as u64, old))
                });
                let race =
                    global.shadow.check_and_record_copy(bytes.clone(), new.record, false, ordered, overflow, follows);
                (race, unfenced, &mut self.asynchronous.in_global)
            }
        };
        let async_race = in_flight.find(bytes.clone(), |old| {
            !std::ptr::eq(old, &**new) && may_conflict(old.record.kind(), kind) && !old.is_followed_by(&view, lane)
        });
        in_flight.add(bytes, new, |old| old.is_followed_by(&view, lane));
        let (finding, address, second_side) = match (race, async_race, unfenced) {
            (Some((address, old)), ..) if global.streams.concurrent_operation(old.actor()).is_some() => {
                (FindingKind::StreamRace, address, SecondSide::ConflictingAccess(old))
            }
            (Some((address, old)), ..) => (FindingKind::Race, address, SecondSide::ConflictingAccess(old)),
            (_, Some((address, old)), _) => (FindingKind::Race, address, SecondSide::AsyncAccess(old)),
            (.., Some((address, old))) => (FindingKind::ProxyFence, address, SecondSide::ConflictingAccess(old)),
            _ => return,
        };
        let action = ThreadAction::Access { kind, space: place.space(), address, size, meant_for: None };
        self.violations.push_back(Violation {
            kind: finding,
            thread: new.record.into(),
            action,
            second_side: Some(second_side),
        });
    }

    pub fn end_async(&mut self, end: &AsyncEnd<'_>) {
        let slot = end.block.slot;
        let Some(offset) = end.copy.mbarrier() else { return };
        let Some(PendingSignal { operations, clock }) = self.asynchronous.signals.remove(&(slot, end.copy.id)) else {
            return;
        };
        let block = &mut self.blocks[slot];
        let address = Place::Shared { rank: 0, offset }.generic_address();
        let mbarrier = WordId { owner: block.order.first_actor, number: address / 4 };
        self.asynchronous.signal_count += 1;
        let number = self.asynchronous.signal_count;
        block.shared_sync_words.get_or_insert_default().signal(mbarrier, &clock, number, end.ends_phase);
        for operation in operations {
            for access in [&operation.read, &operation.write] {
                access.signal.set(access.signal.get().or(Some((signal_key(mbarrier), number))));
            }
            self.asynchronous.end_global_reads(&operation);
        }
    }

    pub fn commit_group(&mut self, site: &WarpSite<'_>, group: AsyncGroup) {
        let state = &mut self.blocks[site.block.slot].asynchronous;
        if group == AsyncGroup::Product {
            *state.product_groups.entry(site.index).or_default() += 1;
        }
        let copies = state.grouped.get_mut(&site.index).into_iter().flatten();
        copies.filter(|copy| copy.group == group && site.lanes >> copy.lane & 1 == 1).for_each(|copy| copy.age += 1);
    }

    pub fn wait_for_groups(&mut self, site: &WarpSite<'_>, wait: AsyncWait) {
        let block = &mut self.blocks[site.block.slot];
        if wait.group == AsyncGroup::Product {
            let committed = block.asynchronous.product_groups.get(&site.index).copied().unwrap_or(0);
            let mut ended = VectorClock::default();
            ended.advance(
                warpgroup_key(block.order.first_actor, site.index),
                committed.saturating_sub(wait.leaves.into()),
            );
            return block.order.acquire(site.index as usize, site.lanes, site.live, &ended);
        }
        let Some(copies) = block.asynchronous.grouped.get_mut(&site.index) else { return };
        let time = Some(block.order.time_for_access());
        copies.retain(|copy| {
            if copy.group != wait.group || site.lanes >> copy.lane & 1 == 0 || copy.age <= wait.leaves {
                return true;
            }
            let AsyncOperation { read, write, .. } = &*copy.operation;
            read.waited_at.set(read.waited_at.get().or(time));
            self.asynchronous.end_global_reads(&copy.operation);
            if !wait.is_for_reads {
                write.waited_at.set(time);
            }
            wait.is_for_reads
        });
    }

    /// A fence counts for every later operation of its block, whether or not that is ordered after the fence.
    pub fn fence_proxy(&mut self, site: &WarpSite<'_>, shared: bool, global: bool) {
        let block = &mut self.blocks[site.block.slot];
        let clock = block.order.current_clock(site.index as usize, site.lanes);
        if shared {
            block.asynchronous.fenced.join(&clock);
        }
        if global {
            self.asynchronous.fenced.join(&clock);
        }
    }

    /// Forgets the reads of global memory that an exited block never waited for.
    pub fn drop_unawaited_reads(&mut self, slot: usize) {
        let copies = std::mem::take(&mut self.blocks[slot].asynchronous.grouped).into_values().flatten();
        copies.for_each(|copy| self.asynchronous.end_global_reads(&copy.operation));
    }
}
