//! Generates random programs. A program is one list of steps, and each thread runs the steps that name it. Whatever a
//! step waits for comes earlier in the list, so no program can deadlock.

use proptest::prelude::*;
use proptest::sample::select;

pub const BLOCKS: usize = 4;
pub const WARPS_PER_BLOCK: usize = 3;
pub const WARPS: usize = BLOCKS * WARPS_PER_BLOCK;
pub const BLOCKS_PER_CLUSTER: usize = 2;
/// Each array has 32 words, and gets a verdict of its own.
pub const ARRAYS: usize = 12;
pub const MAX_STEPS: usize = 60;

/// Some lanes of a warp, which is numbered within the grid.
#[derive(Debug, Clone, Copy)]
pub struct WarpLanes {
    pub warp: usize,
    pub mask: u32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum AccessMode {
    Read,
    Write,
    Atomic,
}

#[derive(Debug, Clone, Copy)]
pub struct ArrayAccess {
    pub by: WarpLanes,
    pub array: usize,
    /// Whether the access writes. That is an atomic in every third array, and a plain store in the others.
    pub writes: bool,
    /// Whether all lanes read word 0. Otherwise each lane uses the word of its number plus `rotation`.
    pub is_broadcast: bool,
    pub rotation: usize,
    /// The first byte within the word, and the number of bytes.
    pub bytes: (usize, usize),
}

/// A way for threads to tell others, once, that they have reached a step.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Signal {
    ReleaseStore,
    FenceThenVolatile,
    Counter,
    /// This works only within a block.
    Mbarrier,
}

/// A barrier whose threads arrive at one step and wait at another, phase after phase.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PhasedBarrier {
    Mbarrier,
    /// libcu++'s own barrier, in global memory.
    Library,
    Cluster,
    Grid,
}

#[derive(Debug, Clone)]
pub enum ProgramStep {
    Access(ArrayAccess),
    SyncThreads {
        block: usize,
    },
    SyncWarp(WarpLanes),
    /// A named barrier for two warps of a block. The first may arrive without waiting.
    Named {
        warps: [usize; 2],
        first_waits: bool,
    },
    Signal {
        how: Signal,
        from: Vec<WarpLanes>,
        to: Vec<WarpLanes>,
    },
    /// An arrival, or the wait that follows one.
    Phased(PhasedBarrier),
}

#[derive(Debug, Clone)]
pub struct RandomProgram {
    pub has_clusters: bool,
    /// The threads of the mbarrier, all in block 0, and those of libcu++'s barrier.
    pub mbarrier: Vec<WarpLanes>,
    pub library_barrier: Vec<WarpLanes>,
    pub steps: Vec<ProgramStep>,
}

pub fn block_of(warp: usize) -> usize {
    warp / WARPS_PER_BLOCK
}

/// The numbers within the grid of these threads, each once.
pub fn threads(sets: &[WarpLanes]) -> Vec<usize> {
    let has = |thread: &usize| sets.iter().any(|set| set.warp == thread / 32 && set.mask >> (thread % 32) & 1 == 1);
    (0..WARPS * 32).filter(has).collect()
}

/// For an array in shared memory, the block that has it.
pub fn owner_of(array: usize) -> Option<usize> {
    (array % 2 == 1).then_some(0)
}

impl ArrayAccess {
    pub fn kind(self) -> AccessMode {
        match (self.writes, self.array % 3) {
            (false, _) => AccessMode::Read,
            (true, 2) => AccessMode::Atomic,
            (true, _) => AccessMode::Write,
        }
    }

    /// The bytes of the array that a lane uses.
    pub fn bytes_of(self, lane: usize) -> std::ops::Range<usize> {
        let word = if self.is_broadcast { 0 } else { (lane + self.rotation) % 32 };
        word * 4 + self.bytes.0..word * 4 + self.bytes.0 + self.bytes.1
    }
}

/// A few warps and masks come up often, so that steps concern each other.
fn warp() -> impl Strategy<Value = usize> {
    select(&[0, 0, 0, 1, 1, 2, 3, 3, 6][..])
}

fn lanes() -> impl Strategy<Value = WarpLanes> {
    let masks = [1, 1, 2, 1 << 31, 3, 1 | 1 << 31, 0xFFFF, !0, !0, !0];
    (warp(), select(masks.to_vec())).prop_map(|(warp, mask)| WarpLanes { warp, mask })
}

fn sets(most: usize) -> impl Strategy<Value = Vec<WarpLanes>> {
    prop::collection::vec(lanes(), 1..=most)
}

fn in_block_0(mut sets: Vec<WarpLanes>) -> Vec<WarpLanes> {
    sets.iter_mut().for_each(|set| set.warp %= WARPS_PER_BLOCK);
    sets
}

