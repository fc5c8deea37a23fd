//! What happens before what among the threads of a launch, by the CUDA memory model.
//!
//! Each block has a time, which advances whenever any of its threads synchronises. A thread's vector clock says which
//! accesses of other threads happen before its own. To save memory the clock is kept in three parts: one for the
//! block, one for the warp, and one for the lane. When a warp or a block synchronises, the smaller parts are merged
//! into the larger.
//!
//! An *actor* is a thread's number among all threads of the process.

use super::streams::{LaunchInfo, Streams};
use super::vector_clock::VectorClock;
use crate::access_record::{AccessKind, AccessRecord, MAX_TIME, OrderedAccesses};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use warpstep_gpu_interface::{Mask, WARP_SIZE, lanes};
use warpstep_ir::MemoryScope;

/// The scopes that have clocks of their own, from the widest. The host is not an actor, so the system is one device.
pub const SCOPES: [MemoryScope; 3] = [MemoryScope::Device, MemoryScope::Cluster, MemoryScope::Block];

/// The index of a scope in [`SCOPES`].
pub fn level(scope: MemoryScope) -> usize {
    (scope as usize).saturating_sub(1)
}

/// The accesses that a lane's last fence has ordered before its later atomic and volatile writes.
#[derive(Default, Clone)]
struct LaneFence {
    clock: VectorClock,
    /// The lane's own accesses before this time are included too.
    time: u32,
}

#[derive(Default, Clone)]
struct LaneOrder {
    clock: VectorClock,
    /// The last fence of each scope.
    fences: [LaneFence; 3],
}

#[derive(Default)]
struct WarpOrder {
    clock: VectorClock,
    /// For each scope, the accesses that a strong write by any lane of the warp releases.
    fenced: [VectorClock; 3],
    has_fenced: bool,
    /// The time at which the whole warp last synchronised.
    sync_time: u32,
    /// The time of each lane's last `__syncwarp`. Shuffles and votes give no order in the memory model.
    barrier_times: [u32; WARP_SIZE],
    /// The time at which each pair of lanes last synchronised. It is absent until a part of the warp does so.
    pair_sync_times: Option<Box<[[u32; WARP_SIZE]; WARP_SIZE]>>,
    /// What single lanes have acquired or fenced since the whole warp synchronised.
    lanes: Option<Box<[LaneOrder; WARP_SIZE]>>,
}

pub struct BlockOrder {
    pub first_actor: u64,
    time: u32,
    /// Whether any access has the current time. If none has, the time need not advance.
    is_time_used: bool,
    /// The time of the last barrier of the whole block.
    sync_time: u32,
    /// In every block, the accesses before this time precede the last barrier of the whole grid.
    grid_sync_time: u32,
    clock: VectorClock,
    /// For each scope, the accesses that a strong write by any thread of the block releases.
    fenced: [VectorClock; 3],
    /// Until a thread runs a fence of a narrower scope than the device, all scopes hold the same clocks.
    has_narrow_fence: bool,
    /// The accesses that some thread of the block follows by an acquire or a fence, and not just by reading a flag.
    pub properly_acquired: VectorClock,
    /// The joined clocks of the arrivals at each barrier that only some warps use.
    barriers: FxHashMap<u64, VectorClock>,
    warps: Vec<WarpOrder>,
}

/// Answers whether an earlier access happens before the current access of one warp.
pub struct WarpView<'a> {
    /// The actor of the warp's lane 0.
    first_actor: u64,
    thread_bits: u32,
    launch: &'a LaunchInfo,
    block: &'a BlockOrder,
    warp: &'a WarpOrder,
    streams: &'a Streams,
}

/// How an order falls short of the memory model, although today's hardware keeps it.
#[derive(Clone, Copy)]
pub enum WeakOrder {
    NoAcquire,
    NoWarpBarrier,
}

/// A word of memory. `owner` is the first actor of the block that has it, or 0 for global memory.
#[derive(Clone, Copy, Hash)]
pub struct WordId {
    pub owner: u64,
    /// Its address, divided by four.
    pub number: u64,
}

impl WordId {
    /// For a question about an access that cannot have set a flag.
    pub const NONE: WordId = WordId { owner: 0, number: 0 };
}

// These are the keys of the vector clocks. The keys of one block are adjacent, so that the trees share more nodes.

fn lane_key(actor: u64) -> u64 {
    actor << 2
}

fn warp_key(actor: u64) -> u64 {
    actor >> 5 << 7 | 1
}

fn block_key(first_actor: u64) -> u64 {
    first_actor << 2 | 2
}

