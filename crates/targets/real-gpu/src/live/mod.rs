//! Debugs the GPUs of a running program through the Debugger API. This file has the state and the main loop.

mod access;
mod events;
mod snapshot;
mod step;

use crate::api::{Api, call, out, status};
use crate::gpu::RealGpu;
use crate::layout::InfoSizes;
use crate::transport::HostStack;
use crate::transport::{ApiArgument, DriverRequest, DriverResponse, DriverTransport};
use crate::{Error, Result};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use warpstep_cubin::{Cubin, MachineRegister};
use warpstep_gpu_interface::*;

const SIGKILL: i32 = 9;

/// A device's number, with the id of a grid or module or the address of code on that device.
type PerDevice = (u32, u64);

/// The value of one register in each lane of a warp, for the lanes that have been read.
type RegisterRow = [Option<u32>; WARP_SIZE];

/// The start of a page of memory, as one lane sees it.
type PageAddress = (Lane, Space, u64);

struct LoadedModule {
    context: u64,
    handle: u64,
    size: u64,
    cubin: Option<Arc<Cubin>>,
    /// More functions have been loaded since the module was read.
    is_stale: bool,
    /// The module is known to have been built without `-G`, so it is read only when it is needed.
    is_optimised: bool,
}

#[derive(Default)]
struct RunState {
    is_halted: bool,
    /// The breakpoint hits of this halt have not been reported yet.
    has_unreported_hits: bool,
    /// The program waits until we acknowledge its synchronous events.
    owes_acknowledgement: bool,
    /// The driver can halt without our learning of it, because an acknowledgement also discards events that came after
    /// the last one was read. So we halt once in each idle period.
    may_have_missed_halt: bool,
    /// A host thread waits for [`DriverRequest::ReleaseThread`].
    owes_release: bool,
    is_attaching: bool,
    has_faulted: bool,
    has_used_gpu: bool,
    /// Some of the program's own code has been loaded.
    may_run_kernels: bool,
    /// Only optimised code lets a warp exit before its fault is known, because `-G` makes each exit wait.
    has_optimised_code: bool,
    /// The program's last work is not checked for faults. That is always so for a program that we attached to.
    has_missed_fault_check: bool,
    /// The driver has been told not to report each launch. At first it reports them.
    omits_launch_events: bool,
    /// The program ran while launches were not reported, so unknown ones may be queued.
    has_missed_launches: bool,
    /// A step left this lane where it is, so a breakpoint there is not a new hit.
    stepped: Option<Lane>,
}

pub struct LiveState {
    process: Option<GpuProcess>,
    api: Api,
    run_state: RunState,
    interest: EventInterest,
    queue: VecDeque<GpuEvent>,
    /// The device of each context.
    contexts: BTreeMap<u64, u32>,
    modules: BTreeMap<PerDevice, LoadedModule>,
    sizes: FxHashMap<u32, InfoSizes>,
    /// The breakpoints that the debugger has asked for.
    requested: BTreeSet<Pc>,
    /// The breakpoints that are set in the driver, including our internal ones.
    installed: BTreeSet<PerDevice>,
    launch_count: u64,
    /// The number of each launch that the driver has reported and that no halt has shown yet.
    announced_launches: BTreeMap<PerDevice, u64>,
    /// The host stack of each reported launch, by the launch's number.
    launched_from: BTreeMap<u64, HostStack>,
    /// For each kernel's entry, the grid of its latest launch, until a halt has shown that grid.
    awaited_grids: BTreeMap<PerDevice, u64>,
    /// The resident grids. The driver's own grids are `None`.
    grids: BTreeMap<PerDevice, Option<ActiveLaunch>>,
    registers: RefCell<FxHashMap<(WarpId, MachineRegister), RegisterRow>>,
    /// The pages of memory that have been read since the GPU last ran, or `None` for those that cannot be read whole.
    pages: RefCell<FxHashMap<PageAddress, Option<Vec<u8>>>>,
    /// For each grid, the generic addresses at which shared and local memory begin.
    windows: RefCell<FxHashMap<PerDevice, Option<[u64; 2]>>>,
    step: Option<step::PendingStep>,
}

