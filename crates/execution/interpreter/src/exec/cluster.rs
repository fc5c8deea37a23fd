//! Clusters: blocks that start together in adjacent slots, share a barrier, and reach each other's shared memory.
//! A launch without clusters has clusters of one block.

use super::block::{BlockMemory, BlockState};
use super::warp::{TurnEnd, Warp};
use super::{Env, LaunchedKernel};
use std::sync::Weak;
use warpstep_gpu_interface::{BreakpointHit, WarpId, lanes};

/// Starts new clusters in the slots of those that have ended, while `next` has numbers for them.
pub fn refill(slots: &mut [BlockState], kernel: &LaunchedKernel, mut next: impl FnMut() -> Option<u64>) {
    for cluster in slots.chunks_mut(kernel.cluster_size()).filter(|cluster| !cluster.iter().any(BlockState::is_live)) {
        let Some(number) = next() else { return };
        cluster.iter_mut().zip(0..).for_each(|(block, rank)| block.restart(number, rank, kernel));
    }
}

/// Does [`BlockState::run`] with access to the block's cluster.
pub fn run_block(
    slots: &mut [BlockState],
    slot: usize,
    env: &mut Env<'_, '_>,
    hits: &mut Vec<BreakpointHit>,
    passes_barriers: bool,
) -> Result<(), (WarpId, TurnEnd)> {
    with_cluster(slots, slot, env, |block, env| block.run(env, hits, passes_barriers))
}

/// Calls `run` with one block, while the worker holds the shared memory of the other blocks of its cluster.
pub fn with_cluster<R>(
    slots: &mut [BlockState],
    slot: usize,
    env: &mut Env<'_, '_>,
    run: impl FnOnce(&mut BlockState, &mut Env<'_, '_>) -> R,
) -> R {
    let size = env.kernel.cluster_size();
    let cluster = &mut slots[slot / size * size..][..size];
    let rank = slot % size;
    cluster.iter_mut().for_each(|block| block.saved = Weak::new());
    if env.kernel.plan.has_cluster_barrier && env.worker.resume_point.is_none() {
        let warps = cluster.iter().flat_map(|block| block.warps.iter().zip(&block.memory.cluster_arrivals));
        let arrivals = warps.flat_map(|(warp, arrivals)| lanes(warp.live).map(|lane| arrivals[lane]));
        env.worker.cluster_phase = arrivals.min().unwrap_or(0);
    }
    env.worker.cluster_shared.resize_with(size, Default::default);
    let swap_shared = |cluster: &mut [BlockState], env: &mut Env<'_, '_>| {
        for other in (0..size).filter(|&other| other != rank) {
            std::mem::swap(&mut cluster[other].memory.shared, &mut env.worker.cluster_shared[other]);
        }
    };
    swap_shared(cluster, env);
    let result = run(&mut cluster[rank], env);
    if env.worker.resume_point.is_none() {
        cluster[rank].after_turn(env);
    }
    swap_shared(cluster, env);
    result
}

impl Warp {
    pub fn arrive_in_cluster(&mut self, env: &mut Env<'_, '_>, block: &mut BlockMemory) {
        lanes(self.groups[0].lanes).for_each(|lane| block.cluster_arrivals[self.index as usize][lane] += 1);
        env.worker.activity.progressed = true;
        self.groups[0].at += 1;
    }

    pub fn wait_in_cluster(&mut self, env: &mut Env<'_, '_>, block: &BlockMemory) {
        let group = &mut self.groups[0];
        let arrivals = &block.cluster_arrivals[self.index as usize];
        if lanes(group.lanes).all(|lane| arrivals[lane] <= env.worker.cluster_phase) {
            group.at += 1;
        } else {
            self.poll_again(env);
        }
    }
}
