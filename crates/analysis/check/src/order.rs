//! What happens before what within a launch, by the CUDA memory model.
//!
//! Each block has a time, which moves on whenever any of its threads synchronises. What a thread knows of the others is
//! kept in three parts: what its whole block knows, what its whole warp knows, and what it alone knows. A meeting of a
//! warp or of the block moves knowledge up.

use crate::knowledge::Knowledge;
use crate::shadow::{MAX_TIME, Record, Settled};
use crate::streams::Streams;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use warpstep_gpu_interface::{Mask, WARP_SIZE, lanes};

/// Who may learn of a fence.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scope {
    Device,
    Block,
}

const SCOPES: [Scope; 2] = [Scope::Device, Scope::Block];

/// What a lane's last fence has made ready to publish.
#[derive(Default, Clone)]
struct Fence {
    known: Knowledge,
    /// Also the lane's own accesses before this time.
    time: u32,
}

#[derive(Default, Clone)]
struct LaneOrder {
    known: Knowledge,
    /// By scope.
    fences: [Fence; 2],
}

#[derive(Default)]
struct WarpOrder {
    known: Knowledge,
    /// By scope, what all its lanes may publish.
    fenced: [Knowledge; 2],
    has_fenced: bool,
    /// When all its lanes last met, and when each pair did.
    met: u32,
    pairs: Option<Box<[[u32; WARP_SIZE]; WARP_SIZE]>>,
    /// What single lanes have learnt or fenced since they all met.
    lanes: Option<Box<[LaneOrder; WARP_SIZE]>>,
}

pub struct BlockOrder {
    pub first_actor: u64,
    time: u32,
    /// Whether an access has been stamped with the time.
    is_time_used: bool,
    /// When all its threads last met.
    pub met: u32,
    known: Knowledge,
    /// By scope, what all its threads may publish.
    fenced: [Knowledge; 2],
    /// Until there is such a fence, both scopes hold the same.
    has_block_fence: bool,
    /// What has come to each barrier that only some warps use.
    barriers: FxHashMap<u64, Knowledge>,
    warps: Vec<WarpOrder>,
}

/// How one warp sees earlier accesses.
pub struct Viewer<'a> {
    pub first_actor: u64,
    launch_actor: u64,
    shift: u32,
    block: &'a BlockOrder,
    warp: &'a WarpOrder,
    streams: &'a Streams,
}

/// A word of memory. `owner` is the first actor of the block that has it, or 0 for global memory.
#[derive(Clone, Copy, Hash)]
pub struct Word {
    pub owner: u64,
    /// Its address, divided by four.
    pub number: u64,
}

// The keys of [`Knowledge`]. Those of one block lie together, so that trees share well.

fn lane_key(actor: u64) -> u64 {
    actor << 2
}

fn warp_key(actor: u64) -> u64 {
    actor >> 5 << 7 | 1
}

fn block_key(first_actor: u64) -> u64 {
    first_actor << 2 | 2
}

/// Whoever knows this key has synchronised through the word.
pub fn word_key(word: Word) -> u64 {
    FxBuildHasher.hash_one(word) | 1 << 63
}

/// Adds the accesses that some lanes of a warp have made before a time, which may differ for each.
fn add_own_accesses(to: &mut Knowledge, warp_actor: u64, mask: Mask, time: impl Fn(usize) -> u32) {
    if mask == Mask::MAX && (1..WARP_SIZE).all(|lane| time(lane) == time(0)) {
        to.add(warp_key(warp_actor), time(0).into());
    } else {
        lanes(mask).for_each(|lane| to.add(lane_key(warp_actor + lane as u64), time(lane).into()));
    }
}

impl WarpOrder {
    fn lanes_mut(&mut self) -> &mut [LaneOrder; WARP_SIZE] {
        self.lanes.get_or_insert_default()
    }

    /// What some lanes know, beyond what their warp does.
    fn known_by(&self, mask: Mask) -> Knowledge {
        let Some(each) = &self.lanes else { return Knowledge::default() };
        Knowledge::of_all(lanes(mask).map(|lane| &each[lane].known))
    }

    /// What some lanes may publish, beyond what their warp may.
    fn fenced_by(&self, warp_actor: u64, mask: Mask, scope: Scope) -> Knowledge {
        let Some(each) = self.lanes.as_ref().filter(|_| self.has_fenced) else { return Knowledge::default() };
        let fence = |lane: usize| &each[lane].fences[scope as usize];
        let mut fenced = Knowledge::of_all(lanes(mask).map(|lane| &fence(lane).known));
        add_own_accesses(&mut fenced, warp_actor, mask, |lane| fence(lane).time);
        fenced
    }

