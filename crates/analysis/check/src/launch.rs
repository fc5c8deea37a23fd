//! The state that the checks keep for the running launch, and for each of its resident blocks and warps.

use crate::access_record::MAX_ACTOR;
use crate::checks::{BlockAsync, HostPages, LaunchAsync, RemoteUse, ReplicaState, StorageFences};
use crate::code::{KernelCode, SiteId};
use crate::labels::{LabelRow, LabelSources, WarpLabels};
use crate::order::block::BlockOrder;
use crate::order::streams::{LaunchInfo, StreamOperation};
use crate::order::sync_words::SyncWords;
use crate::order::vector_clock::VectorClock;
use crate::report::FindingKind;
use crate::sample::BlockSample;
use crate::shadow::overflow::OverflowBudget;
use crate::shadow::shared::SharedShadow;
use crate::violation::{ThreadAtSite, Violation};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use warpstep_agent_protocol::limits::SHARED_RESERVED;
use warpstep_gpu_interface::{Extent, Mask, WARP_SIZE};
use warpstep_interpreter::{AccessEvent, LaunchedKernel, ResidentBlock, WarpSite};
use warpstep_ir::Src;

/// Violations belong to one finding if they have the same kind, the same two sites, and the same other launch or copy,
/// which is given by its first actor.
type ViolationKey = (FindingKind, SiteId, Option<SiteId>, Option<u64>);

pub struct LaunchState {
    pub operation: StreamOperation,
    pub info: Rc<LaunchInfo>,
    pub code: Rc<KernelCode>,
    /// See [`LaunchInfo::thread_bits`].
    pub thread_bits: u32,
    /// In a launch that is not checked, only the initialisation of global memory is tracked.
    pub is_checked: bool,
    pub sample: Option<BlockSample>,
    pub finds_races: bool,
    pub finds_nans: bool,
    /// Whether the checks must see every operation, and not just those of warps that have labels.
    pub observes_all_operations: bool,
    /// The bytes of each shared variable, within a block's shared memory.
    pub shared_variables: Vec<Range<u32>>,
    /// The resident blocks, by their slot in the GPU.
    pub blocks: Vec<BlockState>,
    pub blocks_started: u64,
    /// Whether a block that has finished ran out of times for its accesses.
    ran_out_of_time: bool,
    pub global_sync_words: Option<Box<SyncWords>>,
    /// What its threads have acquired through global memory while other operations may have been running.
    pub learnt: VectorClock,
    /// The stream-ordered allocations that it does not follow, each with its actor.
    pub unready_allocations: Vec<(u64, Range<u64>)>,
    pub host_pages: HostPages,
    pub asynchronous: LaunchAsync,
    /// What is left of the kernel's budget. The next launch of the kernel goes on with it.
    pub budget: OverflowBudget,
    pub lineage: Lineage,
    /// The clock that each launch made by this one starts with, in the order of their making.
    pub child_clocks: Vec<VectorClock>,
    /// How many launches this one has made into `cudaStreamTailLaunch`. They are not among the `child_clocks`.
    pub tail_children: usize,
    /// The violations that have yet to be added to the report.
    pub violations: VecDeque<Violation>,
    /// The index of the finding for each sort of violation, or `None` if that finding is left out.
    pub finding_indexes: FxHashMap<ViolationKey, Option<usize>>,
    /// For a finding and a warp, the lanes that have been counted.
    counted_lanes: FxHashMap<(usize, u64), Mask>,
}

/// What a launch inherits from the kernel that made it. It is empty for a launch by the host.
#[derive(Clone, Default)]
pub struct Lineage {
    /// The launches that it descends from and may run alongside.
    pub ancestors: Vec<StreamOperation>,
    /// The accesses of those launches that happen before it.
    pub clock: VectorClock,
    /// The flags that those launches have set in global memory.
    pub sync_words: Option<Rc<SyncWords>>,
}

pub struct BlockState {
    /// The block's place in the order in which blocks start.
    pub position: u64,
    pub order: BlockOrder,
    pub shared: SharedShadow,
    pub shared_sync_words: Option<Box<SyncWords>>,
    /// In the first block of a cluster, the arrivals at the cluster's barrier for even and for odd phases. Two are
    /// enough, since no thread can be two phases ahead of one that waits.
    pub cluster_arrivals: [VectorClock; 2],
    /// The clock that the block's latest child launch starts with.
    pub child_clock: VectorClock,
    pub asynchronous: BlockAsync,
    pub remote_use: RemoteUse,
    pub storage_fences: StorageFences,
    pub label_sources: LabelSources,
    pub warps: Vec<WarpState>,
    /// The first thread that has come to each barrier of the whole block, and whether that barrier is `.aligned`.
    pub first_at_barrier: [Option<(ThreadAtSite, bool)>; 16],
}

#[derive(Default)]
pub struct WarpState {
    pub labels: WarpLabels,
    pub replica: ReplicaState,
    /// Where each lane last stored to global or shared memory.
    pub last_store_sites: [SiteId; WARP_SIZE],
    /// The warp's last access, if that was a plain store.
    pub just_stored: Option<PlainStore>,
    /// The lanes that have arrived at the cluster's barrier an odd number of times.
    pub in_odd_cluster_phase: Mask,
    /// How often its first live lane has arrived there.
    pub cluster_arrivals: u32,
    /// The fragments that are in an interlocked section.
    pub interlocked: Mask,
}

