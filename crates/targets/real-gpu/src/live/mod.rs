//! A running program's GPUs, driven through the Debugger API.

mod access;
mod events;
mod snapshot;
mod step;

use crate::api::{Api, call, out, status};
use crate::callers::Stack;
use crate::hardware::Hardware;
use crate::layout::InfoSizes;
use crate::port::{Argument, Port, Request, Response};
use crate::{Error, Result};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use warpstep_cubin::{Cubin, Register};
use warpstep_gpu_interface::*;

const SIGKILL: i32 = 9;

/// A device's number, and the id of a grid or the address of code on it.
type OnDevice = (u32, u64);

/// A register in the lanes of a warp, as far as it has been read.
type Row = [Option<u32>; WARP_SIZE];

struct Module {
    context: u64,
    handle: u64,
    size: u64,
    cubin: Option<Arc<Cubin>>,
    /// Functions have been loaded since it was read.
    is_stale: bool,
    /// It is known to have been built without `-G`, so it is read only when someone needs it.
    is_optimised: bool,
}

#[derive(Default)]
struct Progress {
    is_halted: bool,
    /// The hits of this halt are yet to be reported.
    has_news: bool,
    owes_acknowledgement: bool,
    /// The driver can halt without our hearing of it: an acknowledgement also discards events that came after the last
    /// was read. So each quiet spell gets one look.
    may_have_missed_halt: bool,
    owes_release: bool,
    is_attaching: bool,
    has_faulted: bool,
    has_used_gpu: bool,
    /// Some of the program's own code has been loaded.
    may_run_kernels: bool,
    /// Only such code lets a warp exit before its fault is known: `-G` makes each exit wait.
    has_optimised_code: bool,
    /// The program ends without a look at its last work. One that was attached to always does.
    has_missed_look: bool,
    /// The driver tells of each launch; at first it does.
    is_quiet: bool,
    /// It ran while the driver told of no launches, so unknown ones may be queued.
    has_missed_launches: bool,
    /// A step left this lane where it is, so a breakpoint there is not news.
    stepped: Option<Lane>,
}

pub struct Live {
    api: Api,
    progress: Progress,
    interest: Interest,
    queue: VecDeque<Event>,
    /// The device of each context.
    contexts: BTreeMap<u64, u32>,
    modules: BTreeMap<OnDevice, Module>,
    sizes: FxHashMap<u32, InfoSizes>,
    wanted: BTreeSet<Pc>,
    planted: BTreeSet<OnDevice>,
    launch_count: u64,
    /// Launches that the driver has told of, and no halt has shown yet: their numbers.
    announced: BTreeMap<OnDevice, u64>,
    /// By the number of a launch that the driver has told of.
    launched_from: BTreeMap<u64, Stack>,
    /// For each kernel, the grid of its latest launch if that is among those.
    awaited: BTreeMap<OnDevice, u64>,
    /// The resident grids, with whether they are clustered. `None` for the driver's own.
    grids: BTreeMap<OnDevice, Option<(Launch, bool)>>,
    registers: RefCell<FxHashMap<(WarpId, Register), Row>>,
    windows: RefCell<FxHashMap<OnDevice, Option<[u64; 2]>>>,
    step: Option<step::Step>,
}

/// A program that is being attached to halts as soon as its state is known.
pub fn debug(port: Box<dyn Port>, is_attaching: bool) -> Box<dyn Gpu> {
    let live = Live {
        api: Api(RefCell::new(port)),
        progress: Progress { is_attaching, has_missed_look: is_attaching, ..Progress::default() },
        interest: Interest::default(),
        queue: VecDeque::new(),
        contexts: BTreeMap::new(),
        modules: BTreeMap::new(),
        sizes: FxHashMap::default(),
        wanted: BTreeSet::new(),
        planted: BTreeSet::new(),
        launch_count: 0,
        announced: BTreeMap::new(),
        launched_from: BTreeMap::new(),
        awaited: BTreeMap::new(),
        grids: BTreeMap::new(),
        registers: RefCell::default(),
        windows: RefCell::default(),
        step: None,
    };
    Box::new(Hardware::new(live, Vec::new()))
}

impl Live {
    fn devices_in_use(&self) -> BTreeSet<u32> {
        self.contexts.values().copied().collect()
    }

