//! The observer that carries out a [`Probe`].

use super::Action;
use super::trace::Trace;
use std::collections::VecDeque;
use warpstep_agent_protocol::{Command, Rows};
use warpstep_gpu_interface::*;
use warpstep_interpreter::Memory;
use warpstep_interpreter::Registers;
use warpstep_interpreter::mark;
use warpstep_interpreter::{AccessEvent, Attention, Meeting, Observer, Site};
use warpstep_ir::Op;

#[derive(Default)]
pub struct Watcher {
    probe: Probe,
    /// See [`Moment::action`].
    action: usize,
    /// Each with the clock from which on it is true.
    sightings: VecDeque<(u64, Sighting)>,
    pub trace: Option<Trace>,
}

impl Watcher {
    pub fn aim(&mut self, probe: &Probe) {
        if self.probe != *probe {
            self.probe = probe.clone();
        }
    }

    pub fn clear(&mut self) {
        self.sightings.clear();
    }

    /// The observer, if there is anything to look for.
    pub fn during(&mut self, action: usize) -> Option<&mut dyn Observer> {
        self.action = action;
        (self.probe != Probe::default() || self.trace.is_some()).then_some(self)
    }

    pub fn take(&mut self, clock: u64) -> Option<Sighting> {
        let index = self.sightings.iter().position(|&(due, _)| due <= clock)?;
        self.sightings.remove(index).map(|(_, sighting)| sighting)
    }

    fn see_host(&mut self, what: HostAction, direction: Direction, before: Moment, touches: impl Fn(&Watched) -> bool) {
        let is_wanted = |range: &&Watched| if direction == Direction::Read { range.reads } else { range.writes };
        for &range in self.probe.ranges.iter().filter(is_wanted).filter(|range| touches(range)) {
            self.sightings.push_back((0, Sighting::Touch { range, direction, by: Toucher::Host(what), before }));
        }
    }

    pub fn see_host_write(&mut self, rows: Rows, what: HostAction, before: Moment) {
        self.see_host(what, Direction::Write, before, |range| rows.row_over(range.address, range.size).is_some());
    }

    /// Call just before it is carried out.
    pub fn see_action(&mut self, action: &Action, before: Moment, memory: &Memory) {
        if self.probe.ranges.is_empty() {
            return;
        }
        match *action {
            Action::HostWrite(address, ref new) => {
                let mut old = vec![0; new.len()];
                memory.read(address, &mut old);
                let changed = || (address..).zip(old.iter().zip(new)).filter(|(_, (old, new))| old != new);
                let touches = |range: &Watched| changed().any(|(at, _)| at.wrapping_sub(range.address) < range.size);
                self.see_host(HostAction::HostCode, Direction::Write, before, touches);
            }
            Action::Write(_, address, ref bytes) => {
                self.see_host_write(Rows::single(address, bytes.len() as u64), HostAction::Debugger, before)
            }
            Action::Command(Command::Free { address }) if let Some((start, size)) = memory.find(address, !0) => {
                self.see_host_write(Rows::single(start, size), HostAction::Free, before);
            }
            Action::Command(ref command) if let (Some(to), from) = command.reach() => {
                let what = match command {
                    Command::Write { .. } => HostAction::Upload,
                    Command::Copy { .. } => HostAction::Copy,
                    Command::Restore { .. } => HostAction::Recording,
                    _ => HostAction::Memset,
                };
                let is_read =
                    |range: &Watched| from.and_then(|from| from.row_over(range.address, range.size)).is_some();
                self.see_host(what, Direction::Read, before, is_read);
                self.see_host_write(to, what, before);
            }
            _ => {}
        }
    }

    fn probed_threads(&self, site: &Site<'_>) -> impl Iterator<Item = &ThreadId> {
        self.probe.threads.iter().filter(|id| site.is_warp_of(id) && id.lane.is_in(site.group))
    }

    fn trace_of(&mut self, site: &Site<'_>) -> Option<&mut Trace> {
        self.trace.as_mut().filter(|trace| site.is_warp_of(&trace.thread) && trace.thread.lane.is_in(site.lanes))
    }
}

impl Observer for Watcher {
    fn attention(&self, site: &Site<'_>) -> Attention {
        let is_traced = self.trace.as_ref().is_some_and(|trace| site.is_warp_of(&trace.thread));
        Attention {
            operations: is_traced || self.probed_threads(site).next().is_some(),
            accesses: is_traced || !self.probe.ranges.is_empty(),
            halts: matches!(self.sightings.back(), Some((_, Sighting::At(_)))),
            halts_soon: !self.sightings.is_empty(),
        }
    }

    fn operation(&mut self, site: &Site<'_>, registers: &Registers<'_>) {
        let instr = site.instr();
        let before = Moment { clock: site.clock, action: self.action };
        self.trace_of(site).into_iter().for_each(|trace| trace.operation(site, registers, before));
        let threads: Vec<ThreadId> = self.probed_threads(site).copied().collect();
        if matches!(instr.op, Op::Exit) || (matches!(instr.op, Op::Return) && site.callers.is_empty()) {
            let leaving = threads.iter().filter(|id| id.lane.is_in(site.lanes));
            self.sightings.extend(leaving.map(|&id| (site.clock + 1, Sighting::Exited(id))));
        }
        if site.kernel.plan.marks(site.at) & mark::PROBE != 0 || (instr.starts_instruction && !threads.is_empty()) {
            self.sightings.push_back((0, Sighting::At(Hit { warp: site.warp, lanes: site.group, pc: instr.pc })));
        }
    }

    fn access(&mut self, site: &Site<'_>, access: &AccessEvent<'_>) {
        self.trace_of(site).into_iter().for_each(|trace| trace.access(site, access));
        for &range in &self.probe.ranges {
            let is_wanted = (range.reads && access.direction != Direction::Write)
                || (range.writes && access.direction != Direction::Read);
            let among = match (access.space, &range.viewer) {
                _ if !is_wanted => 0,
                (Space::Local, Some(id)) if site.is_warp_of(id) => 1 << id.lane.index,
                (Space::Shared, Some(id)) if id.launch == site.kernel.launch.number => {
                    let owner = (site.block.position + access.owner as u64) - site.block.slot as u64;
                    if site.kernel.block_at(owner) == id.thread.block { !0 } else { 0 }
                }
                (_, None) => !0,
                _ => 0,
            };
            let first = range.address - u64::from(access.size) + 1;
            let reach = range.size + u64::from(access.size) - 1;
            let mut touching =
                lanes(site.lanes & among).filter(|&lane| access.address(lane).wrapping_sub(first) < reach);
            // Of the lanes that store to one place, the last one has its way.
            let is_one_place = range.size <= access.size.into() && access.direction != Direction::Read;
            if let Some(lane) = if is_one_place { touching.last() } else { touching.next() } {
                let by = Toucher::Thread(site.thread(lane), site.instr().pc);
                let before = Moment { clock: site.clock, action: self.action };
                self.sightings
                    .push_back((site.clock + 1, Sighting::Touch { range, direction: access.direction, by, before }));
            }
        }
    }

    fn copied(&mut self, site: &Site<'_>, to: u32, from: u32, size: u32) {
        self.trace_of(site).into_iter().for_each(|trace| trace.copied(to, from, size));
    }

    fn lanes_met(&mut self, site: &Site<'_>, meeting: &Meeting<'_>) {
        self.trace_of(site).into_iter().for_each(|trace| trace.met(site, meeting));
    }
}