fn keys_of(actor: u64, thread_bits: u32) -> [u64; 3] {
    [block_key(actor >> thread_bits << thread_bits), warp_key(actor), lane_key(actor)]
}

/// Whether a clock has an access of a launch with these `thread_bits`.
pub fn covers(clock: &VectorClock, record: AccessRecord, thread_bits: u32) -> bool {
    keys_of(record.actor(), thread_bits).into_iter().any(|key| u64::from(record.time()) < clock.get(key))
}

/// The time of this key counts the asynchronous operations that have signalled an mbarrier.
pub fn signal_key(mbarrier: WordId) -> u64 {
    sync_word_key(WordId { number: !mbarrier.number, ..mbarrier })
}

/// The time of this key counts the groups of products that have ended, in the warpgroup of an actor.
pub fn warpgroup_key(first_actor_of_block: u64, warp: u32) -> u64 {
    (first_actor_of_block + u64::from(warp / warpstep_ir::WARPGROUP_WARPS)) << 2 | 3
}

/// A thread whose clock has this key has synchronised through the word.
pub fn sync_word_key(word: WordId) -> u64 {
    FxBuildHasher.hash_one(word) | 1 << 63
}

/// Adds the accesses that some lanes of a warp have made before a time, which may differ for each.
fn add_own_accesses(to: &mut VectorClock, warp_actor: u64, mask: Mask, time: impl Fn(usize) -> u32) {
    if mask == Mask::MAX && (1..WARP_SIZE).all(|lane| time(lane) == time(0)) {
        to.advance(warp_key(warp_actor), time(0).into());
    } else {
        lanes(mask).for_each(|lane| to.advance(lane_key(warp_actor + lane as u64), time(lane).into()));
    }
}

impl WarpOrder {
    fn lanes_mut(&mut self) -> &mut [LaneOrder; WARP_SIZE] {
        self.lanes.get_or_insert_default()
    }

    /// The joined clocks of some lanes, without the warp's part.
    fn clock_of(&self, mask: Mask) -> VectorClock {
        let Some(lane_orders) = &self.lanes else { return VectorClock::default() };
        VectorClock::join_all(lanes(mask).map(|lane| &lane_orders[lane].clock))
    }

    /// What a strong write by some lanes releases, without the warp's part.
    fn fenced_clock_of(&self, warp_actor: u64, mask: Mask, scope: MemoryScope) -> VectorClock {
        let Some(lane_orders) = self.lanes.as_ref().filter(|_| self.has_fenced) else { return VectorClock::default() };
        let fence = |lane: usize| &lane_orders[lane].fences[level(scope)];
        let mut fenced = VectorClock::join_all(lanes(mask).map(|lane| &fence(lane).clock));
        add_own_accesses(&mut fenced, warp_actor, mask, |lane| fence(lane).time);
        fenced
    }

    /// The accesses of their own warp that some lanes follow because a part of the warp has synchronised.
    fn partial_sync_clock_of(&self, warp_actor: u64, mask: Mask) -> VectorClock {
        let mut clock = VectorClock::default();
        if let Some(pair_sync_times) = &self.pair_sync_times {
            let latest = |other: usize| {
                lanes(mask).map(|lane| pair_sync_times[lane][other]).max().filter(|&time| time > self.sync_time)
            };
            add_own_accesses(&mut clock, warp_actor, Mask::MAX, |other| latest(other).unwrap_or(0));
        }
        clock
    }

    /// Merges the clocks of single lanes into those of the warp.
    fn merge_lanes(&mut self, warp_actor: u64) {
        if self.lanes.is_some() {
            self.clock.join(&self.clock_of(Mask::MAX));
            for scope in SCOPES {
                let fenced = self.fenced_clock_of(warp_actor, Mask::MAX, scope);
                self.fenced[level(scope)].join(&fenced);
            }
            self.lanes = None;
        }
    }
}

impl BlockOrder {
    /// `clock` is empty, unless the launch follows only a part of another.
    pub fn new(first_actor: u64, warps: usize, clock: VectorClock) -> BlockOrder {
        BlockOrder {
            first_actor,
            time: 1,
            is_time_used: false,
            sync_time: 0,
            grid_sync_time: 0,
            properly_acquired: clock.clone(),
            clock,
            fenced: Default::default(),
            has_narrow_fence: false,
            barriers: FxHashMap::default(),
            warps: std::iter::repeat_with(WarpOrder::default).take(warps).collect(),
        }
    }