    fn describe_devices(&self) -> Result<Vec<Device>> {
        const TEXT: u32 = 256;
        let describe = |device: u32| {
            let arch = self.api.call(call!(getSmType(device, Argument::Out(TEXT.into()), TEXT)))?.text();
            let arch: u32 = arch.trim_matches(|character: char| !character.is_ascii_digit()).parse().unwrap_or(0);
            Ok(Device {
                name: self.api.call(call!(getDeviceName(device, Argument::Out(TEXT.into()), TEXT)))?.text(),
                capability: (arch / 10, arch % 10),
                sms: self.api.call(call!(getNumSMs(device, out::<u32>())))?.get(0),
                warps_per_sm: self.api.call(call!(getNumWarps(device, out::<u32>())))?.get(0),
            })
        };
        (0..self.api.call(call!(getNumDevices(out::<u32>())))?.get::<u32>(0)).map(describe).collect()
    }

    /// Makes these the breakpoints on the devices.
    fn plant(&mut self, places: BTreeSet<OnDevice>) -> Result {
        // Code that has been unloaded takes its breakpoints with it, so removing one may fail.
        for &(device, address) in self.planted.difference(&places) {
            self.api.attempt(call!(unsetBreakpoint(device, address)))?;
        }
        self.planted.retain(|place| places.contains(place));
        for (device, address) in &places - &self.planted {
            self.api.call(call!(setBreakpoint(device, address)))?;
            self.planted.insert((device, address));
        }
        Ok(())
    }
}

impl Hardware<Live> {
    fn breakpoints(&self) -> BTreeSet<OnDevice> {
        let on_devices = |&Pc(pc)| {
            self.cubins.iter().filter(move |(_, cubin)| cubin.find(pc).is_some()).map(move |&(device, _)| (device, pc))
        };
        self.source.wanted.iter().flat_map(on_devices).chain(self.assertion_handlers()).collect()
    }

    /// A failed assertion is caught here, before the driver's code overwrites the thread's registers.
    fn assertion_handlers(&self) -> impl Iterator<Item = OnDevice> {
        self.cubins.iter().filter(|(_, cubin)| cubin.has_variables()).flat_map(|(device, cubin)| {
            cubin
                .functions
                .iter()
                .filter(|function| function.name == "__assert_fail")
                .map(|handler| (*device, handler.address))
        })
    }

    /// The driver tells of a launch when it is queued. A breakpoint at the kernel's entry tells when it begins.
    fn sentinels(&self) -> BTreeSet<OnDevice> {
        let mut places = BTreeSet::new();
        for (device, cubin) in self.cubins.iter().filter(|_| self.source.interest.launches) {
            let entries =
                cubin.functions.iter().filter(|function| function.is_kernel).map(|kernel| (*device, kernel.address));
            places.extend(
                entries.filter(|entry| {
                    self.source.progress.has_missed_launches || self.source.awaited.contains_key(entry)
                }),
            );
        }
        places
    }

    /// Those of some warps that are at a breakpoint.
    fn hits(&self, ids: impl Iterator<Item = WarpId>) -> Vec<Hit> {
        let hit = |warp| {
            let state = self.warps.get(&warp).filter(|state| state.is_broken)?;
            let pc = state.active_pc().filter(|pc| self.source.wanted.contains(pc))?;
            Some(Hit { warp, lanes: state.active, pc })
        };
        let mut hits: Vec<_> = ids.filter_map(hit).collect();
        hits.sort_by_cached_key(|hit| self.rank(hit.warp));
        hits
    }