    /// What some lanes know of their own warp from meetings of a part of it.
    fn met_by(&self, warp_actor: u64, mask: Mask) -> Knowledge {
        let mut known = Knowledge::default();
        if let Some(pairs) = &self.pairs {
            let latest =
                |other: usize| lanes(mask).map(|lane| pairs[lane][other]).max().filter(|&time| time > self.met);
            add_own_accesses(&mut known, warp_actor, Mask::MAX, |other| latest(other).unwrap_or(0));
        }
        known
    }

    /// Makes what single lanes have learnt or fenced the whole warp's.
    fn pool_lanes(&mut self, warp_actor: u64) {
        if self.lanes.is_some() {
            self.known.learn(&self.known_by(Mask::MAX));
            for scope in SCOPES {
                let fenced = self.fenced_by(warp_actor, Mask::MAX, scope);
                self.fenced[scope as usize].learn(&fenced);
            }
            self.lanes = None;
        }
    }
}

impl BlockOrder {
    pub fn new(first_actor: u64, warps: usize) -> BlockOrder {
        BlockOrder {
            first_actor,
            time: 1,
            is_time_used: false,
            met: 0,
            known: Knowledge::default(),
            fenced: Default::default(),
            has_block_fence: false,
            barriers: FxHashMap::default(),
            warps: std::iter::repeat_with(WarpOrder::default).take(warps).collect(),
        }
    }

    #[inline(always)]
    fn warp_actor(&self, warp: usize) -> u64 {
        self.first_actor + (warp * WARP_SIZE) as u64
    }

    /// The time for an access.
    #[inline(always)]
    pub fn stamp(&mut self) -> u32 {
        self.is_time_used = true;
        self.time.min(MAX_TIME)
    }

    /// Once it has, its accesses all count as ordered.
    pub fn has_run_out(&self) -> bool {
        self.time > MAX_TIME
    }

    /// A time later than every access so far.
    fn tick(&mut self) -> u32 {
        self.time = (self.time + u32::from(std::mem::take(&mut self.is_time_used))).min(MAX_TIME + 1);
        self.time
    }

    /// `met` has the lanes that take part, and those that need not because they do not exist or have exited.
    pub fn lanes_meet(&mut self, warp: usize, met: Mask) {
        let time = self.tick();
        let warp_actor = self.warp_actor(warp);
        let warp = &mut self.warps[warp];
        if met == Mask::MAX {
            warp.met = time;
            return warp.pool_lanes(warp_actor);
        }
        if warp.lanes.is_some() {
            let known = warp.known_by(met);
            let fences = SCOPES.map(|scope| Fence { known: warp.fenced_by(warp_actor, met, scope), time: 0 });
            let pooled = LaneOrder { known, fences };
            lanes(met).for_each(|lane| warp.lanes_mut()[lane] = pooled.clone());
        }
        let pairs = warp.pairs.get_or_insert_with(|| Box::new([[0; WARP_SIZE]; WARP_SIZE]));
        let mut all = std::array::from_fn(|lane| lanes(met).map(|member| pairs[member][lane]).max().unwrap_or(0));
        lanes(met).for_each(|lane| all[lane] = time);
        lanes(met).for_each(|lane| pairs[lane] = all);
    }

    pub fn all_meet(&mut self) {
        self.met = self.tick();
        for (warp, warp_actor) in self.warps.iter_mut().zip((self.first_actor..).step_by(WARP_SIZE)) {
            warp.pool_lanes(warp_actor);
            warp.pairs = None;
            self.known.learn(&std::mem::take(&mut warp.known));
            self.fenced.iter_mut().zip(std::mem::take(&mut warp.fenced)).for_each(|(all, own)| all.learn(&own));
        }
    }

    /// What has happened before the next instruction of every lane of the warp.
    fn common_past(&self, warp: usize) -> Knowledge {
        let mut past = self.known.clone();
        past.learn(&self.warps[warp].known);
        past.add(block_key(self.first_actor), self.met.into());
        past.add(warp_key(self.warp_actor(warp)), self.warps[warp].met.into());
        past
    }

    /// What has happened before the next instruction of any of these lanes.
    pub fn past(&mut self, warp: usize, mask: Mask) -> Knowledge {
        let time = self.tick();
        let mut past = self.common_past(warp);
        past.learn(&self.warps[warp].known_by(mask));
        if mask != Mask::MAX {
            past.learn(&self.warps[warp].met_by(self.warp_actor(warp), mask));
        }
        add_own_accesses(&mut past, self.warp_actor(warp), mask, |_| time);
        past
    }