    #[inline(always)]
    fn warp_actor(&self, warp: usize) -> u64 {
        self.first_actor + (warp * WARP_SIZE) as u64
    }

    #[inline(always)]
    pub fn time_for_access(&mut self) -> u32 {
        self.is_time_used = true;
        self.time.min(MAX_TIME)
    }

    /// The time of the last barrier of the whole block.
    pub fn barrier_time(&self) -> u32 {
        self.sync_time
    }

    /// Whether the time has outgrown an access record. From then on, all accesses of the block count as ordered.
    pub fn is_out_of_time(&self) -> bool {
        self.time > MAX_TIME
    }

    /// Returns a time that is later than that of every access so far.
    pub fn tick(&mut self) -> u32 {
        self.time = (self.time + u32::from(std::mem::take(&mut self.is_time_used))).min(MAX_TIME + 1);
        self.time
    }

    /// Synchronises lanes of a warp. `members` includes the lanes that have exited or were never launched.
    pub fn sync_lanes(&mut self, warp: usize, members: Mask) {
        let time = self.tick();
        let warp_actor = self.warp_actor(warp);
        let warp = &mut self.warps[warp];
        if members == Mask::MAX {
            warp.sync_time = time;
            return warp.merge_lanes(warp_actor);
        }
        if warp.lanes.is_some() {
            let clock = warp.clock_of(members);
            let fences =
                SCOPES.map(|scope| LaneFence { clock: warp.fenced_clock_of(warp_actor, members, scope), time: 0 });
            let pooled = LaneOrder { clock, fences };
            lanes(members).for_each(|lane| warp.lanes_mut()[lane] = pooled.clone());
        }
        let pair_sync_times = warp.pair_sync_times.get_or_insert_with(|| Box::new([[0; WARP_SIZE]; WARP_SIZE]));
        let mut all =
            std::array::from_fn(|lane| lanes(members).map(|member| pair_sync_times[member][lane]).max().unwrap_or(0));
        lanes(members).for_each(|lane| all[lane] = time);
        lanes(members).for_each(|lane| pair_sync_times[lane] = all);
    }

    /// Notes that the last synchronisation of these lanes was a true barrier.
    pub fn note_warp_barrier(&mut self, warp: usize, members: Mask) {
        lanes(members).for_each(|lane| self.warps[warp].barrier_times[lane] = self.time);
    }

    pub fn sync_block(&mut self) {
        self.sync_time = self.tick();
        for (warp, warp_actor) in self.warps.iter_mut().zip((self.first_actor..).step_by(WARP_SIZE)) {
            warp.merge_lanes(warp_actor);
            warp.pair_sync_times = None;
            self.clock.join(&std::mem::take(&mut warp.clock));
            self.fenced.iter_mut().zip(std::mem::take(&mut warp.fenced)).for_each(|(all, own)| all.join(&own));
        }
    }

    /// The accesses that happen before the next instruction of every lane of the warp.
    fn common_clock(&self, warp: usize) -> VectorClock {
        let mut clock = self.clock.clone();
        clock.join(&self.warps[warp].clock);
        clock.advance(block_key(self.first_actor), self.sync_time.into());
        clock.advance(warp_key(self.warp_actor(warp)), self.warps[warp].sync_time.into());
        clock
    }

    /// The accesses that happen before the next instruction of any of these lanes.
    pub fn current_clock(&mut self, warp: usize, mask: Mask) -> VectorClock {
        let time = self.tick();
        let mut clock = self.common_clock(warp);
        clock.join(&self.warps[warp].clock_of(mask));
        if mask != Mask::MAX {
            clock.join(&self.warps[warp].partial_sync_clock_of(self.warp_actor(warp), mask));
        }
        add_own_accesses(&mut clock, self.warp_actor(warp), mask, |_| time);
        clock
    }

    /// Joins a released clock into those of some lanes. `live` has the lanes of the warp that have not exited.
    pub fn acquire(&mut self, warp: usize, mask: Mask, live: Mask, released: &VectorClock) {
        let warp = &mut self.warps[warp];
        if mask == live {
            warp.clock.join(released);
        } else if !released.is_empty() {
            // Neighbouring lanes mostly have the same clock, and can then share one result.
            let mut before = VectorClock::default();
            let mut after = released.clone();
            for lane in lanes(mask) {
                let own = &mut warp.lanes_mut()[lane].clock;
                if !own.ptr_eq(&before) {
                    before = own.clone();
                    after = VectorClock::join_all([&before, released]);
                }
                *own = after.clone();
            }
        }
    }