    fn run(&mut self) -> Result<Event> {
        loop {
            if let Some(event) = self.source.queue.pop_front() {
                return Ok(event);
            }
            if self.source.progress.has_faulted {
                self.source.api.request(Request::Kill)?;
                let why = "the driver would hide the fault from the program, so it is killed; without a debugger it gets the error";
                self.source.queue.extend([Event::Notice(why.into()), Event::Exited(Exit::Signal(SIGKILL))]);
                continue;
            }
            if std::mem::take(&mut self.source.progress.has_news) {
                let stepped = self.source.progress.stepped.map(|lane| lane.warp);
                let hits = self.hits(self.warps.keys().copied().filter(|&warp| Some(warp) != stepped));
                if !hits.is_empty() {
                    return Ok(Event::Breakpoints(hits));
                }
            }
            let sentinels = self.sentinels();
            // A breakpoint in code that may be running takes effect only after a halt.
            if !self.source.progress.is_halted && !sentinels.is_subset(&self.source.planted) {
                self.halt()?;
                continue;
            }
            self.step_off_breakpoint()?;
            if !self.source.queue.is_empty() {
                continue;
            }
            self.source.plant(&self.breakpoints() | &sentinels)?;
            // Whatever came while we were at work would be lost.
            if self.source.progress.owes_acknowledgement && self.take_events()? {
                continue;
            }
            self.release()?;
            match self.source.api.request(Request::Wait)? {
                Response::Attached => self.complete_attach()?,
                Response::Interrupted => self.halt_for(Event::Interrupted)?,
                Response::CallFailed { call, error } => {
                    self.source.progress.owes_release = true;
                    if self.source.interest.failed_calls {
                        self.halt_for(Event::CallFailed { call, error })?;
                    }
                }
                Response::LookForFault => {
                    self.source.progress.owes_release = true;
                    self.take_events()?;
                    if self.source.progress.has_optimised_code {
                        self.look()?;
                    }
                }
                Response::MissedLook => self.source.progress.has_missed_look = true,
                Response::Exited(exit) => {
                    let unseen =
                        "the program made no CUDA context; processes that it starts are not debugged on a real GPU";
                    let may_have_delegated = !self.source.progress.has_used_gpu && !matches!(exit, Exit::Signal(_));
                    self.source.queue.extend(may_have_delegated.then(|| Event::Notice(unseen.into())));
                    let unchecked = "the program ended before its last kernels were checked for a bad store just before a thread's exit, which the driver hides under a debugger; `warpstep run` shows such a fault";
                    let may_hide_fault =
                        self.source.progress.has_optimised_code && self.source.progress.has_missed_look;
                    self.source.queue.extend(may_hide_fault.then(|| Event::Notice(unchecked.into())));
                    self.source.queue.push_back(Event::Exited(exit));
                }
                Response::Idle if self.source.progress.may_have_missed_halt => {
                    self.take_events().and_then(|_| self.halt())?
                }
                _ => drop(self.take_events()?),
            }
        }
    }

    /// Lets go of everything that waits for us.
    fn release(&mut self) -> Result {
        let is_quiet = !self.source.interest.modules;
        let live = &mut self.source;
        // Telling of each launch doubles its cost.
        if std::mem::replace(&mut live.progress.is_quiet, is_quiet) != is_quiet {
            live.api.call(call!(setKernelLaunchNotificationMode(u32::from(is_quiet))))?;
        }
        live.progress.has_missed_launches |= is_quiet && live.progress.has_used_gpu;
        if std::mem::take(&mut live.progress.owes_acknowledgement) {
            live.api.call(call!(acknowledgeSyncEvents()))?;
            live.progress.may_have_missed_halt = live.progress.may_run_kernels;
        }
        if std::mem::take(&mut live.progress.is_halted) {
            for device in live.devices_in_use() {
                live.api.allowing(status::ALREADY_RUNNING, call!(resumeDevice(device)))?;
            }
            self.launches.clear();
            self.warps.clear();
        }
        if std::mem::take(&mut live.progress.owes_release) {
            live.api.request(Request::Release)?;
        }
        Ok(())
    }

    fn halt_for(&mut self, event: Event) -> Result {
        self.halt()?;
        self.source.queue.extend((!self.source.progress.has_faulted).then_some(event));
        Ok(())
    }

    fn complete_attach(&mut self) -> Result {
        self.source.progress.is_attaching = false;
        self.source.api.request(Request::CompleteAttach)?;
        self.halt_for(Event::Interrupted)
    }
}

fn event(result: Result<Event>) -> Event {
    result.unwrap_or_else(|Error(why)| Event::Failed(why))
}

impl Gpu for Hardware<Live> {
    fn process_id(&self) -> Option<u32> {
        self.source.api.0.borrow().process_id()
    }

    fn read_global(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        self.source.read_global(address, size)
    }

    fn set_breakpoints(&mut self, pcs: &[Pc]) {
        self.source.wanted = pcs.iter().copied().collect();
    }

    fn set_interest(&mut self, interest: Interest) {
        self.source.interest = interest;
    }

    fn resume(&mut self) -> Event {
        self.source.step = None;
        event(self.run())
    }

    fn step(&mut self, lane: Lane, goal: Goal<'_>) -> Event {
        event(self.run_lane(lane, goal))
    }

    fn kill(&mut self) {
        let _ = self.source.api.request(Request::Kill);
    }

    fn set_register(&mut self, frame: Activation, name: &str, value: u64) -> std::result::Result<(), Unavailable> {
        for (homes, word) in self.homes(frame, name)?.into_iter().zip([value as u32, (value >> 32) as u32]) {
            homes.into_iter().try_for_each(|home| self.store(frame.lane, home, word))?;
        }
        Ok(())
    }

    fn write(&mut self, lane: Lane, address: u64, bytes: &[u8]) -> std::result::Result<(), Unavailable> {
        let (space, offset) = crate::hardware::split(address);
        self.source.write(lane, space, offset, bytes).ok_or(Unavailable::Memory(address))
    }
}
