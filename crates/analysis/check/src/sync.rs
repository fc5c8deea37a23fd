//! Barriers, fences and `*_sync` operations: the order that they give, and the ways to misuse them.
//!
//! A thread that returns early is no longer waited for, and that is no fault. One that goes around a barrier and works
//! on is, though it too lets the others go when it exits.

use crate::alarm::{Alarm, Deed, Party, Rival};
use crate::kinds::Kind;
use crate::lanes_where;
use crate::launch::Launch;
use crate::order::Scope;
use warpstep_gpu_interface::{Mask, Side, Stuck, WARP_SIZE, Wait, lanes};
use warpstep_virtual_gpu::ir::Op;
use warpstep_virtual_gpu::{Meeting, Registers, Site};

const DIVERGENT: &str = "a barrier that only some threads of the block reach";
const WRONG_MASK: &str = "a mask that is not the lanes that take part";

/// For a deadlock, whose places have these sides.
pub fn who_waits(places: &[Stuck], sides: &[Side]) -> Vec<String> {
    let described = || places.iter().zip(sides).filter_map(|(stuck, side)| Some((stuck, side.stack.first()?)));
    let line = |(stuck, place): (&Stuck, _)| {
        let others: Vec<_> =
            described().filter(|(other, _)| *other != stuck).map(|(_, place)| format!("those in {place}")).collect();
        match (stuck.waits_for, others.join(" and ")) {
            (None, others) if others.is_empty() => {
                format!("the threads in {place} wait for a write, and no thread is left to make it")
            }
            (None, others) => format!("the threads in {place} wait for a write, which only {others} could make"),
            (Some(Wait::Barrier(_)), others) if others.is_empty() => {
                format!("the threads in {place} wait for more threads than can come")
            }
            (Some(_), others) => format!("the threads in {place} wait for {others}"),
        }
    };
    described().map(line).collect()
}

/// The lanes that a warp has in a block of this many threads.
fn launched_lanes(threads: u64, warp: usize) -> Mask {
    !Mask::MAX.unbounded_shl((threads as usize - warp * WARP_SIZE) as u32)
}

impl Launch {
    pub fn check_operation(&mut self, site: &Site<'_>, registers: &Registers<'_>) {
        let op = &site.instr().op;
        let warp = site.index as usize;
        let first = site.lanes.trailing_zeros() as usize;
        if site.lanes == 0 || !matches!(op, Op::Fence { .. } | Op::Barrier(_) | Op::ClusterArrive | Op::ClusterWait) {
            return;
        }
        let party = self.party(site);
        let block = &mut self.blocks[site.block.slot];
        match op {
            Op::Fence { is_for_block: true } => block.order.fence(warp, site.lanes, Scope::Block),
            Op::Fence { is_for_block: false } => block.order.fence(warp, site.lanes, Scope::Device),
            Op::Barrier(barrier) if barrier.threads.is_some() => {
                block.order.arrive(warp, site.lanes, registers.get(barrier.id, first))
            }
            Op::Barrier(barrier) => {
                let Some(waiting) = block.waiting.get_mut(registers.get(barrier.id, first) as usize) else { return };
                let (other, is_aligned) = *waiting.get_or_insert((party.lane(first), barrier.is_aligned));
                if is_aligned && barrier.is_aligned && other.site != party.site {
                    let rival = Some(Rival::Other(other, "waits at this other barrier"));
                    let alarm = |lane| Alarm {
                        kind: Kind::Barrier,
                        party: party.lane(lane),
                        deed: Deed::Other(DIVERGENT, "waits here".into()),
                        rival: rival.clone(),
                    };
                    self.alarms.extend(lanes(site.lanes).map(alarm));
                }
            }
            _ => self.pass_cluster_barrier(site, matches!(op, Op::ClusterArrive)),
        }
    }

