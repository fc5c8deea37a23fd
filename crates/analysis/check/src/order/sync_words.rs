//! Synchronisation through words of memory: flags, locks, counters, and barriers that keep their state in a word.
//!
//! A strong (atomic or volatile) write releases into the word what the writer's last fence ordered, or with `.release`
//! all that the writer follows. Any strong
//! read acquires what has been released there. Two kinds of wait acquire less, because a quick thread may already have
//! written again while a slow one still waits for the earlier write:
//! - A wait at a barrier acquires only the phases that are complete.
//! - A wait for a counter acquires only the steps that the counter needed to satisfy the wait's comparison.

use super::block::{BlockOrder, SCOPES, WordId, level, signal_key, sync_word_key};
use super::vector_clock::VectorClock;
use crate::code::{CounterWait, Idioms};
use crate::masks::lanes_where;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use warpstep_gpu_interface::{AccessDirection, Mask, Space, WARP_SIZE, lanes};
use warpstep_interpreter::{AccessEvent, WarpSite, evaluate};
use warpstep_ir::{Atomic, MemoryScope, Op, Operation, Strength};

/// libcu++'s own barrier keeps 2^31 minus the number of its threads in the low half of a 64-bit word.
const LIBCUDACXX_BARRIER_COUNTS: Range<u32> = (1 << 31) - (1 << 22)..1 << 31;
/// A counter remembers this many of its latest steps. A wait for an older step acquires the oldest that is left.
const MAX_COUNTER_STEPS: usize = 1024;

/// The clocks that are released in global memory, or in one block's shared memory. A word's key is its address over 4.
#[derive(Default)]
pub struct SyncWords {
    /// The keys are a word, and the [`StrongAccess::audience`] that may acquire the clock.
    flags: FxHashMap<(u64, u64), Flag>,
    barriers: FxHashMap<u64, BarrierClocks>,
    /// For a word and a warp, the completed phase of a tile's barrier that the warp has yet to see.
    tile_phases: FxHashMap<(u64, usize), VectorClock>,
    /// In a launch that a kernel has made, the words that its parent released.
    parent: Option<Rc<SyncWords>>,
}

struct Flag {
    released: VectorClock,
    /// The latest values of the word, as far back as each is greater than the one before, each with what had been
    /// released by then. They are kept only in kernels that wait for counters.
    steps: VecDeque<(u64, VectorClock)>,
}

struct BarrierClocks {
    all_arrivals: VectorClock,
    completed_phases: VectorClock,
}

/// A warp's atomic or volatile access, with the state that it changes.
pub struct StrongAccess<'a> {
    pub site: &'a WarpSite<'a>,
    pub access: &'a AccessEvent<'a>,
    /// See [`WordId::owner`].
    pub owner: u64,
    pub idioms: &'a Idioms,
    pub order: &'a mut BlockOrder,
    pub words: &'a mut SyncWords,
    /// This collects what the access acquires.
    pub acquired: VectorClock,
}

/// What an access has done at a barrier that is kept in memory.
#[derive(Clone, Copy, PartialEq)]
pub enum BarrierEffect {
    None,
    Arrived,
    CompletedGridPhase,
    /// This lane has arrived at an mbarrier whose phase expects fewer arrivals.
    ArrivedInExcess(usize),
}

impl SyncWords {
    pub fn with_parent(parent: Option<Rc<SyncWords>>) -> SyncWords {
        SyncWords { parent, ..SyncWords::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.flags.is_empty() && self.barriers.is_empty() && self.parent.is_none()
    }
}

impl SyncWords {
    /// Notes that an asynchronous operation has signalled an mbarrier. `number` is greater than at any earlier signal.
    pub fn signal(&mut self, mbarrier: WordId, clock: &VectorClock, number: u64, ends_phase: bool) {
        let new_barrier = || BarrierClocks::new(mbarrier.owner, mbarrier.number..mbarrier.number + 2);
        let clocks = self.barriers.entry(mbarrier.number).or_insert_with(new_barrier);
        clocks.all_arrivals.join(clock);
        clocks.all_arrivals.advance(signal_key(mbarrier), number);
        if ends_phase {
            clocks.completed_phases = clocks.all_arrivals.clone();
        }
    }
}

impl BarrierClocks {
    fn new(owner: u64, words: Range<u64>) -> BarrierClocks {
        BarrierClocks { all_arrivals: clock_of_words(owner, words), completed_phases: VectorClock::default() }
    }
}

impl Flag {
    /// Notes a write that has changed the word. `released_before` is what the word held until then.
    fn add_step(&mut self, before: u64, after: u64, released_before: VectorClock) {
        if self.steps.back().is_none_or(|&(value, _)| value != before) {
            self.steps = [(before, released_before)].into();
        }
        if after < before {
            self.steps.clear();
        } else if self.steps.len() == MAX_COUNTER_STEPS {
            self.steps.pop_front();
        }
        self.steps.push_back((after, self.released.clone()));
    }

