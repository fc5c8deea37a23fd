//! The observer that carries out a debugger's [`Probe`]: it halts at the instructions, threads and memory accesses that
//! the probe names, and collects the hits.

use super::LoggedAction;
use super::trace::ThreadTrace;
use std::collections::VecDeque;
use warpstep_agent_protocol::{DeviceCommand, Rows};
use warpstep_gpu_interface::*;
use warpstep_interpreter::Memory;
use warpstep_interpreter::Registers;
use warpstep_interpreter::mark;
use warpstep_interpreter::{AccessEvent, CollectiveEvent, Observer, ObserverInterest, WarpSite};
use warpstep_interpreter::{AsyncEnd, AsyncStart, Place};
use warpstep_ir::Op;

#[derive(Default)]
pub struct ProbeObserver {
    probe: Probe,
    /// The number of the current action: see [`Moment::action`].
    action: usize,
    /// The hits, each with the clock from which on it may be reported.
    hits: VecDeque<(u64, ProbeHit)>,
    pub trace: Option<ThreadTrace>,
}

impl ProbeObserver {
    pub fn set_probe(&mut self, probe: &Probe) {
        if self.probe != *probe {
            self.probe = probe.clone();
        }
    }

    pub fn clear(&mut self) {
        self.hits.clear();
    }

    /// Returns this observer for use during an action, unless there is nothing to look for.
    pub fn observer_during(&mut self, action: usize) -> Option<&mut dyn Observer> {
        self.action = action;
        (self.probe != Probe::default() || self.trace.is_some()).then_some(self)
    }

    /// Takes the first hit that is due by this clock.
    pub fn take(&mut self, clock: u64) -> Option<ProbeHit> {
        let index = self.hits.iter().position(|&(due, _)| due <= clock)?;
        self.hits.remove(index).map(|(_, hit)| hit)
    }

    fn note_host_access(
        &mut self,
        what: HostAction,
        direction: AccessDirection,
        before: Moment,
        touches: impl Fn(&WatchedRange) -> bool,
    ) {
        let is_wanted =
            |range: &&WatchedRange| if direction == AccessDirection::Read { range.reads } else { range.writes };
        for &range in self.probe.ranges.iter().filter(is_wanted).filter(|range| touches(range)) {
            self.hits.push_back((0, ProbeHit::Access { range, direction, by: Accessor::Host(what.clone()), before }));
        }
    }

    pub fn note_host_write(&mut self, rows: Rows, what: HostAction, before: Moment) {
        self.note_host_access(what, AccessDirection::Write, before, |range| {
            rows.first_row_overlapping(range.address, range.size).is_some()
        });
    }

    /// Notes the watched memory that an action reads or writes. Call this just before it is applied.
    pub fn note_action(&mut self, action: &LoggedAction, before: Moment, memory: &Memory) {
        if self.probe.ranges.is_empty() {
            return;
        }
        match *action {
            LoggedAction::HostWrite(address, ref new) => {
                let mut old = vec![0; new.len()];
                memory.read(address, &mut old);
                let changed = || (address..).zip(old.iter().zip(new)).filter(|(_, (old, new))| old != new);
                let touches =
                    |range: &WatchedRange| changed().any(|(at, _)| at.wrapping_sub(range.address) < range.size);
                // Host code cannot store to device memory.
                let is_device_memory = warpstep_agent_protocol::arena::DEVICE.contains(&address);
                let what = if is_device_memory { HostAction::OtherProcess } else { HostAction::HostCode };
                self.note_host_access(what, AccessDirection::Write, before, touches);
            }
            LoggedAction::Written(ref by, address, ref bytes) => {
                self.note_host_write(Rows::single(address, bytes.len() as u64), by.clone(), before)
            }
            LoggedAction::Read(ref by, ref pieces) => {
                let is_read = |range: &WatchedRange| {
                    pieces.iter().any(|rows| rows.first_row_overlapping(range.address, range.size).is_some())
                };
                self.note_host_access(by.clone(), AccessDirection::Read, before, is_read)
            }
            LoggedAction::Write(_, address, ref bytes) => {
                self.note_host_write(Rows::single(address, bytes.len() as u64), HostAction::Debugger, before)
            }
            LoggedAction::Command(DeviceCommand::Free { address })
                if let Some((start, size)) = memory.find(address, !0) =>
            {
                self.note_host_write(Rows::single(start, size), HostAction::Free, before);
            }
            LoggedAction::Command(ref command) if let (Some(to), from) = command.written_and_read() => {
                let what = match command {
                    DeviceCommand::Write { .. } => HostAction::Upload,
                    DeviceCommand::Copy { .. } => HostAction::Copy,
                    DeviceCommand::Restore { .. } => HostAction::Recording,
                    _ => HostAction::Memset,
                };
                let is_read = |range: &WatchedRange| {
                    from.and_then(|from| from.first_row_overlapping(range.address, range.size)).is_some()
                };
                self.note_host_access(what.clone(), AccessDirection::Read, before, is_read);
                self.note_host_write(to, what, before);
            }
            _ => {}
        }
    }

