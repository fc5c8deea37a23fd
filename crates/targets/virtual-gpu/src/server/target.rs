//! The virtual GPU as a debugger's target.

use super::VirtualGpu;
use crate::readers;
use crate::timeline::LoggedAction;
use warpstep_agent_protocol::limits;
use warpstep_gpu_interface::*;
use warpstep_interpreter::Grid;
use warpstep_interpreter::{space_of, window};

impl VirtualGpu {
    fn grid(&self) -> Result<&Grid, Unavailable> {
        self.clients.first().and_then(|client| client.timeline.machine.grid.as_ref()).ok_or(Unavailable::Exited)
    }

    /// The lane that is being stepped, whose launch may have stood aside for another.
    pub(super) fn stepped(&self) -> Option<Lane> {
        self.clients.first()?.timeline.machine.grids().find_map(Grid::stepped)
    }

    fn perform(&mut self, action: LoggedAction) -> Result<(), Unavailable> {
        let client = self.clients.first_mut().ok_or(Unavailable::Exited)?;
        client.timeline.perform(action).map_err(|refused| Unavailable::Because(refused.to_string()))
    }
}

impl Inspect for VirtualGpu {
    fn process(&self) -> Option<GpuProcess> {
        self.clients.first()?.process
    }

    fn devices(&self) -> Vec<DeviceInfo> {
        let warps_per_sm = limits::THREADS_PER_SM / WARP_SIZE as u32;
        let device =
            DeviceInfo { name: limits::NAME.into(), capability: self.capability(), sms: limits::SMS, warps_per_sm };
        vec![device; self.options.devices as usize]
    }

    fn warps(&self) -> Vec<ResidentWarp> {
        self.grid().map(Grid::warps).unwrap_or_default()
    }

    fn register_names(&self, frame: Activation) -> Vec<String> {
        let names = self.grid().into_iter().flat_map(|grid| grid.register_names(frame));
        names.filter(|name| readers::is_listed_register(name)).collect()
    }

    fn launches(&self) -> &[ActiveLaunch] {
        self.grid().map_or(&[], |grid| std::slice::from_ref(&grid.kernel.launch))
    }

    fn launch(&self, _: WarpId) -> Option<&ActiveLaunch> {
        self.launches().first()
    }

    fn pc(&self, lane: Lane) -> Option<Pc> {
        self.grid().ok()?.pc(lane)
    }

    fn coordinates(&self, lane: Lane) -> Option<ThreadCoordinates> {
        self.grid().ok()?.coordinates(lane)
    }

    fn call_stack(&self, lane: Lane) -> Vec<Pc> {
        self.grid().map(|grid| grid.call_stack(lane)).unwrap_or_default()
    }

    fn register(&self, frame: Activation, name: &str) -> Result<u64, Unavailable> {
        self.grid()?.register(frame, name)
    }

    fn register_of_lanes(&self, warp: WarpId, lanes: Mask, name: &str) -> Option<[u64; WARP_SIZE]> {
        self.grid().ok()?.register_of_lanes(warp, lanes, name)
    }

    fn address_of(&self, frame: Activation, symbol: &str) -> Result<u64, Unavailable> {
        self.grid()?.address_of(frame, symbol)
    }

    fn to_generic(&self, _: Lane, space: Space, address: u64) -> u64 {
        if address >> 32 == 0 { window(space) + address } else { address }
    }

    fn read(&self, lane: Lane, address: u64, bytes: &mut [u8]) -> Result<(), Unavailable> {
        let memory = &self.clients.first().ok_or(Unavailable::Exited)?.timeline.machine.memory;
        if let Ok(grid) = self.grid() {
            return grid.read(memory, lane, address, bytes);
        }
        let holder = memory.find(address, !0).filter(|(start, size)| address + bytes.len() as u64 <= start + size);
        holder.map(|_| memory.read(address, bytes)).ok_or(Unavailable::Memory(address))
    }

    fn allocation_end(&self, address: u64) -> Option<u64> {
        let (start, size) = match space_of(address) {
            Space::Shared => {
                let base = window(Space::Shared);
                let variable = self.grid().ok()?.kernel.nearest_shared(address.wrapping_sub(base))?;
                (base + variable.start, variable.size)
            }
            _ => self.clients.first()?.timeline.machine.memory.find(address, !0)?,
        };
        (start..start + size).contains(&address).then_some(start + size)
    }

    fn last_passed(&self, frame: Activation, waypoint: Waypoint) -> Option<u64> {
        self.grid().ok()?.last_passed(frame, waypoint)
    }

    fn launched_from(&self, launch: u64) -> Vec<(&str, u64)> {
        self.clients
            .first()
            .and_then(|client| client.launched_from(launch))
            .into_iter()
            .flat_map(|call| call.return_addresses())
            .collect()
    }

    fn is_at_own_breakpoint(&self, lane: Lane) -> bool {
        self.grid().is_ok_and(|grid| grid.is_at_own_breakpoint(lane))
    }

