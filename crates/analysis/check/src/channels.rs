//! The order that threads get through memory: by flags, locks and counters, and by barriers that are kept in a word.
//!
//! A strong read of a flag learns all that has been published there, as it counts as an acquire. A barrier is stricter.
//! A quick thread may arrive for the next phase while a slow one still waits, so a wait learns only of whole phases.

use crate::access::order_of;
use crate::knowledge::Knowledge;
use crate::lanes_where;
use crate::launch::Launch;
use crate::order::{BlockOrder, Scope, Word, word_key};
use rustc_hash::FxHashMap;
use warpstep_gpu_interface::{Direction, Mask, Space, WARP_SIZE, lanes};
use warpstep_virtual_gpu::ir::{Atomic, Op, Operation, Strength};
use warpstep_virtual_gpu::{AccessEvent, Site, evaluate};

/// libcu++'s own barrier keeps 2^31 less the number of its threads in the low half of a 64-bit word.
const LIBRARY_BARRIER: std::ops::Range<u32> = (1 << 31) - (1 << 22)..1 << 31;

/// Those of global memory, or of one block's shared memory. Words are known by their numbers.
#[derive(Default)]
pub struct Channels {
    /// By word, and by the first actor of the only block that may listen, or 0.
    flags: FxHashMap<(u64, u64), Knowledge>,
    barriers: FxHashMap<u64, Phases>,
    /// By word and warp: the phase of a tile's barrier that has ended, but that the warp has yet to see.
    tile_phases: FxHashMap<(u64, usize), Knowledge>,
}

#[derive(Default)]
struct Phases {
    /// The arrivals of all phases, and of those that are complete.
    arrived: Knowledge,
    completed: Knowledge,
}

/// One strong access of a warp.
struct Exchange<'a> {
    site: &'a Site<'a>,
    access: &'a AccessEvent<'a>,
    /// As in a [`Word`].
    owner: u64,
    order: &'a mut BlockOrder,
    channels: &'a mut Channels,
}

impl Launch {
    /// Passes knowledge on through a strong access.
    pub fn synchronise(&mut self, mask: Mask, site: &Site<'_>, access: &AccessEvent<'_>) {
        self.exchange(site, access, |exchange| exchange.run(mask));
    }

    /// The same, in the memory that the driver reserves for cooperative groups.
    pub fn synchronise_tiles(&mut self, site: &Site<'_>, access: &AccessEvent<'_>) {
        self.exchange(site, access, |exchange| exchange.run_for_tiles());
    }

    fn exchange(&mut self, site: &Site<'_>, access: &AccessEvent<'_>, run: impl FnOnce(&mut Exchange<'_>)) {
        let is_shared = access.space == Space::Shared;
        let owner = if is_shared { self.blocks[access.owner].order.first_actor } else { 0 };
        let mut channels = self.channels_of(access).take().unwrap_or_default();
        let order = &mut self.blocks[site.block.slot].order;
        run(&mut Exchange { site, access, owner, order, channels: &mut channels });
        *self.channels_of(access) = Some(channels);
    }

    fn channels_of(&mut self, access: &AccessEvent<'_>) -> &mut Option<Box<Channels>> {
        if access.space == Space::Shared { &mut self.blocks[access.owner].channels } else { &mut self.channels }
    }
}

impl Exchange<'_> {
    fn run(&mut self, mask: Mask) {
        let access = self.access;
        let warp = self.site.index as usize;
        let arrivals = if let Op::Atomic(atomic) = access.op { self.arrive_at_barriers(atomic, mask) } else { 0 };
        let mut rest = mask & !arrivals;
        let order = order_of(access.op);
        let writes = access.direction != Direction::Read;
        if writes && order.strength == Strength::Release && rest != 0 {
            let is_for_block = order.is_for_block && access.space == Space::Global;
            self.order.fence(warp, rest, if is_for_block { Scope::Block } else { Scope::Device });
        }
        let publishes = writes && self.order.has_fenced(warp);
        let listens = match access.op {
            Op::Atomic(atomic) => atomic.to.is_some(),
            _ => !writes,
        };
        if !publishes && (!listens || (self.channels.flags.is_empty() && self.channels.barriers.is_empty())) {
            return;
        }
        while let Some(first) = lanes(rest).next() {
            let together = self.at_place_of(first, rest);
            // Lanes take turns at an atomic, so they hear from each other.
            for word in self.words_of(first) {
                if publishes {
                    self.publish(together, word);
                }
                if listens {
                    self.listen(together, word);
                }
            }
            rest &= !together;
        }
    }