    /// What was released at the earliest step since which every value is as good to a wait as the `current` one.
    fn released_for_wait(&self, current: u64, is_as_good: impl Fn(u64) -> bool) -> &VectorClock {
        if self.steps.back().is_none_or(|&(value, _)| value != current) {
            return &self.released;
        }
        let good_steps = self.steps.iter().rev().take_while(|&&(value, _)| is_as_good(value));
        good_steps.last().map_or(&self.released, |(_, released)| released)
    }
}

impl StrongAccess<'_> {
    /// Releases and acquires clocks for the lanes of `mask`.
    pub fn synchronise(&mut self, mask: Mask) -> BarrierEffect {
        let (arrivals, effect) = match self.access.op {
            Op::Atomic(atomic) => self.arrive_at_barriers(atomic, mask),
            _ => (0, BarrierEffect::None),
        };
        self.synchronise_through_flags(mask & !arrivals);
        effect
    }

    fn synchronise_through_flags(&mut self, mask: Mask) {
        let access = self.access;
        let warp = self.site.index as usize;
        let order = access.op.memory_order();
        let writes = access.direction != AccessDirection::Read;
        let releases = writes && (order.strength == Strength::Release || self.order.has_fenced(warp));
        let acquires = match access.op {
            Op::Atomic(atomic) => atomic.to.is_some(),
            _ => !writes && !self.idioms.blind_updates.contains(&self.site.at),
        };
        if !releases && (!acquires || self.words.is_empty()) {
            return;
        }
        let mut rest = mask;
        while let Some(first) = lanes(rest).next() {
            let together = self.lanes_at_address_of(first, rest);
            // Lanes take turns at an atomic, so each acquires what the others release.
            for word in self.words_of(first) {
                if releases {
                    self.release(together, word);
                }
                if acquires {
                    self.acquire(together, word);
                }
            }
            rest &= !together;
        }
    }

    /// Handles an access to the shared memory that the driver reserves for cooperative groups. A tile of several warps
    /// has a bit for each in one word. A warp sets its bit to arrive, and waits until the last one has cleared them all.
    pub fn synchronise_tile(&mut self) {
        let site = self.site;
        let access = self.access;
        let warp = site.index as usize;
        let first = site.lanes.trailing_zeros() as usize;
        let word = self.words_of(first).start;
        match (self.words.tile_phases.remove(&(word, warp)), access.op) {
            (Some(phase), Op::Load(_)) => self.order.acquire(warp, site.lanes, site.live, &phase),
            _ => _ = self.synchronise(site.lanes),
        }
        if let Op::Atomic(atomic) = access.op
            && atomic.function.operation == Operation::And
        {
            let cleared = access.old_value(first, 0, 4) & !access.registers.get(atomic.operands[0], first);
            let phase = VectorClock::join_all(self.visible_flags(word).map(|flag| &flag.released));
            for other in lanes(cleared as Mask).filter(|&other| other != warp) {
                self.words.tile_phases.insert((word, other), phase.clone());
            }
        }
    }

    /// A number for the threads that share a scope with this warp.
    fn audience(&self, scope: MemoryScope) -> u64 {
        let kernel = self.site.kernel;
        let block_actors = kernel.launch.block.count().max(WARP_SIZE as u64).next_power_of_two();
        let rank = (self.site.block.slot % kernel.cluster_size()) as u64;
        [0, self.order.first_actor - rank * block_actors + 1, self.order.first_actor][level(scope)]
    }