    /// An arrival orders only the waits of its own phase.
    fn pass_cluster_barrier(&mut self, site: &Site<'_>, is_arrival: bool) {
        let slot = site.block.slot;
        let warp = site.index as usize;
        let rank = slot % site.kernel.cluster_size();
        self.seat(site.kernel, slot - rank, site.block.position - rank as u64);
        let in_odd_phase = &mut self.blocks[slot].warps[warp].in_odd_phase;
        if is_arrival {
            *in_odd_phase ^= site.lanes;
        }
        let by_phase = [site.lanes & !*in_odd_phase, site.lanes & *in_odd_phase];
        for (phase, mask) in by_phase.into_iter().enumerate().filter(|&(_, mask)| mask != 0) {
            if is_arrival {
                let past = self.blocks[slot].order.past(warp, mask);
                self.blocks[slot - rank].cluster_arrivals[phase].learn(&past);
            } else {
                let arrived = self.blocks[slot - rank].cluster_arrivals[phase].clone();
                self.blocks[slot].order.learn(warp, mask, site.live, &arrived);
            }
        }
    }

    /// Of a warp's exited lanes, one whose last store lies past a place that it never came to.
    fn deserter(&self, slot: usize, warp: usize, exited: Mask, place: Party) -> Option<Rival> {
        let block = &self.blocks[slot];
        let sites = &mut self.sites.borrow_mut();
        let stores = &block.warps[warp].last_store;
        let lane = lanes(exited).find(|&lane| stores[lane] != 0 && sites.is_past(place.site, stores[lane]))?;
        let party = Party { actor: block.order.first_actor + (warp * WARP_SIZE + lane) as u64, site: stores[lane] };
        Some(Rival::Other(party, "went around it, and worked on"))
    }

    pub fn release_barrier(&mut self, slot: usize, threads: u64, barrier: u8, warps: u32, exited: &[Mask]) {
        let block = &mut self.blocks[slot];
        let launched = |warp: usize| launched_lanes(threads, warp);
        // A barrier for a number of threads says nothing of a warp that has exited without it.
        let is_for_all = block.waiting[usize::from(barrier)].is_some();
        if is_for_all || warps.count_ones() as usize == exited.len() {
            block.order.all_meet();
            block.shared.pass_barrier();
        } else {
            block.order.leave(warps, barrier.into());
        }
        let Some((party, _)) = block.waiting[usize::from(barrier)].take() else { return };
        if let Some(rival) =
            exited.iter().enumerate().find_map(|(warp, &exited)| self.deserter(slot, warp, exited, party))
        {
            let first_actor = self.blocks[slot].order.first_actor;
            let waiting = lanes(warps)
                .flat_map(|warp| lanes(launched(warp) & !exited[warp]).map(move |lane| warp * WARP_SIZE + lane));
            let alarm = |thread: usize| Alarm {
                kind: Kind::Barrier,
                party: Party { actor: first_actor + thread as u64, ..party },
                deed: Deed::Other(DIVERGENT, "waits here".into()),
                rival: Some(rival.clone()),
            };
            self.alarms.extend(waiting.map(alarm));
        }
    }

    pub fn check_meeting(&mut self, site: &Site<'_>, Meeting { named, ready, .. }: &Meeting<'_>) {
        let party = self.party(site);
        let warp = site.index as usize;
        let mut rest = site.lanes;
        while let Some(first) = lanes(rest).next() {
            let mask = named[first];
            let alike = lanes_where(*ready, |&lane| named[lane] == mask);
            let met = (mask | alike) & (ready | !site.live);
            let launched = launched_lanes(site.kernel.launch.block.count(), warp);
            let is_whole = met & launched == launched;
            self.blocks[site.block.slot].order.lanes_meet(warp, if is_whole { Mask::MAX } else { met & launched });
            let deserter = self.deserter(site.block.slot, warp, mask & !site.live, party);
            for lane in lanes(alike & rest).filter(|_| mask & site.live != alike || deserter.is_some()) {
                let problem = match lanes(mask & ready & !alike).next() {
                    _ if mask >> lane & 1 == 0 => format!("is lane {lane}, which its mask {mask:#010x} leaves out"),
                    Some(other) if named[other] >> other & 1 == 1 => {
                        format!("gives the mask {mask:#010x}, and lane {other} of those gives {:#010x}", named[other])
                    }
                    _ if deserter.is_some() => {
                        format!("gives the mask {mask:#010x}, but only the lanes {alike:#010x} come")
                    }
                    _ => continue,
                };
                self.alarms.push_back(Alarm {
                    kind: Kind::SyncMask,
                    party: party.lane(lane),
                    deed: Deed::Other(WRONG_MASK, problem),
                    rival: deserter.clone(),
                });
            }
            rest &= !alike;
        }
    }
}