    /// Notes an arrival at a barrier that waits for a given number of threads.
    pub fn arrive(&mut self, warp: usize, mask: Mask, barrier: u64) {
        let clock = self.current_clock(warp, mask);
        self.barriers.entry(barrier).or_default().join(&clock);
    }

    /// Lets warps leave such a barrier. `warps` has a bit for each.
    pub fn release_warps(&mut self, warps: u32, barrier: u64) {
        let Some(arrived) = self.barriers.get(&barrier) else { return };
        lanes(warps).for_each(|warp| self.warps[warp].clock.join(arrived));
    }

    pub fn fence(&mut self, warp: usize, mask: Mask, scope: MemoryScope) {
        let time = self.tick();
        let common = self.common_clock(warp);
        let warp_actor = self.warp_actor(warp);
        self.has_narrow_fence |= level(scope) > 0;
        let warp = &mut self.warps[warp];
        warp.has_fenced = true;
        for lane in lanes(mask) {
            let clock = VectorClock::join_all([
                &common,
                &warp.clock_of(1 << lane),
                &warp.partial_sync_clock_of(warp_actor, 1 << lane),
            ]);
            // A fence is one for the narrower scopes too.
            warp.lanes_mut()[lane].fences[level(scope)..].fill(LaneFence { clock, time });
        }
    }

    #[inline(always)]
    pub fn has_fenced(&self, warp: usize) -> bool {
        self.warps[warp].has_fenced || !self.fenced[level(MemoryScope::Block)].is_empty()
    }

    /// The clock that a strong write by these lanes releases to the threads of a scope. A thread acquires the clocks of
    /// all the scopes that it shares with them.
    pub fn released_by(&self, warp: usize, mask: Mask, scope: MemoryScope) -> VectorClock {
        if level(scope) > 0 && !self.has_narrow_fence {
            return VectorClock::default();
        }
        let own = self.warps[warp].fenced_clock_of(self.warp_actor(warp), mask, scope);
        VectorClock::join_all([&self.fenced[level(scope)], &self.warps[warp].fenced[level(scope)], &own])
    }

    /// Moves the time forward to one that all blocks agree on, when a barrier of the whole grid completes.
    pub fn note_grid_sync(&mut self, time: u32) {
        self.time = time;
        self.grid_sync_time = time;
    }

    #[inline(always)]
    pub fn view<'a>(&'a self, warp: usize, launch: &'a LaunchInfo, streams: &'a Streams) -> WarpView<'a> {
        let first_actor = self.warp_actor(warp);
        WarpView { first_actor, thread_bits: launch.thread_bits, launch, block: self, warp: &self.warps[warp], streams }
    }
}