/// Makes the GPU of a program that is starting. If we are attaching instead, it halts as soon as its state is known.
pub fn debug_live_gpu(transport: Box<dyn DriverTransport>, is_attaching: bool) -> Box<dyn Gpu> {
    let live = LiveState {
        process: transport.process_id().map(GpuProcess::of),
        api: Api(RefCell::new(transport)),
        run_state: RunState { is_attaching, has_missed_fault_check: is_attaching, ..RunState::default() },
        interest: EventInterest::default(),
        queue: VecDeque::new(),
        contexts: BTreeMap::new(),
        modules: BTreeMap::new(),
        sizes: FxHashMap::default(),
        requested: BTreeSet::new(),
        installed: BTreeSet::new(),
        launch_count: 0,
        announced_launches: BTreeMap::new(),
        launched_from: BTreeMap::new(),
        awaited_grids: BTreeMap::new(),
        grids: BTreeMap::new(),
        registers: RefCell::default(),
        pages: RefCell::default(),
        windows: RefCell::default(),
        step: None,
    };
    Box::new(RealGpu::new(live, Vec::new()))
}

impl LiveState {
    fn devices_in_use(&self) -> BTreeSet<u32> {
        self.contexts.values().copied().collect()
    }

    fn describe_devices(&self) -> Result<Vec<DeviceInfo>> {
        const TEXT: u32 = 256;
        let describe = |device: u32| {
            let arch = self.api.call(call!(getSmType(device, ApiArgument::Out(TEXT.into()), TEXT)))?.text();
            let arch: u32 = arch.trim_matches(|character: char| !character.is_ascii_digit()).parse().unwrap_or(0);
            Ok(DeviceInfo {
                name: self.api.call(call!(getDeviceName(device, ApiArgument::Out(TEXT.into()), TEXT)))?.text(),
                capability: (arch / 10, arch % 10),
                sms: self.api.call(call!(getNumSMs(device, out::<u32>())))?.get(0),
                warps_per_sm: self.api.call(call!(getNumWarps(device, out::<u32>())))?.get(0),
            })
        };
        (0..self.api.call(call!(getNumDevices(out::<u32>())))?.get::<u32>(0)).map(describe).collect()
    }

    /// Sets and removes breakpoints until the devices have exactly these.
    fn install_breakpoints(&mut self, places: BTreeSet<PerDevice>) -> Result {
        // Code that has been unloaded takes its breakpoints with it, so removing one may fail.
        for &(device, address) in self.installed.difference(&places) {
            self.api.try_call(call!(unsetBreakpoint(device, address)))?;
        }
        self.installed.retain(|place| places.contains(place));
        for (device, address) in &places - &self.installed {
            self.api.call(call!(setBreakpoint(device, address)))?;
            self.installed.insert((device, address));
        }
        Ok(())
    }
}

impl RealGpu<LiveState> {
    fn breakpoints(&self) -> BTreeSet<PerDevice> {
        let on_devices = |&Pc(pc)| {
            self.cubins.iter().filter(move |(_, cubin)| cubin.find(pc).is_some()).map(move |&(device, _)| (device, pc))
        };
        self.source.requested.iter().flat_map(on_devices).chain(self.assertion_handlers()).collect()
    }

    /// Returns the entries at which a failed assertion is caught, before the driver's code overwrites the registers.
    fn assertion_handlers(&self) -> impl Iterator<Item = PerDevice> {
        self.cubins.iter().filter(|(_, cubin)| cubin.has_variables()).flat_map(|(device, cubin)| {
            cubin
                .functions
                .iter()
                .filter(|function| function.name == "__assert_fail")
                .map(|handler| (*device, handler.address))
        })
    }

