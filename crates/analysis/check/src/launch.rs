//! What is kept for a running launch and for each of its resident blocks.

use crate::alarm::{Alarm, Party};
use crate::channels::Channels;
use crate::kinds::Kind;
use crate::knowledge::Knowledge;
use crate::labels::{Labels, Suspects};
use crate::order::BlockOrder;
use crate::overflow::Budget;
use crate::shared::Shared;
use crate::sites::{SiteId, Sites};
use crate::streams::Operation;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use warpstep_agent_protocol::limits::SHARED_RESERVED;
use warpstep_gpu_interface::{Mask, WARP_SIZE};
use warpstep_virtual_gpu::{Kernel, Site};

type AlarmKey = (Kind, SiteId, Option<SiteId>, Option<u64>);

pub struct Launch {
    pub operation: Operation,
    pub sites: Rc<RefCell<Sites>>,
    /// See [`crate::streams::Launched`].
    pub shift: u32,
    /// Of one that is not, only the writes to global memory are noted.
    pub is_checked: bool,
    pub finds_races: bool,
    pub finds_nans: bool,
    /// Whether every operation must be seen, and not just those of warps that hold labels.
    pub follows_all: bool,
    /// The bytes of each shared variable, within the block's storage.
    pub variables: Vec<Range<u32>>,
    /// By slot.
    pub blocks: Vec<Block>,
    pub blocks_begun: u64,
    /// Whether a block that has left its slot had run out of time stamps.
    had_run_out: bool,
    /// Those of global memory.
    pub channels: Option<Box<Channels>>,
    /// What is left of the kernel's, which gets it back when the launch ends.
    pub budget: Budget,
    pub alarms: VecDeque<Alarm>,
    /// The finding that each kind of alarm has come to, by its two sites and the other operation.
    pub sounded: FxHashMap<AlarmKey, Option<usize>>,
    /// The lanes of each warp that each finding has counted.
    counted: FxHashMap<(usize, u64), Mask>,
}

pub struct Block {
    pub position: u64,
    pub order: BlockOrder,
    pub shared: Shared,
    /// Those of its shared memory.
    pub channels: Option<Box<Channels>>,
    /// In the first block of a cluster: the arrivals at the cluster's barrier, for even and for odd phases. No thread can
    /// be two phases ahead of one that waits.
    pub cluster_arrivals: [Knowledge; 2],
    pub suspects: Suspects,
    pub warps: Vec<Warp>,
    /// The first thread to have come to each barrier that is for the whole block, and whether all must come there.
    pub waiting: [Option<(Party, bool)>; 16],
}

#[derive(Default)]
pub struct Warp {
    pub labels: Labels,
    /// Where each lane last stored to memory that others can see.
    pub last_store: [SiteId; WARP_SIZE],
    /// The last access, if it was a plain store.
    pub just_stored: Option<Stored>,
    /// The lanes that have arrived at the cluster's barrier an odd number of times.
    pub in_odd_phase: Mask,
}

/// A warp's plain store.
pub struct Stored {
    pub at: u32,
    pub stamp: u32,
    pub lanes: Mask,
    pub size: u32,
}

impl Launch {
    pub fn new(operation: Operation, is_checked: bool, finds_nans: bool) -> Option<Launch> {
        let launched = operation.launch.clone()?;
        let bytes = |start: u64, size: u64| (start - SHARED_RESERVED) as u32..(start + size - SHARED_RESERVED) as u32;
        let follows_all = finds_nans || !launched.sites.borrow().arrays.is_empty();
        let budget = launched.sites.borrow().budget;
        Some(Launch {
            finds_races: operation.first_actor.saturating_add(operation.actors()) <= crate::shadow::MAX_ACTOR,
            operation,
            sites: launched.sites.clone(),
            shift: launched.shift,
            is_checked,
            finds_nans,
            follows_all,
            variables: launched
                .kernel
                .shared_variables()
                .iter()
                .map(|extent| bytes(extent.start, extent.size))
                .collect(),
            blocks: Vec::new(),
            blocks_begun: 0,
            had_run_out: false,
            channels: None,
            budget,
            alarms: VecDeque::new(),
            sounded: FxHashMap::default(),
            counted: FxHashMap::default(),
        })
    }

    /// Makes sure that a slot has the state of this block.
    #[inline(always)]
    pub fn seat(&mut self, kernel: &Kernel, slot: usize, position: u64) {
        if self.blocks.get(slot).is_none_or(|block| block.position != position) {
            self.begin_block(kernel, slot, position);
        }
    }

    #[cold]
    fn begin_block(&mut self, kernel: &Kernel, slot: usize, position: u64) {
        let warps = kernel.launch.block.count().div_ceil(WARP_SIZE as u64) as usize;
        let first_actor = self.operation.first_actor.wrapping_add(position << self.shift);
        let block = |position| Block {
            position,
            order: BlockOrder::new(first_actor, warps),
            shared: Shared::new(
                (kernel.shared_end() - SHARED_RESERVED) as usize,
                &self.variables,
                kernel.cluster_size() == 1,
            ),
            channels: None,
            cluster_arrivals: Default::default(),
            suspects: Suspects::default(),
            warps: std::iter::repeat_with(Warp::default).take(warps).collect(),
            waiting: [None; 16],
        };
        self.blocks.resize_with(self.blocks.len().max(slot + 1), || block(u64::MAX));
        self.had_run_out |= self.blocks[slot].order.has_run_out();
        self.blocks[slot] = block(position);
        self.blocks_begun += 1;
    }

    /// See [`BlockOrder::has_run_out`].
    pub fn has_run_out_of_time(&self) -> bool {
        self.had_run_out || self.blocks.iter().any(|block| block.order.has_run_out())
    }

    /// The block must have been seated.
    #[inline(always)]
    pub fn warp(&mut self, site: &Site<'_>) -> &mut Warp {
        &mut self.blocks[site.block.slot].warps[site.index as usize]
    }

    /// Lane 0 of the site's warp. The block must have been seated.
    #[inline(always)]
    pub fn party(&self, site: &Site<'_>) -> Party {
        let actor = self.blocks[site.block.slot].order.first_actor + u64::from(site.index) * WARP_SIZE as u64;
        Party { actor, site: self.sites.borrow_mut().id(site) }
    }

    pub fn is_first_time(&mut self, finding: usize, actor: u64) -> bool {
        let lanes = self.counted.entry((finding, actor / 32)).or_default();
        let lane = 1 << (actor % 32);
        std::mem::replace(lanes, *lanes | lane) & lane == 0
    }
}

impl Party {
    pub fn lane(self, lane: usize) -> Party {
        Party { actor: self.actor + lane as u64, ..self }
    }
}