impl WarpView<'_> {
    #[inline(always)]
    pub fn is_in_block(&self, actor: u64) -> bool {
        (actor ^ self.first_actor) >> self.thread_bits == 0
    }

    #[inline(always)]
    pub fn is_in_launch(&self, actor: u64) -> bool {
        self.streams.active.actors.contains(&actor)
    }

    #[inline(always)]
    pub fn has_fenced(&self) -> bool {
        self.warp.has_fenced || !self.block.fenced[level(MemoryScope::Block)].is_empty()
    }

    /// Whether the scopes of two strong accesses, of which one is narrower than the device, each hold the other's thread.
    #[cold]
    pub fn are_in_scope(&self, old: AccessRecord, new: AccessRecord) -> bool {
        let cluster_of = |record: AccessRecord| {
            ((record.actor() - self.streams.active.actors.start) >> self.thread_bits)
                / self.launch.kernel.cluster_size() as u64
        };
        let reaches_cluster = |record: AccessRecord| self.launch.code.scope_at(record.site) <= MemoryScope::Cluster;
        self.is_in_block(old.actor())
            || (self.is_in_launch(old.actor())
                && cluster_of(old) == cluster_of(new)
                && [old, new].into_iter().all(reaches_cluster))
    }

    /// Given a write of this launch that a lane's read follows, tells whether the memory model guarantees that too.
    pub fn weak_order(&self, write: AccessRecord, lane: usize, word: WordId) -> Option<WeakOrder> {
        let other = write.actor().wrapping_sub(self.first_actor) as usize;
        if !self.is_in_block(write.actor()) {
            let is_acquired = word.owner != 0 || covers(&self.block.properly_acquired, write, self.thread_bits);
            return (!is_acquired).then_some(WeakOrder::NoAcquire);
        }
        let is_by_shuffle = other < WARP_SIZE
            && other != lane
            && write.time() >= self.block.sync_time.max(self.warp.barrier_times[lane])
            && !self.clock_covers(write, self.thread_bits, lane, word);
        is_by_shuffle.then_some(WeakOrder::NoWarpBarrier)
    }

    /// Whether a lane follows an access of its own block, but only by a barrier of the whole block.
    pub fn follows_only_by_barrier(&self, record: AccessRecord, lane: usize, word: WordId) -> bool {
        let other = record.actor().wrapping_sub(self.first_actor) as usize;
        let follows_in_warp = other == lane || (other < WARP_SIZE && record.time() < self.warp.barrier_times[lane]);
        record.time() < self.block.sync_time
            && !follows_in_warp
            && !self.clock_covers(record, self.thread_bits, lane, word)
    }

    #[inline(always)]
    pub fn ordered_accesses(&self) -> OrderedAccesses {
        OrderedAccesses {
            actors_below: self.streams.active.ordered_below,
            block_actor: self.first_actor,
            thread_bits: self.thread_bits,
            barrier_time: self.block.sync_time,
        }
    }

    /// Whether an earlier access to a word happens before the current access of a lane.
    #[inline(always)]
    pub fn follows(&self, record: AccessRecord, lane: usize, word: WordId) -> bool {
        let actor = record.actor();
        let time = record.time();
        if !self.is_in_launch(actor) {
            return actor < self.streams.active.ordered_below || self.follows_other_launch(record, lane, word);
        }
        if self.is_in_block(actor) && time < self.block.sync_time {
            return true;
        }
        let other = actor.wrapping_sub(self.first_actor) as usize;
        if other < WARP_SIZE
            && (other == lane
                || time < self.warp.sync_time
                || self.warp.pair_sync_times.as_ref().is_some_and(|times| time < times[lane][other]))
        {
            return true;
        }
        let has_no_clock = self.warp.clock.is_empty() && self.block.clock.is_empty() && self.warp.lanes.is_none();
        !has_no_clock && self.clock_covers(record, self.thread_bits, lane, word)
    }

    /// Another launch is ordered by streams and events, by flags, or as the kernel that has made this one.
    fn follows_other_launch(&self, record: AccessRecord, lane: usize, word: WordId) -> bool {
        match self.streams.ancestor_of(record.actor()) {
            Some(ancestor) => self.clock_covers(record, ancestor.thread_bits(), lane, word),
            None => self.streams.concurrent_operation(record.actor()).is_none_or(|other| {
                record.actor() < self.time_of(other.stream_key, lane)
                    || self.clock_covers(record, other.thread_bits(), lane, word)
            }),
        }
    }

    /// The time that a lane's vector clock has for a key.
    pub fn time_of(&self, key: u64, lane: usize) -> u64 {
        let own = self.warp.lanes.as_ref().map_or(0, |lane_orders| lane_orders[lane].clock.get(key));
        own.max(self.warp.clock.get(key)).max(self.block.clock.get(key))
    }

    /// `thread_bits` is that of the record's launch.
    fn clock_covers(&self, record: AccessRecord, thread_bits: u32, lane: usize, word: WordId) -> bool {
        let keys = keys_of(record.actor(), thread_bits);
        let is_after = |time: u32| keys.iter().any(|&key| u64::from(time) < self.time_of(key, lane));
        // The write that sets a flag is not in the clock that it releases, yet a thread that has read the flag follows it.
        let may_have_set_flag = record.kind().is_strong() && record.kind().writes();
        is_after(record.time()) || (may_have_set_flag && self.time_of(sync_word_key(word), lane) != 0 && is_after(0))
    }

    /// Whether a lane follows every access up to `time` by the threads of the smallest aligned group that holds both
    /// `actors`. Such a group is a tile, a warp, some warps of a block, or the grid.
    #[cold]
    pub fn follows_group(&self, actors: [u64; 2], time: u32, lane: usize, word: WordId) -> bool {
        if time < self.block.grid_sync_time {
            return true;
        }
        let group_bits = u64::BITS - (actors[0] ^ actors[1]).leading_zeros();
        if group_bits > self.thread_bits {
            return false;
        }
        let block_actor = actors[0] >> self.thread_bits << self.thread_bits;
        let follows_block = (self.is_in_block(block_actor) && time < self.block.sync_time)
            || u64::from(time) < self.time_of(block_key(block_actor), lane);
        let first = actors[0] >> group_bits << group_bits;
        let follows = |actor| self.follows(AccessRecord::new(actor, time, AccessKind::Read, 0), lane, word);
        follows_block || (first..first + (1 << group_bits)).all(follows)
    }
}