fn access(has_clusters: bool) -> impl Strategy<Value = ArrayAccess> {
    let bytes = select(&[(0, 4), (0, 4), (0, 4), (0, 4), (0, 2), (2, 2), (0, 1), (1, 1)][..]);
    let parts = (lanes(), 0..ARRAYS, prop::bool::weighted(0.35), any::<bool>(), select(&[0, 0, 1, 31][..]), bytes);
    parts.prop_map(move |(mut by, array, writes, is_broadcast, rotation, bytes)| {
        if owner_of(array).is_some() {
            by.warp %= WARPS_PER_BLOCK * if has_clusters { BLOCKS_PER_CLUSTER } else { 1 };
        }
        let access = ArrayAccess { by, array, writes, is_broadcast: is_broadcast && !writes, rotation, bytes };
        if access.kind() == AccessMode::Atomic { ArrayAccess { bytes: (0, 4), ..access } } else { access }
    })
}

fn signal() -> impl Strategy<Value = ProgramStep> {
    let how = select(&[Signal::ReleaseStore, Signal::FenceThenVolatile, Signal::Counter, Signal::Mbarrier][..]);
    (how, sets(3), sets(2)).prop_map(|(how, from, to)| match how {
        Signal::Counter => ProgramStep::Signal { how, from, to },
        Signal::Mbarrier => ProgramStep::Signal { how, from: in_block_0(from), to: in_block_0(to) },
        _ => {
            let WarpLanes { warp, mask } = from[0];
            ProgramStep::Signal { how, from: vec![WarpLanes { warp, mask: 1 << mask.trailing_zeros() }], to }
        }
    })
}

/// `weights` say how common each kind of synchronisation is.
fn step(has_clusters: bool, weights: [u32; 8]) -> impl Strategy<Value = ProgramStep> {
    let named = (0..WARPS_PER_BLOCK, 1..WARPS_PER_BLOCK, any::<bool>()).prop_map(|(first, apart, first_waits)| {
        ProgramStep::Named { warps: [first, (first + apart) % WARPS_PER_BLOCK], first_waits }
    });
    let syncs = [
        warp().prop_map(|warp| ProgramStep::SyncThreads { block: block_of(warp) }).boxed(),
        lanes().prop_map(ProgramStep::SyncWarp).boxed(),
        named.boxed(),
        signal().boxed(),
        Just(ProgramStep::Phased(PhasedBarrier::Mbarrier)).boxed(),
        Just(ProgramStep::Phased(PhasedBarrier::Library)).boxed(),
        Just(ProgramStep::Phased(PhasedBarrier::Cluster)).boxed(),
        Just(ProgramStep::Phased(PhasedBarrier::Grid)).boxed(),
    ];
    let accesses =
        (weights.iter().sum::<u32>() * 3 / 2 + 1, access(has_clusters).prop_map(ProgramStep::Access).boxed());
    let choices = weights.into_iter().zip(syncs).filter(|&(weight, _)| weight > 0).chain([accesses]);
    prop::strategy::Union::new_weighted(choices.collect())
}

pub fn program() -> impl Strategy<Value = RandomProgram> {
    let weights = prop::array::uniform8(select(&[0, 0, 1, 4][..]));
    (any::<bool>(), weights).prop_flat_map(|(has_clusters, weights)| {
        let steps = prop::collection::vec(step(has_clusters, weights), 2..MAX_STEPS);
        (sets(4), sets(4), steps).prop_map(move |(mbarrier, library_barrier, steps)| RandomProgram {
            has_clusters,
            mbarrier: in_block_0(mbarrier),
            library_barrier,
            steps,
        })
    })
}

impl RandomProgram {
    pub fn cluster_size(&self) -> usize {
        if self.has_clusters { BLOCKS_PER_CLUSTER } else { 1 }
    }

    /// How many steps before this one are of a barrier. The step is an arrival if that is even.
    pub fn earlier_steps_of(&self, barrier: PhasedBarrier, index: usize) -> usize {
        self.steps[..index].iter().filter(|step| matches!(step, ProgramStep::Phased(own) if *own == barrier)).count()
    }

    /// A number for a named barrier, unless the block has none left. Two warps that both wait use theirs again.
    pub fn barrier_number(&self, index: usize) -> Option<usize> {
        let is_one_way = |step: &&ProgramStep| matches!(step, ProgramStep::Named { first_waits: false, .. });
        match self.steps[index] {
            ProgramStep::Named { warps, first_waits: true } => Some(warps[0] + warps[1]),
            _ => Some(4 + self.steps[..index].iter().filter(is_one_way).count()).filter(|&number| number < 16),
        }
    }
}