    /// The flags in a word that were released to a scope that holds this warp.
    fn visible_flags(&self, word: u64) -> impl Iterator<Item = &Flag> {
        let ancestors = std::iter::successors(self.words.parent.as_deref(), |words| words.parent.as_deref());
        let own = SCOPES.map(|scope| self.words.flags.get(&(word, self.audience(scope))));
        own.into_iter().chain(ancestors.map(move |words| words.flags.get(&(word, 0)))).flatten()
    }

    /// The lanes of `mask` that use the same address as this one.
    fn lanes_at_address_of(&self, lane: usize, mask: Mask) -> Mask {
        let offsets = self.access.offsets;
        (0..WARP_SIZE).fold(0, |all, other| all | Mask::from(offsets[other] == offsets[lane]) << other) & mask
    }

    fn words_of(&self, lane: usize) -> Range<u64> {
        let address = self.access.address(lane);
        address / 4..(address + u64::from(self.access.size)).div_ceil(4)
    }

    /// The value of a word before and after the access by the lanes of `mask`, if the word may be a counter that this
    /// kernel waits for.
    fn counter_values(&self, mask: Mask) -> Option<(u64, u64)> {
        let access = self.access;
        if self.idioms.counter_waits.is_empty() || access.size != 4 {
            return None;
        }
        let before = access.old_value(mask.trailing_zeros() as usize, 0, 4);
        let after = match access.op {
            Op::Store(store) if store.values.len() == 1 => access.registers.get(store.values[0], mask.ilog2() as usize),
            Op::Atomic(atomic) => lanes(mask).fold(before, |value, lane| self.result_of(atomic, value, lane)),
            Op::Load(_) => before,
            _ => return None,
        };
        Some((before, u64::from(after as u32)))
    }

    /// The value that a lane's atomic leaves in memory.
    fn result_of(&self, atomic: &Atomic, old: u64, lane: usize) -> u64 {
        let [first, second] = atomic.operands.map(|operand| self.access.registers.get(operand, lane));
        evaluate(atomic.function, [old, first, second, 0])
    }

    fn release(&mut self, mask: Mask, word: u64) {
        let step = self.counter_values(mask).filter(|(before, after)| before != after);
        let warp = self.site.index as usize;
        let order = self.access.op.memory_order();
        // Libraries leave the scope at its default when they signal another block through its shared memory.
        let own_level = if self.access.space == Space::Global { level(order.scope) } else { 0 };
        for scope in SCOPES {
            let released = match order.strength == Strength::Release && level(scope) == own_level {
                true => self.order.current_clock(warp, mask),
                false => self.order.released_by(warp, mask, scope),
            };
            let block = self.audience(scope);
            if released.is_empty() {
                continue;
            }
            let new_flag = || Flag { released: clock_of_words(self.owner, word..word + 1), steps: VecDeque::new() };
            let flag = self.words.flags.entry((word, block)).or_insert_with(new_flag);
            let released_before = flag.released.clone();
            flag.released.join(&released);
            if let Some((before, after)) = step {
                flag.add_step(before, after, released_before);
            }
        }
    }

    /// If the access only reads a counter in order to compare it, returns that comparison and the counter's value.
    fn counter_wait(&self, mask: Mask) -> Option<(&CounterWait, u64)> {
        let wait = self.idioms.counter_waits.get(&self.site.at)?;
        let (before, after) = self.counter_values(mask)?;
        (before == after).then_some((wait, before))
    }

    fn acquire(&mut self, mask: Mask, word: u64) {
        let wait = self.counter_wait(mask);
        let registers = self.access.registers;
        let flags = self.visible_flags(word).map(|flag| match wait {
            Some((wait, current)) => flag.released_for_wait(current, |value| {
                lanes(mask).all(|lane| wait.outcome(value, registers, lane) == wait.outcome(current, registers, lane))
            }),
            None => &flag.released,
        });
        let barrier = self.words.barriers.get(&word).map(|clocks| &clocks.completed_phases);
        let acquired = VectorClock::join_all(flags.chain(barrier));
        self.order.acquire(self.site.index as usize, mask, self.site.live, &acquired);
        self.acquired.join(&acquired);
    }