pub struct PlainStore {
    /// The index of the operation.
    pub at: u32,
    pub time: u32,
    pub lanes: Mask,
    pub size: u32,
}

impl LaunchState {
    pub fn new(
        operation: StreamOperation,
        info: Rc<LaunchInfo>,
        lineage: Lineage,
        budget: OverflowBudget,
        is_checked: bool,
        finds_nans: bool,
    ) -> LaunchState {
        let bytes_of = |variable: &Extent| {
            (variable.start - SHARED_RESERVED) as u32..(variable.start + variable.size - SHARED_RESERVED) as u32
        };
        let idioms = &info.code.idioms;
        LaunchState {
            finds_races: operation.first_actor.saturating_add(operation.actor_count()) <= MAX_ACTOR,
            operation,
            code: info.code.clone(),
            thread_bits: info.thread_bits,
            is_checked,
            sample: None,
            finds_nans,
            observes_all_operations: finds_nans
                || !idioms.local_arrays.is_empty()
                || !idioms.address_roundings.is_empty(),
            shared_variables: info.kernel.shared_variables().iter().map(bytes_of).collect(),
            blocks: Vec::new(),
            blocks_started: 0,
            ran_out_of_time: false,
            global_sync_words: Some(SyncWords::with_parent(lineage.sync_words.clone()).into()),
            budget,
            lineage,
            child_clocks: Vec::new(),
            tail_children: 0,
            violations: VecDeque::new(),
            finding_indexes: FxHashMap::default(),
            counted_lanes: FxHashMap::default(),
            learnt: VectorClock::default(),
            unready_allocations: Vec::new(),
            host_pages: HostPages::default(),
            asynchronous: LaunchAsync::default(),
            info,
        }
    }

    #[inline(always)]
    pub fn checks(&self, block: ResidentBlock) -> bool {
        self.is_checked && self.sample.is_none_or(|sample| sample.contains(block.position))
    }

    /// Makes sure that a slot has the state of the block at this position. The GPU does not announce new blocks.
    #[inline(always)]
    pub fn enter_block(&mut self, kernel: &LaunchedKernel, slot: usize, position: u64) {
        if self.blocks.get(slot).is_none_or(|block| block.position != position) {
            self.start_block(kernel, slot, position);
        }
    }

    #[cold]
    fn start_block(&mut self, kernel: &LaunchedKernel, slot: usize, position: u64) {
        let warps = kernel.launch.block.count().div_ceil(WARP_SIZE as u64) as usize;
        let first_actor = self.operation.first_actor.wrapping_add(position << self.thread_bits);
        let new_block = |position| BlockState {
            position,
            order: BlockOrder::new(first_actor, warps, self.lineage.clock.clone()),
            shared: SharedShadow::new(
                (kernel.shared_end() - SHARED_RESERVED) as usize,
                &self.shared_variables,
                kernel.cluster_size() == 1,
                self.code.idioms.has_partial_sync,
            ),
            shared_sync_words: None,
            cluster_arrivals: Default::default(),
            child_clock: VectorClock::default(),
            asynchronous: BlockAsync::default(),
            remote_use: RemoteUse::default(),
            storage_fences: StorageFences::default(),
            label_sources: LabelSources::default(),
            warps: std::iter::repeat_with(WarpState::default).take(warps).collect(),
            first_at_barrier: [None; 16],
        };
        self.blocks.resize_with(self.blocks.len().max(slot + 1), || new_block(u64::MAX));
        self.ran_out_of_time |= self.blocks[slot].order.is_out_of_time();
        self.blocks[slot] = new_block(position);
        self.blocks_started += 1;
    }

    /// See [`BlockOrder::is_out_of_time`].
    pub fn has_run_out_of_time(&self) -> bool {
        self.ran_out_of_time || self.blocks.iter().any(|block| block.order.is_out_of_time())
    }

    /// The site's block must have been entered.
    #[inline(always)]
    pub fn warp(&mut self, site: &WarpSite<'_>) -> &mut WarpState {
        &mut self.blocks[site.block.slot].warps[site.index as usize]
    }

    /// Lane 0 of the site's warp. The site's block must have been entered.
    #[inline(always)]
    pub fn first_thread(&self, site: &WarpSite<'_>) -> ThreadAtSite {
        let actor = self.blocks[site.block.slot].order.first_actor + u64::from(site.index) * WARP_SIZE as u64;
        ThreadAtSite { actor, site: self.code.site_id(site) }
    }

    /// Notes that a thread has a finding, and returns whether that is new.
    pub fn count_thread(&mut self, finding: usize, actor: u64) -> bool {
        let lanes = self.counted_lanes.entry((finding, actor / WARP_SIZE as u64)).or_default();
        let lane = 1 << (actor % WARP_SIZE as u64);
        std::mem::replace(lanes, *lanes | lane) & lane == 0
    }
}

impl WarpState {
    /// The labels of the register that holds an access's address.
    pub fn address_labels(&self, site: &WarpSite<'_>, access: &AccessEvent<'_>) -> Option<&LabelRow> {
        self.labels.of(site.frame.start, Src::Reg(access.op.address()?.register()?))
    }
}