    /// `live` has the lanes of the warp that have not exited.
    pub fn learn(&mut self, warp: usize, mask: Mask, live: Mask, news: &Knowledge) {
        let warp = &mut self.warps[warp];
        if mask == live {
            warp.known.learn(news);
        } else if !news.is_empty() {
            // Neighbours mostly know the same, and then share one result.
            let mut before = Knowledge::default();
            let mut after = news.clone();
            for lane in lanes(mask) {
                let own = &mut warp.lanes_mut()[lane].known;
                if !own.is_same(&before) {
                    before = own.clone();
                    after = Knowledge::of_all([&before, news]);
                }
                *own = after.clone();
            }
        }
    }

    /// At a barrier for a number of threads.
    pub fn arrive(&mut self, warp: usize, mask: Mask, barrier: u64) {
        let past = self.past(warp, mask);
        self.barriers.entry(barrier).or_default().learn(&past);
    }

    pub fn leave(&mut self, warps: u32, barrier: u64) {
        let Some(arrived) = self.barriers.get(&barrier) else { return };
        lanes(warps).for_each(|warp| self.warps[warp].known.learn(arrived));
    }

    pub fn fence(&mut self, warp: usize, mask: Mask, scope: Scope) {
        let time = self.tick();
        let common = self.common_past(warp);
        let warp_actor = self.warp_actor(warp);
        self.has_block_fence |= scope == Scope::Block;
        let warp = &mut self.warps[warp];
        warp.has_fenced = true;
        for lane in lanes(mask) {
            let known = Knowledge::of_all([&common, &warp.known_by(1 << lane), &warp.met_by(warp_actor, 1 << lane)]);
            // A fence for the device is one for the block too.
            warp.lanes_mut()[lane].fences[scope as usize..].fill(Fence { known, time });
        }
    }

    #[inline(always)]
    pub fn has_fenced(&self, warp: usize) -> bool {
        self.warps[warp].has_fenced || !self.fenced[Scope::Block as usize].is_empty()
    }

    /// What a strong write by these lanes tells the threads of a scope. The block hears the device's part too.
    pub fn published(&self, warp: usize, mask: Mask, scope: Scope) -> Knowledge {
        if scope == Scope::Block && !self.has_block_fence {
            return Knowledge::default();
        }
        let own = self.warps[warp].fenced_by(self.warp_actor(warp), mask, scope);
        Knowledge::of_all([&self.fenced[scope as usize], &self.warps[warp].fenced[scope as usize], &own])
    }

    #[inline(always)]
    pub fn viewer<'a>(&'a self, warp: usize, launch_actor: u64, shift: u32, streams: &'a Streams) -> Viewer<'a> {
        let first_actor = self.warp_actor(warp);
        Viewer { first_actor, launch_actor, shift, block: self, warp: &self.warps[warp], streams }
    }
}

impl Viewer<'_> {
    #[inline(always)]
    pub fn is_in_block(&self, actor: u64) -> bool {
        (actor ^ self.first_actor) >> self.shift == 0
    }

    #[inline(always)]
    pub fn is_in_launch(&self, actor: u64) -> bool {
        actor >= self.launch_actor
    }

    #[inline(always)]
    pub fn settled(&self) -> Settled {
        Settled { below: self.streams.safe_below, block: self.first_actor, shift: self.shift, met: self.block.met }
    }

    /// Whether an access to a word happens before what a lane does now.
    #[inline(always)]
    pub fn follows(&self, record: Record, lane: usize, word: Word) -> bool {
        let actor = record.actor();
        let time = record.time();
        if !self.is_in_launch(actor) {
            return actor < self.streams.safe_below || self.streams.unordered(actor).is_none();
        }
        if self.is_in_block(actor) && time < self.block.met {
            return true;
        }
        let other = actor.wrapping_sub(self.first_actor) as usize;
        if other < WARP_SIZE
            && (other == lane
                || time < self.warp.met
                || self.warp.pairs.as_ref().is_some_and(|pairs| time < pairs[lane][other]))
        {
            return true;
        }
        let knows_nothing = self.warp.known.is_empty() && self.block.known.is_empty() && self.warp.lanes.is_none();
        !knows_nothing && self.has_learnt(record, lane, word)
    }

    fn has_learnt(&self, record: Record, lane: usize, word: Word) -> bool {
        let latest = |key: u64| {
            let own = self.warp.lanes.as_ref().map_or(0, |each| each[lane].known.get(key));
            own.max(self.warp.known.get(key)).max(self.block.known.get(key))
        };
        let actor = record.actor();
        let keys = [block_key(actor >> self.shift << self.shift), warp_key(actor), lane_key(actor)];
        let knows_after = |time: u32| keys.iter().any(|&key| u64::from(time) < latest(key));
        // The write that publishes a fence comes after that fence, yet whoever has read it follows it.
        let may_have_published = record.kind().is_strong() && record.kind().writes();
        knows_after(record.time()) || (may_have_published && latest(word_key(word)) != 0 && knows_after(0))
    }
}
