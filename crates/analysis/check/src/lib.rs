//! Finds memory errors, races and faulty synchronisation, in one pass, as an observer of the virtual GPU.
//!
//! Internal to warpstep: no interface here is stable.

mod access;
mod alarm;
mod atomics;
mod channels;
mod definedness;
mod flow;
mod global;
mod heap;
mod host;
mod host_code;
mod kinds;
mod knowledge;
mod labels;
mod launch;
mod order;
mod overflow;
mod plane;
mod propagate;
mod races;
mod report;
mod shadow;
mod shared;
mod sites;
mod stack;
mod streams;
mod suppress;
mod sync;
mod written;

pub use host_code::drops_result;
pub use kinds::KINDS;
pub use report::Report;
pub use suppress::Suppressions;

use alarm::{Alarm, Deed};
use launch::Launch;
use overflow::{Budget, Overflow};
use regex_lite::Regex;
use report::Draft;
use rustc_hash::FxHashMap;
use sites::Sites;
use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use streams::{Launched, Operation};
use warpstep_agent_protocol::{Attempt, Call, Command, HostEvent, Status};
use warpstep_gpu_interface::{Cause, Event, Lane, Mask, Pc, WARP_SIZE};
use warpstep_symbols::Symbols;
use warpstep_virtual_gpu::{
    AccessEvent, Attention, Cpu, HalfWarp, Kernel, Meeting, Memory, Observer, Registers, Seat, Site,
};

#[derive(Default, Clone)]
pub struct Options {
    pub finds_nans: bool,
    pub finds_leaks: bool,
    /// If there are any, only kernels that match one are checked.
    pub kernels: Vec<Regex>,
    pub suppressions: Suppressions,
    pub stops: Stops,
    /// Whether to add up the shadow memory at each free.
    pub measures: bool,
}

/// Which findings halt the GPU.
#[derive(Default, Clone, Copy, PartialEq)]
pub enum Stops {
    #[default]
    None,
    All,
    Number(u32),
}

pub struct Progress<'a> {
    pub kernel: &'a str,
    pub launch: u64,
    pub blocks_begun: u64,
    pub blocks: u64,
    pub findings: usize,
}

/// Watches one process.
pub struct Checker {
    report: Rc<RefCell<Report>>,
    cpu: Cpu,
    events: VecDeque<Event>,
    modules: Vec<Symbols>,
    /// By the address of the lowered kernel, which they keep alive.
    sites: FxHashMap<usize, Rc<RefCell<Sites>>>,
    launch: Option<Launch>,
    next_actor: u64,
    streams: streams::Streams,
    global: global::Global,
    /// That of global memory, and what copies may spend on it.
    overflow: Overflow,
    copies_budget: Budget,
    heap: heap::Heap,
    host_code: warpstep_gdb_client::HostCode,
    calls: Vec<Call>,
    /// The one that the host is in, and whether that has put work in a stream.
    call: Option<u32>,
    is_enqueued: bool,
    /// Whether each call's result is thrown away.
    drops: FxHashMap<u32, bool>,
    /// Such calls that have failed since the program last asked for the error, and how often.
    unheeded: BTreeMap<u32, (Status, Option<Attempt>, u64)>,
    /// A kernel has not done all its work.
    has_failed: bool,
    /// After a fault every free fails too, so nothing counts as a leak.
    has_faulted: bool,
}

impl Options {
    fn wants(&self, kernel: &str) -> bool {
        self.kernels.is_empty() || self.kernels.iter().any(|pattern| pattern.is_match(kernel))
    }
}

impl Checker {
    pub fn new(report: Rc<RefCell<Report>>) -> Checker {
        report.borrow_mut().processes += 1;
        let (events, modules, sites, streams, global, heap, host_code, calls, drops, unheeded) = Default::default();
        Checker {
            report,
            cpu: Cpu::detect(),
            events,
            modules,
            sites,
            launch: None,
            next_actor: 1,
            streams,
            global,
            overflow: Overflow::default(),
            copies_budget: Budget::default(),
            heap,
            host_code,
            calls,
            call: None,
            is_enqueued: false,
            drops,
            unheeded,
            has_failed: false,
            has_faulted: false,
        }
    }

