//! What happens before what within a launch, by the CUDA memory model.
//!
//! Each block has a time, which moves on whenever any of its threads synchronises. What a thread learns through memory
//! is credited to its whole warp, and a strong read counts as an acquire. Both can hide a race, but never invent one.

use crate::knowledge::Knowledge;
use crate::shadow::{MAX_TIME, Record, Settled};
use crate::streams::Streams;
use rustc_hash::FxHashMap;
use warpstep_gpu::{Mask, WARP_SIZE, lanes};

/// What fences have made ready to publish: for the whole device, and for the block.
#[derive(Default, Clone)]
struct Fenced([Knowledge; 2]);

#[derive(Default)]
pub struct WarpOrder {
    known: Knowledge,
    fenced: Fenced,
    /// When all its lanes last met, and when each pair did.
    met: u32,
    pairs: Option<Box<[[u32; WARP_SIZE]; WARP_SIZE]>>,
}

pub struct BlockOrder {
    pub first_actor: u64,
    time: u32,
    /// Whether an access has been stamped with the time.
    is_time_used: bool,
    /// When all its threads last met.
    pub met: u32,
    known: Knowledge,
    fenced: Fenced,
    /// What has come to each barrier that only some warps use.
    barriers: FxHashMap<u64, Knowledge>,
    warps: Vec<WarpOrder>,
}

/// A word through which threads synchronise: its address, the first actor of the block that has it or 0, and the same
/// for the block that may listen.
pub type Channel = (u64, u64, u64);
pub type Channels = FxHashMap<Channel, Knowledge>;

/// How one warp sees earlier accesses.
pub struct Viewer<'a> {
    pub first_actor: u64,
    launch_actor: u64,
    shift: u32,
    block: &'a BlockOrder,
    warp: &'a WarpOrder,
    streams: &'a Streams,
}

fn warp_key(actor: u64) -> u64 {
    actor >> 5 << 1
}

fn block_key(first_actor: u64) -> u64 {
    warp_key(first_actor) | 1
}

impl Fenced {
    fn learn(&mut self, other: &Fenced) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| own.learn(other));
    }
}

impl BlockOrder {
    pub fn new(first_actor: u64, warps: usize) -> BlockOrder {
        let (known, fenced, barriers) = Default::default();
        let warps = std::iter::repeat_with(WarpOrder::default).take(warps).collect();
        BlockOrder { first_actor, time: 1, is_time_used: false, met: 0, known, fenced, barriers, warps }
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

    pub fn lanes_meet(&mut self, warp: usize, met: Mask, live: Mask) {
        let (time, warp) = (self.tick(), &mut self.warps[warp]);
        if met & live == live {
            warp.met = time;
            return;
        }
        let pairs = warp.pairs.get_or_insert_with(|| Box::new([[0; WARP_SIZE]; WARP_SIZE]));
        let mut all = std::array::from_fn(|lane| lanes(met).map(|member| pairs[member][lane]).max().unwrap_or(0));
        lanes(met).for_each(|lane| all[lane] = time);
        lanes(met).for_each(|lane| pairs[lane] = all);
    }

    pub fn all_meet(&mut self) {
        self.met = self.tick();
        for warp in &mut self.warps {
            self.known.learn(&std::mem::take(&mut warp.known));
            self.fenced.learn(&std::mem::take(&mut warp.fenced));
        }
    }

    /// Everything that has happened before the warp's next instruction.
    pub fn past(&mut self, warp: usize) -> Knowledge {
        let mut past = self.known.clone();
        past.learn(&self.warps[warp].known);
        past.add(block_key(self.first_actor), self.met);
        past.add(warp_key(self.first_actor + (warp * WARP_SIZE) as u64), self.tick());
        past
    }

    pub fn learn(&mut self, warp: usize, knowledge: &Knowledge) {
        self.warps[warp].known.learn(knowledge);
    }

    pub fn arrive(&mut self, warp: usize, barrier: u64) {
        let past = self.past(warp);
        self.barriers.entry(barrier).or_default().learn(&past);
    }

    pub fn leave(&mut self, warps: u32, barrier: u64) {
        let Some(arrived) = self.barriers.get(&barrier) else { return };
        lanes(warps).for_each(|warp| self.warps[warp].known.learn(arrived));
    }

    pub fn fence(&mut self, warp: usize, is_for_block: bool) {
        let past = self.past(warp);
        self.warps[warp].fenced.0[usize::from(is_for_block)..].fill(past);
    }

    #[inline(always)]
    pub fn has_fenced(&self, warp: usize) -> bool {
        !(self.fenced.0[1].is_empty() && self.warps[warp].fenced.0[1].is_empty())
    }

    /// For a strong write. `owner` is as in a [`Channel`].
    pub fn publish(&self, warp: usize, address: u64, owner: u64, channels: &mut Channels) {
        for (scope, audience) in [0, self.first_actor].into_iter().enumerate() {
            let (own, of_block) = (&self.warps[warp].fenced.0[scope], &self.fenced.0[scope]);
            let is_told =
                scope == 1 && own.is_same(&self.warps[warp].fenced.0[0]) && of_block.is_same(&self.fenced.0[0]);
            if !(is_told || (own.is_empty() && of_block.is_empty())) {
                let channel = channels.entry((address, owner, audience)).or_default();
                channel.learn(own);
                channel.learn(of_block);
            }
        }
    }

    /// For a strong read.
    pub fn listen(&mut self, warp: usize, address: u64, owner: u64, channels: &Channels) {
        for audience in [0, self.first_actor] {
            channels.get(&(address, owner, audience)).into_iter().for_each(|told| self.warps[warp].known.learn(told));
        }
    }

    #[inline(always)]
    pub fn viewer<'a>(&'a self, warp: usize, launch_actor: u64, shift: u32, streams: &'a Streams) -> Viewer<'a> {
        let first_actor = self.first_actor + (warp * WARP_SIZE) as u64;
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

    /// Whether an access happens before what a lane does now.
    #[inline(always)]
    pub fn follows(&self, record: Record, lane: usize) -> bool {
        let (actor, time) = (record.actor(), record.time());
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
        !(self.warp.known.is_empty() && self.block.known.is_empty()) && self.has_learnt(record)
    }

    fn has_learnt(&self, record: Record) -> bool {
        // The strong write that publishes a fence comes just after it.
        let time = record.time() - u32::from(record.kind().is_strong());
        let keys = [warp_key(record.actor()), block_key(record.actor() >> self.shift << self.shift)];
        [&self.warp.known, &self.block.known].iter().any(|known| keys.iter().any(|&key| time < known.get(key)))
    }
}