    /// The driver reports a launch when it is queued. These breakpoints at kernels' entries show when it begins.
    fn entry_breakpoints(&self) -> BTreeSet<PerDevice> {
        let mut places = BTreeSet::new();
        for (device, cubin) in self.cubins.iter().filter(|_| self.source.interest.launches) {
            let entries =
                cubin.functions.iter().filter(|function| function.is_kernel).map(|kernel| (*device, kernel.address));
            places.extend(entries.filter(|entry| {
                self.source.run_state.has_missed_launches || self.source.awaited_grids.contains_key(entry)
            }));
        }
        places
    }

    /// Returns a hit for each of these warps that is at a requested breakpoint.
    fn hits(&self, ids: impl Iterator<Item = WarpId>) -> Vec<BreakpointHit> {
        let hit = |warp| {
            let state = self.warps.get(&warp).filter(|state| state.is_broken)?;
            let pc = state.active_pc().filter(|pc| self.source.requested.contains(pc))?;
            Some(BreakpointHit { warp, lanes: state.active, pc })
        };
        let mut hits: Vec<_> = ids.filter_map(hit).collect();
        hits.sort_by_cached_key(|hit| self.sort_key(hit.warp));
        hits
    }

    fn run(&mut self) -> Result<GpuEvent> {
        loop {
            if let Some(event) = self.source.queue.pop_front() {
                return Ok(event);
            }
            if self.source.run_state.has_faulted {
                self.source.api.request(DriverRequest::Kill)?;
                let why = "the driver would hide the fault from the program, so it is killed; without a debugger it gets the error";
                self.source
                    .queue
                    .extend([GpuEvent::Notice(why.into()), GpuEvent::Exited(ProgramExit::Signal(SIGKILL))]);
                continue;
            }
            if std::mem::take(&mut self.source.run_state.has_unreported_hits) {
                let stepped = self.source.run_state.stepped.map(|lane| lane.warp);
                let hits = self.hits(self.warps.keys().copied().filter(|&warp| Some(warp) != stepped));
                if !hits.is_empty() {
                    return Ok(GpuEvent::Breakpoints(hits));
                }
            }
            let entry_breakpoints = self.entry_breakpoints();
            // A breakpoint in code that may be running takes effect only after a halt.
            if !self.source.run_state.is_halted && !entry_breakpoints.is_subset(&self.source.installed) {
                self.halt()?;
                continue;
            }
            self.step_off_breakpoint()?;
            if !self.source.queue.is_empty() {
                continue;
            }
            self.source.install_breakpoints(&self.breakpoints() | &entry_breakpoints)?;
            // The acknowledgement would discard any event that has arrived in the meantime.
            if self.source.run_state.owes_acknowledgement && self.take_events()? {
                continue;
            }
            self.resume_all()?;
            match self.source.api.request(DriverRequest::Wait)? {
                DriverResponse::Attached => self.complete_attach()?,
                DriverResponse::Interrupted => self.halt_for(GpuEvent::Interrupted)?,
                DriverResponse::CallFailed { call, error } => {
                    self.source.run_state.owes_release = true;
                    if self.source.interest.failed_calls {
                        self.halt_for(GpuEvent::CallFailed { call, error })?;
                    }
                }
                DriverResponse::FaultCheckDue => {
                    self.source.run_state.owes_release = true;
                    self.take_events()?;
                    if self.source.run_state.has_optimised_code {
                        self.check_for_fault()?;
                    }
                }
                DriverResponse::MissedFaultCheck => self.source.run_state.has_missed_fault_check = true,
                DriverResponse::Exited(exit) => {
                    let unchecked_notice = "the program ended before its last kernels were checked for a bad store just before a thread's exit, which the driver hides under a debugger; `warpstep run` shows such a fault";
                    let may_hide_fault =
                        self.source.run_state.has_optimised_code && self.source.run_state.has_missed_fault_check;
                    self.source.queue.extend(may_hide_fault.then(|| GpuEvent::Notice(unchecked_notice.into())));
                    self.source.queue.push_back(GpuEvent::Exited(exit));
                }
                DriverResponse::Idle if self.source.run_state.may_have_missed_halt => {
                    self.take_events().and_then(|_| self.halt())?
                }
                _ => drop(self.take_events()?),
            }
        }
    }