    fn probed_threads(&self, site: &WarpSite<'_>) -> impl Iterator<Item = &ThreadId> {
        self.probe.threads.iter().filter(|id| site.is_warp_of(id) && id.lane.is_in(site.group))
    }

    fn trace_of(&mut self, site: &WarpSite<'_>) -> Option<&mut ThreadTrace> {
        self.trace.as_mut().filter(|trace| site.is_warp_of(&trace.thread) && trace.thread.lane.is_in(site.lanes))
    }
}

impl Observer for ProbeObserver {
    fn interest(&self, site: &WarpSite<'_>) -> ObserverInterest {
        let is_traced = self.trace.as_ref().is_some_and(|trace| site.is_warp_of(&trace.thread));
        ObserverInterest {
            operations: is_traced || self.probed_threads(site).next().is_some(),
            accesses: is_traced || !self.probe.ranges.is_empty(),
            leases: false,
            halts: matches!(self.hits.back(), Some((_, ProbeHit::At(_)))),
            halts_soon: !self.hits.is_empty(),
        }
    }

    fn operation(&mut self, site: &WarpSite<'_>, registers: &Registers<'_>) {
        let instr = site.instr();
        let before = Moment { clock: site.clock, action: self.action };
        self.trace_of(site).into_iter().for_each(|trace| trace.operation(site, registers, before));
        let threads: Vec<ThreadId> = self.probed_threads(site).copied().collect();
        if matches!(instr.op, Op::Exit) || (matches!(instr.op, Op::Return) && site.callers.is_empty()) {
            let leaving = threads.iter().filter(|id| id.lane.is_in(site.lanes));
            self.hits.extend(leaving.map(|&id| (site.clock + 1, ProbeHit::Exited(id))));
        }
        if site.kernel.plan.marks(site.at) & mark::PROBE != 0 || (instr.starts_instruction && !threads.is_empty()) {
            self.hits.push_back((0, ProbeHit::At(BreakpointHit { warp: site.warp, lanes: site.group, pc: instr.pc })));
        }
    }

    fn access(&mut self, site: &WarpSite<'_>, access: &AccessEvent<'_>) {
        self.trace_of(site).into_iter().for_each(|trace| trace.access(site, access));
        for &range in &self.probe.ranges {
            let is_wanted = (range.reads && access.direction != AccessDirection::Write)
                || (range.writes && access.direction != AccessDirection::Read);
            let candidates = match (access.space, &range.viewer) {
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
                lanes(site.lanes & candidates).filter(|&lane| access.address(lane).wrapping_sub(first) < reach);
            // Of the lanes that store to one address, the last one wins.
            let is_one_place = range.size <= access.size.into() && access.direction != AccessDirection::Read;
            if let Some(lane) = if is_one_place { touching.last() } else { touching.next() } {
                let by = Accessor::Thread(site.thread(lane), site.instr().pc);
                let before = Moment { clock: site.clock, action: self.action };
                self.hits
                    .push_back((site.clock + 1, ProbeHit::Access { range, direction: access.direction, by, before }));
            }
        }
    }

    fn async_started(&mut self, site: &WarpSite<'_>, start: &AsyncStart<'_>) {
        self.trace_of(site).into_iter().for_each(|trace| trace.async_started(start));
    }

    fn async_ended(&mut self, end: &AsyncEnd<'_>) {
        let first_block = end.block.position - (end.block.slot % end.kernel.cluster_size()) as u64;
        for &range in &self.probe.ranges {
            let touches = |place: Option<Place>, size: u32| {
                place.is_some_and(|place| {
                    let is_visible = match (place, &range.viewer) {
                        (Place::Shared { rank, .. }, Some(id)) => {
                            (id.launch, id.thread.block)
                                == (end.kernel.launch.number, end.kernel.block_at(first_block + u64::from(rank)))
                        }
                        (_, viewer) => viewer.is_none(),
                    };
                    let start = place.generic_address();
                    is_visible && start < range.address + range.size && range.address < start + u64::from(size)
                })
            };
            let direction = if range.writes && end.copy.pieces.iter().any(|piece| touches(piece.to, piece.size)) {
                AccessDirection::Write
            } else if range.reads && end.copy.pieces.iter().any(|piece| touches(piece.from, piece.size)) {
                AccessDirection::Read
            } else {
                continue;
            };
            let by = Accessor::Thread(end.copy.thread, end.copy.pc);
            let before = Moment { clock: end.clock, action: self.action };
            self.hits.push_back((end.clock + 1, ProbeHit::Access { range, direction, by, before }));
        }
    }

    fn stack_copied(&mut self, site: &WarpSite<'_>, to: u32, from: u32, size: u32) {
        self.trace_of(site).into_iter().for_each(|trace| trace.copied(to, from, size));
    }

    fn collective_completed(&mut self, site: &WarpSite<'_>, meeting: &CollectiveEvent<'_>) {
        self.trace_of(site).into_iter().for_each(|trace| trace.collective_completed(site, meeting));
    }
}
