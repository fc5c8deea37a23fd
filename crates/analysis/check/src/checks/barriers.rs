//! Finds the misuse of barriers and `*_sync` operations, and tells the race check of the order that they and fences give.
//!
//! Nothing waits for a thread that has exited, so a thread that returns early is no error. A thread that skips a barrier
//! and goes on working is an error, although it too lets the others go once it exits.

use super::Storage;
use crate::launch::LaunchState;
use crate::masks::lanes_where;
use crate::order::block::SCOPES;
use crate::order::streams::Streams;
use crate::report::FindingKind;
use crate::violation::{SecondSide, ThreadAction, ThreadAtSite, Violation};
use warpstep_gpu_interface::{Mask, WARP_SIZE, lanes};
use warpstep_interpreter::{CollectiveEvent, Registers, WarpSite};
use warpstep_ir::{CollectiveKind, Fence, MemoryScope, Op};

/// The lanes that a warp has in a block of this many threads.
fn launched_lanes(threads: u64, warp: usize) -> Mask {
    !Mask::MAX.unbounded_shl((threads as usize - warp * WARP_SIZE) as u32)
}

fn divergent_barrier(thread: ThreadAtSite, second_side: SecondSide) -> Violation {
    let title = "a barrier that only some threads of the block reach";
    let action = ThreadAction::Other { title, description: "waits here".into() };
    Violation { kind: FindingKind::Barrier, thread, action, second_side: Some(second_side) }
}

impl LaunchState {
    /// Handles an operation that is about to run, if it is a fence, a barrier or a wait.
    pub fn check_sync_operation(&mut self, site: &WarpSite<'_>, registers: &Registers<'_>, streams: &Streams) {
        let Some(first) = lanes(site.lanes).next() else { return };
        let warp = site.index as usize;
        let order = &mut self.blocks[site.block.slot].order;
        match &site.instr().op {
            &Op::Fence(Fence::Memory { scope, acquires, releases }) => {
                if releases {
                    order.fence(warp, site.lanes, scope);
                }
                if acquires && scope < MemoryScope::Block {
                    let known = order.current_clock(warp, site.lanes);
                    order.properly_acquired.join(&known);
                }
            }
            &Op::Fence(Fence::AsyncProxy { shared, global }) => self.fence_proxy(site, shared, global),
            op if let Some(named) = Storage::named_by(op) => self.fence_storage(site, named),
            Op::Fence(Fence::Interlock { begins: true }) => self.warp(site).interlocked |= site.lanes,
            Op::Fence(Fence::Interlock { begins: false }) => self.warp(site).interlocked &= !site.lanes,
            &Op::Commit(group) => self.commit_group(site, group),
            &Op::Wait(wait) => self.wait_for_groups(site, wait),
            Op::AwaitPrerequisites => order.acquire(warp, site.lanes, site.live, &streams.active.prerequisites),
            Op::Barrier(barrier) if barrier.threads.is_some() => {
                order.arrive(warp, site.lanes, registers.get(barrier.id, first));
                self.budget.refill();
            }
            Op::Barrier(barrier) => {
                self.arrive_at_block_barrier(site, registers.get(barrier.id, first) as usize, barrier.is_aligned)
            }
            Op::ClusterArrive { .. } => self.pass_cluster_barrier(site, true),
            Op::ClusterWait => self.pass_cluster_barrier(site, false),
            _ => {}
        }
    }

    /// At an `.aligned` barrier, such as `__syncthreads()`, all threads must wait at the same instruction.
    fn arrive_at_block_barrier(&mut self, site: &WarpSite<'_>, barrier: usize, is_aligned: bool) {
        let first_thread = self.first_thread(site);
        let Some(first_arrival) = self.blocks[site.block.slot].first_at_barrier.get_mut(barrier) else { return };
        let arrival = (first_thread.lane(site.lanes.trailing_zeros() as usize), is_aligned);
        let (other, is_other_aligned) = *first_arrival.get_or_insert(arrival);
        if is_aligned && is_other_aligned && other.site != first_thread.site {
            let violation = |lane| divergent_barrier(first_thread.lane(lane), SecondSide::OtherBarrier(other));
            self.violations.extend(lanes(site.lanes).map(violation));
        }
    }

    /// An arrival orders only the waits of its own phase.
    fn pass_cluster_barrier(&mut self, site: &WarpSite<'_>, is_arrival: bool) {
        let slot = site.block.slot;
        let warp = site.index as usize;
        let rank = slot % site.kernel.cluster_size();
        self.enter_block(site.kernel, slot - rank, site.block.position - rank as u64);
        self.budget.refill();
        let block = &mut self.blocks[slot];
        let arrivals = &mut block.warps[warp].cluster_arrivals;
        if !is_arrival {
            block.remote_use.awaited_phase = block.remote_use.awaited_phase.max(*arrivals);
        } else if site.lanes.trailing_zeros() == site.live.trailing_zeros() {
            *arrivals += 1;
        }
        let in_odd_phase = &mut self.blocks[slot].warps[warp].in_odd_cluster_phase;
        if is_arrival {
            *in_odd_phase ^= site.lanes;
        }
        let by_phase = [site.lanes & !*in_odd_phase, site.lanes & *in_odd_phase];
        for (phase, mask) in by_phase.into_iter().enumerate().filter(|&(_, mask)| mask != 0) {
            if is_arrival {
                let order = &mut self.blocks[slot].order;
                let clocks = match site.instr().op {
                    Op::ClusterArrive { releases: true } => vec![order.current_clock(warp, mask)],
                    _ => SCOPES[..2].iter().map(|&scope| order.released_by(warp, mask, scope)).collect(),
                };
                clocks.iter().for_each(|clock| self.blocks[slot - rank].cluster_arrivals[phase].join(clock));
            } else {
                let arrivals = self.blocks[slot - rank].cluster_arrivals[phase].clone();
                self.blocks[slot].order.acquire(warp, mask, site.live, &arrivals);
                self.blocks[slot].order.properly_acquired.join(&arrivals);
            }
        }
    }