    fn is_at_grid_barrier(&self, lane: usize) -> bool {
        let workspace = self.site.kernel.workspace;
        workspace != 0 && self.access.address(lane) == workspace + 4
    }

    /// Whether a lane's atomic is an arrival at an mbarrier, the grid's barrier or libcu++'s own. Each of those ends a
    /// phase by flipping the top bit of its word.
    fn is_arrival(&self, atomic: &Atomic, lane: usize) -> bool {
        let access = self.access;
        match (atomic.function.operation, access.size) {
            (Operation::MbarrierArrive { .. }, _) => true,
            (Operation::Add, 4) => self.is_at_grid_barrier(lane),
            (Operation::Add, 8) if !atomic.function.ty.is_float() => {
                let term = access.registers.get(atomic.operands[0], lane);
                term != 0
                    && term as u32 == 0
                    && LIBCUDACXX_BARRIER_COUNTS.contains(&(access.old_value(lane, 0, 4) as u32))
            }
            _ => false,
        }
    }

    /// Returns the lanes for which the atomic is an arrival, and what they have done.
    fn arrive_at_barriers(&mut self, atomic: &Atomic, mask: Mask) -> (Mask, BarrierEffect) {
        let access = self.access;
        let warp = self.site.index as usize;
        let arrivals = lanes_where(mask, |&lane| self.is_arrival(atomic, lane));
        let mut effect = BarrierEffect::None;
        let is_mbarrier = matches!(atomic.function.operation, Operation::MbarrierArrive { .. });
        let mut excess = None;
        let mut rest = arrivals;
        while let Some(first) = lanes(rest).next() {
            let together = self.lanes_at_address_of(first, rest);
            let words = self.words_of(first);
            let mut clocks = self
                .words
                .barriers
                .remove(&words.start)
                .unwrap_or_else(|| BarrierClocks::new(self.owner, words.clone()));
            let mut state = access.old_value(first, 0, access.size);
            let mut in_phase = 0;
            for lane in lanes(together) {
                let next = self.result_of(atomic, state, lane);
                let ends_phase = (state ^ next) >> (8 * access.size - 1) & 1 == 1;
                if is_mbarrier && is_in_excess(state, access.registers.get(atomic.operands[0], lane)) {
                    excess = Some(lane);
                }
                state = next;
                in_phase |= 1 << lane;
                if ends_phase || together >> lane == 1 {
                    let arriving = std::mem::take(&mut in_phase);
                    if is_mbarrier && atomic.order.strength != Strength::Release {
                        SCOPES.iter().for_each(|&scope| {
                            clocks.all_arrivals.join(&self.order.released_by(warp, arriving, scope))
                        });
                    } else {
                        clocks.all_arrivals.join(&self.order.current_clock(warp, arriving));
                    }
                }
                if ends_phase {
                    clocks.completed_phases = clocks.all_arrivals.clone();
                }
                match self.is_at_grid_barrier(lane) {
                    true if ends_phase => effect = BarrierEffect::CompletedGridPhase,
                    true => {}
                    false => effect = BarrierEffect::Arrived,
                }
            }
            self.words.barriers.insert(words.start, clocks);
            rest &= !together;
        }
        (arrivals, excess.map_or(effect, BarrierEffect::ArrivedInExcess))
    }
}

/// Whether an mbarrier in this state expects fewer arrivals. A negative number of them adds to what it expects.
fn is_in_excess(state: u64, arrivals: u64) -> bool {
    use warpstep_ir::mbarrier::{COUNT_BITS, PENDING};
    i64::from(arrivals as i32) > ((state >> PENDING) % (1 << COUNT_BITS)) as i64
}

/// A clock which shows only that its holder has synchronised through these words.
fn clock_of_words(owner: u64, words: Range<u64>) -> VectorClock {
    let mut clock = VectorClock::default();
    words.for_each(|number| clock.advance(sync_word_key(WordId { owner, number }), 1));
    clock
}