    /// A tile of several warps has a bit for each in one word. A warp sets its bit to arrive, and waits until the last to
    /// arrive has cleared them all.
    fn run_for_tiles(&mut self) {
        let site = self.site;
        let access = self.access;
        let warp = site.index as usize;
        let first = site.lanes.trailing_zeros() as usize;
        let word = self.words_of(first).start;
        match (self.channels.tile_phases.remove(&(word, warp)), access.op) {
            (Some(phase), Op::Load(_)) => self.order.learn(warp, site.lanes, site.live, &phase),
            _ => self.run(site.lanes),
        }
        if let Op::Atomic(atomic) = access.op
            && atomic.function.operation == Operation::And
        {
            let cleared = access.held(first, 0, 4) & !access.registers.get(atomic.operands[0], first);
            let phase = Knowledge::of_all(self.flags_of(word).into_iter().flatten());
            for other in lanes(cleared as Mask).filter(|&other| other != warp) {
                self.channels.tile_phases.insert((word, other), phase.clone());
            }
        }
    }

    /// What the whole device, and what this block, may learn from a word.
    fn flags_of(&self, word: u64) -> [Option<&Knowledge>; 2] {
        [0, self.order.first_actor].map(|audience| self.channels.flags.get(&(word, audience)))
    }

    /// The lanes of `mask` that use the same place as this one.
    fn at_place_of(&self, lane: usize, mask: Mask) -> Mask {
        let offsets = self.access.offsets;
        (0..WARP_SIZE).fold(0, |all, other| all | Mask::from(offsets[other] == offsets[lane]) << other) & mask
    }

    fn words_of(&self, lane: usize) -> std::ops::Range<u64> {
        let address = self.access.address(lane);
        address / 4..(address + u64::from(self.access.size)).div_ceil(4)
    }

    fn publish(&mut self, mask: Mask, word: u64) {
        for (scope, audience) in [(Scope::Device, 0), (Scope::Block, self.order.first_actor)] {
            let published = self.order.published(self.site.index as usize, mask, scope);
            if !published.is_empty() {
                let marked = || marked_with(self.owner, word..word + 1);
                self.channels.flags.entry((word, audience)).or_insert_with(marked).learn(&published);
            }
        }
    }

    fn listen(&mut self, mask: Mask, word: u64) {
        let barrier = self.channels.barriers.get(&word).map(|phases| &phases.completed);
        let news = Knowledge::of_all(self.flags_of(word).into_iter().chain([barrier]).flatten());
        self.order.learn(self.site.index as usize, mask, self.site.live, &news);
    }

    /// Whether a lane's atomic is an arrival at an mbarrier, the grid's barrier or libcu++'s own. Each of those ends a
    /// phase by flipping the top bit of its word.
    fn is_arrival(&self, atomic: &Atomic, lane: usize) -> bool {
        let access = self.access;
        let workspace = self.site.kernel.workspace;
        match (atomic.function.operation, access.size) {
            (Operation::Arrive { .. }, _) => true,
            (Operation::Add, 4) => workspace != 0 && access.address(lane) == workspace + 4,
            (Operation::Add, 8) if !atomic.function.ty.is_float() => {
                let term = access.registers.get(atomic.operands[0], lane);
                term != 0 && term as u32 == 0 && LIBRARY_BARRIER.contains(&(access.held(lane, 0, 4) as u32))
            }
            _ => false,
        }
    }

    /// Returns the lanes for which the atomic is an arrival.
    fn arrive_at_barriers(&mut self, atomic: &Atomic, mask: Mask) -> Mask {
        let access = self.access;
        let warp = self.site.index as usize;
        let arrivals = lanes_where(mask, |&lane| self.is_arrival(atomic, lane));
        let mut rest = arrivals;
        while let Some(first) = lanes(rest).next() {
            let together = self.at_place_of(first, rest);
            let words = self.words_of(first);
            let new_phases = || Phases { arrived: marked_with(self.owner, words.clone()), ..Phases::default() };
            let phases = self.channels.barriers.entry(words.start).or_insert_with(new_phases);
            let mut state = access.held(first, 0, access.size);
            let mut in_phase = 0;
            for lane in lanes(together) {
                let [b, c] = atomic.operands.map(|operand| access.registers.get(operand, lane));
                let next = evaluate(atomic.function, [state, b, c, 0]);
                let ends_phase = (state ^ next) >> (8 * access.size - 1) & 1 == 1;
                state = next;
                in_phase |= 1 << lane;
                if ends_phase || together >> lane == 1 {
                    phases.arrived.learn(&self.order.past(warp, std::mem::take(&mut in_phase)));
                }
                if ends_phase {
                    phases.completed = phases.arrived.clone();
                }
            }
            rest &= !together;
        }
        arrivals
    }
}

/// Knowledge that shows only that it has come through these words.
fn marked_with(owner: u64, words: std::ops::Range<u64>) -> Knowledge {
    let mut marked = Knowledge::default();
    words.for_each(|number| marked.add(word_key(Word { owner, number }), 1));
    marked
}