    /// Resumes the devices and the host threads that wait for us.
    fn resume_all(&mut self) -> Result {
        let omits_launch_events = !self.source.interest.modules;
        let live = &mut self.source;
        // Reporting each launch doubles its cost.
        if std::mem::replace(&mut live.run_state.omits_launch_events, omits_launch_events) != omits_launch_events {
            live.api.call(call!(setKernelLaunchNotificationMode(u32::from(omits_launch_events))))?;
        }
        live.run_state.has_missed_launches |= omits_launch_events && live.run_state.has_used_gpu;
        if std::mem::take(&mut live.run_state.owes_acknowledgement) {
            live.api.call(call!(acknowledgeSyncEvents()))?;
            live.run_state.may_have_missed_halt = live.run_state.may_run_kernels;
        }
        if std::mem::take(&mut live.run_state.is_halted) {
            for device in live.devices_in_use() {
                live.api.call_allowing(status::ALREADY_RUNNING, call!(resumeDevice(device)))?;
            }
            self.launches.clear();
            self.warps.clear();
        }
        if std::mem::take(&mut live.run_state.owes_release) {
            live.api.request(DriverRequest::ReleaseThread)?;
        }
        Ok(())
    }

    fn halt_for(&mut self, event: GpuEvent) -> Result {
        self.halt()?;
        self.source.queue.extend((!self.source.run_state.has_faulted).then_some(event));
        Ok(())
    }

    fn complete_attach(&mut self) -> Result {
        self.source.run_state.is_attaching = false;
        self.source.api.request(DriverRequest::CompleteAttach)?;
        self.halt_for(GpuEvent::Interrupted)
    }
}

fn event_or_failure(result: Result<GpuEvent>) -> GpuEvent {
    result.unwrap_or_else(|Error(why)| GpuEvent::Failed(why))
}

impl Gpu for RealGpu<LiveState> {
    fn process_id(&self) -> Option<u32> {
        self.source.api.0.borrow().process_id()
    }

    fn contexts(&self) -> Vec<(u64, u32)> {
        self.source.contexts.iter().map(|(&context, &device)| (context, device)).collect()
    }

    fn read_global(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        self.source.read_global(address, size)
    }

    fn set_breakpoints(&mut self, pcs: &[Pc]) {
        self.source.requested = pcs.iter().copied().collect();
    }

    fn set_interest(&mut self, interest: EventInterest) {
        self.source.interest = interest;
    }

    fn resume(&mut self) -> GpuEvent {
        self.source.step = None;
        event_or_failure(self.run())
    }

    fn step(&mut self, lane: Lane, goal: StepGoal<'_>) -> GpuEvent {
        event_or_failure(self.run_lane(lane, goal))
    }

    fn kill(&mut self) {
        let _ = self.source.api.request(DriverRequest::Kill);
    }

    fn set_register(&mut self, frame: Activation, name: &str, value: u64) -> std::result::Result<(), Unavailable> {
        for (register_parts, word) in
            self.register_parts(frame, name)?.into_iter().zip([value as u32, (value >> 32) as u32])
        {
            register_parts.into_iter().try_for_each(|part| self.store(frame.lane, part, word))?;
        }
        Ok(())
    }

    fn write(&mut self, lane: Lane, address: u64, bytes: &[u8]) -> std::result::Result<(), Unavailable> {
        let (space, offset) = crate::gpu::split_address(address);
        self.source.write(lane, space, offset, bytes).ok_or(Unavailable::Memory(address))
    }
}