    fn begin_operation(&mut self, launch: Option<Rc<Launched>>) -> Operation {
        // The actors of one block differ only in their low bits.
        let first_actor = self.next_actor.next_multiple_of(launch.as_ref().map_or(1, |launch| 1 << launch.shift));
        let operation = Operation { first_actor, call: self.call, launch };
        self.next_actor = first_actor.saturating_add(operation.actors()).min(1 << 62);
        self.streams.begin(operation.clone(), self.next_actor);
        // What follows all earlier work races with none of it.
        if self.streams.safe_below == first_actor || self.overflow.is_full() {
            self.overflow = Overflow::default();
        }
        if self.next_actor > shadow::MAX_ACTOR {
            self.report.borrow_mut().add_gap("races are not looked for after the first 68 billion threads");
        }
        operation
    }

    /// Returns the finding's index, unless it is left out. A debugger stops at `lane`.
    fn file(&mut self, draft: Draft, places: &[u64], lane: Option<Lane>) -> Option<usize> {
        let report = &mut self.report.borrow_mut();
        let (index, is_new) = report.add(draft, places);
        let finding = &report.findings[index?];
        if is_new && [Stops::All, Stops::Number(finding.number)].contains(&report.options.stops) {
            self.events.push_back(Event::Finding(finding.clone().into(), lane));
        }
        index
    }

    /// Forgets all about an allocation that is about to be freed.
    fn vacate(&mut self, address: u64, memory: &Memory) {
        let Some(vacated) = memory.vacated_by(address) else { return };
        self.overflow.forget(vacated.start / 4..vacated.end.div_ceil(4));
        self.global.free(vacated);
    }

    fn note_shadow_size(&self) {
        if self.report.borrow().options.measures {
            let report = &mut self.report.borrow_mut();
            report.shadow_bytes = report.shadow_bytes.max(self.global.bytes());
        }
    }

    /// Lets a checked launch deal with an event of a warp.
    #[inline(always)]
    fn at_site(&mut self, site: &Site<'_>, event: impl FnOnce(&mut Launch)) {
        if let Some(launch) = self.launch.as_mut().filter(|launch| launch.is_checked) {
            launch.seat(site.kernel, site.block.slot, site.block.position);
            event(launch);
            self.after_site(site, None);
        }
    }

    #[inline(always)]
    fn after_site(&mut self, site: &Site<'_>, memory: Option<&Memory>) {
        let Some(launch) = &self.launch else { return };
        if !launch.alarms.is_empty() {
            let own = |actor: u64| Some((actor % WARP_SIZE as u64) as usize).filter(|lane| site.lanes >> lane & 1 == 1);
            self.sound_alarms(memory, |actor| {
                Some(own(actor).map_or(site.warp.first_of(site.group), |lane| site.warp.lane(lane)))
            });
        }
    }
}

impl Observer for Checker {
    fn host(&mut self, event: &HostEvent, memory: &Memory) {
        self.hear(event, memory);
    }

    fn command(&mut self, command: &Command, memory: &Memory) {
        self.obey(command, memory);
    }

    fn module_loaded(&mut self, module: &Arc<warpstep_ptx::Module>, base: Pc) {
        self.modules.push(Symbols::of_ptx(module.clone(), base));
    }

    fn launch_began(&mut self, kernel: &Kernel) {
        let sites = self
            .sites
            .entry(Arc::as_ptr(&kernel.program) as usize)
            .or_insert_with(|| Rc::new(Sites::new(kernel.program.clone()).into()))
            .clone();
        let name = self
            .modules
            .iter()
            .find_map(|symbols| symbols.function_at(kernel.launch.entry))
            .unwrap_or_default()
            .to_string();
        let shift = kernel.launch.block.count().max(WARP_SIZE as u64).next_power_of_two().ilog2();
        let is_checked = self.report.borrow_mut().begin_launch(&name);
        let finds_nans = self.report.borrow().options.finds_nans;
        let operation = self.begin_operation(Some(Rc::new(Launched { kernel: kernel.clone(), name, sites, shift })));
        self.launch = Launch::new(operation, is_checked, finds_nans);
        if kernel.workspace != 0 {
            self.global.set_written(kernel.workspace..kernel.workspace + 8, true);
        }
    }

    fn launch_ended(&mut self, is_whole: bool) {
        self.has_failed |= !is_whole;
        self.has_faulted |= !is_whole;
        let Some(launch) = self.launch.take() else { return };
        launch.sites.borrow_mut().budget = launch.budget;
        if launch.has_run_out_of_time() {
            self.report
                .borrow_mut()
                .add_gap("races are not looked for in a block after it has synchronised two million times");
        }
    }