    fn reads_register(&self, frame: Activation, name: &str) -> bool {
        self.grid().is_ok_and(|grid| grid.reads_register(frame, name))
    }
}

impl Gpu for VirtualGpu {
    fn ran_all_kernels(&self) -> bool {
        !self.had_unsupported_kernel
    }

    fn protects_host_pages(&self) -> bool {
        self.options.execution.is_checked
    }

    fn set_breakpoints(&mut self, pcs: &[Pc]) {
        self.breakpoints = pcs.to_vec();
    }

    fn track(&mut self, function: Pc, waypoints: Vec<Waypoint>) {
        if let Some(client) = self.clients.first_mut() {
            client.timeline.machine.waypoints.insert(function, waypoints);
        }
    }

    fn resume(&mut self) -> GpuEvent {
        self.end_step();
        self.run()
    }

    fn step(&mut self, lane: Lane, goal: StepGoal<'_>) -> GpuEvent {
        let goals = if let StepGoal::AnyOf(pcs) = goal { Some(pcs.to_vec()) } else { None };
        let has_ended = matches!(
            self.queued.front(),
            Some(GpuEvent::Stepped | GpuEvent::ThreadExited | GpuEvent::Breakpoints(_) | GpuEvent::Fault(_))
        );
        if !has_ended && self.stepped() != Some(lane) && self.perform(LoggedAction::BeginStep(lane, goals)).is_err() {
            return GpuEvent::ThreadExited;
        }
        let event = self.run();
        if let GpuEvent::Interrupted = event {
            self.end_step();
        }
        event
    }

    fn catch_up(&mut self) -> GpuEvent {
        self.catching_up_since = Some(std::time::Instant::now());
        let event = self.resume();
        self.catching_up_since = None;
        event
    }

    fn streams(&mut self) -> Result<Vec<QueuedOperation>, &'static str> {
        match self.clients.first_mut() {
            Some(client) if client.timeline.now() != client.timeline.present() => {
                Err("The history does not hold the streams; go forward to the present.")
            }
            Some(client) if client.socket.is_none() => {
                Err("A replay has no streams; it runs one command after the other.")
            }
            client => Ok(client.map(|client| client.list_queues()).unwrap_or_default()),
        }
    }

    fn contexts(&self) -> Vec<(u64, u32)> {
        self.clients.first().map(|client| client.contexts.clone()).unwrap_or_default()
    }

    fn related_launches(&self, relation: LaunchRelation) -> Result<Vec<RelatedLaunch>, &'static str> {
        Ok(self.clients.first().map(|client| client.timeline.machine.related_launches(relation)).unwrap_or_default())
    }

    fn process_id(&self) -> Option<u32> {
        self.program.as_ref().map(|program| program.id())
    }

    fn variable_addresses(&self, pc: Pc, name: &str) -> Vec<u64> {
        self.clients.iter().flat_map(|client| client.timeline.machine.variable_addresses(pc, name)).collect()
    }

    fn set_interest(&mut self, interest: EventInterest) {
        self.interest = interest;
    }

    fn end_step(&mut self) {
        self.queued.retain(|event| !matches!(event, GpuEvent::Stepped | GpuEvent::ThreadExited));
        if self.stepped().is_some() {
            let _ = self.perform(LoggedAction::EndStep);
        }
    }

    fn set_probe(&mut self, probe: Probe) {
        self.probe = probe;
    }

    fn history(&mut self) -> Result<&mut dyn History, &'static str> {
        match self.clients.first_mut().map(|client| &mut client.timeline) {
            _ if !self.options.execution.is_debugged => {
                Err("`warpstep run` keeps no history; start the program with `warpstep debug`.")
            }
            _ if self.history_limit == 0 => Err("No history is kept, as `history_limit` is 0."),
            Some(timeline) if timeline.is_transferring() => {
                Err("The program is in the middle of a copy; stop in a kernel first.")
            }
            Some(timeline) if timeline.has_history() => Ok(timeline),
            _ => Err("There is no history yet."),
        }
    }

    fn frames(&mut self) -> Result<&mut dyn Frames, &'static str> {
        match self.clients.first_mut().filter(|client| !client.frame.is_empty()) {
            Some(client) => Ok(client),
            None => Err("No frame has been captured. Stop in a shader, or use `set vulkan break_on_frame on`."),
        }
    }

    fn limit_history(&mut self, bytes: u64) {
        self.history_limit = if self.options.execution.is_debugged { bytes } else { 0 };
    }

    fn set_register(&mut self, frame: Activation, name: &str, value: u64) -> Result<(), Unavailable> {
        self.perform(LoggedAction::SetRegister(frame, name.into(), value))
    }

    fn write(&mut self, lane: Lane, address: u64, bytes: &[u8]) -> Result<(), Unavailable> {
        self.perform(LoggedAction::Write(lane, address, bytes.into()))
    }
}