    pub fn add_excess_arrival(&mut self, site: &WarpSite<'_>, lane: usize) {
        let title = "more arrivals at an mbarrier than its phase expects";
        let action = ThreadAction::Other { title, description: "arrives here".into() };
        let thread = self.first_thread(site).lane(lane);
        self.violations.push_back(Violation { kind: FindingKind::Barrier, thread, action, second_side: None });
    }

    /// Among a warp's `exited` lanes, finds one that never came to the place where `waiter` is, but stored after it.
    fn find_skipping_lane(&self, slot: usize, warp: usize, exited: Mask, waiter: ThreadAtSite) -> Option<SecondSide> {
        let block = &self.blocks[slot];
        let stores = &block.warps[warp].last_store_sites;
        let lane =
            lanes(exited).find(|&lane| stores[lane] != 0 && self.code.is_strictly_after(stores[lane], waiter.site))?;
        let actor = block.order.first_actor + (warp * WARP_SIZE + lane) as u64;
        Some(SecondSide::SkippedSync(ThreadAtSite { actor, site: stores[lane] }))
    }

    /// `warps` has a bit for each warp that the barrier releases, and `exited` has each warp's exited lanes.
    pub fn release_barrier(&mut self, slot: usize, threads: u64, barrier: u8, warps: u32, exited: &[Mask]) {
        let block = &mut self.blocks[slot];
        let first_arrival = block.first_at_barrier.get_mut(usize::from(barrier)).and_then(Option::take);
        // A barrier for a given number of threads does not order a warp that has exited without it.
        if first_arrival.is_some() || warps.count_ones() as usize == exited.len() {
            block.order.sync_block();
            block.shared.pass_barrier();
            block.storage_fences.pass_barrier();
        } else {
            block.order.release_warps(warps, barrier.into());
        }
        let first_actor = block.order.first_actor;
        let Some((waiter, _)) = first_arrival else { return };
        let skipping =
            exited.iter().enumerate().find_map(|(warp, &exited)| self.find_skipping_lane(slot, warp, exited, waiter));
        let Some(skipping) = skipping else { return };
        for warp in lanes(warps) {
            for lane in lanes(launched_lanes(threads, warp) & !exited[warp]) {
                let thread = ThreadAtSite { actor: first_actor + (warp * WARP_SIZE + lane) as u64, ..waiter };
                self.violations.push_back(divergent_barrier(thread, skipping));
            }
        }
    }

    /// Checks the masks that lanes give to a shuffle, a vote or `__syncwarp`, and synchronises the lanes that take part.
    pub fn check_collective(&mut self, site: &WarpSite<'_>, collective: &CollectiveEvent<'_>) {
        let masks = collective.member_masks;
        let ready = collective.ready;
        let first_thread = self.first_thread(site);
        let warp = site.index as usize;
        let launched = launched_lanes(site.kernel.launch.block.count(), warp);
        let mut rest = site.lanes;
        while let Some(first) = lanes(rest).next() {
            let mask = masks[first];
            let agreeing = lanes_where(ready, |&lane| masks[lane] == mask);
            let members = (mask | agreeing) & (ready | !site.live) & launched;
            self.blocks[site.block.slot].order.sync_lanes(warp, if members == launched { Mask::MAX } else { members });
            if collective.collective.kind == CollectiveKind::WarpSync {
                self.blocks[site.block.slot].order.note_warp_barrier(warp, members);
            }
            let skipping = self.find_skipping_lane(site.block.slot, warp, mask & !site.live, first_thread);
            for lane in lanes(agreeing & rest).filter(|_| mask & site.live != agreeing || skipping.is_some()) {
                let description = match lanes(mask & ready & !agreeing).next() {
                    _ if mask >> lane & 1 == 0 => format!("is lane {lane}, which its mask {mask:#010x} leaves out"),
                    Some(other) if masks[other] >> other & 1 == 1 => {
                        format!("gives the mask {mask:#010x}, and lane {other} of those gives {:#010x}", masks[other])
                    }
                    _ if skipping.is_some() => {
                        format!("gives the mask {mask:#010x}, but only the lanes {agreeing:#010x} come")
                    }
                    _ => continue,
                };
                self.violations.push_back(Violation {
                    kind: FindingKind::SyncMask,
                    thread: first_thread.lane(lane),
                    action: ThreadAction::Other { title: "a mask that is not the lanes that take part", description },
                    second_side: skipping,
                });
            }
            rest &= !agreeing;
        }
    }
}