    fn progress(&mut self) {
        let (report, Some(launch)) = (&mut *self.report.borrow_mut(), &self.launch) else { return };
        if let (Some(show), Some(launched)) = (&mut report.progress, &launch.operation.launch) {
            let number = launched.kernel.launch.number;
            let blocks = launched.kernel.launch.grid.count();
            show(Progress {
                kernel: &launched.name,
                launch: number,
                blocks_begun: launch.blocks_begun,
                blocks,
                findings: report.findings.len(),
            });
        }
    }

    #[inline(always)]
    fn attention(&self, site: &Site<'_>) -> Attention {
        let has_labels = |launch: &Launch| {
            launch.blocks.get(site.block.slot).is_some_and(|block| !block.warps[site.index as usize].labels.is_empty())
        };
        let operations =
            self.launch.as_ref().is_some_and(|launch| launch.is_checked && (launch.follows_all || has_labels(launch)));
        Attention { operations, accesses: true, halts: !self.events.is_empty(), halts_soon: false }
    }

    fn operation(&mut self, site: &Site<'_>, registers: &Registers<'_>) {
        self.at_site(site, |launch| {
            launch.follow_operation(site, registers);
            launch.check_operation(site, registers);
        });
    }

    fn access(&mut self, site: &Site<'_>, access: &AccessEvent<'_>) {
        self.cpu.run(
            #[inline(always)]
            || self.check_access(site, access),
        );
        self.after_site(site, Some(access.memory));
    }

    fn reserved_access(&mut self, site: &Site<'_>, access: &AccessEvent<'_>) {
        if access::order_of(access.op).is_strong() {
            self.at_site(site, |launch| launch.synchronise_tiles(site, access));
        }
    }

    fn texture_read(&mut self, site: &Site<'_>, access: &AccessEvent<'_>) {
        self.access(site, access);
    }

    fn passes_shared_read(&mut self, site: &Site<'_>, halves: [HalfWarp; 2]) -> bool {
        self.launch.as_mut().is_some_and(|launch| launch.passes_shared_read(site, halves))
    }

    fn refused(&mut self, site: &Site<'_>, lane: usize, cause: &Cause) {
        let (Cause::IllegalAddress(access) | Cause::Misaligned(access) | Cause::WrongSpace(access)) = cause else {
            return;
        };
        self.has_failed = true;
        self.at_site(site, |launch| {
            let party = launch.party(site).lane(lane);
            let deed = Deed::Refused(access.clone().into());
            launch.alarms.push_back(Alarm { kind: alarm::kind_of(cause), party, deed, rival: None });
        });
    }

    fn copied(&mut self, site: &Site<'_>, to: u32, from: u32, size: u32) {
        self.at_site(site, |launch| launch.follow_copy(site, to, from, size));
    }

    fn allocated(&mut self, address: u64, size: u64) {
        self.global.set_written(address..address + size, false);
    }

    fn freeing(&mut self, address: u64, memory: &Memory) {
        self.vacate(address, memory);
    }

    fn lanes_met(&mut self, site: &Site<'_>, meeting: &Meeting<'_>) {
        self.at_site(site, |launch| {
            launch.check_meeting(site, meeting);
            launch.follow_meeting(site, meeting);
        });
    }

    fn barrier_released(
        &mut self,
        kernel: &Kernel,
        block: Seat,
        barrier: u8,
        warps: u32,
        exited: &[Mask],
        first: Lane,
    ) {
        let Some(launch) = self.launch.as_mut().filter(|launch| launch.is_checked) else { return };
        launch.seat(kernel, block.slot, block.position);
        launch.release_barrier(block.slot, kernel.launch.block.count(), barrier, warps, exited);
        if !launch.alarms.is_empty() {
            self.sound_alarms(None, |_| Some(first));
        }
    }

    fn ended(&mut self) {
        self.end();
    }

    fn take_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }
}

#[inline(always)]
fn lanes_where(mask: warpstep_gpu_interface::Mask, holds: impl FnMut(&usize) -> bool) -> warpstep_gpu_interface::Mask {
    warpstep_gpu_interface::lanes(mask).filter(holds).fold(0, |all, lane| all | 1 << lane)
}
